"""The rules of `planwave.model.backend`, which every backend must keep."""

import asyncio

import pytest

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.options import Options
from planwave.vocabulary import Operation, Outcome, Phase
from tests.contract.grounds import ERROR, SECRET, HcpGround, TerragruntGround, TofuGround, as_recorded, ended
from tests.support.waiting import eventually


@pytest.fixture(params=["tofu", "terragrunt", "hcp"])
async def ground(request, tmp_path):
    local = {"tofu": TofuGround, "terragrunt": TerragruntGround}.get(request.param)
    ground = local(tmp_path, request.getfixturevalue("tofu")) if local else HcpGround(tmp_path)
    yield ground
    await ground.close()


async def planned(ground, kind="sound", operation=Operation.APPLY):
    backend, run = await ground.backend(), ground.run(await ground.workspace(kind), operation)
    await backend.create(run)
    await backend.await_plan(run)
    return backend, run


async def applying(ground):
    backend, run = await planned(ground, "gated")
    await backend.confirm(run)
    await eventually(lambda: ground.applies, "the apply to begin")
    return backend, run


async def run_job_here(backend, run):
    await backend.create(run)
    plan = await backend.await_plan(run)
    if plan.has_changes and run.request.operation.applies:
        await backend.confirm(run)
        await backend.await_apply(run)
    return plan


async def test_a_workspace_from_empty_to_empty(ground):
    backend, workspace = await ground.backend(), await ground.workspace()
    assert await backend.preflight([workspace], Options(operation="apply", auto_approve=True)) == []
    assert len(backend.describe().splitlines()) == 1
    assert await backend.is_empty(ground.run(workspace))
    assert await backend.outputs(ground.run(workspace), reveal=True) == {}

    run = ground.run(workspace)
    plan = await run_job_here(backend, run)
    assert (plan.counts.add, plan.counts.change, plan.counts.destroy) == (1, 0, 0)
    assert [(each.address, each.action) for each in plan.changes if not each.is_output] == [
        ("terraform_data.main", "create")
    ]
    assert plan.digest and not plan.confirmed_elsewhere
    assert run.run_id and run.phase is Phase.APPLYING and "Apply complete" in run.log
    assert SECRET not in run.log + "".join(plan.diff)
    await backend.close(run)

    reader = ground.run(workspace)
    outputs = await (await ground.backend()).outputs(reader, reveal=True)
    assert (outputs["greeting"].value, outputs["greeting"].sensitive) == ("hello", False)
    assert (outputs["password"].value, outputs["password"].sensitive) == (SECRET, True)
    assert SECRET not in reader.redactor(SECRET)
    assert not await backend.is_empty(reader)
    assert await backend.sources(workspace) == await (await ground.backend()).sources(workspace)

    for operation in (Operation.APPLY, Operation.DRIFT):
        again = ground.run(workspace, operation)
        assert not (await run_job_here(backend, again)).has_changes
        await backend.close(again)
    assert ground.applies == 1

    assert (await run_job_here(backend, ground.run(workspace, Operation.DESTROY))).counts.destroy == 1
    assert await backend.is_empty(ground.run(workspace))
    assert await backend.unfinished_runs() == []


async def test_each_step_twice_and_again_from_a_new_backend_gives_one_apply(ground):
    backend, run = await ground.backend(), ground.run(await ground.workspace())

    async def thrice(step, *arguments):
        answers = [await getattr(backend, step)(run, *arguments) for _ in range(2)]
        anew = as_recorded(run)
        answers.append(await getattr(await ground.backend(), step)(anew, *arguments))
        assert anew.run_id == run.run_id
        return answers

    await thrice("create")
    assert len({plan.digest for plan in await thrice("await_plan")}) == 1
    assert await thrice("stop", StopLevel.LOOK) == [ApplyStatus.UNCONFIRMED] * 3
    assert ground.applies == 0
    await thrice("confirm")
    await thrice("await_apply")
    for stop_level in StopLevel:
        assert await thrice("stop", stop_level) == [ApplyStatus.APPLIED] * 3
    await thrice("close")

    assert ground.applies == 1
    assert run.log.count("Apply complete") == 1
    assert await backend.unfinished_runs() == []


