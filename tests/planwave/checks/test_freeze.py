"""What a freeze holds, and what it lets by."""

from datetime import UTC, datetime, timedelta

import pytest

from planwave.fleet_file.home import Home
from planwave.record.fleetwide.freezes import WHOLE_FLEET, FreezeNotice, Freezes, Scope
from planwave.record.migration import open_record
from planwave.workspace import Workspace
from tests.support.rollouts import Person, Rollout, approve_all, workspace
from tests.support.scripted import ScriptedBackend
from tests.support.versioned import VersionedBackend

APP, DB = workspace("app"), workspace("db")


def notice(hours=None):
    now = datetime.now(UTC)
    return FreezeNotice(reason="an incident", by="ana", at=now, until=hours and now + timedelta(hours=hours))


@pytest.mark.parametrize(
    ("flags", "hours", "outcome"),
    [
        ({}, None, "held"),
        ({}, 1, "held"),
        ({}, -1, "applied"),
        ({"operation": "destroy", "allow_deletes": True}, None, "held"),
        ({"operation": "plan"}, None, "planned"),
        ({"bypass": "the fix"}, None, "applied"),
        ({"rollback_of": "20260101-090000-abcdef"}, None, "applied"),
    ],
)
async def test_a_freeze_holds_only_new_applies(tmp_path, flags, hours, outcome):
    backend = ScriptedBackend()
    rollout = Rollout(tmp_path, backend, [APP], **flags)
    rollout.config.freezes.add(notice(hours), [APP], None)
    assert (await rollout.run()).outcomes == {"app": outcome}
    assert bool(backend.names("confirm")) == (outcome == "applied")


@pytest.mark.parametrize("flags", [{"no_wait": True}, {"manual_confirm": True}])
async def test_a_run_that_others_confirm_is_not_created(tmp_path, flags):
    backend = ScriptedBackend()
    rollout = Rollout(tmp_path, backend, [APP], **flags)
    rollout.config.freezes.add(notice(), [APP], None)
    assert ((await rollout.run()).outcomes, backend.names("create")) == ({"app": "held"}, [])


async def test_a_freeze_during_the_approval_holds(tmp_path):
    def freeze_then_approve(question):
        rollout.config.freezes.add(notice(), [APP], None)
        return approve_all(question)

    rollout = Rollout(tmp_path, ScriptedBackend(), [APP], person=Person(freeze_then_approve))
    assert (await rollout.run()).outcomes == {"app": "held"}


async def test_a_damaged_list_holds_everything_until_unfreeze(tmp_path):
    rollout = Rollout(tmp_path, ScriptedBackend(), [APP])
    rollout.config.freezes.add(notice(), [DB], None)
    (tmp_path / "record" / "freezes.json").write_text("{")
    assert "freezes.json is damaged" in (await rollout.run()).row("app").reason
    assert rollout.config.freezes.end([APP, DB], WHOLE_FLEET)
    assert (await Rollout(tmp_path, ScriptedBackend(), [APP]).run()).outcomes == {"app": "applied"}


def test_a_freeze_goes_by_state_in_any_fleet_and_by_name_in_its_own(tmp_path):
    ours, theirs = (Freezes(open_record(Home(tmp_path)), fleet) for fleet in ("infra//.", "other//."))
    renamed, moved = Workspace("renamed", "", APP.key), Workspace("app", "", "another state")
    ours.add(notice(), [APP], ["db"])
    assert list(ours.of([renamed, moved, DB, workspace("new")])) == ["renamed", "app", "new"]
    assert list(theirs.of([renamed, moved, DB, workspace("new")])) == ["renamed"]
    theirs.end([moved], WHOLE_FLEET)
    assert list(ours.of([APP])) == ["app"]


@pytest.mark.parametrize("ends_by", ["the same selection", "names"])
def test_a_freeze_by_tag_holds_what_gets_the_tag_later(tmp_path, ends_by):
    freezes, scope = Freezes(open_record(Home(tmp_path)), "infra//."), Scope(tags={"prod"})
    old, new, newest = (workspace(name, tags=("prod",)) for name in ("old", "new", "newest"))
    freezes.add(notice(), [old], [], scope)
    assert list(freezes.of([old, new, DB])) == ["old", "new"]
    freezes.end([old], None, [old, new, DB])
    assert list(freezes.of([old, new, DB])) == ["new"]
    freezes.end([new], None, [old, new]) if ends_by == "names" else freezes.end([], scope, [old, new])
    assert freezes.of([old, new, newest]) == {}


@pytest.mark.parametrize(
    ("waves", "frozen", "applied", "checks"),
    [
        ("1,100%", "a", ["b", "c"], ["1 b"]),
        ("1,100%", "b", ["a", "c"], ["1 a"]),
        ([{"select": ["a"]}, {"select": ["*"]}], "a", [], []),
        ([{"select": ["a"]}, {"select": ["*"]}], "b", ["a", "c"], ["1 a"]),
    ],
)
async def test_a_frozen_workspace_stops_only_what_waits_for_it(tmp_path, waves, frozen, applied, checks):
    site = VersionedBackend(tmp_path, [workspace("a"), workspace("b"), workspace("c"), workspace("reader", frozen)])
    rollout = site.rollout(waves=waves, concurrency=1)
    rollout.config.freezes.add(notice(), [workspace(frozen)], None)
    await rollout.run()
    assert (site.holders("v1"), site.checks(), rollout.report.status) == (applied, checks, "failed")
