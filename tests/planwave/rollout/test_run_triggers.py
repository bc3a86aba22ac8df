"""Run triggers are known before anything starts."""

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.options import Options
from planwave.prepare import load, prepare
from planwave.record.rollouts import Journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from planwave.simulator import Fault, Script, Simulator
from tests.planwave.hcp.harness import quick


@pytest.fixture
def simulator(monkeypatch):
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        yield simulator


def preparing(folder, **flags):
    usual = {"operation": "apply", "auto_approve": flags.get("operation") not in ("plan", "drift"), "retries": 0}
    where = {} if (folder / "planwave.yaml").exists() else {"organization": "acme", "all": "select" not in flags}
    return prepare(load(Options(fleet=folder, **(usual | where | flags))))


async def apply(folder, **flags):
    """The report as `status` would show it."""
    async with preparing(folder, **flags) as prepared:
        journal = Journal(Home(folder / ".planwave"), "20260101-100000-abcdef")
        await roll_out(prepared.spec, prepared.backends, journal, Hooks())
    return journal.report()


def outcomes(report):
    return {row.name: row.outcome for row in report.workspaces}


def refuse_triggers_of(simulator, name, status=502):
    return simulator.inject(Fault("GET", f"workspaces/{simulator.workspace(name).id}/run-triggers", status, times=None))


async def test_workspaces_run_in_the_order_of_their_triggers(simulator, tmp_path):
    simulator.add_workspace("b-network")
    simulator.add_workspace("z-cluster", triggered_by=["b-network"])
    simulator.add_workspace("a-app", triggered_by=["z-cluster"])

    report = await apply(tmp_path)

    assert set(outcomes(report).values()) == {"applied"}
    assert [run.workspace.name for run in simulator.runs()] == ["b-network", "z-cluster", "a-app"]
    edges = {row.name: [(each.name, each.origin) for each in row.depends_on] for row in report.workspaces}
    assert edges == {
        "a-app": [("z-cluster", "run_trigger")],
        "b-network": [],
        "z-cluster": [("b-network", "run_trigger")],
    }
    with pytest.raises(BadInput, match="--no-wait cannot keep an order"):
        await preparing(tmp_path, no_wait=True, allow_deletes=True).__aenter__()


async def test_a_failure_skips_what_follows_through_a_workspace_that_is_not_selected(simulator, tmp_path):
    simulator.add_workspace("a", Script(fail_plans=1))
    simulator.add_workspace("between", triggered_by=["a"])
    simulator.add_workspace("c", triggered_by=["between"])

    report = await apply(tmp_path, select=["a", "c"])

    assert outcomes(report) == {"a": "failed", "c": "skipped"} and not simulator.runs("c")
    assert report.workspaces[1].reason == "waits for a, which is failed"


async def test_a_cycle_through_a_trigger_is_refused(simulator, tmp_path):
    simulator.add_workspace("a")
    simulator.add_workspace("b", triggered_by=["a"])
    (tmp_path / "planwave.yaml").write_text(
        "hcp: {organization: acme}\nworkspaces: [{hcp: a, depends_on: [b]}, {hcp: b}]"
    )

    with pytest.raises(BadInput, match=r"Dependency cycle.*run_trigger"):
        await apply(tmp_path)
    assert not simulator.runs()


async def test_a_refused_look_up_starts_nothing(simulator, tmp_path):
    simulator.add_workspace("a")
    simulator.add_workspace("b")
    refuse_triggers_of(simulator, "a", 401)

    with pytest.raises(BadInput, match="does not accept the token"):
        await apply(tmp_path)
    assert not simulator.runs()


async def test_a_trigger_from_outside_the_fleet_is_reported(simulator, tmp_path):
    simulator.add_workspace("outside")
    simulator.add_workspace("a", triggered_by=["outside"])
    simulator.add_workspace("b")
    (tmp_path / "planwave.yaml").write_text("hcp: {organization: acme}\nworkspaces: [{hcp: a}, {hcp: b}]")

    report = await apply(tmp_path)

    assert outcomes(report) == {"a": "applied", "b": "applied"}
    assert [item.what for item in report.workspaces[0].unresolved] == ["run trigger from outside"]


@pytest.mark.parametrize("flags", [{"waves": [1]}, {"auto_approve": False}])
async def test_a_workspace_that_would_apply_itself_ahead_of_its_wave_or_approval_is_refused(simulator, tmp_path, flags):
    simulator.add_workspace("network")
    simulator.add_workspace("app", triggered_by=["network"], auto_apply_run_trigger=True)

    with pytest.raises(BadInput, match="app would apply itself unseen as soon as network is applied"):
        await apply(tmp_path, **flags)
    assert not simulator.runs()
    assert outcomes(await apply(tmp_path, select=["app"], waves=[1])) == {"app": "applied"}
