"""The shared record's rules, on the scripted backend and moto."""

import asyncio
import itertools
import json
import socket
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import home_of
from planwave.options import Options
from planwave.prepare import load
from planwave.record.documents import Apply, Stored
from planwave.record.fleetwide.freezes import FreezeNotice, Freezes
from planwave.record.history import applied_in, find_meant, history_of
from planwave.record.meant_rollout import to_resume
from planwave.record.migration import open_record, reach_record
from planwave.record.rollouts import Journal, find_journal, journals
from planwave.record.shared.allowed import ALLOWED
from planwave.record.shared.bucket import BucketStore
from tests.recovery.site import Rollout as SiteRollout
from tests.support.repositories import git
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend
from tests.support.waiting import eventually


class Counter(Stored):
    count: int = 0


def count(counter):
    counter.count += 1


async def apply(home, *names, backend=None, **flags):
    fleet = [workspace(name) for name in names]
    reach_record(home, to_write=True)
    return await Rollout(home, backend or ScriptedBackend(), fleet, **{"fleet": home.fleet} | flags).run()


@pytest.fixture
def clones(team):
    team.push({"README": ""})
    return team.clone("ana"), team.clone("ben")


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ("ftp://bucket/x", "must begin with s3://"),
        ("s3:/bucket/x", "must begin with s3://"),
        ("s3://", "must be s3://BUCKET/PREFIX"),
        ("s3://key:hunter2@bucket/x", "with no credentials"),
        ("gs://bucket/../x", "must be gs://BUCKET/PREFIX"),
        ("az://box/x?sig=hunter2", "takes only account=…, endpoint=…"),
        ("s3://bucket?endpoint=nowhere", "must begin with https://"),
        ([], "record"),
        ("", "record"),
    ],
)
def test_a_bad_address_is_refused_and_not_quoted(fleet, record, problem):
    (fleet / "planwave.yaml").write_text(json.dumps({"record": record, "workspaces": [{"path": "."}]}))
    for find in (home_of, lambda fleet: load(Options(operation="plan", fleet=fleet))):
        with pytest.raises(BadInput, match=problem) as refusal:
            find(fleet)
        assert "hunter2" not in str(refusal.value)


def test_a_folder_among_the_code_is_refused(fleet, tofu):
    (fleet / "main.tf").write_text("")
    settings = {"record": "records", "tofu": {"binary": str(tofu)}, "workspaces": [{"path": "."}]}
    (fleet / "planwave.yaml").write_text(json.dumps(settings))
    with pytest.raises(BadInput, match="lies within the code"):
        asyncio.run(SiteRollout(fleet, operation="plan").run())


def test_the_variable_beats_the_fleet_file_which_may_be_wrong_otherwise(fleet, monkeypatch):
    (fleet / "planwave.yaml").write_text("record: ../shared\nworkspaces: 7\n")
    assert home_of(fleet).record.folder == fleet.parent / "shared"
    monkeypatch.setenv("PLANWAVE_RECORD", "gs://acme/a/b/")
    assert str(home_of(fleet).record) == "gs://acme/a/b"


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("missing", "there is no such bucket"),
        ("unreachable", "there is no answer at 127.0.0.1"),
        ("is_down", "it answered 503"),
        ("is_read_only", "access is denied"),
        ("ignores_conditions", "does not honour conditional writes"),
        ("no credentials", "no AWS credentials were found"),
        ("no profile", r"\(gone\) could not be found"),
        ("no library", r"Install planwave\[aws\]"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_bad_input(fleet, bucket, monkeypatch, fault, problem):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        record = {
            "missing": "s3://no-such-bucket/planwave",
            "unreachable": f"{bucket.url}?endpoint=http://127.0.0.1:{closed.getsockname()[1]}",
            "no profile": f"{bucket.url}?profile=gone",
        }
        monkeypatch.setenv("PLANWAVE_RECORD", record.get(fault, bucket.url))
        setattr(bucket, fault, True)
        if fault == "no credentials":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        if fault == "no library":
            monkeypatch.setitem(sys.modules, "botocore.session", None)
        with pytest.raises(BadInput, match=problem):
            reach_record(home_of(fleet), to_write=True)


def test_a_profile_gives_the_credentials_and_the_endpoint(fleet, bucket, monkeypatch):
    (fleet / "keys.json").write_text('{"Version": 1, "AccessKeyId": "reader", "SecretAccessKey": "testing"}')
    profile = f"[profile ci]\ncredential_process = cat {fleet}/keys.json\nendpoint_url = {bucket.endpoint}\n"
    (fleet / "config").write_text(profile)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_CONFIG_FILE": f"{fleet}/config",
        "AWS_PROFILE": "ci",
        "PLANWAVE_RECORD": bucket.url,
    }.items():
        monkeypatch.setenv(name, value)
    from planwave.record.shared.clouds import connect

    assert connect(home_of(fleet).record)[1] == bucket.endpoint  # before any request could go elsewhere
    assert reach_record(home_of(fleet)).paths("names/") == []
    with pytest.raises(BadInput, match="access is denied"):
        reach_record(home_of(fleet), to_write=True)


