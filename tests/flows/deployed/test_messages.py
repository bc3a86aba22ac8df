"""A deployment's run tells the fleet's addresses, and gives the automation one event."""

import pytest

from tests.flows.deployed.serving import call
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until
from tests.support.webhook import webhook

__all__ = ["webhook"]
pytestmark = pytest.mark.extended


def events_of(run, last):
    wait_until(lambda: f"planwave.rollout.{last}" in [each["event"] for each in run.events()], last)
    return sorted(each["event"].removeprefix("planwave.rollout.") for each in run.events())


def test_a_failed_check_is_an_event_and_one_message(served, folder, webhook):
    for name in "abc":
        module(folder / name)
    fleet_file(folder, [*"abc"], rollout={"waves": [1, "100%"], "check": ["false"]}, notify=[{"url": webhook.url}])
    run = served.run("apply", fleet=folder.name, auto_approve=True)

    assert run.end()[0] == "FAILED"
    assert events_of(run, "needs-attention") == ["check-failed", "finished", "needs-attention"]
    (message,) = webhook.messages
    assert run.id in message["message"]


def test_a_refused_run_is_told_of_only_on_a_schedule(served, folder, webhook):
    fleet_file(folder, ["app"], notify=[{"url": webhook.url}], rolout={})
    assert served.run("drift", fleet=folder.name).end()[0] == "FAILED"
    assert webhook.messages == []

    deployment = f"/deployments/{served.deployment('drift')['id']}"
    schedule = {"schedule": {"interval": 6}, "parameters": {"fleet": folder.name}}
    (added,) = call(served.api, "POST", f"{deployment}/schedules", [schedule])
    try:
        for change in ("pause", "resume"):  # so that Prefect looks at the schedule soon
            call(served.api, "POST", f"{deployment}/{change}_deployment")
        wait_until(lambda: webhook.messages, "a message")
    finally:
        call(served.api, "DELETE", f"{deployment}/schedules/{added['id']}")
    assert webhook.messages[0]["title"] == "A scheduled rollout did not start"
    assert "unknown key 'rolout'" in webhook.messages[0]["message"]
