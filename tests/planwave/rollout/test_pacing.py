"""Order, retries, waves and the check between them."""

import asyncio
import sys
import time
from types import SimpleNamespace

import pytest

from planwave.errors import BadInput, RunEnded
from planwave.fleet_file.home import Home
from planwave.options import Gate, Limits
from planwave.plan import Change, Plan
from planwave.record.documents import Success
from planwave.record.migration import open_record
from planwave.rollout import recorder
from planwave.vocabulary import Outcome
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import UNCHANGED, Script, ScriptedBackend, plan_of
from tests.support.waiting import eventually

FLAKY = Script(apply_error=RunEnded("throttled", retryable=True))


def independent(*names):
    return [workspace(name) for name in names]


async def test_a_failure_skips_only_its_dependents(tmp_path):
    backend = ScriptedBackend(a=Script(plan_error=RunEnded("no such variable")))
    rollout = await Rollout(tmp_path, backend, [*independent("a", "x"), workspace("b", "a"), workspace("c", "b")]).run()
    assert rollout.outcomes == {"a": "failed", "x": "applied", "b": "skipped", "c": "skipped"}
    assert rollout.row("c").reason == "waits for a, which is failed"
    assert rollout.row("a").attempts == 1


async def test_a_workspace_starts_as_soon_as_its_own_upstreams_finish(tmp_path):
    slow = asyncio.Event()
    backend = ScriptedBackend(slow=Script(holds={"apply": slow}))
    running = Rollout(tmp_path, backend, [*independent("slow", "quick"), workspace("next", "quick")]).start()
    await eventually(lambda: "next" in backend.names("applied"))
    slow.set()
    assert set((await running).outcomes.values()) == {"applied"}


async def test_the_longest_chain_starts_first_and_is_seen_through(tmp_path):
    backend = ScriptedBackend()
    await Rollout(tmp_path, backend, [*independent("alone", "a"), workspace("b", "a")], concurrency=1).run()
    assert backend.names("create") == ["a", "b", "alone"]


@pytest.mark.parametrize(("step", "plan"), [("plan", UNCHANGED.plan), ("apply", Script().plan)], ids=["plan", "apply"])
async def test_the_recorded_time_includes_the_last_step(tmp_path, monkeypatch, step, plan):
    released, slow = asyncio.Event(), workspace("slow")
    rollout = Rollout(tmp_path, ScriptedBackend(slow=Script(plan, holds={step: released})), [slow])
    running = rollout.start()
    await eventually(lambda: rollout.phase("slow") == {"plan": "planning", "apply": "applying"}[step])
    monkeypatch.setattr(recorder, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 100))
    released.set()
    assert (await running).row("slow").outcome.is_success
    assert open_record(Home(tmp_path)).workspace(slow.key).success.seconds >= 100


async def test_the_workspace_that_took_longest_last_time_starts_first(tmp_path):
    fleet, backend = independent("a", "b", "c"), ScriptedBackend()
    for each, seconds in zip(fleet, (2, 1, 3), strict=True):
        open_record(Home(tmp_path)).set(each.key, success=Success(fingerprint=None, seconds=seconds))
    await Rollout(tmp_path, backend, fleet, concurrency=1).run()
    assert backend.names("create") == ["c", "a", "b"]


async def test_flags_beat_a_workspace_which_beats_the_file(tmp_path):
    fleet = [workspace("own", limits=Limits(retries=3)), workspace("plain")]

    async def attempts(**flags):
        backend = ScriptedBackend(own=FLAKY, plain=FLAKY)
        rollout = await Rollout(tmp_path, backend, fleet, file=Limits(retries=1), **flags).run()
        return [row.attempts for row in rollout.report.workspaces]

    assert await attempts() == [4, 2]
    assert await attempts(retries=0) == [1, 1]


async def test_a_retry_passes_the_guard_again(tmp_path):
    replaces = plan_of(("replace", "thing.main"))
    tainted = Plan(True, replaces.counts, changes=(Change(address="thing.main", action="replace", tainted=True),))
    backend = ScriptedBackend(
        ours=[Script(apply_error=FLAKY.apply_error, taints=("thing.main",)), Script(plan=tainted)],
        other=[FLAKY, Script(plan=replaces)],
    )
    rollout = await Rollout(tmp_path, backend, independent("ours", "other")).run()
    assert rollout.outcomes == {"ours": "applied", "other": "failed"}
    assert rollout.row("other").reason.startswith("throttled\npartly applied, then held")


async def test_an_unchanged_workspace_is_no_canary(tmp_path):
    backend = ScriptedBackend(a=UNCHANGED, b=UNCHANGED, c=Script(apply_error=RunEnded("broken")))
    rollout = await Rollout(tmp_path, backend, independent(*"abcde"), waves="1,100%").run()
    assert list(rollout.outcomes.values()) == ["no_changes", "no_changes", "failed", "skipped", "skipped"]
    assert rollout.row("c").wave == 1
    assert "budget" in rollout.row("e").reason