def test_a_write_whose_answer_is_lost_counts_once_even_if_another_builds_on_it(clones, bucket):
    ana, ben = (each.record for each in clones)

    def lose_one(method, path):
        if method != "PUT":
            return False
        bucket.loses_answer = lambda *_: False
        ben.update("counter.json", Counter(), count)
        return True

    bucket.loses_answer = lose_one
    assert ana.update("counter.json", Counter(), count).count == 2
    assert ben.read("counter.json", Counter).count == 2
    assert 0 <= ben.age_of("counter.json") < 120
    assert ben.age_of("nothing.json") is None


async def test_the_intent_is_in_the_bucket_before_the_apply(clones, bucket):
    ana, ben = clones
    seen = []

    class Watched(ScriptedBackend):
        async def confirm(self, run):
            journal = find_journal(ben.home, None)
            seen.append((journal.read_record("a").attempt.confirmed, history_of(ben.home, "a")[1][0].outcome))
            await super().confirm(run)

    bucket.delay = 0.01
    await apply(ana.home, "a", backend=Watched())
    assert seen == [(True, None)]


async def test_the_event_loop_makes_no_request_for_a_workspace(clones, bucket, monkeypatch):
    on_loop, calling = [], BucketStore._calling

    def noting(store, verb, key):
        if threading.current_thread() is threading.main_thread():
            on_loop.append((verb, key))
        return calling(store, verb, key)

    monkeypatch.setattr(BucketStore, "_calling", noting)
    await apply(clones[0].home, *(f"many{number}" for number in range(6)))
    assert [each for each in on_loop if "many" in each[1]] == []
    assert len([path for _, path in bucket.requests if "many0" in path]) <= 18


@pytest.mark.extended
async def test_results_that_could_not_be_sent_go_with_the_next_command(clones, bucket):
    ana, ben = clones
    home, hold = ana.home, asyncio.Event()
    record = reach_record(home, to_write=True)
    backend = ScriptedBackend(a=Script(holds={"apply": hold}))
    rollout = Rollout(home, backend, [workspace("a")], fleet=ana.folder)
    running = rollout.start()
    await eventually(lambda: backend.names("confirm"), "the apply to begin")
    bucket.is_down = True
    hold.set()
    await running
    assert (rollout.outcomes, rollout.report.status) == ({"a": "applied"}, "failed")
    assert "the next command there sends them" in rollout.report.reason

    bucket.is_down = False
    ben.record.set("state of a", of_somebody_else=1)
    reach_record(home)
    assert [each.outcome for each in history_of(ben.home, "a")[1]] == ["applied"]
    assert find_journal(ben.home, None).report().workspaces[0].outcome == "applied"
    assert record.workspace("state of a").of_somebody_else == 1
    assert not list(record.unsent.glob("*"))


async def test_the_word_of_the_clone_that_went_on_counts(clones):
    ana, ben = clones
    failed = await apply(ana.home, "a", backend=ScriptedBackend(a=Script(plan_error=RecordError("no"))), retries=0)
    stale = failed.journal.read_record("a")
    await apply(ben.home, "a", journal=Journal(ben.home, failed.journal.id))

    stale.revision += 1000
    failed.journal.write_record(stale, durable=True)
    with pytest.raises(RecordError, match="taken this rollout over"):
        await failed.journal.store.flush()
    for clone in clones:
        assert [row.outcome for row in find_journal(clone.home, None).report().workspaces] == ["applied"]


