"""What cannot be read, or not yet, is never taken for nothing."""

import json

import pytest

from planwave.errors import TransientError
from planwave.hcp.api import state
from planwave.plan import Detail
from planwave.simulator import Change, Fault, Script
from planwave.simulator import Output as Scripted
from planwave.vocabulary import Operation, Output
from tests.planwave.hcp.harness import quick_otf

DRIFT = Change("db.main", "update", before={"pw": "hunter1"}, after={"pw": "hunter2"}, sensitive=["pw"])
NO_PLAN = {"redacted_plan": "absent", "has_changes_covers": "resources_and_outputs"}
LATE = {"outputs_delay": 0.3, "unprocessed_outputs": "empty"}
REFRESHES = [{"operation": Operation.DRIFT}, {"refresh_only": True}]


@pytest.mark.parametrize("scene", [NO_PLAN], indirect=True)
@pytest.mark.parametrize("fields", REFRESHES)
@pytest.mark.parametrize("log", ["plain", "unreadable"])
async def test_drift_that_cannot_be_seen_is_not_called_no_changes(scene, fields, log):
    workspace = await scene.add(script=Script(drift=[DRIFT]), structured_logs=log != "plain", access="write")
    if log == "unreadable":
        scene.simulator.inject(Fault("GET", "log", 403, times=None))
    ending = await scene.ending(scene.run_in(workspace, **fields))
    assert "cannot tell whether" in ending.reason and (ending.outcome, ending.retryable) == ("failed", False)


@pytest.mark.parametrize("scene", [NO_PLAN | {"plain_logs": True}, quick_otf], indirect=True)
@pytest.mark.parametrize("drift", [[DRIFT], []])
async def test_the_unredacted_plan_is_the_last_way_to_see_drift(scene, drift):
    run = await scene.run(Script(drift=drift), Operation.DRIFT)
    plan = await scene.plan(run)
    assert (plan.has_changes, len(plan.drift), plan.detail) == (bool(drift), len(drift), Detail.FULL)
    assert "hunter" not in "".join(plan.diff)


@pytest.mark.parametrize("scene", [NO_PLAN, quick_otf], indirect=True)
@pytest.mark.parametrize(
    ("script", "fields"),
    [(Script(drift=[DRIFT]), {"refresh_only": True}), (Script([Change("db.main", "import")]), {})],
)
async def test_changes_that_the_server_does_not_count_are_not_called_none(scene, script, fields):
    assert "without offering to apply" in (await scene.ending(await scene.run(script, **fields))).reason


@pytest.mark.parametrize("scene", [quick_otf], indirect=True)
async def test_a_plan_that_only_imports_has_changes_and_policies_can_read_it(scene):
    run = await scene.run(Script([Change("db.main", "import")]), Operation.PLAN)
    assert (await scene.plan(run)).has_changes
    assert json.loads(await scene.backend.plan_json(run))["resource_changes"][0]["address"] == "db.main"


@pytest.mark.parametrize("scene", [{}, {"redacted_plan_version_key": "format_version"}], indirect=True)
async def test_the_hash_in_a_redacted_plan_is_not_taken_for_a_value(scene):
    run = await scene.run(Script([DRIFT], {"key": Scripted("hunter2", sensitive=True)}), Operation.PLAN)
    plan = await scene.plan(run)
    assert plan.outputs["key"].after == Output(None, sensitive=True, withheld=True)
    assert plan.changes[0].attributes == ("pw",)


@pytest.mark.parametrize("scene", [LATE], indirect=True)
@pytest.mark.parametrize("outputs", [{"id": 7}, {}])
async def test_outputs_that_are_empty_until_the_state_is_processed_are_waited_for(scene, outputs):
    run = scene.run_in(await scene.add(script=Script(outputs=outputs), applied=True))
    assert not await scene.backend.is_empty(run)
    assert await scene.backend.outputs(run, reveal=True) == {name: Output(value) for name, value in outputs.items()}


@pytest.mark.parametrize("scene", [LATE], indirect=True)
async def test_a_state_that_is_processed_between_two_requests_has_its_outputs_read_again(scene):
    scene.simulator.inject(Fault("GET", ".*/current-state-version", 429, reset=0.4))
    run = scene.run_in(await scene.add(script=Script(outputs={"id": 7}), applied=True))
    assert await scene.backend.outputs(run, reveal=True) == {"id": Output(7)}


@pytest.mark.parametrize("scene", [LATE | {"outputs_delay": 600}], indirect=True)
async def test_outputs_that_are_never_processed_are_an_error(scene, monkeypatch):
    monkeypatch.setattr(state, "_PAUSES_WHILE_PROCESSING", (0, 0))
    run = scene.run_in(await scene.add(script=Script(outputs={"id": 7}), applied=True))
    with pytest.raises(TransientError, match="not finished processing"):
        await scene.backend.outputs(run, reveal=True)
