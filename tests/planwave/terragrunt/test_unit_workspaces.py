"""Units in named workspaces, and the states that lie in Terragrunt's cache."""

import json

import pytest

from tests.support.modules import fleet_file, module
from tests.support.units import by_hand, dependency, hook, rolled, unit

BASE, READER = "../../modules//base", "../../modules//reader"
READS_NET = dependency("net", 'mock_outputs = { name = "MOCK" }') + "inputs = { up = dependency.net.outputs.name }"
NAMED = 'output "name" { value = terraform.workspace }'


def states(folder):
    """By workspace."""
    files = folder.glob(".terragrunt-cache/**/terraform.tfstate.d/*/terraform.tfstate")
    return {file.parent.name: json.loads(file.read_text()) for file in files}


@pytest.mark.extended
async def test_each_workspace_of_a_unit_reads_its_own_of_the_dependency(fleet, live):
    module(fleet / "modules" / "base", extra=NAMED)
    net, app = unit(live / "net", BASE), unit(live / "app", READER, READS_NET)
    entry = {"terragrunt": "live/*", "name": "{path}-{stage}", "workspace": "{stage}"}
    fleet_file(fleet, [entry | {"matrix": {"stage": ["dev", "prod"]}}])

    assert (await rolled(fleet, "plan", select=["live/app-dev"])).outcomes == {"live/app-dev": "deferred"}
    slip = await rolled(fleet, "destroy", select=["live/net-dev"])
    assert slip.outcomes == {"live/net-dev": "failed"} and "does not exist" in slip.rows["live/net-dev"].reason
    assert not list(live.rglob("terraform.tfstate.d/*"))

    done = await rolled(fleet)

    assert set(done.outcomes.values()) == {"applied"}, [row.reason for row in done.rows.values()]
    assert {name: state["outputs"]["got"]["value"] for name, state in states(app).items()} == {
        "dev": "dev",
        "prod": "prod",
    }
    assert not list(live.rglob("environment")) and not list(fleet.glob("states/*.tfstate"))
    for outcome in ("applied", "no_changes"):
        assert set((await rolled(fleet, "destroy", select=["live/*-dev"])).outcomes.values()) == {outcome}
    assert {name: bool(state["resources"]) for name, state in states(net).items()} == {"dev": False, "prod": True}


async def test_a_dependency_is_read_in_the_workspace_that_the_fleet_gives_it(fleet, live):
    module(fleet / "modules" / "base", extra=NAMED)
    unit(live / "net", BASE)
    app = unit(live / "app", READER, READS_NET)
    fleet_file(fleet, [{"terragrunt": "live/net"}, {"terragrunt": "live/app", "workspace": "dev"}])

    assert set((await rolled(fleet)).outcomes.values()) == {"applied"}

    assert states(app)["dev"]["outputs"]["got"]["value"] == "default"


@pytest.mark.extended
async def test_a_workspace_selected_by_hand_is_not_taken_for_an_empty_state(fleet, live):
    unit(live / "net", BASE)
    for_some = 'mock_outputs_allowed_terraform_commands = ["apply", "workspace"]'
    app = unit(live / "app", READER, READS_NET.replace("mock_outputs =", f"{for_some}\nmock_outputs ="))
    for command in ("workspace new dev", "apply -auto-approve"):
        assert by_hand(app, "--", *command.split()).returncode == 0

    assert (await rolled(fleet, "destroy", select=["live/app"])).outcomes == {"live/app": "failed"}


@pytest.mark.extended
async def test_a_plan_is_not_applied_in_a_workspace_that_a_hook_selects_after_it(fleet, live):
    net = unit(live / "net", BASE, terraform=hook("before", ["apply"], "tofu workspace select -or-create dev"))

    first = await rolled(fleet)

    assert first.outcomes == {"live/net": "failed"} and "selected workspace" in first.rows["live/net"].reason
    assert not list(fleet.glob("states/*.tfstate")) and not any(state["resources"] for state in states(net).values())


@pytest.mark.extended
async def test_a_state_in_the_cache_survives_terragrunts_copy_of_an_older_one(fleet, live):
    (live / "root.hcl").write_text("")
    net = unit(live / "net", BASE)
    assert by_hand(net, "--", "apply", "-auto-approve").returncode == 0
    (state,) = net.glob(".terragrunt-cache/*/*/base/terraform.tfstate")
    (net / "terraform.tfstate").write_text(state.read_text())
    module(fleet / "modules" / "base", extra='resource "terraform_data" "more" {}')
    assert (await rolled(fleet)).outcomes == {"live/net": "applied"}

    assert (await rolled(fleet)).outcomes == {"live/net": "no_changes"}
    (net / "terraform.tfstate").unlink()
    assert (await rolled(fleet)).outcomes == {"live/net": "no_changes"}

    assert len(json.loads(state.read_text())["resources"]) == 2
