"""One run, from its creation to its end."""

import asyncio
import logging
from dataclasses import replace

import pytest

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.plan import Action, Detail
from planwave.simulator import Change, Fault, Script
from planwave.simulator import Output as Scripted
from planwave.vocabulary import Confirmer, Operation, Outcome, Output, Phase
from tests.planwave.hcp.harness import quick_otf
from tests.support.waiting import eventually

DELETE = Change("aws_s3_bucket.logs", "delete", before={"bucket": "logs"})
UPDATE = Change("aws_iam_role.ci", "update", before={"name": "a"}, after={"name": "b"})
SERVERS = [
    {},
    quick_otf,
    {"api_base": "/remote/tfe/v2/", "discovery": "absolute", "log_markers": False, "log_chunk_bytes": 301},
    {"discovery": "absent", "rejected_includes": ("cost_estimate",), "redacted_plan": "inline", "action_delay": 0.3},
]


@pytest.mark.parametrize("scene", SERVERS, indirect=True)
async def test_an_apply_is_planned_confirmed_once_and_logged(scene):
    run = await scene.run(Script(plan_log=["planning für you"], apply_log=["applying now"], outputs={"n": [1]}))
    plan = await scene.apply(run)
    assert (plan.changes[0].address, plan.changes[0].action) == ("terraform_data.main", Action.CREATE)
    assert (plan.counts.add, plan.confirmed_elsewhere) == (1, False)
    assert (scene.simulator.status("app"), scene.actions()) == ("applied", ["apply"])
    assert run.log.count("planning für you") == run.log.count("applying now") == 1
    assert "\x02" not in run.log and "@level" not in run.log
    assert run.url == f"{scene.simulator.address}/app/acme/app/runs/{run.run_id}"
    assert "terraform_data.main" in run.resource_times
    assert await scene.backend.outputs(run, reveal=False) == {"n": Output([1])}


async def test_every_step_may_be_called_twice(scene):
    run = await scene.run()
    for step in (scene.backend.create, scene.backend.await_plan, scene.backend.confirm, scene.backend.await_apply):
        await step(run)
        await step(run)
    assert (len(scene.simulator.runs()), scene.actions()) == (1, ["apply"])


@pytest.mark.parametrize(
    ("operation", "confirmer", "expected"),
    [
        (Operation.APPLY, Confirmer.PLANWAVE, set()),
        (Operation.APPLY, Confirmer.PERSON, set()),
        (Operation.APPLY, Confirmer.MANUAL, set()),
        (Operation.APPLY, Confirmer.SERVICE, {"auto-apply"}),
        (Operation.DESTROY, Confirmer.PLANWAVE, {"is-destroy"}),
        (Operation.PLAN, Confirmer.NOBODY, {"plan-only"}),
        (Operation.DRIFT, Confirmer.NOBODY, {"plan-only", "refresh-only"}),
    ],
)
async def test_create_says_what_kind_of_run_and_does_not_poll(scene, operation, confirmer, expected):
    await scene.backend.create(scene.run_in(await scene.add(auto_apply=True), operation, confirmer=confirmer))
    sent = scene.simulator.run("app").attributes
    assert {name for name in ("auto-apply", "is-destroy", "plan-only", "refresh-only") if sent.get(name)} == expected
    assert sent.keys() >= {"auto-apply", "is-destroy", "refresh-only"} and sent.get("plan-only") is not False
    assert scene.simulator.requests[-1].path == "runs"


async def test_arguments_reach_the_run(scene):
    workspace = replace(await scene.add(), vars={"a": 1, "b": 1, "c": None})
    fields = {"inputs": {"b": Output(["x"])}, "text_vars": {"a": "eu"}, "targets": ("a.b",), "replacements": ("c.d",)}
    await scene.backend.create(scene.run_in(workspace, message="Rotate keys", **fields))
    created = scene.simulator.run("app")
    assert created.variables == {"a": '"eu"', "b": '["x"]', "c": "null"}
    assert (created.attributes["target-addrs"], created.attributes["replace-addrs"]) == (["a.b"], ["c.d"])
    assert created.message.startswith("Rotate keys [planwave rollout ")


