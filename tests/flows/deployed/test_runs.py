"""Runs of the served deployments, through Prefect's API."""

import shutil

import pytest

from planwave.simulator import Fault, Script
from planwave.simulator.script import Change
from tests.flows.deployed.serving import Run, call, latest_report, outcomes
from tests.support import prefect_api as stored
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.waiting import wait_until

OTHER = Script(changes=[Change("terraform_data.other")])


def test_questions_come_while_applies_go_on_and_no_old_answer_counts(served, folder):
    simulator = served.simulator
    for name, script in {"q-slow": None, "q-first": None, "q-alike": None, "q-other": OTHER}.items():
        simulator.add_workspace(name, script)
    later = [{"hcp": name, "depends_on": ["q-first"]} for name in ("q-alike", "q-other")]
    served.hcp_fleet(folder, "q-slow", "q-first", *later)
    simulator.hold("q-slow", "applying")
    run = served.run("apply", fleet=folder.name)

    first = run.question()
    assert run.answer(first) == "REJECT"
    assert run.answer(first, approve="none", workspaces=["q-first"]) == "ACCEPT"
    again = run.question(after=first)
    assert "chose to approve nothing" in again["text"]
    assert run.answer(again, approve="selected", standing=again["standing"]["items"]["enum"]) == "ACCEPT"

    second = run.question(after=again)
    assert second["workspaces"]["items"]["enum"] == ["q-other"]
    assert run.answer(again, approve="all") == "REJECT"
    simulator.release("q-slow")
    wait_until(lambda: outcomes(folder)["q-slow"] == outcomes(folder)["q-alike"] == "applied", "the applies")
    wait_until(lambda: run.artifacts.get("progress", {}).get("data") == 75, "the progress bar")
    assert run.now["state_type"] == "PAUSED"
    assert run.artifacts["overview"]["data"].startswith("## Apply running")
    assert "summary" not in run.artifacts
    assert run.answer(second, approve="none") == "ACCEPT"

    assert run.end() == ("FAILED", "3 applied, 1 held")
    assert simulator.status("q-other") == "discarded"
    assert run.artifacts["progress"]["data"] == 100
    assert "They wait no more" in run.artifacts["diffs"]["description"]
    assert simulator.runs("q-first")[0].id in run.artifacts["links"]["data"]


@pytest.mark.extended
def test_a_question_that_expires_is_withdrawn_and_its_run_discarded(served, folder):
    served.simulator.add_workspace("expiring")
    served.hcp_fleet(folder, "expiring")
    # A rollout that is over need not withdraw its question, so this one is kept from ending.
    outage = served.simulator.inject(Fault("POST", "runs/.*/actions/discard", times=None))
    run = served.run("apply", fleet=folder.name, approval_timeout="5s")
    try:
        wait_until(lambda: run.history[-2:] == ["PAUSED", "RUNNING"], "the question to be withdrawn")
    finally:
        outage.times = 0

    assert run.end() == ("FAILED", "1 held")
    assert served.simulator.status("expiring") == "discarded"
    assert run.history[-4:] == ["RUNNING", "PAUSED", "RUNNING", "FAILED"]


@pytest.mark.extended
def test_a_failure_shows_in_its_task_run_the_artifacts_and_the_events(served, folder):
    module(folder / "good")
    module(folder / "bad", run="echo quota-$((6 * 7)); exit 1")
    module(folder / "after")
    fleet_file(folder, ["good", "bad", {"name": "after", "path": "after", "depends_on": ["bad"]}])
    run = served.run("apply", fleet=folder.name, auto_approve=True, retries=0)

    assert run.end() == ("FAILED", "1 applied, 1 failed, 1 skipped")

    def finished_tasks():
        tasks = {task["name"]: task for task in stored.task_runs(served.api, run.id) if task["end_time"]}
        return len(tasks) == 8 and tasks

    tasks = wait_until(finished_tasks, "the task runs")
    assert {name for name, task in tasks.items() if task["state_type"] != "COMPLETED"} == {"await_apply bad"}
    assert tasks["await_apply bad"]["state_type"] == "FAILED"

    def errors():
        records = stored.logs(served.api, run.id, task_run_id=tasks["await_apply bad"]["id"])
        return "\n".join(record["message"] for record in records if record["level"] == 40)

    reason = next(row.reason for row in latest_report(folder).workspaces if row.name == "bad")
    wait_until(lambda: f"Failed: {reason}" in errors(), "the reason in the log")
    of_the_fleet = next(key for key in run.artifacts if key.startswith("fleet-overview"))
    assert set(run.artifacts) == {"overview", "summary", "progress", "shapes", "failures", of_the_fleet}
    for name in ("overview", "failures"):
        assert "quota-42" in run.artifacts[name]["data"]
        assert f"[`bad`](../../runs/task-run/{tasks['await_apply bad']['id']})" in run.artifacts[name]["data"]
    events = wait_until(lambda: len(found := run.events()) == 3 and {e["event"]: e["payload"] for e in found}, "events")
    assert events["planwave.workspace.failed"]["workspace"] == "bad"
    assert events["planwave.rollout.needs-attention"]["occasions"] == ["failed"]
    assert events["planwave.rollout.finished"]["counts"] == {"applied": 1, "failed": 1, "skipped": 1}


