"""What a workspace runs follows from the order of its leases, whenever and from whom the record hears of it."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import permutations
from unittest import mock

import pytest

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus
from planwave.record.documents import Apply, WorkspaceRecord
from planwave.record.migration import open_record, reach_record
from planwave.record.rollouts import Journal
from planwave.system.files import write_private
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import UNCHANGED, Script, ScriptedBackend
from tests.support.team import Team
from tests.support.waiting import eventually

KEY = workspace("a").key


def turn(rollout, lease, outcome, attempts=1, **fields):
    fields = {"may_have_changed": outcome != "no_changes", "workspace": "a", "turn": 0, "operation": "apply"} | fields
    return Apply(rollout_id=rollout, lease_number=lease, outcome=outcome, attempts=attempts, **fields)


def heard(*news):
    document = WorkspaceRecord(key=KEY)
    for each in news:
        document.add(each)
    return document.applies


@pytest.fixture
def homes(tmp_path):
    team = Team(tmp_path / "team", str(tmp_path / "record"))
    team.push({"README": ""})
    return team.clone("ana").home, team.clone("ben").home


def job(home, number, backend, names="a", **flags):
    reach_record(home, to_write=True)
    journal = Journal(home, f"20260101-10000{number}-abcdef")
    return Rollout(home, backend, [workspace(name) for name in names], journal=journal, fleet=home.fleet, **flags)


def last_to_run(home):
    return int(open_record(home).workspace(KEY).last_run.rollout_id[14])


def test_turns_are_in_the_order_of_their_leases():
    turns = [turn("one", 1, "no_changes"), turn("two", 2, "applied"), turn("three", 5, None)]
    assert all(heard(*order) == turns for order in permutations(turns))


def test_a_job_that_slept_does_not_overwrite_the_one_that_resumed_its_rollout():
    resumed = turn("one", 2, "applied")
    assert heard(resumed, turn("one", 1, None), turn("one", 1, "failed", may_have_changed=False)) == [resumed]


def test_an_attempt_that_applies_nothing_leaves_its_turn_where_it_was():
    found = heard(
        turn("one", 1, None, commit="old"), turn("two", 2, "applied"), turn("one", 3, "failed", 2, commit="x")
    )
    assert [(each.rollout_id, each.outcome, each.commit) for each in found] == [
        ("one", "failed", "old"),
        ("two", "applied", None),
    ]


async def test_unsent_results_go_before_those_of_a_later_holder(homes):
    ana, ben = homes
    await job(ana, 1, ScriptedBackend(a=UNCHANGED)).run()
    record = open_record(ana)
    path = record.path_of("workspaces", KEY)
    unsent = json.loads(record.store.get(path)[0])
    unsent["applies"][0]["at"] = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    record.delete(path)
    write_private(record.unsent / "job" / path, json.dumps(unsent).encode())

    await job(ben, 2, ScriptedBackend()).run()
    reach_record(ana, to_write=True)
    assert [each.outcome for each in record.workspace(KEY).applies] == ["no_changes", "applied"]


async def test_a_lease_that_begins_anew_still_follows_the_history(homes):
    ana, ben = homes
    await job(ana, 1, ScriptedBackend()).run()
    await job(ana, 2, ScriptedBackend()).run()
    open_record(ana).delete(open_record(ana).path_of("leases", KEY))
    await job(ben, 3, ScriptedBackend()).run()
    assert last_to_run(ben) == 3


async def test_a_job_that_is_only_blocked_has_changed_nothing(homes):
    ana, ben = homes
    backend = ScriptedBackend(a=Script(apply_error=RunEnded("gone")))
    with mock.patch.object(backend, "stop", return_value=ApplyStatus.UNKNOWN):
        await job(ana, 1, backend).run()
        blocked = await job(ben, 2, backend).run()
    assert "planwave release" in blocked.row("a").reason
    assert (last_to_run(ben), blocked.journal.names_applied()) == (1, [])


async def test_a_failed_apply_that_is_resumed_in_vain_does_not_become_the_latest(homes):
    ana, ben = homes
    await job(ana, 1, ScriptedBackend(a=Script(apply_error=RunEnded("quota"))), retries=0).run()
    await job(ben, 2, ScriptedBackend()).run()
    resumed = await job(ana, 1, ScriptedBackend(a=Script(plan_error=RunEnded("login"))), retries=0).run()
    assert (last_to_run(ben), resumed.journal.names_applied()) == (2, ["a"])


async def test_resume_does_not_believe_a_plan_from_before_another_jobs_apply(homes):
    ana, ben = homes
    hold = asyncio.Event()
    backend = ScriptedBackend(a=[Script(plan=UNCHANGED.plan, holds={"plan": hold}), Script()])
    first = job(ana, 1, backend)
    task = first.start()
    await eventually(lambda: first.phase("a") == "planning")
    task.cancel()
    await asyncio.wait([task])
    await job(ben, 2, ScriptedBackend()).run()

    hold.set()
    assert (await job(ana, 1, backend).run()).outcomes == {"a": "applied"}


async def test_a_rollouts_new_owner_outranks_the_old_in_runs_that_neither_had_begun(homes):
    ana, ben = homes
    first = job(ana, 1, ScriptedBackend(a=Script(holds={"plan": asyncio.Event()})), "ab", concurrency=1)
    task = first.start()
    await eventually(lambda: first.phase("a") == "planning")
    task.cancel()
    await asyncio.wait([task])
    resumed = await job(ben, 1, ScriptedBackend(), "ab").run()

    late = resumed.journal.read_record("b").model_copy(update={"handovers": 0, "revision": 99}, deep=True)
    late.row.outcome = None
    store, path = open_record(ana), resumed.journal.record_path("b")
    store.publish(path, late.model_dump_json().encode())
    assert json.loads(store.store.get(path)[0])["row"]["outcome"] == "applied"