async def test_a_sensitive_input_is_refused_before_any_run(scene):
    ending = await scene.ending(await scene.run(inputs={"password": Output("hunter2", sensitive=True)}))
    assert "password" in ending.reason and "hunter2" not in ending.reason and not ending.retryable
    assert not scene.simulator.runs()


async def test_no_changes_is_not_confirmed(scene):
    plan = await scene.apply(scene.run_in(await scene.add(applied=True)))
    assert (plan.has_changes, plan.counts.add, scene.actions()) == (False, 0, [])


async def test_plan_and_drift_leave_nothing_behind(scene):
    workspace = await scene.add(script=Script(changes=[DELETE], drift=[UPDATE]))
    plan = await scene.plan(scene.run_in(workspace, Operation.PLAN))
    drift = await scene.plan(scene.run_in(workspace, Operation.DRIFT, attempt=2))
    assert [change.address for change in plan.changes] == [DELETE.address]
    assert drift.has_changes and [change.address for change in drift.drift] == [UPDATE.address]
    assert all(run.is_final for run in scene.simulator.runs()) and not scene.simulator.workspace("app").locked_by


@pytest.mark.parametrize("scene", [{"ignored_run_attributes": ("plan-only",)}], indirect=True)
async def test_a_plan_is_discarded_where_the_server_ignores_plan_only(scene):
    plan = await scene.plan(scene.run_in(await scene.add(auto_apply=True), Operation.PLAN))
    assert plan.has_changes and not plan.confirmed_elsewhere
    assert (scene.simulator.status("app"), scene.actions()) == ("discarded", ["discard"])
    assert not scene.simulator.workspace("app").locked_by


@pytest.mark.parametrize("scene", [{"ignored_run_attributes": ("plan-only", "auto-apply")}], indirect=True)
@pytest.mark.parametrize("operation", [Operation.PLAN, Operation.APPLY])
async def test_a_run_that_would_apply_itself_unasked_is_given_up_at_once(scene, operation):
    run = scene.run_in(await scene.add(script=Script(hang="plan"), auto_apply=True), operation)
    with pytest.raises(RunEnded, match="apply itself") as caught:
        await scene.backend.create(run)
    assert not caught.value.retryable
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert scene.simulator.status("app") == "canceled"


async def test_a_run_that_ended_with_its_plan_is_not_taken_for_applied(scene):
    run = scene.run_in(await scene.add(applied=True))
    await scene.plan(run)
    with pytest.raises(RunEnded, match="without applying"):
        await scene.backend.await_apply(run)


async def test_no_drift_is_no_changes(scene):
    assert not (await scene.plan(await scene.run(operation=Operation.DRIFT))).has_changes


@pytest.mark.parametrize(
    ("scene", "structured", "detail", "destroyed"),
    [
        ({}, False, Detail.FULL, 1),
        ({"redacted_plan": "absent"}, True, Detail.LOG, 1),
        ({"redacted_plan": "absent"}, False, Detail.COUNTS, 1),
        ({"redacted_plan": "absent", "null_counts": True}, False, Detail.COUNTS, None),
    ],
    indirect=["scene"],
)
async def test_the_plan_is_as_detailed_as_the_server_allows(scene, structured, detail, destroyed):
    run = scene.run_in(await scene.add(script=Script(changes=[DELETE, UPDATE]), structured_logs=structured))
    plan = await scene.plan(run)
    assert (plan.has_changes, plan.detail, plan.counts.destroy) == (True, detail, destroyed)
    assert (plan.digest is not None) == (detail is Detail.FULL)
    assert ("Only the plan's counts" in run.log) == (detail is Detail.COUNTS)


@pytest.mark.parametrize("status", ["planned", "post_plan_completed", "cost_estimated"])
async def test_a_status_that_is_only_passed_through_is_not_confirmed(scene, status):
    run = await scene.run(Script(tasks={"post_plan": "pass"}, cost="finished", policy="pass"))
    scene.simulator.hold("app", status)
    applying = asyncio.create_task(scene.apply(run))
    await scene.reaches(status)
    seen = len(scene.requests("GET", "runs/[^/]+"))
    await eventually(lambda: len(scene.requests("GET", "runs/[^/]+")) >= seen + 2)
    assert scene.actions() == []
    scene.simulator.release("app")
    await applying
    assert scene.actions() == ["apply"]


