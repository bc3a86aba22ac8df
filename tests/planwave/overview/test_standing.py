"""From a workspace's history to how it stands, and from that to the views."""

from datetime import UTC, datetime, timedelta

import pytest

from planwave.fleet_file.home import Home
from planwave.fleet_file.schema import RolloutSettings
from planwave.modules.code import Comparison
from planwave.overview.standing import Overview, Standing, Status, add_applies, add_soak
from planwave.overview.views import render, terminal_lines
from planwave.record.documents import Apply
from planwave.record.fleetwide.drift import Drift, read_drift
from planwave.record.migration import open_record
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import ScriptedBackend
from tests.support.waiting import eventually

START = datetime(2026, 1, 1, tzinfo=UTC)


def stand(*history, **known):
    """Each is its code, its outcome and some marks. The clone has the code `new`."""
    applies = []
    for number, text in enumerate(history):
        code, outcome, *marks = text.split()
        applies.append(
            Apply(
                workspace="app",
                rollout_id=str(number),
                turn=0,
                at=START + timedelta(hours=number),
                operation="destroy" if "destroy" in marks else "apply",
                outcome=None if outcome == "open" else outcome,
                code={"main.tf": code},
                commit=code,
                started_by=f"user {number}",
                is_partial="target" in marks,
                may_have_changed=outcome in ("applied", "unknown", "open") or "partly" in marks,
            )
        )
    row = Standing(name="app", backend="tofu", wave=1, **known)
    add_applies(row, applies, lambda apply: Comparison(() if apply.commit == "new" else ("main.tf",)))
    return row


@pytest.mark.parametrize(
    ("history", "status", "commit", "is_current"),
    [
        ([], "never_applied", None, False),
        (["new applied"], "current", "new", True),
        (["old applied", "new no_changes"], "current", "new", True),
        (["old applied", "new held"], "behind", "old", False),
        (["old applied", "new applied target"], "behind", "old", False),
        (["new applied", "old applied target"], "behind", "new", False),
        (["old applied", "new failed"], "failed", "old", False),
        (["new applied", "new failed"], "failed", "new", True),
        (["new applied", "old failed"], "current", "new", True),
        (["new applied", "new failed partly", "new held"], "failed", "new", False),
        (["new applied", "new unknown"], "unknown", "new", False),
        (["new applied", "new open"], "unknown", "new", False),
        (["new applied", "new applied destroy"], "destroyed", None, False),
    ],
)
def test_how_a_history_stands(history, status, commit, is_current):
    row = stand(*history)
    assert (row.status, row.commit, row.is_current) == (status, commit, is_current)


def test_a_plan_with_no_changes_takes_no_credit_for_the_apply():
    assert stand("old applied", "new applied", "new no_changes").applied_by == "user 1"


def test_drift_lasts_until_an_apply():
    drift = Drift(has_drifted=True, resources=2, checked_at=START + timedelta(minutes=5), rollout_id="d")
    assert stand("new applied", "new no_changes", drift=drift).status == "drifted"
    assert stand("new applied", "new applied", drift=drift).status == "current"


@pytest.mark.parametrize(
    ("gate", "status"),
    [({"soak": "1h"}, "soaking"), ({"check": ["false"]}, "failed"), ({"check": ["true"]}, None), ({}, None)],
)
async def test_a_canary_shows_its_soak_and_its_check(tmp_path, gate, status):
    dev, prod, file = workspace("dev"), workspace("prod"), RolloutSettings(waves=[1, "100%"], **gate)
    rollout = Rollout(tmp_path, ScriptedBackend(), [dev, prod], file=file)
    running = rollout.start()
    if "soak" in gate:
        await eventually(lambda: (row := rollout.row("dev")) and row.outcome)
        rollout.stop.cancel("no time")
    await running
    for each, wanted in ((dev, status), (prod, None)):
        row = Standing(name=each.name, backend="scripted")
        add_soak(row, open_record(Home(tmp_path)).workspace(each.key).applies, rollout.config.gate_after)
        assert next(iter(row.statuses), None) == wanted


async def test_a_drift_run_tells_the_record(tmp_path):
    app = workspace("app")
    await Rollout(tmp_path, ScriptedBackend(), [app], operation="drift").run()
    assert read_drift(open_record(Home(tmp_path)))[app.key].has_drifted


def test_a_thousand_workspaces_fit_a_screen_and_their_text_stays_text():
    rows = [stand("new applied").model_copy(update={"name": f"app-{number}"}) for number in range(999)]
    rows.append(stand("new failed").model_copy(update={"name": "<script>[a](b)"}))
    overview = Overview(fleet=".", at=START, workspaces=rows)
    lines = [str(line) for line in terminal_lines(overview)]
    assert len(lines) < 15
    assert [Status.FAILED in line for line in lines[3:]].index(True) == 1
    html, markdown = render(overview, ".html"), render(overview, ".md")
    assert "<script>" not in html and "`<script>[a](b)`" in markdown
    assert all(f"app-{number}" in page for number in range(999) for page in (html, markdown))
