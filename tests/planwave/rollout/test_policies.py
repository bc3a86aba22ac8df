"""Policies, on real OpenTofu and on the simulator."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import psutil
import pytest

from planwave.checks.rules.policy_command import run_policy
from planwave.errors import BadInput
from planwave.fleet_file.policies import Policy
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.simulator import Change, Script, Simulator
from tests.planwave.hcp.harness import quick
from tests.recovery.site import Rollout
from tests.support import engines
from tests.support.modules import fleet_file, module
from tests.support.rollouts import Person
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "policies"
NO_CONSENT = {"auto_approve": False, "allow_deletes": False}
SECRET = "hunter2-correct-horse"


@pytest.fixture(autouse=True)
def _engine(tofu, monkeypatch):
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def simulator(monkeypatch):
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.add_token())
        yield simulator


def shell(script, name="rule", **keys):
    """The plan's path is $0."""
    return {"name": name, "command": ["sh", "-c", script, "{plan}"], **keys}


def remote_fleet(fleet, *policies, names=("app",)):
    fleet_file(fleet, [{"hcp": name} for name in names], hcp={"organization": "acme"}, policies=policies)


def results(row):
    return {each.name: each.result for each in row.policies}


def on_disk(fleet):
    return "".join(path.read_text(errors="replace") for path in (fleet / ".planwave").rglob("*") if path.is_file())


async def test_the_example_holds_what_conftest_denies_and_asks_only_about_the_rest(fleet, monkeypatch):
    monkeypatch.setenv("PATH", f"{engines.install('conftest', '0.68.0') / 'bin'}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(EXAMPLE, fleet, dirs_exist_ok=True)
    person = Person()

    planned = await Rollout(fleet, operation="plan", **NO_CONSENT).run()
    applied = await Rollout(fleet, 2, person=person).run()

    assert planned.outcomes == {"dev": "planned", "staging": "planned", "prod": "held"}
    assert applied.outcomes == {"dev": "applied", "staging": "applied", "prod": "held"}
    assert {row.name for question in person.questions for row in question.rows} == {"dev", "staging"}
    assert "plan.json - network - terraform_data.ssh is open to 0.0.0.0/0" in applied.rows["prod"].reason
    assert results(applied.rows["prod"]) == {"network": "denied", "owner": "passed"}
    assert results(applied.rows["staging"]) == {"network": "passed", "owner": "warned"}
    for page in (render_markdown(planned.report), render_html(planned.report)):
        assert "is open to 0.0.0.0/0" in page and "terraform_data.ssh has no owner" in page


async def test_a_denial_is_masked_and_neither_a_retry_nor_a_resume_lifts_it(fleet):
    module(fleet / "app", run="touch applied", extra=f'variable "key" {{\n sensitive = true\n default = "{SECRET}"\n}}')
    script = 'stat -c "%a %n" "$0" >> seen; grep -o "hunter2[a-z-]*" "$0" | head -1; echo $PLANWAVE_WORKSPACE; exit 1'
    fleet_file(fleet, ["app"], policies=[shell(script)])

    first = await Rollout(fleet).run()
    resumed = await Rollout(fleet).run()

    assert (first.rows["app"].attempts, resumed.rows["app"].attempts) == (1, 2)
    assert first.outcomes == resumed.outcomes == {"app": "held"}
    assert resumed.rows["app"].reason == "denied by the policy rule:\n(sensitive)\napp"
    assert not (fleet / "app" / "applied").exists()
    seen = [line.split(" ", 1) for line in (fleet / "seen").read_text().splitlines()]
    assert [(mode, Path(path).exists()) for mode, path in seen] == [("600", False)] * 2
    assert SECRET not in on_disk(fleet)


async def test_a_destroy_is_judged_but_not_drift_or_a_plan_without_changes(fleet):
    module(fleet / "app")
    script = "echo $PLANWAVE_OPERATION >> asked; ! grep -q '\"delete\"'"
    fleet_file(fleet, ["app"], policies=[{"name": "keep", "command": ["sh", "-c", script]}])

    rollouts = [Rollout(fleet), Rollout(fleet, 2), Rollout(fleet, 3, operation="drift", **NO_CONSENT)]
    outcomes = [(await each.run()).outcomes["app"] for each in (*rollouts, Rollout(fleet, 4, operation="destroy"))]

    assert outcomes == ["applied", "no_changes", "no_changes", "held"]
    assert (fleet / "asked").read_text().split() == ["apply", "destroy"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -SEGV $$", "it was killed by signal 11"),
        ("echo thinking; sleep 60", "it did not end within 1s\nthinking"),
        ("exit 7", "it exited with 7"),
    ],
)
async def test_a_crash_or_a_timeout_denies(fleet, simulator, script, message):
    simulator.add_workspace("app")
    timeout = 1 if "sleep" in script else 60
    remote_fleet(fleet, shell(script, timeout=timeout), shell('rm "$0"; exit 1', "soft", level="warn"))

    row = (await Rollout(fleet).run()).rows["app"]

    assert (row.outcome, row.attempts, row.policies[0].message) == ("held", 1, message)
    assert results(row) == {"rule": "denied", "soft": "warned"}
    assert simulator.status("app") == "discarded"