@pytest.mark.parametrize(
    "script", [Script(unknown_status="new", unknown_is="confirmable"), Script(jump_to_applied=True)]
)
async def test_unknown_and_skipped_statuses(scene, script):
    await scene.apply(await scene.run(script))
    assert scene.simulator.applies("app") == 1


@pytest.mark.parametrize("after_effect", [False, True])
@pytest.mark.parametrize("status", [409, 500, None])
async def test_a_refused_or_lost_confirmation_means_read_again(scene, status, after_effect):
    scene.simulator.inject(Fault("POST", "runs/.*/apply", status, after_effect=after_effect))
    await scene.apply(await scene.run())
    assert (scene.simulator.status("app"), scene.simulator.applies("app")) == ("applied", 1)


async def test_somebody_else_confirms_first(scene):
    run = await scene.run()
    await scene.plan(run)
    scene.simulator.confirm("app")
    await scene.reaches("applied")
    assert (await scene.backend.await_plan(run)).confirmed_elsewhere
    await scene.backend.confirm(run)
    await scene.backend.await_apply(run)
    assert not scene.requests("POST", ".*/apply")


async def test_manual_confirmation_waits_for_a_person(scene):
    run = await scene.run(confirmer=Confirmer.MANUAL)
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: run.needs_attention)
    assert run.phase is Phase.AWAITING_APPROVAL and run.url in run.waiting_for
    scene.simulator.confirm("app")
    await applying
    assert not scene.requests("POST", ".*/apply") and scene.simulator.applies("app") == 1


async def test_somebody_else_discards(scene):
    run = await scene.run()
    await scene.plan(run)
    scene.simulator.discard("app")
    with pytest.raises(RunEnded, match="somebody else discarded") as caught:
        await scene.backend.confirm(run)
    assert (caught.value.outcome, caught.value.retryable) == (Outcome.HELD, False)


@pytest.mark.parametrize(("hang", "status"), [("plan", "planning"), ("apply", "applying")])
async def test_somebody_else_cancels(scene, hang, status):
    ending = asyncio.create_task(scene.ending(await scene.run(Script(hang=hang))))
    await scene.reaches(status)
    scene.simulator.cancel("app")
    ended = await ending
    assert "somebody else cancelled" in ended.reason and (ended.outcome, ended.retryable) == (Outcome.FAILED, False)


@pytest.mark.parametrize(
    ("script", "words", "outcome", "retryable", "apply_status"),
    [
        (Script(fail_plans=1, error="Throttled"), "Throttled", "failed", True, ApplyStatus.NOT_APPLIED),
        (
            Script(fail_plans=1, error="Unsupported argument"),
            "Unsupported argument",
            "failed",
            False,
            ApplyStatus.NOT_APPLIED,
        ),
        (Script(fail_applies=1, error="Throttled"), "Throttled", "failed", True, ApplyStatus.PARTLY_APPLIED),
        (Script(errored_state=True), "state push", "failed", False, ApplyStatus.STATE_UNSAVED),
        (Script(policy="hard"), "policy baseline/require-tags", "held", False, ApplyStatus.NOT_APPLIED),
        (Script(opa="hard"), "policy require-tags", "held", False, ApplyStatus.NOT_APPLIED),
        (Script(tasks={"pre_plan": "hard"}), "run task scanner", "failed", False, ApplyStatus.NOT_APPLIED),
        (Script(tasks={"pre_apply": "hard"}), "run task scanner", "failed", False, ApplyStatus.NOT_APPLIED),
    ],
)
async def test_bad_endings(scene, script, words, outcome, retryable, apply_status):
    run = await scene.run(script)
    ending = await scene.ending(run)
    assert words in ending.reason and run.run_id not in ending.reason
    assert (ending.outcome, ending.retryable) == (outcome, retryable)
    assert await scene.backend.stop(run, StopLevel.DISCARD) is apply_status


async def test_an_error_is_found_in_a_plain_log(scene):
    workspace = await scene.add(script=Script(fail_applies=1, error="Throttled"), structured_logs=False)
    assert "Throttled" in (await scene.ending(scene.run_in(workspace))).reason


