"""The fleet diff from real plans, in each file and artifact that the command writes."""

from tests.support import prefect_api as stored
from tests.support.modules import fleet_file

MODULE = """
variable "name" {}
variable "cidr" { default = "10.1.0.0/16" }
resource "terraform_data" "firewall" {
  for_each = toset([var.name])
  input    = { name = "fw-${var.name}", cidr = var.cidr }
}
"""
WITH_DIFFS = ("overview", "summary", "shapes")
OUTLIER = 'prod: terraform_data.firewall["{workspace}"]: input.cidr = "0.0.0.0/0"'


def test_the_third_workspace_stands_out_unless_values_are_left_out(planwave, fleet, prefect_api):
    def artifacts():
        found = stored.artifacts(prefect_api, planwave.journal().header().flow_run_id)
        return {each["key"].removeprefix("planwave-"): str(each["data"]) for each in found}

    for name in ("dev", "staging", "prod"):
        (fleet / name).mkdir()
        (fleet / name / "main.tf").write_text(MODULE)
    usual = [{"path": name, "vars": {"name": name}} for name in ("dev", "staging")]
    fleet_file(fleet, [*usual, {"path": "prod", "vars": {"name": "prod", "cidr": "0.0.0.0/0"}}])

    result = planwave("plan", "--report", "r.json", "--report", "r.md")
    assert result.code == 0, result
    for text in (result.stdout, (fleet / "r.md").read_text(), *map(artifacts().get, WITH_DIFFS)):
        assert OUTLIER in text
        assert 'input.name = "fw-{workspace}"' in text
    assert "0.0.0.0" not in (fleet / "r.json").read_text()
    assert planwave("status", "--report", "later.md").code == 0
    assert OUTLIER in (fleet / "later.md").read_text()

    assert OUTLIER in planwave("plan", "--no-diffs", "--report", "r.md", "--report", "r.html").stdout
    assert planwave("status", "--report", "later.md").code == 0
    files = [(fleet / name).read_text() for name in ("r.md", "r.html", "later.md")]
    for text in (*files, *map(artifacts().get, WITH_DIFFS)):
        assert "terraform_data.firewall[*]" in text
        assert "0.0.0.0" not in text
