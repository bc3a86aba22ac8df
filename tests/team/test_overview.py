"""`overview`, `freeze` and `unfreeze`, each from a clone that has applied nothing."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.support.modules import blocked_until, fleet_file, module
from tests.support.waiting import eventually
from tests.team.fleets import command, rolled_out, s3_backend

pytestmark = pytest.mark.usefixtures("tofu")


@pytest.fixture
def ask(capsys):
    async def ask(clone, *words, code=0):
        found, document = await asyncio.to_thread(command, clone, capsys, *words)
        assert found == code, document
        return document

    return ask


def rows_of(overview):
    return {row["name"]: row for row in overview["workspaces"]}


async def test_a_fresh_clone_sees_what_runs_where(team, bucket, ask, tmp_path, monkeypatch):
    file = tmp_path / "by-hand.txt"
    module(team.origin / "same", extra=s3_backend(bucket, "same"))
    module(team.origin / "edited", extra=s3_backend(bucket, "edited"))
    module(team.origin / "broken", run="exit 1", extra=s3_backend(bucket, "broken"))
    fleet_file(team.origin, ["same", "edited", "broken"])
    first = team.push()
    monkeypatch.setenv("GITHUB_ACTOR", "ana")
    await rolled_out(team.clone("ana"))
    module(team.origin / "edited", value="v2", extra=s3_backend(bucket, "edited"))
    module(team.origin / "added", extra=s3_backend(bucket, "added"))
    fleet_file(team.origin, ["same", "edited", "broken", "added"])
    team.push()
    job, bucket.is_read_only = team.clone("job"), True

    rows = rows_of(await ask(job, "overview", *(f"--report={file.with_suffix(end)}" for end in (".html", ".md"))))

    assert {name: (row["status"], row["commit"], row["is_current"]) for name, row in rows.items()} == {
        "same": ("current", first, True),
        "edited": ("behind", first, False),
        "broken": ("failed", None, False),
        "added": ("never_applied", None, False),
    }
    assert (rows["edited"]["differences"], rows["edited"]["applied_by"]) == (["main.tf"], "ana (GitHub Actions)")
    for end in (".html", ".md"):
        page = file.with_suffix(end).read_text()
        assert page.rindex("broken") < page.rindex("edited") < page.rindex("same")
    assert list(rows_of(await ask(job, "overview", "--select", "ed*"))) == ["edited"]

    for bucket.is_read_only in (True, False):
        drift_run = await rolled_out(job, "drift", select=["same"])
        assert drift_run.outcomes == {"same": "no_changes"}, drift_run.rows["same"].reason
        drift = rows_of(await ask(job, "overview"))["same"]["drift"]
        assert (drift and drift["has_drifted"]) is (None if bucket.is_read_only else False)

    program = (
        "import sys; from flows.cli.app import run; assert not run(['overview']); assert 'prefect' not in sys.modules"
    )
    env = os.environ | job.env
    shown = subprocess.run([sys.executable, "-c", program], cwd=job.folder, env=env, capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert "1 failed, 1 behind, 2 never applied, 1 current" in shown.stdout


async def test_a_freeze_holds_a_rollout_under_way_and_a_new_workspace(team, bucket, ask, tmp_path):
    gate, began = tmp_path / "gate", tmp_path / "began"
    module(team.origin / "first", run=f"touch {began}; {blocked_until(gate)}", extra=s3_backend(bucket, "first"))
    module(team.origin / "second", extra=s3_backend(bucket, "second"))
    fleet_file(team.origin, ["first", {"name": "second", "path": "second", "depends_on": ["first"]}])
    team.push()
    ana, ben = team.clone("ana"), team.clone("ben")
    rollout = asyncio.create_task(rolled_out(ana))
    try:
        await eventually(began.exists)
        assert (await ask(ben, "freeze", "--reason", "an <incident>"))["workspaces"] == ["first", "second"]
        assert list(rows_of(await ask(ben, "overview"))["first"]["statuses"]) == ["frozen", "in_use", "never_applied"]
    finally:
        gate.touch()
        rollout = await rollout
    assert rollout.outcomes == {"first": "applied", "second": "held"}
    assert "an <incident>" in rollout.rows["second"].reason

    module(team.origin / "added", extra=s3_backend(bucket, "added"))
    fleet_file(team.origin, ["first", "second", "added"])
    team.push()
    job = team.clone("job")
    assert (await rolled_out(job, select=["added"])).outcomes == {"added": "held"}
    assert (await ask(job, "unfreeze", "--select", "added"))["workspaces"] == ["added"]
    assert (await rolled_out(job, select=["second", "added"])).outcomes == {"second": "held", "added": "applied"}
    assert (await ask(job, "unfreeze"))["workspaces"] == ["first", "second"]
    assert not any(row["freezes"] for row in (await ask(ben, "overview"))["workspaces"])


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--reason", " "], "--reason needs text"),
        (["--reason", "x", "--until", "friday"], "neither a time nor a duration"),
        (["--reason", "x", "--until", "2001-01-01"], "not in the future"),
        (["--reason", "x", "--select", "nothing"], "nothing"),
    ],
)
async def test_bad_input_freezes_nothing(team, bucket, ask, flags, problem):
    module(team.origin / "app", extra=s3_backend(bucket, "app"))
    team.push()
    assert problem in " ".join((await ask(team.clone("ana"), "freeze", *flags, code=3))["errors"])
    assert "freezes.json" not in bucket.documents()


async def test_a_freeze_that_cannot_be_stored_says_so(team, bucket, ask):
    module(team.origin / "app", extra=s3_backend(bucket, "app"))
    team.push()
    bucket.is_read_only = True
    assert (await ask(team.clone("ana"), "freeze", "--reason", "x", code=3))["errors"]
