"""Jobs that meet, die, sleep or lose the bucket. Real OpenTofu in real clones, with the record in moto."""

import asyncio
import json
import os
import signal
from contextlib import suppress
from functools import partial

import psutil
import pytest

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import home_of
from planwave.local.backend import LocalBackend
from planwave.record import maintenance, owners
from planwave.record.clones import Clone
from planwave.record.history import history_of
from planwave.record.leases import held_by_hand, lease_states
from planwave.record.migration import open_record
from planwave.record.owners import TIMES
from planwave.record.rollouts import CancelRequest, Journal, find_journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import cancel_dead
from planwave.simulator import Script
from planwave.ui import Answer
from tests.recovery.conftest import simulator  # noqa: F401
from tests.recovery.site import Rollout
from tests.support.forks import Forked
from tests.support.modules import blocked_until
from tests.support.repositories import git
from tests.support.rollouts import approve_all
from tests.support.waiting import eventually
from tests.team.test_any_clone import MODULE, push, run  # noqa: F401

FIRST = "20260101-100001-abcdef"
JOB = {"GITLAB_USER_LOGIN": "ana", "CI_JOB_URL": "https://gitlab.example/acme/infra/-/jobs/7"}


class Undecided:
    """A person who approves plans, but no previews, once a file exists."""

    def __init__(self, path, approves=None):
        self.path, self.approves = path, approves

    async def ask(self, question):
        if question.rows[0].name != self.approves:
            self.path.with_name("asked").touch()
            await eventually(self.path.exists)
        return Answer(approve_all(question).approved - set(question.previews))


def _job(folder, environment, expiry, flags):
    os.environ.clear()
    os.environ.update(environment)
    TIMES.renew, TIMES.expiry, TIMES.poll = 0.2, expiry, 0.1
    done = asyncio.run(Rollout(folder, 1, **flags).run())
    (folder.parent / "report.json").write_text(done.report.model_dump_json())


class Jobs:
    """Ana's job runs in its own process. An apply counts itself, and then waits for the gate."""

    def __init__(self, team, push, folder):  # noqa: F811
        self.team, self.push, self.gate, self._count = team, push, folder / "gate", folder / "applies"
        self.process = None

    def set_up(self, **settings):
        command = json.dumps(f"echo x >> {self._count}; {blocked_until(self.gate)}")
        provisioner = f'provisioner "local-exec" {{ command = {command} }}'
        self.push(code=f'resource "terraform_data" "slow" {{\n  {provisioner}\n}}\n', **settings)
        self.ana, self.ben = self.team.clone("ana"), self.team.clone("ben")

    @property
    def applies(self):
        return len(self._count.read_text().split()) if self._count.exists() else 0

    @property
    def report(self):
        return json.loads((self.ana.folder.parent / "report.json").read_text())

    def start(self, expiry=2.0, **flags):
        self.process = Forked(_job, self.ana.folder, os.environ | self.ana.env | JOB, expiry, flags)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        for each in psutil.process_iter(["cwd"]):
            if (each.info["cwd"] or "").startswith(f"{self.ana.folder}/"):
                with suppress(psutil.NoSuchProcess):
                    each.kill()

    def lose_machine(self):
        self.kill()
        self.ana.remove()

    async def ended(self):
        await eventually(lambda: self.process.poll() is not None)
        return self.report

    def history(self):
        return [(each.rollout_id[14], each.outcome) for each in history_of(self.ben.home, "app")[1]]

    def release(self):
        with self.ben.active():
            return maintenance.release(self.ben.home, maintenance.entry_to_release(self.ben.home, "app"))


