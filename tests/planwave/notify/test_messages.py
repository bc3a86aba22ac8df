import logging

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.load import load_fleet, notifications_in
from planwave.fleet_file.schema import Notification
from planwave.model.report import CheckResult, RollbackResult, Status
from planwave.notify.messages import about_the_end
from planwave.notify.sending import address_problems, send
from planwave.vocabulary import Operation, Outcome
from tests.support.modules import fleet_file
from tests.support.samples.reports import RETAG, at, make_report, make_row, sample_report
from tests.support.webhook import SECRET_PATH, webhook

__all__ = ["webhook"]

APPLIED = make_row("app", Outcome.APPLIED, RETAG)
PLANNED = make_row("app", Outcome.PLANNED, RETAG)
FAILED = make_row("db", Outcome.FAILED, reason='Error: invalid cidr "10.9.8.7/33"')
WAITING = make_row("dns", Outcome.HELD, RETAG, awaits_review=True)
SKIPPED = make_row("web", Outcome.SKIPPED)
CHECK = CheckResult(wave=1, workspaces=["app"], started_at=at(0), reason="exited with 1", output=["10.9.8.7 is down"])
STOPPED = {"checks": [CHECK], "reason": "exited with 1 after wave 1"}
UNDONE = RollbackResult(rollout_id="r-2", status=Status.SUCCEEDED, workspaces={"app": Outcome.APPLIED})
FAILURE = about_the_end(make_report(FAILED))


@pytest.mark.parametrize(
    ("report", "occasions"),
    [
        (make_report(APPLIED), "succeeded"),
        (make_report(), ""),
        (make_report(APPLIED, FAILED), "failed"),
        (make_report(APPLIED, WAITING, SKIPPED), "awaits_review"),
        (make_report(FAILED, WAITING), "awaits_review failed"),
        (make_report(make_row("frozen", Outcome.HELD)), "failed"),
        (make_report(APPLIED, WAITING, SKIPPED, **STOPPED), "awaits_review failed"),
        (make_report(APPLIED, SKIPPED, rollback=UNDONE, **STOPPED), "failed rolled_back"),
        (make_report(APPLIED, checks=[CHECK]), "succeeded"),
        (make_report(APPLIED, rollback_of="r-1"), "rolled_back succeeded"),
        (make_report(FAILED, rollback_of="r-1"), "failed"),
        (make_report(APPLIED, status=Status.CANCELLED), "failed"),
        (make_report(APPLIED, status=Status.CANCELLED, reason="paused in Prefect"), ""),
        (make_report(PLANNED, operation=Operation.DRIFT), "drifted"),
        (make_report(PLANNED, FAILED, operation=Operation.DRIFT), "drifted failed"),
    ],
)
def test_the_occasions_of_each_end_and_no_value(report, occasions):
    message = about_the_end(report)
    assert sorted(message.occasions) == occasions.split()
    assert "10.9.8.7" not in message.title + message.body


def test_a_thousand_workspaces_make_a_short_message():
    body = about_the_end(sample_report(1000), "https://ci.example/jobs/7").body
    assert len(body) < 1000
    assert "Failed: services/app-1, " in body
    assert body.endswith("https://ci.example/jobs/7")


async def test_an_address_gets_one_message_that_mentions_nobody(webhook):
    entries = [Notification(url=webhook.url), Notification(url=webhook.url, when=["failed"])]
    entries.append(Notification(url=f"{webhook.url}/other", when=["drifted"]))

    assert await send(entries, about_the_end(make_report(make_row("@everyone <!channel>", Outcome.FAILED)))) == []

    (message,) = webhook.messages
    assert (message["title"], message["type"]) == ("Apply failed: 1 workspace", "failure")
    assert "Failed: @\u200beveryone <\u200b!channel>" in message["message"]


async def test_a_refusal_or_a_hang_is_a_warning_without_the_address(webhook, caplog):
    caplog.set_level(logging.DEBUG)
    webhook.status = 500
    assert await send([Notification(url=webhook.url)], FAILURE) == ["The message to notify[0].url failed."]
    webhook.may_answer.clear()
    (warning,) = await send([Notification(url=webhook.url)], FAILURE, patience=0.2)
    assert "had no answer" in warning
    assert SECRET_PATH not in caplog.text + warning


@pytest.mark.parametrize("address", [f"slak://{SECRET_PATH}", SECRET_PATH, f"slack://{SECRET_PATH}", "json://[", "://"])
def test_a_bad_address_is_named_by_its_variable(address, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("CHAT", address)
    (problem,) = address_problems([Notification(url={"from_env": "CHAT"})], may_be_unset=True)
    assert "notify[0].url (the variable CHAT) is not an address" in problem
    assert SECRET_PATH not in problem + caplog.text


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"when": ["faild"]}, "'failed'"),
        ({"when": []}, "when"),
        ({"wen": ["failed"]}, "'when'"),
        ({"url": [SECRET_PATH]}, "must be text"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, entry, words):
    with pytest.raises(BadInput, match=words) as refusal:
        load_fleet(fleet_file(tmp_path, ["app"], notify=[{"url": f"json://127.0.0.1/{SECRET_PATH}"} | entry]))
    assert SECRET_PATH not in str(refusal.value)


def test_the_addresses_of_a_file_that_is_otherwise_wrong(tmp_path):
    fleet_file(tmp_path, [], notify=[{"url": "json://127.0.0.1"}], typo=1)
    assert notifications_in(tmp_path) == (Notification(url="json://127.0.0.1"),)
