"""Whole rollouts in this process, over real HTTP to the simulator."""

from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from planwave.model.catalog import Query
from planwave.options import Limits
from planwave.report.exit_code import exit_code
from planwave.simulator import Change, Script, Settings, Simulator
from planwave.ui import Answer
from planwave.vocabulary import Phase
from tests.planwave.hcp.harness import opened, quick
from tests.support.rollouts import Person, Rollout
from tests.support.waiting import eventually

DELETES = Script(changes=(Change("terraform_data.old", "delete", before={"input": "x"}),))


class Service:
    def __init__(self, home, stack):
        self._home, self._stack = home, stack

    def open(self, settings=None, **scripts):
        self.simulator = self._stack.enter_context(Simulator(settings or quick()))
        for name, script in scripts.items():
            self.simulator.add_workspace(name, script)
        return self.simulator

    async def rollout(self, limits=None, **flags):
        """Over every workspace. `limits` are those of single workspaces, by name."""
        backend = await self._stack.enter_async_context(opened(self.simulator))
        found = await backend.catalog.find(Query())
        found = [replace(each, limits=Limits(**(limits or {}).get(each.name, {}))) for each in found]
        return Rollout(self._home, backend, found, **flags)

    async def run(self, **flags):
        return await (await self.rollout(**flags)).run()


@pytest.fixture
async def service(tmp_path):
    async with AsyncExitStack() as stack:
        service = Service(tmp_path, stack)
        yield service
    assert not [refused for refused in service.simulator.refused_confirms if refused.early]
    assert not service.simulator.token_reached_archive


def actions(simulator, name):
    return [action for action, _ in simulator.run(name).actions]


def unfinished(simulator):
    return [run for run in simulator.runs() if not run.is_final]


async def test_grid_a_person_confirms_through_planwave(service):
    simulator = service.open(yes=Script(), no=Script())
    simulator.workspace("no").auto_apply = True

    def only_yes(question):
        return Answer(frozenset({"yes"} & {row.name for row in question.rows}))

    rollout = await service.run(person=Person(only_yes, only_yes))

    assert rollout.outcomes == {"yes": "applied", "no": "held"}
    assert [run.attributes["auto-apply"] for run in simulator.runs()] == [False, False]
    assert (simulator.status("no"), simulator.applies("no")) == ("discarded", 0)


async def test_grid_planwave_confirms_behind_the_guard(service):
    simulator = service.open(adds=Script(), deletes=DELETES, same=Script(changes=()))
    simulator.workspace("deletes").auto_apply = True

    rollout = await service.run()

    assert rollout.outcomes == {"adds": "applied", "deletes": "held", "same": "no_changes"}
    assert [actions(simulator, name) for name in ("adds", "deletes", "same")] == [["apply"], ["discard"], []]
    assert [run.attributes["auto-apply"] for run in simulator.runs()] == [False] * 3
    assert (await service.run(allow_deletes=True)).outcomes["deletes"] == "applied"


async def test_grid_a_person_confirms_in_the_service_and_holds_no_slot(service):
    simulator = service.open(yes=DELETES, no=Script(), late=Script())
    rollout = await service.rollout(manual_confirm=True, concurrency=1, limits={"late": {"approval_timeout": 0.3}})
    running = rollout.start()
    await eventually(lambda: rollout.phase("yes") == rollout.phase("no") == Phase.AWAITING_APPROVAL)
    assert rollout.row("yes").needs_attention
    assert actions(simulator, "yes") == []

    simulator.confirm("yes")
    simulator.discard("no")
    await running

    assert rollout.outcomes == {"yes": "applied", "no": "held", "late": "held"}
    assert "approval timeout" in rollout.row("late").reason
    assert len(simulator.runs()) == 3 and not unfinished(simulator)


@pytest.mark.parametrize(
    ("flags", "auto_apply"), [({"auto_approve": True, "allow_deletes": True}, True), ({"manual_confirm": True}, False)]
)
async def test_grid_no_wait_creates_the_runs_and_never_looks_at_them(service, flags, auto_apply):
    simulator = service.open(a=Script(), b=Script(), c=Script())
    for name in "abc":
        simulator.hold(name, "planning")

    rollout = await service.run(no_wait=True, concurrency=1, **flags)

    assert rollout.outcomes == dict.fromkeys("abc", "started")
    assert exit_code(rollout.report, detailed=False) == 0
    assert all(simulator.run(name).id in rollout.row(name).url for name in "abc")
    assert [run.attributes["auto-apply"] for run in simulator.runs()] == [auto_apply] * 3
    assert not [each for each in simulator.requests if each.path.startswith("runs/")]
    simulator.release("a")
    await eventually(lambda: simulator.run("a").applied or simulator.run("a").waits_for)
    assert simulator.run("a").applied is auto_apply


