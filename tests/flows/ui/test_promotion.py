"""`promote` and `rollback` from Prefect's UI, and `promote` from the fleet file's schedule, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.flows.deployed.serving import Run, addresses_of, call
from tests.old_code.conftest import IGNORED, Repository
from tests.old_code.test_promote import app, fleet, value
from tests.support import prefect_api as stored
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]


def test_a_schedule_promotes_and_a_person_promotes_and_rolls_back(page, planwave, tofu, tmp_path):
    repository = Repository(tmp_path / "repository", "")
    files = fleet("dev", "prod") | app("one") | {".gitignore": IGNORED}
    files["planwave.yaml"]["tofu"] = {"binary": str(tofu)}
    files["planwave.yaml"]["schedules"] = [{"operation": "promote", "interval": "20s", "auto_approve": True}]
    repository.commit(files)
    env = {"PREFECT_API_URL": None, "PREFECT_HOME": stored.with_a_database(tmp_path / "prefect")}
    api, ui = addresses_of(planwave.start("serve", repository.root, "--port", 0, env=env))
    promote, rollback = (call(api, "GET", f"/deployments/name/planwave/{name}") for name in ("promote", "rollback"))

    def runs(*states):
        return [run for run in stored.rows(api, "flow_runs") if run["state_type"] in states]

    def run_from_the_form(deployment):
        page.goto(f"{ui}/deployments/deployment/{deployment['id']}")
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("Custom run").click()
        page.get_by_role("switch", name="Approve automatically").click()

        def submitted():
            with page.expect_response(re.compile("create_flow_run")) as created:
                page.get_by_role("button", name="Submit").click()
            return created.value.status != 503 and created.value  # 503 is a busy SQLite.

        run = Run(api, wait_until(submitted, "the form to be accepted").json()["id"])
        state, message = run.end()
        assert state == "COMPLETED", message
        return run

    scheduled = wait_until(lambda: runs("COMPLETED"), "the schedule's run", 240)[0]
    call(api, "PATCH", f"/deployments/{promote['id']}/schedules/{promote['schedules'][0]['id']}", {"active": False})
    wait_until(lambda: not runs("SCHEDULED", "PENDING", "RUNNING"), "the schedule to rest")
    assert (scheduled["auto_scheduled"], value(repository, "prod")) == (True, "one")

    two = repository.commit(app("two"))
    run = run_from_the_form(promote)
    assert value(repository, "prod") == "two"
    assert f"Wave 2: {two[:8]}, passed" in run.end()[1]
    page.goto(f"{ui}/runs/flow-run/{run.id}")  # which draws only the log's first lines
    expect(page.get_by_text("Starting rollout").first).to_be_attached()

    run_from_the_form(rollback)
    assert value(repository, "prod") == "one"
    assert f"mends {two[:8]}, which was rolled back" in run_from_the_form(promote).end()[1]
    assert value(repository, "prod") == "one"