async def test_a_canary_that_somebody_else_interrupts_stops_the_rollout(tmp_path):
    backend = ScriptedBackend(a=Script(apply_error=RunEnded("interrupted", outcome=Outcome.CANCELLED)))
    rollout = await Rollout(tmp_path, backend, independent(*"abc"), waves="1,100%").run()
    assert rollout.outcomes == {"a": "cancelled", "b": "skipped", "c": "skipped"}


async def test_a_spent_budget_discards_plans_and_lets_applies_finish(tmp_path):
    fail, finish = asyncio.Event(), asyncio.Event()
    backend = ScriptedBackend(
        bad=Script(holds={"plan": fail}, plan_error=RunEnded("broken")),
        applying=Script(holds={"apply": finish}),
        planning=Script(holds={"plan": asyncio.Event()}),
    )
    fleet = independent("bad", "applying", "planning", "later")
    running = Rollout(tmp_path, backend, fleet, concurrency=3, max_failures=0).start()
    await eventually(lambda: backend.names("confirm"))
    fail.set()
    await eventually(lambda: backend.names("discard") == ["planning"])
    finish.set()
    assert (await running).outcomes == {
        "bad": "failed",
        "applying": "applied",
        "planning": "skipped",
        "later": "skipped",
    }


def check(code):
    return Gate(check=(sys.executable, "-c", f"import os, pathlib, sys; {code}"))


async def test_the_check_runs_after_each_wave_but_the_last(tmp_path):
    gate = check("open('seen', 'a').write(os.environ['PLANWAVE_WAVE'])")
    rollout = await Rollout(tmp_path, ScriptedBackend(), independent(*"abcd"), waves="1,2,100%", file=gate).run()
    assert [row.wave for row in rollout.report.workspaces] == [1, 2, 3, 3]
    assert (tmp_path / "seen").read_text() == "12"


async def test_a_failed_check_stops_the_rollout_and_resume_runs_it_again(tmp_path):
    backend, fleet = ScriptedBackend(), independent("a", "b")
    given = {"waves": "1", "file": check("sys.exit(0 if pathlib.Path('healthy').exists() else 7)")}
    first = await Rollout(tmp_path, backend, fleet, **given).run()
    again = await Rollout(tmp_path, backend, fleet, journal=first.journal, **given).run()
    assert first.outcomes == again.outcomes == {"a": "applied", "b": "skipped"}
    assert "exited with 7 after wave 1" in again.row("b").reason
    (tmp_path / "healthy").touch()
    assert (await Rollout(tmp_path, backend, fleet, journal=first.journal, **given).run()).report.status == "succeeded"
    assert backend.names("applied") == ["a", "b"]


async def test_a_resumed_wave_that_ends_during_the_check_before_it_gets_a_check_of_its_own(tmp_path):
    held = asyncio.Event()
    backend, fleet = ScriptedBackend(b=Script(holds={"apply": held})), independent(*"abc")
    crashed = Rollout(tmp_path, backend, fleet, waves="1,2")
    running = crashed.start()
    await eventually(lambda: crashed.phase("b") == "applying")
    running.cancel()
    await asyncio.wait([running])

    gate = check(
        "import time\nwhile not pathlib.Path('go').exists(): time.sleep(0.02)\n"
        "sys.exit(os.environ['PLANWAVE_WAVE'] == '2')"
    )
    resumed = Rollout(tmp_path, backend, fleet, journal=crashed.journal, waves="1,2", file=gate)
    held.set()
    running = resumed.start()
    await eventually(lambda: resumed.phase("b") == "done")
    (tmp_path / "go").touch()

    assert (await running).outcomes == {"a": "applied", "b": "applied", "c": "skipped"}
    assert "after wave 2" in resumed.row("c").reason


async def test_a_check_that_hangs_is_ended(tmp_path):
    gate = Gate(check=("sleep", "600"), check_timeout=0.1)
    rollout = await Rollout(tmp_path, ScriptedBackend(), independent("a", "b"), waves="1", file=gate).run()
    assert "did not end within" in rollout.row("b").reason


async def test_the_next_wave_waits_out_the_soak_and_a_stop_cuts_it_short(tmp_path):
    backend, said = ScriptedBackend(), []
    rollout = Rollout(tmp_path, backend, independent("a", "b"), waves="1", file=Gate(soak="1h"))
    rollout.hooks.observer.said = lambda line: said.append(line.text)
    running = rollout.start()
    await eventually(lambda: any("soak" in text for text in said))
    rollout.stop.cancel("asked")
    assert (await running).outcomes == {"a": "applied", "b": "cancelled"}


async def test_a_plan_is_not_paced_by_waves(tmp_path):
    backend = ScriptedBackend(a=Script(plan_error=RunEnded("broken")))
    rollout = await Rollout(
        tmp_path, backend, independent("a", "b"), operation="plan", waves="1", file=Gate(soak="1h")
    ).run()
    assert rollout.outcomes == {"a": "failed", "b": "planned"}


async def test_a_missing_check_is_refused_before_anything_starts(tmp_path):
    backend = ScriptedBackend()
    with pytest.raises(BadInput, match="not an executable"):
        await Rollout(tmp_path, backend, independent("a", "b"), waves="1", file=Gate(check=("./missing.sh",))).run()
    assert backend.events == []