@pytest.mark.extended
async def test_eighty_workspaces_on_ten_slots_of_which_eight_hang(service):
    names = [f"app-{number:02}" for number in range(80)]
    hung = names[2:26:3]
    scripts = {name: Script(hang="apply" if name in hung else None) for name in names}
    simulator = service.open(Settings(slots=10), **scripts)  # with the real service's rate limits
    limits = {name: {"stall_after": 1, "apply_timeout": 8} for name in hung}

    rollout = await service.run(concurrency=10, limits=limits)

    assert rollout.outcomes == {name: "failed" if name in hung else "applied" for name in names}
    for name in hung:
        assert "apply timeout" in rollout.row(name).reason
        assert "may be stuck" in rollout.journal.files(name).log.read_text()
        assert simulator.status(name) == "canceled"
    assert len(simulator.runs()) == 80 and not unfinished(simulator)
    assert simulator.peak_active == 10
    assert simulator.rate_limited == 0


async def test_only_an_errored_run_is_tried_again_and_its_last_try_counts(service):
    simulator = service.open(
        flaky_plan=Script(fail_plans=1),
        flaky_apply=Script(fail_applies=1),
        broken=Script(fail_plans=99, error="The region is full"),
        forbidden=Script(policy="hard"),
        cancelled=Script(hang="plan"),
    )
    simulator.add_workspace("empty", configuration="missing")
    rollout = await service.rollout(backoff_min=0.4, backoff_max=0.4)
    running = rollout.start()
    await eventually(lambda: simulator.status("cancelled") == "planning")
    simulator.cancel("cancelled")
    await running

    runs = {name: len(simulator.runs(name)) for name in rollout.outcomes}
    assert runs == {"flaky_plan": 2, "flaky_apply": 2, "broken": 3, "forbidden": 1, "cancelled": 1, "empty": 0}
    assert {name for name, outcome in rollout.outcomes.items() if outcome.is_success} == {"flaky_plan", "flaky_apply"}
    assert exit_code(rollout.report, detailed=False) == 1
    broken, (first, second, last) = rollout.row("broken"), simulator.runs("broken")
    assert "The region is full" in broken.reason and last.id in broken.url
    assert second.created - first.history[-1][1] >= 0.4
    assert "configuration" in rollout.row("empty").reason and rollout.row("empty").attempts == 1


async def test_each_clock_ends_its_own_phase_and_leaves_nothing(service):
    simulator = service.open(
        locked=Script(),
        plan=Script(hang="plan"),
        stuck=Script(unknown_status="pondering", unknown_is="stuck"),
        policy=Script(policy="soft"),
        apply=Script(hang="apply"),
    )
    simulator.lock("locked", by="maintenance")
    limits = {
        "locked": {"queue_timeout": 3},
        "plan": {"plan_timeout": 2},
        "stuck": {"plan_timeout": 2},
        "policy": {"approval_timeout": 1},
        "apply": {"apply_timeout": 2},
    }

    rollout = await service.run(limits=limits)

    assert rollout.outcomes == dict.fromkeys(limits, "failed") | {"policy": "held"}
    for name, (clock,) in limits.items():
        assert clock.replace("_", " ") in rollout.row(name).reason
    assert "maintenance" in rollout.row("locked").reason
    assert "require-tags" in rollout.row("policy").reason
    assert len(simulator.runs()) == 5 and not unfinished(simulator)
    assert not simulator.run("policy").overridden_by


@pytest.mark.extended
async def test_time_behind_another_run_is_not_the_plans(service):
    simulator = service.open(app=Script(converges=False))
    earlier = simulator.queue_run("app")
    rollout = await service.rollout(plan_timeout=4, stall_after=4.5)
    running = rollout.start()
    await eventually(lambda: (row := rollout.row("app")) and earlier.id in (row.waiting_for or ""))
    log = rollout.journal.files("app").log
    await eventually(lambda: "while queued" in log.read_text(), "more time in the queue than a plan may take")

    simulator.discard(earlier)
    await running

    assert rollout.outcomes == {"app": "applied"}
    assert rollout.row("app").timings["queue"] > 4


@pytest.mark.extended
async def test_an_apply_that_will_not_stop_is_unknown_and_blocks_the_next_rollout(service):
    simulator = service.open(app=Script(hang="apply", ignores_cancel=True))

    rollout = await service.run(apply_timeout=1, stop_grace=0.5)

    assert rollout.outcomes == {"app": "unknown"}
    assert "force-cancel" not in actions(simulator, "app")
    assert "left behind" in (await service.run(queue_timeout=0.5)).row("app").reason
    assert len(simulator.runs()) == 1


async def test_runs_that_need_a_person_or_patience_are_applied_once(service):
    simulator = service.open(
        policy=Script(policy="soft"),
        cost=Script(cost="errored"),
        jumps=Script(jump_to_applied=True),
        unheard_of=Script(unknown_status="pondering", unknown_is="confirmable"),
        checked=Script(cost="finished", policy="pass", tasks={"post_plan": "pass", "pre_apply": "advisory"}),
    )
    simulator.add_workspace("new", configuration="processing")
    rollout = await service.rollout()
    running = rollout.start()
    await eventually(lambda: (row := rollout.row("policy")) and "require-tags" in (row.waiting_for or ""))
    assert rollout.row("policy").needs_attention and rollout.row("policy").url

    simulator.override("policy")
    simulator.finish_configuration("new")
    await running

    assert set(rollout.outcomes.values()) == {"applied"}
    assert len(simulator.runs()) == 6
    assert "cost estimate" in rollout.journal.files("cost").log.read_text().lower()