@pytest.fixture
def jobs(team, push, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(TIMES, "poll", 0.1)
    found = Jobs(team, push, tmp_path)
    yield found
    found.kill()


def waits_for(clone, number):
    journal = Journal(clone.home, f"20260101-1000{number:02}-abcdef")
    record = journal.read_record("app")
    return (record and record.row.waiting_for) or ""


async def test_a_second_job_waits_and_says_for_whom(jobs, bucket):
    jobs.set_up()
    jobs.start(expiry=60)
    await eventually(lambda: jobs.applies)
    second = asyncio.create_task(run(jobs.ben, 2))
    await eventually(lambda: waits_for(jobs.ben, 2))

    assert all(part in waits_for(jobs.ben, 2) for part in (FIRST, "ana (GitLab CI)", JOB["CI_JOB_URL"], "since"))
    journal = Journal(jobs.ben.home, FIRST)
    entry = journal.header().workspaces[0]
    assert lease_states(jobs.ben.record, [entry])["app"].holder.id == FIRST
    carl = jobs.team.clone("carl")
    with pytest.raises(BadInput, match="jobs/7"), held_by_hand(carl.record, entry, journal.clone, "", only_looks=False):
        pass
    with pytest.raises(BadInput, match="is working on it"):
        await asyncio.to_thread(maintenance.release, carl.home, entry)
    with pytest.raises(BadInput, match="still running"):
        await asyncio.to_thread(journal.refuse_if_alive, print)
    jobs.gate.touch()

    assert (await second).outcomes == {"app": "no_changes"}
    assert ((await jobs.ended())["status"], jobs.applies) == ("succeeded", 1)


async def test_a_runner_that_dies_in_an_apply_is_named_and_blocks_until_release(jobs, bucket):
    jobs.set_up()
    jobs.start()
    await eventually(lambda: jobs.applies)
    jobs.lose_machine()
    jobs.gate.touch()

    row = (await run(jobs.ben, 2)).rows["app"]
    assert row.outcome == "unknown"
    assert all(part in row.reason for part in (FIRST, JOB["CI_JOB_URL"], "planwave release app"))
    assert find_journal(jobs.ben.home, FIRST).report().status == "crashed"
    assert ("1", "unknown") in jobs.history()
    for number in (1, 3):
        assert JOB["CI_JOB_URL"] in (await run(jobs.team.clone(f"ci-{number}"), number)).rows["app"].reason
    assert jobs.applies == 1

    assert jobs.release()
    assert (await run(jobs.ben, 1)).outcomes == {"app": "applied"}


@pytest.mark.extended
async def test_another_clone_resumes_a_job_that_died_with_only_a_plan(jobs, tmp_path, bucket):
    jobs.set_up()
    jobs.start(person=Undecided(tmp_path / "approved"))
    await eventually((tmp_path / "asked").exists)
    jobs.lose_machine()
    jobs.gate.touch()

    bucket.is_read_only = True
    assert (await run(jobs.ben, 2, operation="plan")).outcomes == {"app": "planned"}
    bucket.is_read_only = False
    find_journal(jobs.ben.home, FIRST).refuse_if_alive(print)
    jobs.team.push({"app/new.tf": 'resource "terraform_data" "new" {}'})
    jobs.ben.pull()
    assert ((await run(jobs.ben, 1)).outcomes, jobs.applies) == ({"app": "applied"}, 1)
    assert history_of(jobs.ben.home, "app")[1][0].commit == git(jobs.ben.folder, "rev-parse", "HEAD")


@pytest.mark.extended
async def test_a_job_that_slept_confirms_nothing_and_overwrites_nothing(jobs, tmp_path):
    jobs.set_up()
    jobs.gate.touch()
    jobs.start(person=Undecided(tmp_path / "approved"))
    await eventually((tmp_path / "asked").exists)
    os.kill(jobs.process.pid, signal.SIGSTOP)

    second = await run(jobs.ben, 2)
    key = second.journal.header().workspaces[0].key
    success = jobs.ben.record.workspace(key).success
    (tmp_path / "approved").touch()
    os.kill(jobs.process.pid, signal.SIGCONT)

    report = await jobs.ended()
    assert (second.outcomes, report["status"], jobs.applies) == ({"app": "applied"}, "failed", 1)
    assert "taken over" in report["reason"]
    assert jobs.ben.record.workspace(key).success == success is not None


@pytest.mark.extended
async def test_an_apply_that_ends_late_does_not_pass_for_the_latest(jobs):
    jobs.set_up()
    jobs.start()
    await eventually(lambda: jobs.applies)
    os.kill(jobs.process.pid, signal.SIGSTOP)
    jobs.gate.touch()
    await eventually(lambda: list(jobs.ana.folder.glob(".planwave/**/commands/apply/exit-0")))
    assert await asyncio.to_thread(jobs.release)
    key = (await run(jobs.ben, 2)).journal.header().workspaces[0].key
    before = jobs.ben.record.workspace(key)

    os.kill(jobs.process.pid, signal.SIGCONT)
    await jobs.ended()

    after = jobs.ben.record.workspace(key)
    assert (after.success, after.last_state) == (before.success, before.last_state)
    assert [(each.rollout_id[14], each.outcome) for each in after.applies] == [("1", "applied"), ("2", "no_changes")]


@pytest.mark.extended
async def test_a_live_job_is_cancelled_from_another_clone(jobs, tmp_path, planwave):
    jobs.set_up()
    jobs.start(expiry=60, person=Undecided(tmp_path / "approved"))
    await eventually((tmp_path / "asked").exists)

    unnamed = await asyncio.to_thread(planwave, "cancel", env=jobs.ben.env, cwd=jobs.ben.folder)
    assert unnamed.code == 3, unnamed
    command = unnamed.stderr.split("name it: planwave")[1].split()

    result = await asyncio.to_thread(planwave, *command, "--json", env=jobs.ben.env, cwd=jobs.ben.folder)

    assert (result.code, result.outcomes, jobs.applies) == (0, {"app": "cancelled"}, 0), result


@pytest.mark.extended
async def test_a_dead_job_is_cancelled_from_another_clone_and_its_apply_still_blocks(jobs):
    jobs.set_up()
    jobs.start()
    await eventually(lambda: jobs.applies)
    jobs.lose_machine()
    journal = Journal(jobs.ben.home, FIRST)
    journal.refuse_if_alive(print)

    backends = {journal.header().workspaces[0].backend: LocalBackend(journal.home.folder)}
    report = await cancel_dead(journal, backends, CancelRequest(), Hooks())

    assert (report.status, report.workspaces[0].outcome) == ("cancelled", "unknown")
    assert JOB["CI_JOB_URL"] in (await run(jobs.ben, 2)).rows["app"].reason


@pytest.mark.extended
@pytest.mark.parametrize("number", [1, 2], ids=["resume", "new rollout"])
async def test_a_dead_jobs_remote_apply_is_followed_to_its_end(jobs, simulator, number):  # noqa: F811
    simulator.add_workspace("app", Script())
    simulator.hold("app", "applying")
    jobs.set_up(workspaces=[{"hcp": "app"}], hcp={"organization": "acme"})
    jobs.start()
    await eventually(lambda: [each for each in simulator.runs() if each.status == "applying"])
    jobs.lose_machine()
    Journal(jobs.ben.home, FIRST).refuse_if_alive(print)

    later = asyncio.create_task(run(jobs.ben, number))
    log = Journal(jobs.ben.home, f"20260101-10000{number}-abcdef").files("app").log
    await eventually(lambda: log.exists() and any(each in log.read_text() for each in ("Reattached", "left behind")))
    simulator.release("app")

    assert ((await later).report.status, simulator.applies("app")) == ("succeeded", 1)
    assert ("1", "applied") in jobs.history()


@pytest.mark.extended
async def test_an_outage_lets_the_apply_finish_and_its_result_arrives_later(jobs, bucket):
    jobs.team.push({"later/main.tf": 'resource "terraform_data" "main" {}'})
    jobs.set_up(workspaces=[{"path": "app"}, {"path": "later", "depends_on": ["app"]}])
    jobs.start()
    await eventually(lambda: jobs.applies)
    bucket.is_down = True
    jobs.gate.touch()

    report = await jobs.ended()
    assert [report["status"], *(row["outcome"] for row in report["workspaces"])] == ["failed", "applied", "skipped"]
    bucket.is_down = False
    assert jobs.history() == [("1", None)]
    find_journal(jobs.ana.home, None)

    assert jobs.history() == [("1", "applied")]
    assert (await run(jobs.ben, 2)).outcomes == {"app": "no_changes", "later": "applied"}


@pytest.mark.extended
async def test_a_crash_in_the_same_work_folder_is_noticed_at_once(jobs, tmp_path):
    jobs.set_up()
    jobs.gate.touch()
    jobs.start(expiry=3600, person=Undecided(tmp_path / "approved"))
    await eventually((tmp_path / "asked").exists)
    jobs.kill()

    assert (Journal(jobs.ana.home, FIRST).is_alive, Journal(jobs.ben.home, FIRST).is_alive) == (False, True)
    assert (await run(jobs.ana, 2, queue_timeout=1)).outcomes == {"app": "applied"}


def test_silence_is_timed_on_the_observers_clock_if_the_store_tells_no_time(team, monkeypatch):
    team.push({"planwave.yaml": "workspaces: []"})
    ana, ben, now = team.clone("ana").record, team.clone("ben").record, [1000.0]
    monkeypatch.setattr(type(ben), "age_of", lambda *_: None)
    monkeypatch.setattr(TIMES, "clock", lambda: now[0])
    monkeypatch.setattr(TIMES, "renew", 3600)
    with owners.owning(ana, FIRST) as ownership:
        assert not owners.put_out_if_dead(ben, FIRST)
        now[0] += TIMES.expiry - 1
        assert not owners.put_out_if_dead(ben, FIRST)
        ownership.make_sure()
        now[0] += 2
        assert owners.put_out_if_dead(ben, FIRST)
        with pytest.raises(RecordError, match="taken over"):
            ownership.make_sure()


@pytest.mark.extended
@pytest.mark.parametrize("is_edited", [False, pytest.param(True, marks=pytest.mark.extended)])
async def test_another_clone_applies_again_only_what_was_edited(jobs, tmp_path, bucket, is_edited):
    jobs.team.push({"later/backend.tf": MODULE.replace("BUCKET", bucket.name).replace("KEY", "later")})
    jobs.team.push({"later/main.tf": 'variable "id" {}\nresource "terraform_data" "reader" { input = var.id }'})
    code = 'resource "terraform_data" "always" { triggers_replace = timestamp() }\n'
    code += 'output "id" { value = var.n }\nvariable "n" {}'
    jobs.team.push({"app/more.tf": code})
    later = {"path": "later", "inputs": {"id": "app.id"}}
    jobs.set_up(workspaces=[{"path": "app", "vars": {"n": "seven"}}, later])
    jobs.gate.touch()
    jobs.start(person=Undecided(tmp_path / "approved", approves="app"))
    await eventually((tmp_path / "asked").exists)
    await eventually(
        lambda: jobs.history() == [("1", "applied")] and Journal(jobs.ben.home, FIRST).read_record("later")
    )
    jobs.lose_machine()
    Journal(jobs.ben.home, FIRST).refuse_if_alive(print)

    if is_edited:
        jobs.team.push({"app/new.tf": 'resource "terraform_data" "new" {}'})
        jobs.ben.pull()
    resumed = await run(jobs.ben, 1)

    assert resumed.outcomes == {"app": "applied", "later": "applied"}
    assert (resumed.rows["app"].attempts, jobs.history()) == (1 + is_edited, [("1", "applied")] * (1 + is_edited))
    assert b"seven" in bucket.ask("GET", f"/{bucket.name}/later").data


@pytest.mark.extended
async def test_settings_that_a_dead_job_may_have_left_block_other_clones(jobs, simulator, tmp_path):  # noqa: F811
    simulator.add_workspace("app", Script())
    jobs.set_up(workspaces=[{"hcp": "app"}], hcp={"organization": "acme"})
    simulator.hold("app", "planning")
    jobs.start(overrides={"set_var": {"size": "large"}})
    await eventually(simulator.runs)
    jobs.lose_machine()
    simulator.release("app")

    assert "only its own machine knows the old" in (await run(jobs.ben, 2)).rows["app"].reason
    assert jobs.release()
    assert (await run(jobs.ben, 3)).outcomes == {"app": "applied"}


@pytest.mark.extended
async def test_release_finds_a_job_that_many_others_have_followed(jobs, monkeypatch):
    jobs.team.push({"other/main.tf": ""})
    jobs.set_up(workspaces=[{"path": "app"}, {"path": "other"}])
    jobs.start(select=["app"])
    await eventually(lambda: jobs.applies)
    jobs.lose_machine()
    await run(jobs.ben, 2, select=["other"])
    monkeypatch.setattr(maintenance, "_LATEST", 1)

    assert jobs.release()
    assert jobs.history() == [("1", "unknown")]


@pytest.mark.extended
async def test_exec_takes_the_teams_lease_unless_it_only_reads(jobs, bucket, planwave):
    jobs.set_up()
    by_hand = partial(asyncio.to_thread, planwave, "exec", "app", "--", cwd=jobs.ana.folder)
    applying = asyncio.create_task(by_hand("apply", "-auto-approve", env=jobs.ana.env | JOB))
    await eventually(lambda: jobs.applies or applying.done())

    reason = (await run(jobs.ben, 2, queue_timeout=0.1)).rows["app"].reason
    jobs.gate.touch()

    assert ((await applying).code, "`planwave exec`" in reason, JOB["CI_JOB_URL"] in reason) == (0, True, True)
    bucket.is_read_only = True
    assert "terraform_data.slow" in (await by_hand("state", "list", env=jobs.ana.env)).stdout
    assert (await by_hand("apply", "-auto-approve", env=jobs.ana.env)).code == 3


@pytest.mark.extended
async def test_an_exec_whose_machine_dies_blocks_until_release(jobs):
    jobs.set_up()
    jobs.gate.touch()
    journal = (await run(jobs.ben, 1, operation="plan")).journal
    entry = journal.header().workspaces[0]
    assert Forked(_die_in_exec, jobs.ana.folder, os.environ | jobs.ana.env, entry).wait()
    jobs.ana.remove()

    for number in (2, 3):
        row = (await run(jobs.ben, number)).rows["app"]
        assert (row.outcome, "`planwave exec` (ana's job" in row.reason, jobs.applies) == ("unknown", True, 0)
        with held_by_hand(jobs.ben.record, entry, journal.clone, "a repair", only_looks=False):
            pass
    assert lease_states(jobs.ben.record, [entry])["app"].unsettled.is_by_hand
    assert jobs.release()
    assert (await run(jobs.ben, 4)).outcomes == {"app": "applied"}


def _die_in_exec(folder, environment, entry):
    os.environ.clear()
    os.environ.update(environment)
    TIMES.expiry, home = 0.5, home_of(folder)
    with held_by_hand(open_record(home, to_write=True), entry, Clone.of(folder, home), "ana's job", only_looks=False):
        os.kill(os.getpid(), signal.SIGKILL)


async def test_a_lease_costs_few_requests(jobs, bucket):
    jobs.set_up()
    jobs.gate.touch()
    await run(jobs.ben, 1)

    assert [method for method, path in bucket.requests if "/leases/" in path] == ["GET", "PUT", "GET", "PUT"]
