"""What 0.3.0 stored for a team opens whole in a fresh clone. A failure means the code must change."""

import json
import os
from fnmatch import fnmatch

import pytest

from flows.cli.app import run
from planwave.checks.rules.commits import AppliedCommit
from planwave.model.report import Report
from planwave.record.documents import NameRecord, WorkspaceRecord
from planwave.record.fleetwide.drift import DriftList
from planwave.record.fleetwide.freezes import FreezeList
from planwave.record.leases import LeaseRecord
from planwave.record.owners import Heartbeat
from planwave.record.pins import Fetched, Pin
from planwave.record.rollout_documents import Header, RunRecord
from tests.recovery.samples import OF_A_TEAM, relocate
from tests.support.repositories import commit_all
from tests.support.units import rolled

MODELS = {
    "review/review.json": Report,
    "record/workspaces/*": WorkspaceRecord,
    "record/names/*": NameRecord,
    "record/leases/*": LeaseRecord,
    "record/owners/*": Heartbeat,
    "record/commits/*": AppliedCommit,
    "record/rollouts/*": Header,
    "record/runs/*/pin.json": Pin,
    "record/runs/*/fetched.json": Fetched,
    "record/runs/*": RunRecord,
    "record/freezes.json": FreezeList,
    "record/drift.json": DriftList,
}
SECOND, ROLLBACK, KILLED = (f"20260102-10000{number}-abcdef" for number in (2, 3, 9))


@pytest.fixture
def top(tmp_path, tofu, monkeypatch):
    monkeypatch.setenv("PATH", str(tofu.parent), prepend=os.pathsep)
    relocate(OF_A_TEAM, top := tmp_path / "team", top)
    for heartbeat in top.glob("record/owners/*"):
        os.utime(heartbeat, (0, 0))
    commit_all(top / "infra")
    (top / "infra/.planwave").mkdir()
    (top / "infra/.planwave/host").write_text("sample")  # the states are local files
    return top


def lost(stored, read, path=""):
    """The places at which `read` lacks what was stored."""
    if isinstance(stored, list) and isinstance(read, list):
        stored, read = dict(enumerate(stored)), dict(enumerate(read))
    if isinstance(stored, dict) and isinstance(read, dict):
        return [place for key in stored for place in lost(stored[key], read.get(key, ...), f"{path}/{key}")]
    return [] if stored == read else [path]


def test_no_stored_field_is_lost():
    paths = [path.relative_to(OF_A_TEAM) for path in OF_A_TEAM.rglob("*.json") if "fleets" not in path.parts[-4:]]
    assert len(paths) > 40
    for path in paths:
        model = next(model for pattern, model in MODELS.items() if fnmatch(path, pattern))
        stored = (OF_A_TEAM / path).read_bytes()
        document = model.model_validate_json(stored)
        assert set(document.model_extra or ()) <= {"writes"}, path  # which the store adds
        assert lost(json.loads(stored), json.loads(document.model_dump_json())) == [], path


def test_the_commands_show_all_that_it_holds(top, monkeypatch, capsys):
    def printed(*arguments):
        assert run([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(top / "infra")

    rows = {row["name"]: row for row in printed("overview")["workspaces"]}
    assert rows["dev"]["soak_until"] and rows["dev"]["is_current"]
    assert [(each["reason"], each["by"]) for each in rows["prod"]["freezes"]] == [("end of the quarter", "ada@sample")]
    assert (rows["dns"]["drift"]["has_drifted"], rows["dns"]["drift"]["resources"]) == (True, 1)
    assert KILLED in rows["queue"]["blocked_by"]
    reports = {each["rollout_id"]: each for each in printed("status", "--all")["rollouts"]}
    assert [each["status"] for each in reports.values()] == ["crashed", *["succeeded"] * 4]
    assert reports[ROLLBACK]["rollback_of"] == SECOND
    undone, _, first = printed("history", "prod")["history"]
    assert (undone["rollout_id"], undone["commit"]) == (ROLLBACK, first["commit"])


async def test_its_freeze_and_its_open_attempt_still_protect_the_states(top):
    states = {path: path.read_bytes() for path in top.rglob("*.tfstate")}

    frozen = await rolled(top / "infra", "destroy", select=["prod"])
    blocked = await rolled(top / "infra", select=["queue"])

    assert frozen.outcomes == {"prod": "held"} and "end of the quarter" in frozen.rows["prod"].reason
    assert blocked.outcomes == {"queue": "unknown"} and KILLED in blocked.rows["queue"].reason
    assert {path: path.read_bytes() for path in states} == states


async def test_its_review_approves_a_plan_within_the_preview(top):
    applied = await rolled(top / "review", auto_approve=False, approve_from=top / "review/review.json")

    assert {name: (row.outcome, row.approval) for name, row in applied.rows.items()} == dict.fromkeys(
        ["network", "app"], ("applied", "review")
    )
