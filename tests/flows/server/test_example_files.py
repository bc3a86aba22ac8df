"""The example's two fleet files cannot share text, so they are held together here."""

from pathlib import Path

from ruamel.yaml import YAML

EXAMPLE = Path(__file__).parents[3] / "examples" / "fleet"


def test_the_mixed_fleet_is_the_plain_one_with_hcp_workspaces_added():
    plain, mixed = (YAML(typ="safe").load(EXAMPLE / name) for name in ("planwave.yaml", "mixed.yaml"))
    assert mixed.pop("hcp") == {"organization": "acme"}
    assert (mixed["rollout"].pop("check"), mixed["rollout"].pop("on_failure")) == (
        ["sh", "health-check.sh"],
        "rollback",
    )
    mixed["workspaces"] = [entry for entry in mixed["workspaces"] if "hcp" not in entry]
    assert mixed == plain