async def test_a_damaged_document_is_named(clones, bucket):
    ana, ben = clones
    done = await apply(ana.home, "a", "b")
    bucket.put(run := done.journal.record_path("a"), b"{")
    bucket.put(state := ana.record.path_of("workspaces", "state of a"), b"")
    a, b = find_journal(ben.home, None).report().workspaces
    assert (a.outcome, b.outcome) == ("unknown", "applied")
    assert f"{bucket.url}/{run} is damaged" in a.reason
    assert f"{state} is damaged" in str(ben.record.workspaces(["state of a"])["state of a"])
    again = await apply(ben.home, "a", "b", backend=(backend := ScriptedBackend()))
    assert f"{bucket.url}/{state} is damaged" in again.report.workspaces[0].reason
    assert backend.names("confirm") == ["b"]


async def test_repositories_that_share_a_record_keep_their_rollouts_apart(clones):
    ana, ben = clones
    git(ben.folder, "remote", "set-url", "origin", "../other.git")
    ours, theirs = await apply(ana.home, "a"), await apply(ben.home, "b")
    assert [each.id for each in journals(ana.home)] == [ours.journal.id]
    for refused in (applied_in, lambda *given: find_meant(*given, "resume", to_resume)):
        with pytest.raises(BadInput, match="is of the repository other"):
            refused(ana.home, theirs.journal.id)


def old_applies(clone, days):
    record = open_record(home_of(clone.folder), to_write=True)
    record.note_name("a", "state of a", None)
    Freezes(record, ".").add(FreezeNotice(reason="wait", by=clone.name, at=datetime.now(UTC)), [workspace("b")], None)
    for day in days:
        at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day)
        fields = {"workspace": "a", "turn": 0, "operation": "apply", "outcome": "failed", "reason": "MARK"}
        record.note_apply("state of a", Apply(rollout_id=f"day-{day}", at=at, **fields))


@pytest.mark.parametrize("kind", ["bucket", "folder"])
async def test_several_folders_move_into_one_record_and_a_kill_loses_nothing(team, bucket, tmp_path, monkeypatch, kind):
    team.record = bucket.url if kind == "bucket" else str(tmp_path / "shared")
    team.push({"README": ""})
    ana, ben, cy = map(team.clone, ("ana", "ben", "cy"))
    old_applies(ana, range(0, 90, 2))
    old_applies(ben, range(1, 90, 2))
    earlier = await apply(home_of(ana.folder), "a")
    planned = await apply(home_of(ana.folder), "a", operation="plan")

    class Killed(BaseException):
        pass

    store = type(ana.record.store)
    put = store.put

    def put_and_die(*arguments, **options):
        version = put(*arguments, **options)
        if next(lives) == 0:
            raise Killed
        return version

    for clone in (ana, ben):
        for writes in itertools.count():
            lives = itertools.count(-writes)
            with monkeypatch.context() as patch:
                patch.setattr(store, "put", put_and_die)
                try:
                    reach_record(clone.home)
                    break
                except Killed:
                    continue
        assert writes > 1

    history = history_of(cy.home, "a")[1]
    assert [each.rollout_id for each in history] == [earlier.journal.id, *(f"day-{day}" for day in range(89, -1, -1))]
    assert [each.by for each in Freezes(cy.record, "infra//.").of([workspace("b")])["b"]] == ["ana", "ben"]
    assert "MARK" not in {each.reason for each in history}
    assert cy.record.workspace("state of a").success == open_record(home_of(ana.folder)).workspace("state of a").success
    assert [each.id for each in journals(cy.home)] == [earlier.journal.id]
    assert applied_in(cy.home, earlier.journal.id) == ["a"]
    assert find_journal(ana.home, planned.journal.id).report().workspaces[0].outcome == "planned"


def test_somebody_has_decided_about_each_field():
    """A new one is not shared until it is allowed. If that is right, add it here."""
    kept = {name for model, allowed in ALLOWED.items() for name in model.model_fields.keys() - allowed}
    assert kept <= {
        *("reason", "warning", "warnings", "waiting_for", "unresolved", "output", "outputs", "policies", "tainted"),
        *("shape", "digest", "binding", "plan_detail", "resources", "drift", "resource_times", "preview", "is_preview"),
        *("awaits", "logged", "log_bytes", "last_output_at", "is_stand_in", "is_from_elsewhere", "version_changes"),
    }