async def test_a_new_process_walks_every_step_over_an_apply_in_flight(ground):
    _, run = await applying(ground)
    backend, anew = await ground.backend(), as_recorded(run)

    await backend.create(anew)
    assert (await backend.await_plan(anew)).has_changes
    await backend.confirm(anew)
    ground.open_gate()
    await backend.await_apply(anew)

    assert (anew.run_id, ground.applies) == (run.run_id, 1)


async def test_a_run_that_was_never_created_is_over(ground):
    backend, run = await ground.backend(), ground.run(await ground.workspace())
    assert [await backend.stop(run, stop_level) for stop_level in StopLevel] == [ApplyStatus.NOT_APPLIED] * 4
    await backend.close(run)


async def test_a_discarded_plan_is_never_applied(ground):
    backend, run = await planned(ground)

    assert (
        await ended(await ground.backend(), as_recorded(run, bare=True), StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    )

    with pytest.raises(RunEnded):
        await backend.confirm(run)
        await backend.await_apply(run)
    assert ground.applies == 0
    assert await backend.unfinished_runs() == []


async def test_the_run_of_a_plan_cannot_be_confirmed(ground):
    backend, run = await planned(ground, operation=Operation.PLAN)
    with pytest.raises(RunEnded):
        await backend.confirm(run)
    assert await ended(backend, run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert ground.applies == 0


async def test_stop_finds_what_a_cancelled_step_started(ground):
    backend, run = await ground.backend(), ground.run(await ground.workspace())

    async def plan():
        await backend.create(run)
        await backend.await_plan(run)

    step = asyncio.create_task(plan())
    while not (run.run_id or run.notes):
        await asyncio.sleep(0)
    assert step.cancel()
    await asyncio.gather(step, return_exceptions=True)

    assert await ended(backend, run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert await backend.unfinished_runs() == []


async def test_neither_a_cancelled_wait_nor_a_discard_ends_an_apply(ground):
    backend, run = await applying(ground)
    waiting = asyncio.create_task(backend.await_apply(run))
    for stop_level in (StopLevel.LOOK, StopLevel.DISCARD, StopLevel.DISCARD):
        assert await (await ground.backend()).stop(as_recorded(run, bare=True), stop_level) is ApplyStatus.APPLYING
    assert waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)

    ground.open_gate()
    await backend.await_apply(run)
    assert await backend.stop(run, StopLevel.LOOK) is ApplyStatus.APPLIED


async def test_an_interrupted_apply_is_no_success_and_is_not_started_again(ground):
    backend, run = await applying(ground)

    assert (
        await ended(await ground.backend(), as_recorded(run, bare=True), StopLevel.INTERRUPT)
        is ApplyStatus.PARTLY_APPLIED
    )

    with pytest.raises(RunEnded):
        await backend.confirm(run)
        await backend.await_apply(run)
    assert ground.applies == 1


@pytest.mark.parametrize(
    ("kind", "step", "apply_status", "applies"),
    [
        ("bad_plan", "await_plan", ApplyStatus.NOT_APPLIED, 0),
        ("bad_apply", "await_apply", ApplyStatus.PARTLY_APPLIED, 1),
    ],
)
async def test_a_failure_is_told_in_the_engines_words_to_whoever_asks(ground, kind, step, apply_status, applies):
    backend, run = await ground.backend(), ground.run(await ground.workspace(kind))

    with pytest.raises(RunEnded, match=ERROR) as first:
        await run_job_here(backend, run)
    with pytest.raises(RunEnded, match=ERROR):
        await getattr(await ground.backend(), step)(as_recorded(run))

    assert first.value.outcome is Outcome.FAILED
    assert await ended(backend, run, StopLevel.DISCARD) is apply_status
    assert ground.applies == applies
