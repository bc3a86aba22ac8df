"""The list of checks: it names every one, and a new one needs nothing but its line."""

import dataclasses
import importlib
import inspect
import pkgutil

import pytest

import planwave.checks
from planwave.checks.facts import Facts
from planwave.checks.in_order import CHECKS, Moment
from planwave.checks.results import Hold, PlanAgain
from planwave.plan import NO_CHANGES
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend, plan_of


async def no_buckets(facts):
    """The whole of a new check's file."""
    if any(change.address.startswith("bucket.") for change in facts.plan.changes):
        return Hold("buckets are made by the storage team")
    return None


def add_line(monkeypatch, moment, check):
    monkeypatch.setitem(CHECKS, moment, (*CHECKS[moment], check))


@pytest.mark.parametrize(("operation", "otherwise"), [("plan", "planned"), ("apply", "applied")])
async def test_a_new_check_on_every_plan_is_one_function_and_one_line(tmp_path, monkeypatch, operation, otherwise):
    add_line(monkeypatch, Moment.AFTER_PLAN, no_buckets)
    backend = ScriptedBackend(logs=Script(plan=plan_of(("create", "bucket.logs"))), idle=Script(plan=NO_CHANGES))
    fleet = [workspace("logs"), workspace("app"), workspace("idle")]
    rollout = await Rollout(tmp_path, backend, fleet, operation=operation).run()
    assert rollout.outcomes == {"logs": "held", "app": otherwise, "idle": "no_changes"}
    assert rollout.row("logs").reason == "buckets are made by the storage team"
    assert "logs" not in backend.names("confirm")


async def test_an_apply_meets_every_moment_once_and_in_order_with_frozen_facts(tmp_path, monkeypatch):
    met = []
    for moment in Moment:

        async def note(facts, moment=moment):
            with pytest.raises(dataclasses.FrozenInstanceError):
                facts.plan = None
            met.append((moment, facts.plan is not None))

        add_line(monkeypatch, moment, note)
    rollout = await Rollout(tmp_path, ScriptedBackend(), [workspace("app")]).run()
    assert rollout.outcomes == {"app": "applied"}
    assert met == list(zip(CHECKS, [False] * 3 + [True] * 4, strict=True))


@pytest.mark.parametrize("moment", Moment)
async def test_a_hold_at_any_moment_applies_nothing_and_leaves_no_run(tmp_path, monkeypatch, moment):
    async def hold(facts):
        return Hold("not today")

    add_line(monkeypatch, moment, hold)
    backend = ScriptedBackend()
    rollout = await Rollout(tmp_path, backend, [workspace("app")], retries=3).run()
    assert (rollout.outcomes, rollout.row("app").reason) == ({"app": "held"}, "not today")
    assert backend.events in ([], [("app", "create"), ("app", "discard")])


async def test_a_check_that_breaks_lets_nothing_through(tmp_path, monkeypatch):
    async def broken(facts):
        raise KeyError("oops")

    add_line(monkeypatch, Moment.BEFORE_APPLY, broken)
    backend = ScriptedBackend()
    rollout = await Rollout(tmp_path, backend, [workspace("app")]).run()
    assert rollout.outcomes == {"app": "failed"}
    assert backend.events == [("app", "create"), ("app", "discard")]


@pytest.mark.parametrize(("times", "outcome"), [(1, "applied"), (100, "failed")])
async def test_planning_again_is_neither_a_hold_nor_a_retry_and_has_an_end(tmp_path, monkeypatch, times, outcome):
    async def again(facts):
        return PlanAgain("too old") if facts.row.attempts <= times else None

    add_line(monkeypatch, Moment.BEFORE_APPLY, again)
    backend = ScriptedBackend()
    rollout = await Rollout(tmp_path, backend, [workspace("app")], retries=0).run()
    assert rollout.outcomes == {"app": outcome}
    assert len(backend.names("create")) == min(times, 5) + 1


def test_every_check_in_the_folder_is_in_the_list():
    names = [each.name for each in pkgutil.iter_modules(planwave.checks.__path__)]
    modules = [importlib.import_module(f"planwave.checks.{name}") for name in names]
    written = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.iscoroutinefunction)
        if not name.startswith("_") and [*function.__annotations__.values()][:-1] == [Facts]
    }
    assert written == {check for checks in CHECKS.values() for check in checks}