def retry_after_a_kill(served, run, meanwhile=lambda: None):
    introduction = f"rollout {run.now['name'].split()[1]}: apply"
    wait_until(lambda: introduction in run.log, "the line that a kill would take with it")
    run.process().kill()
    assert run.end()[0] == "CRASHED"
    meanwhile()
    retry = {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True}  # as the UI's Retry does
    call(served.api, "POST", f"/flow_runs/{run.id}/set_state", retry)
    wait_until(lambda: run.log.count(introduction) == 2, "the retry to find its rollout")


@pytest.mark.extended
def test_a_retry_reattaches_to_an_apply_through_the_journal(served, folder, tmp_path):
    gate, tally = tmp_path / "gate", tmp_path / "tally"
    module(folder / "slow", run=f"echo ran >> {tally}; {blocked_until(gate)}")
    run = served.run("apply", fleet=folder.name, auto_approve=True)
    wait_until(tally.exists, "the apply to begin")

    retry_after_a_kill(served, run)
    wait_until(lambda: "Reattached" in run.log, "the retry to reattach")
    gate.touch()

    assert run.end() == ("COMPLETED", "1 applied")
    assert tally.read_text() == "ran\n"


@pytest.mark.extended
def test_a_retry_without_the_journal_finds_its_hcp_run_and_asks_anew(served, folder):
    served.simulator.add_workspace("retried")
    served.hcp_fleet(folder, "retried")
    run = served.run("apply", fleet=folder.name)
    before = run.question()

    retry_after_a_kill(served, run, lambda: shutil.rmtree(folder / ".planwave"))
    after = run.question(after=before)
    assert run.answer(before, approve="all") == "REJECT"
    assert run.answer(after, approve="all") == "ACCEPT"

    assert run.end() == ("COMPLETED", "1 applied")
    assert [found.status for found in served.simulator.runs("retried")] == ["applied"]


@pytest.mark.extended
def test_the_pause_button_lets_applies_finish_and_resume_does_the_rest(served, folder):
    simulator = served.simulator
    for name in ("before-pause", "after-pause"):
        simulator.add_workspace(name)
    served.hcp_fleet(folder, "before-pause", {"hcp": "after-pause", "depends_on": ["before-pause"]})
    simulator.hold("before-pause", "applying")
    run = served.run("apply", fleet=folder.name, auto_approve=True)
    wait_until(lambda: simulator.status("before-pause") == "applying", "the apply to begin")
    process = run.process()

    suspended = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    call(served.api, "POST", f"/flow_runs/{run.id}/set_state", {"state": suspended, "force": True})
    wait_until(lambda: "Paused in Prefect" in run.log, "the rollout to notice")
    simulator.release("before-pause")
    wait_until(lambda: not process.is_running(), "the flow's process to end")
    assert outcomes(folder) == {"before-pause": "applied", "after-pause": "cancelled"}
    assert run.now["state_name"] == "Suspended"

    call(served.api, "POST", f"/flow_runs/{run.id}/resume", {})
    assert run.end() == ("COMPLETED", "2 applied")
    assert simulator.applies("before-pause") == 1


@pytest.mark.extended
def test_destroy_needs_the_typed_word_and_a_person(served, folder):
    served.simulator.add_workspace("doomed", applied=True)
    served.hcp_fleet(folder, "doomed")
    meant = {"fleet": folder.name, "auto_approve": True}
    with pytest.raises(Exception, match="409"):
        served.run("destroy", **meant)
    mistyped = served.run("destroy", confirm="yes", **meant)

    def started_by_the_schedule():
        return [run for run in served.runs_of("destroy") if run["auto_scheduled"] and run["state_type"] != "SCHEDULED"]

    # What the UI's "Add schedule" does.
    deployment = f"/deployments/{served.deployment('destroy')['id']}"
    schedule = {"schedule": {"interval": 6}, "parameters": {**meant, "confirm": "destroy"}}
    (added,) = call(served.api, "POST", f"{deployment}/schedules", [schedule])
    # Prefect looks at all schedules once a minute, but within seconds at a deployment that has just changed.
    for change in ("pause", "resume"):
        call(served.api, "POST", f"{deployment}/{change}_deployment")
    try:
        due = wait_until(started_by_the_schedule)
    finally:
        call(served.api, "DELETE", f"{deployment}/schedules/{added['id']}")  # before it starts more
    for run, why in ((mistyped, "type the word destroy"), (Run(served.api, due[0]["id"]), "cannot be scheduled")):
        state, message = run.end()
        assert (state, why in message) == ("FAILED", True)
    assert served.simulator.runs("doomed") == []

    assert served.run("destroy", confirm="destroy", **meant).end() == ("COMPLETED", "1 destroyed")
    assert [found.is_destroy for found in served.simulator.runs("doomed")] == [True]
