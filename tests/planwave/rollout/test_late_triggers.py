"""Rollouts that start before their run triggers are known."""

import asyncio

import pytest

from flows.runtime.prepare import load, prepare
from planwave.errors import BadInput
from planwave.fleet import pending_triggers
from planwave.journal.rollouts import Journal
from planwave.options import Options
from planwave.rollout import late_triggers
from planwave.rollout.context import Hooks
from planwave.rollout.start import roll_out
from planwave.simulator import Fault, Script, Simulator
from tests.planwave.hcp.harness import quick
from tests.support.waiting import eventually


@pytest.fixture
def simulator(monkeypatch):
    monkeypatch.setattr(pending_triggers, "MOST_LOOKED_UP_FIRST", 1)
    monkeypatch.setattr(late_triggers, "_AT_ONCE", 1)
    monkeypatch.setattr(late_triggers, "_HEAD_START", 0)
    monkeypatch.setattr(late_triggers, "_PAUSES_IN_AN_OUTAGE", [0] * 1000)
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        yield simulator


def preparing(folder, **flags):
    usual = {"operation": "apply", "auto_approve": True, "retries": 0}
    where = {} if (folder / "planwave.yaml").exists() else {"organization": "acme", "all": "select" not in flags}
    return prepare(load(Options(fleet=folder, **(usual | where | flags))))


async def apply(folder, **flags):
    """The report as `status` would show it."""
    async with preparing(folder, **flags) as prepared:
        assert prepared.spec.pending_triggers
        journal = Journal(folder / ".planwave", "20260101-100000-abcdef")
        await roll_out(prepared.spec, prepared.backends, journal, Hooks())
    return journal.report()


def outcomes(report):
    return {row.name: row.outcome for row in report.workspaces}


def refuse_triggers_of(simulator, name, status=502):
    return simulator.inject(Fault("GET", f"workspaces/{simulator.workspace(name).id}/run-triggers", status, times=None))


async def test_only_a_workspace_without_upstreams_starts_before_all_are_known(simulator, tmp_path):
    simulator.add_workspace("b-network")
    simulator.add_workspace("z-cluster", triggered_by=["b-network"])
    simulator.add_workspace("a-app", triggered_by=["z-cluster"])
    outage = refuse_triggers_of(simulator, "z-cluster")

    rollout = asyncio.create_task(apply(tmp_path))
    await eventually(lambda: simulator.status("b-network") == "applied")
    assert not simulator.runs("a-app") and not simulator.applies("z-cluster")
    outage.times = 0
    report = await rollout

    assert set(outcomes(report).values()) == {"applied"}
    assert [run.workspace.name for run in simulator.runs()] == ["b-network", "z-cluster", "a-app"]
    edges = {row.name: [(each.name, each.origin) for each in row.depends_on] for row in report.workspaces}
    assert edges == {
        "a-app": [("z-cluster", "run_trigger")],
        "b-network": [],
        "z-cluster": [("b-network", "run_trigger")],
    }


async def test_a_failure_before_the_edge_is_known_still_skips_what_follows(simulator, tmp_path):
    simulator.add_workspace("a", Script(fail_plans=1))
    simulator.add_workspace("between", triggered_by=["a"])
    simulator.add_workspace("c", triggered_by=["between"])
    outage = refuse_triggers_of(simulator, "between")
    journal = Journal(tmp_path / ".planwave", "20260101-100000-abcdef")

    rollout = asyncio.create_task(apply(tmp_path, select=["a", "c"]))
    await eventually(lambda: journal.exists and outcomes(journal.report())["a"] == "failed")
    outage.times = 0
    report = await rollout

    assert outcomes(report) == {"a": "failed", "c": "skipped"} and not simulator.runs("c")
    assert report.workspaces[1].reason == "waits for a, which is failed"


async def test_the_longest_chain_goes_first_once_it_is_known(simulator, tmp_path):
    for name in "abc":
        simulator.add_workspace(name)
    simulator.add_workspace("d", triggered_by=["c"])
    simulator.hold("a", "planning")
    journal = Journal(tmp_path / ".planwave", "20260101-100000-abcdef")

    rollout = asyncio.create_task(apply(tmp_path, concurrency=1))
    await eventually(lambda: journal.exists and journal.report().workspaces[-1].depends_on)
    simulator.release("a")
    await rollout

    assert [run.workspace.name for run in simulator.runs()][:2] == ["a", "c"]


async def test_a_cycle_stops_the_rollout_before_any_of_its_members_starts(simulator, tmp_path):
    simulator.add_workspace("a")
    simulator.add_workspace("b", triggered_by=["a"])
    (tmp_path / "planwave.yaml").write_text(
        "hcp: {organization: acme}\nworkspaces: [{hcp: a, depends_on: [b]}, {hcp: b}]"
    )

    report = await apply(tmp_path)

    assert report.status == "failed" and "Dependency cycle" in report.reason and "run_trigger" in report.reason
    assert outcomes(report) == {"a": "skipped", "b": "skipped"} and not simulator.runs()
    with pytest.raises(BadInput, match="Dependency cycle"):
        await preparing(tmp_path, strict=True).__aenter__()


async def test_a_refused_look_up_stops_the_rollout(simulator, tmp_path):
    simulator.add_workspace("a")
    simulator.add_workspace("b")
    refuse_triggers_of(simulator, "a", 401)

    report = await apply(tmp_path)

    assert report.status == "failed" and "does not accept the token" in report.reason and not simulator.runs()


async def test_a_trigger_from_outside_the_fleet_is_reported(simulator, tmp_path):
    simulator.add_workspace("outside")
    simulator.add_workspace("a", triggered_by=["outside"])
    simulator.add_workspace("b")
    (tmp_path / "planwave.yaml").write_text("hcp: {organization: acme}\nworkspaces: [{hcp: a}, {hcp: b}]")

    report = await apply(tmp_path)

    assert outcomes(report) == {"a": "applied", "b": "applied"}
    assert [item.what for item in report.workspaces[0].unresolved] == ["run trigger from outside"]


async def test_what_needs_the_whole_graph_has_it_before_anything_starts(simulator, tmp_path):
    simulator.add_workspace("b")
    simulator.add_workspace("a", triggered_by=["b"])
    for flags in (
        {"waves": [1]},
        {"strict": True},
        {"with_upstream": True},
        {"with_downstream": True},
        {"operation": "destroy"},
    ):
        async with preparing(tmp_path, **flags) as prepared:
            assert prepared.spec.pending_triggers is None and any(prepared.spec.after.values()), flags
    with pytest.raises(BadInput, match="--no-wait cannot keep an order"):
        await preparing(tmp_path, no_wait=True, allow_deletes=True).__aenter__()