async def test_a_soft_policy_failure_holds_a_plan(scene):
    ending = await scene.ending(await scene.run(Script(policy="soft"), Operation.PLAN))
    assert ending.outcome is Outcome.HELD and "require-tags" in ending.reason


@pytest.mark.parametrize(
    ("script", "name"),
    [
        (Script(policy="soft"), "require-tags"),
        (Script(opa="soft"), "require-tags"),
        (Script(tasks={"pre_plan": "soft"}), "scanner"),
        (Script(tasks={"pre_apply": "soft"}), "scanner"),
    ],
)
async def test_a_gate_is_named_and_never_overridden(scene, script, name):
    run = await scene.run(script)
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: run.needs_attention)
    assert run.phase is Phase.AWAITING_APPROVAL and name in run.waiting_for and run.url in run.waiting_for
    scene.simulator.override("app")
    await applying
    assert not scene.requests("POST", ".*/override") and scene.simulator.applies("app") == 1


async def test_a_failed_cost_estimate_and_advisory_checks_do_not_fail_the_run(scene):
    run = await scene.run(Script(cost="errored", policy="advisory", tasks={"post_apply": "hard"}))
    await scene.apply(run)
    assert any("cost estimate failed" in line.text and line.level == logging.WARNING for line in run.lines)


async def test_a_persons_lock_is_named(scene):
    run = await scene.run()
    scene.simulator.lock("app", by="dana", reason="migrating")
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: run.needs_attention)
    assert run.phase is Phase.QUEUED and "user dana (migrating)" in run.waiting_for
    scene.simulator.unlock("app")
    await applying
    assert not run.needs_attention


async def test_it_queues_behind_an_earlier_run_and_leaves_that_alone(scene):
    run = await scene.run()
    earlier = scene.simulator.queue_run("app")
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: earlier.id in (run.waiting_for or "") and earlier.waits_for)
    assert run.phase is Phase.QUEUED and earlier.actions == []
    scene.simulator.discard(earlier)
    await applying


@pytest.mark.parametrize("scene", [{"slots": 0}], indirect=True)
async def test_waiting_for_capacity_is_not_planning(scene):
    run = await scene.run()
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: "capacity" in (run.waiting_for or ""))
    assert run.phases == [Phase.QUEUED]
    scene.simulator.settings.slots = 1
    await applying


async def test_logs_arrive_while_the_apply_runs(scene):
    run = await scene.run(Script(hang="apply", apply_log=["still working"]))
    applying = asyncio.create_task(scene.ending(run))
    await eventually(lambda: "still working" in run.log and run.phase is Phase.APPLYING)
    scene.simulator.cancel("app")
    await applying


async def test_an_expired_log_address_is_renewed(scene):
    scene.simulator.inject(Fault("GET", "log", 403))
    run = await scene.run(Script(plan_log=["all here"]))
    await scene.plan(run)
    assert "all here" in run.log


async def test_an_unreadable_log_does_not_fail_the_run(scene):
    scene.simulator.inject(Fault("GET", "log", 403, times=None))
    run = await scene.run()
    await scene.apply(run)
    assert "Could not read all of the apply log" in run.log


async def test_an_outage_in_mid_run_is_waited_out(scene):
    run = await scene.run()
    await scene.backend.create(run)
    scene.simulator.inject(Fault("GET", "runs/[^/]+", 502, times=4))
    assert (await scene.backend.await_plan(run)).has_changes
    assert "will keep trying" in run.log


@pytest.mark.parametrize("scene", [{"outputs_delay": 2.0, "max_page_size": 1}], indirect=True)
async def test_outputs_are_waited_for_and_secrets_revealed_only_on_request(scene):
    run = await scene.run(Script(outputs={"id": 7, "key": Scripted("hunter2", sensitive=True)}))
    assert await scene.backend.outputs(run, reveal=True) == {} and await scene.backend.is_empty(run)
    await scene.apply(run)
    assert await scene.backend.outputs(run, reveal=False) == {"id": Output(7), "key": Output(None, True, True)}
    assert (await scene.backend.outputs(run, reveal=True))["key"] == Output("hunter2", True)
    assert "hunter2" not in run.redactor("it is hunter2") and not await scene.backend.is_empty(run)
