"""Carrying on after a crash or a failure, with the journal and without it."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.record.rollouts import journals
from planwave.ui import Answer
from tests.recovery import crashing
from tests.recovery.site import CONSENT
from tests.support import prefect_api as stored
from tests.support.modules import blocked_until
from tests.support.rollouts import Person
from tests.support.waiting import eventually, wait_until

# This drops the sensitive mark, so only the rollout knows the value for a secret.
READS_VAULT = """data "terraform_remote_state" "vault" {
  backend = "local"
  config  = { path = "../vault/terraform.tfstate" }
}"""
RETRY = """
import asyncio, sys
from prefect import get_client
from prefect.flow_engine import run_flow
from flows import rollout

with get_client(sync_client=True) as client:
    flow_run = client.read_flow_run(sys.argv[1])
state = asyncio.run(run_flow(rollout, flow_run=flow_run, parameters=flow_run.parameters, return_type="state"))
sys.exit(not state.is_completed())
"""


def in_flight(site):
    site.applying("local")
    site.remote("remote", hold="applying")
    site.local("later", depends_on=["local", "remote"])
    return lambda: site.is_blocked("local") and site.simulator.status("remote") == "applying"


def let_finish(site):
    site.gate.touch()
    site.simulator.release("remote")


def assert_applied_once(site, names=("local", "remote", "later")):
    assert {name: (row.outcome, site.applies(name)) for name, row in site.rows().items()} == dict.fromkeys(
        names, ("applied", 1)
    )
    assert len(site.simulator.runs("remote")) == 1


@pytest.mark.extended
def test_of_two_resumes_at_once_one_reattaches_and_the_other_is_refused(planwave, site, crash):
    crash(in_flight(site))

    both = [planwave.start("resume", *CONSENT) for _ in range(2)]
    wait_until(lambda: any(each.process.poll() is not None for each in both), "one to be refused")
    wait_until(lambda: "Reattached" in site.log("local") and "Reattached" in site.log("remote"))
    let_finish(site)
    resumed, refused = sorted((each.wait() for each in both), key=lambda result: result.code)

    assert (resumed.code, refused.code) == (0, 3), (resumed, refused)
    assert "is still running" in refused.stderr
    assert site.log("local").count("Apply complete") == 1
    assert_applied_once(site)
    assert "nothing to resume" in planwave("resume").stderr


@pytest.mark.extended
def test_a_retry_of_the_flow_run_reattaches_and_never_redoes_work(planwave, site, prefect_api):
    def retry():
        stored.set_state(prefect_api, flow_run_id, "PENDING")
        return subprocess.Popen([sys.executable, "-c", RETRY, flow_run_id], cwd=site.folder)

    is_in_flight, evicted = in_flight(site), planwave.start("apply", *CONSENT)
    wait_until(is_in_flight)
    evicted.process.kill()
    evicted.wait()
    flow_run_id = site.journal.header().flow_run_id

    with retry() as second:
        try:
            wait_until(lambda: "Reattached" in site.log("local") and "Reattached" in site.log("remote"))
        finally:
            let_finish(site)
    assert second.returncode == 0
    assert retry().wait() == 0
    assert len(journals(Home(site.home))) == 1
    assert_applied_once(site)


@pytest.mark.extended
def test_resume_finds_remote_runs_by_their_marker_when_the_journal_is_lost(planwave, site, crash):
    site.remote("remote", hold="applying")
    site.remote("planning", hold="planning")
    site.remote("failing", hold="planning", fail_plans=1)
    statuses = {"remote": "applying", "planning": "planning", "failing": "planning"}
    crash(lambda: site.unfinished_runs() == statuses, target=["terraform_data.main"])
    rollout_id = site.journal.id
    shutil.rmtree(site.home)

    resumed = planwave.start("resume", rollout_id, *CONSENT, "--json")
    wait_until(lambda: resumed.process.poll() or all("Following" in site.log(name) for name in statuses))
    for name in statuses:
        site.simulator.release(name)
    result = resumed.wait()

    assert result.outcomes == {"remote": "applied", "planning": "applied", "failing": "failed"}, result
    # A new run would lack the --target that the rollout was given.
    again = asyncio.run(site.rollout().run())
    assert "flags were lost" in again.rows["failing"].reason
    assert len(site.simulator.runs()) == 3
    assert planwave("resume", rollout_id, "--fleet", site.folder, env={"PLANWAVE_HOME": "elsewhere"}).code == 3


async def test_a_retry_on_a_machine_without_the_journal_creates_no_second_run(site, crash):
    site.remote("done")
    site.remote("remote", hold="applying", depends_on=["done"])
    site.remote("later", depends_on=["remote"])
    crash(lambda: site.simulator.status("remote") == "applying")
    shutil.rmtree(site.home)

    running = site.rollout(ran_before=True).start()
    await eventually(lambda: "Following" in site.log("remote"))
    site.simulator.release("remote")
    await running

    assert_applied_once(site, ("done", "remote", "later"))
    assert len(site.simulator.runs()) == 3


async def test_applies_that_ended_meanwhile_are_recorded_with_their_logs(site, crash):
    crash(in_flight(site))
    let_finish(site)
    await eventually(lambda: not site.engines() and not site.unfinished_runs())

    await site.rollout().run()

    assert_applied_once(site)
    assert "Apply complete" in site.log("local")
    assert "Apply complete" in site.log("remote")


async def test_after_a_failure_only_what_did_not_succeed_is_run(site):
    site.remote("remote")
    site.local("local")
    site.remote("flaky", fail_plans=1)
    site.local("later", depends_on=["flaky"])
    first = await site.rollout(retries=0).run()
    assert first.outcomes == {"remote": "applied", "local": "applied", "flaky": "failed", "later": "skipped"}

    await site.rollout(retries=0).run()

    assert_applied_once(site, first.outcomes)


async def test_a_plan_whose_module_has_changed_since_the_crash_is_not_applied(site):
    site.local("local")
    assert crashing.start(site.folder, die_at="after spawn show 1").wait() == crashing.CRASHED
    module = site.folder / "local" / "main.tf"
    module.write_text(module.read_text().replace("echo applied", "echo edited"))

    rollout = await site.rollout().run()

    assert (rollout.outcomes, rollout.rows["local"].attempts) == ({"local": "applied"}, 2)
    assert (site.folder / "local" / "applies").read_text() == "edited\n"


async def test_a_refusal_after_resume_is_not_asked_about_again(site):
    site.local("local")
    assert crashing.start(site.folder, die_at="before spawn plan 1").wait() == crashing.CRASHED
    person = Person(lambda _: Answer(frozenset()))

    rollout = await site.rollout(person=person).run()

    assert (rollout.outcomes, len(person.questions), site.applies("local")) == ({"local": "held"}, 1, 0)


@pytest.mark.extended
@pytest.mark.parametrize("ending", ["resume", "cancel"])
async def test_no_secret_reaches_a_log_after_a_crash(planwave, site, crash, ending):
    secret, inherited = "hunter2-of-its-own", "hunter3-from-upstream"
    site.local("vault", extra=f'output "key" {{\n  value = "{inherited}"\n  sensitive = true\n}}')
    end = site.folder / "end"
    site.local(
        "local",
        then=f"({blocked_until(site.gate)}); echo said $OWN $(cat ../key); touch said; {blocked_until(end)}",
        extra='variable "own" { sensitive = true }\n' + READS_VAULT,
        vars={"own": {"password": secret}},
        env={"OWN": secret},
    )
    (site.folder / "key").write_text(inherited)
    crash(lambda: site.is_blocked("local"))
    for path in (site.home, *site.home.glob("rollouts/*/workspaces/*/run-*")):
        assert path.stat().st_mode & 0o077 == 0
    site.gate.touch()
    await eventually((site.folder / "local" / "said").exists)

    if ending == "resume":
        end.touch()
        await site.rollout().run()
    else:
        assert planwave("cancel").code == 0

    assert "said (sensitive) (sensitive)" in site.log("local")
    assert [path for path in site.home.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []


async def test_a_rollout_has_one_owner(site):
    site.remote("remote", hold="applying")
    running = site.rollout().start()
    await eventually(lambda: site.is_in(remote="applying"))

    with pytest.raises(BadInput, match="still running"):
        await site.rollout().run()

    site.simulator.release("remote")
    await running
    assert_applied_once(site, ["remote"])