async def test_a_stop_ends_the_policy_and_its_children_and_removes_the_plan(fleet, simulator):
    simulator.add_workspace("app")
    remote_fleet(fleet, shell("trap '' TERM; sleep 60 & echo $! > child.new; mv child.new child; wait"))
    rollout = Rollout(fleet)
    running = rollout.start()
    await eventually((fleet / "child").exists)
    child = psutil.Process(int((fleet / "child").read_text()))

    rollout.stop.cancel("asked to")
    await running

    assert rollout.outcomes == {"app": "cancelled"} and simulator.applies("app") == 0
    await eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert not list(fleet.rglob("plan.json"))


async def test_a_child_left_in_the_background_holds_nothing_up(tmp_path):
    policy = Policy(**shell("(until [ -e done ]; do sleep 0.05; done) & echo fine"))
    try:
        async with asyncio.timeout(60):
            answer = await run_policy(policy, b"{}", tmp_path, tmp_path / "policy", {})
    finally:
        (tmp_path / "done").touch()
    assert (answer.output, answer.failure) == ("fine\n", None)


async def test_on_hcp_a_policy_gets_the_unredacted_plan_or_denies(fleet, simulator):
    script = Script(changes=[Change("db.main", after={"password": SECRET}, sensitive=["password"])])
    simulator.add_workspace("app", script)
    simulator.add_workspace("other", script, access="write")
    remote_fleet(fleet, shell('grep -o "hunter2[a-z-]*" "$0"'), names=("app", "other"))

    rollout = await Rollout(fleet).run()

    assert rollout.outcomes == {"app": "applied", "other": "held"}
    assert "cannot be given the plan" in rollout.rows["other"].reason and "admin" in rollout.rows["other"].reason
    assert "rule: (sensitive)" in on_disk(fleet) and SECRET not in on_disk(fleet)


async def test_with_manual_confirm_a_denied_run_is_discarded(fleet, simulator):
    simulator.add_workspace("app")
    remote_fleet(fleet, shell("echo no; exit 1"))

    rollout = await Rollout(fleet, manual_confirm=True).run()

    assert (rollout.outcomes, simulator.status("app")) == ({"app": "held"}, "discarded")


async def test_a_run_confirmed_on_the_service_meanwhile_is_not_reported_as_held(fleet, simulator):
    simulator.add_workspace("app")
    remote_fleet(fleet, shell("touch asked; until [ -e go ]; do sleep 0.05; done; exit 1"))
    rollout = Rollout(fleet, manual_confirm=True)
    running = rollout.start()
    await eventually((fleet / "asked").exists)

    simulator.confirm("app")
    (fleet / "go").touch()
    await running

    assert (rollout.outcomes, results(rollout.rows["app"])) == ({"app": "applied"}, {"rule": "denied"})


async def test_a_policy_judges_only_its_selection(fleet, simulator):
    for name, tags in {"a": ["env=prod"], "b": ["env=prod"], "c": []}.items():
        simulator.add_workspace(name, tags=tags)
    remote_fleet(fleet, shell("exit 1", tags=["env=prod"], exclude=["b"]), names="abc")

    assert (await Rollout(fleet).run()).outcomes == {"a": "held", "b": "applied", "c": "applied"}


@pytest.mark.parametrize(
    ("policies", "flags", "words"),
    [
        ([{"name": "x", "command": ["no-such-program"]}], {}, "'no-such-program', which is not an executable"),
        ([shell("true")], {"no_wait": True}, "Drop --no-wait"),
        ([shell("true"), shell("true")], {}, "two policies named 'rule'"),
        ([{"name": "x", "command": "conftest test"}], {}, "must list a program"),
        ([{"name": "x", "command": []}], {}, "must list a program"),
        ([{"name": "x", "command": ["cat", {"plan": None}]}], {}, "with its quotes"),
        ([shell("true", level="advisory")], {}, "warn"),
    ],
    ids=json.dumps,
)
async def test_bad_policies_are_refused_before_any_run(fleet, simulator, policies, flags, words):
    simulator.add_workspace("app")
    remote_fleet(fleet, *policies)

    with pytest.raises(BadInput, match=words):
        await Rollout(fleet, **flags).run()
    assert not simulator.runs()
