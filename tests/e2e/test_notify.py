"""`notify`, from the command to a webhook on loopback."""

import pytest

from tests.support.modules import blocked_until, fleet_file, module
from tests.support.repositories import commit_all
from tests.support.waiting import wait_until
from tests.support.webhook import SECRET_PATH, webhook

__all__ = ["webhook"]

NOTIFY = [{"url": {"from_env": "CHAT"}}]


def test_one_message_for_a_failed_check_and_its_rollback(planwave, fleet, webhook):
    (fleet / ".gitignore").write_text("*.tfstate*\n.planwave\n")
    rollout = {"waves": [1, "100%"], "on_failure": "rollback"}
    rollout["check"] = ["sh", "-c", "echo chat=$CHAT; ! grep -q broken a/main.tf"]
    fleet_file(fleet, ["a", "b"], rollout=rollout, notify=NOTIFY)
    for value in ("v1", "broken"):
        for name in "ab":
            module(fleet / name, value=value, run="echo chat=$CHAT")
        commit_all(fleet)
        webhook.status = 500
        result = planwave("apply", "--auto-approve", "--json", env={"CHAT": webhook.url})

    (message,) = webhook.messages
    assert (result.code, result.json["rollback"]["status"]) == (1, "succeeded")
    assert "exited with 1 after wave 1" in message["message"]
    assert "rolled back a" in message["message"]
    assert "The message to notify[0].url (the variable CHAT) failed." in result.stderr
    assert result.json["checks"][0]["output"] == ["chat=(sensitive)"]
    kept = b"".join(path.read_bytes() for path in (fleet / ".planwave").rglob("*") if path.is_file())
    assert SECRET_PATH not in result.stdout + result.stderr + kept.decode(errors="replace")


@pytest.mark.extended
def test_only_a_plan_runs_without_the_variable_and_nothing_with_a_bad_one(planwave, fleet):
    module(fleet / "app")
    fleet_file(fleet, ["app"], notify=NOTIFY)
    assert planwave("plan").code == 0
    unset, bad = planwave("apply", "--auto-approve"), planwave("validate", env={"CHAT": f"slak://{SECRET_PATH}"})
    assert (unset.code, "(the variable CHAT) is not set" in unset.stderr) == (3, True)
    assert (bad.code, "not an address" in bad.stderr, SECRET_PATH in bad.stderr) == (3, True, False)
    assert not (fleet / "app" / "terraform.tfstate").exists()


@pytest.mark.extended
def test_a_cancelled_rollout_ends_though_nobody_answers_its_message(planwave, fleet, webhook, tmp_path):
    module(fleet / "app", run=blocked_until(tmp_path / "gate", say="at-$((6 * 7))"))
    fleet_file(fleet, ["app"], notify=NOTIFY)
    webhook.may_answer.clear()
    # Apprise would give up by itself after 4 s.
    started = planwave.start("apply", "--auto-approve", env={"CHAT": f"{webhook.url}?rto=600"})
    wait_until(lambda: "at-42" in planwave.log("app"))
    started.process.terminate()

    assert started.wait().code == 130
    assert "had no answer in 5s" in started.stderr
