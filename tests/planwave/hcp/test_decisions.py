"""The pure functions."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planwave.engine_output.engine_log import EngineLog
from planwave.engine_output.values import hcl_literal
from planwave.hcp.api.snapshot import PlanOrApplySnapshot, Snapshot
from planwave.hcp.api.status import action_to_stop, apply_status_of, locate
from planwave.hcp.runs.failures import failure_of
from planwave.hcp.runs.marker import MAX_MESSAGE_LENGTH, MessageMarker, message_for, read_marker
from planwave.hcp.runs.payload import run_variables
from planwave.hcp.runs.policies import FailedChecks
from planwave.hcp.runs.triggers import UpstreamApply, saw_every_upstream
from planwave.hcp.runs.waiting import wait_in_status
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.vocabulary import Confirmer
from planwave.workspace import Workspace
from tests.support.runs import request

NOW = datetime(2026, 1, 1, tzinfo=UTC)
CONFIRMED, BEGUN = frozenset({"confirmed-at"}), frozenset({"confirmed-at", "applying-at"})


@pytest.mark.parametrize(
    ("status", "facts", "phase", "flags", "apply_status"),
    [
        ("pending", {}, "queued", "", "unconfirmed"),
        ("planned", {}, "planning", "", "unconfirmed"),
        ("planned", {"confirmable": True}, "awaiting_approval", "may_confirm", "unconfirmed"),
        ("planned", {"confirmable": True, "auto_apply": True}, "awaiting_approval", "", "unconfirmed"),
        ("never_seen", {"confirmable": True}, "awaiting_approval", "may_confirm", "unconfirmed"),
        ("never_seen", {}, "planning", "", "unconfirmed"),
        ("never_seen", {"reached": CONFIRMED}, "applying", "is_confirmed", "applying"),
        ("policy_override", {}, "awaiting_approval", "needs_attention", "unconfirmed"),
        ("pre_apply_awaiting_decision", {}, "awaiting_approval", "is_confirmed needs_attention", "unconfirmed"),
        ("apply_queued", {}, "queued", "is_confirmed", "applying"),
        ("post_apply_completed", {}, "applying", "is_confirmed", "applying"),
        ("applied", {}, "done", "is_confirmed succeeded", "applied"),
        ("planned_and_finished", {}, "done", "succeeded", "not_applied"),
        ("policy_soft_failed", {}, "done", "", "not_applied"),
        ("errored", {"apply": PlanOrApplySnapshot("unreachable")}, "done", "", "not_applied"),
        ("errored", {"apply": PlanOrApplySnapshot("errored")}, "done", "is_confirmed", "partly_applied"),
        (
            "canceled",
            {"reached": CONFIRMED, "apply": PlanOrApplySnapshot("canceled")},
            "done",
            "is_confirmed",
            "not_applied",
        ),
        ("canceled", {"reached": BEGUN}, "done", "is_confirmed", "partly_applied"),
        ("canceled", {"apply": PlanOrApplySnapshot("finished")}, "done", "is_confirmed succeeded", "applied"),
        ("canceled", {"reached": BEGUN | {"force-canceled-at"}}, "done", "is_confirmed", "unknown"),
        ("force_canceled", {}, "done", "", "not_applied"),
    ],
)
def test_what_a_snapshot_means(status, facts, phase, flags, apply_status):
    run = Snapshot("run-1", status, **facts)
    position = locate(run)
    assert (position.phase, apply_status_of(run)) == (phase, apply_status)
    assert {name for name, value in vars(position).items() if value is True} == set(flags.split())


@pytest.mark.parametrize(
    ("facts", "apply_status", "stop_level", "taken", "action"),
    [
        ({"discardable": True}, ApplyStatus.UNCONFIRMED, StopLevel.LOOK, [], None),
        ({"discardable": True, "cancelable": True}, ApplyStatus.UNCONFIRMED, StopLevel.DISCARD, [], "discard"),
        ({"discardable": True, "cancelable": True}, ApplyStatus.UNCONFIRMED, StopLevel.KILL, ["discard"], None),
        ({"cancelable": True}, ApplyStatus.UNCONFIRMED, StopLevel.DISCARD, ["discard"], "cancel"),
        ({"cancelable": True}, ApplyStatus.APPLYING, StopLevel.DISCARD, [], None),
        ({"cancelable": True}, ApplyStatus.APPLYING, StopLevel.INTERRUPT, ["cancel"], None),
        ({"cancelable": True, "cancel_requested": True}, ApplyStatus.APPLYING, StopLevel.INTERRUPT, [], None),
        ({"cancelable": True, "force_cancelable": True}, ApplyStatus.APPLYING, StopLevel.KILL, [], "cancel"),
        ({"force_cancelable": True}, ApplyStatus.APPLYING, StopLevel.INTERRUPT, ["cancel"], None),
        ({"force_cancelable": True}, ApplyStatus.APPLYING, StopLevel.KILL, ["cancel"], "force-cancel"),
        (
            {"force_cancelable": True, "force_cancel_at": NOW + timedelta(1)},
            ApplyStatus.APPLYING,
            StopLevel.KILL,
            ["cancel"],
            None,
        ),
        ({"cancelable": True}, ApplyStatus.APPLIED, StopLevel.KILL, [], None),
    ],
)
def test_the_action_that_stops_a_run(facts, apply_status, stop_level, taken, action):
    assert action_to_stop(Snapshot("run-1", "any", **facts), apply_status, stop_level, taken, NOW) == action


@pytest.mark.parametrize(("last_line", "retryable"), [("Error: Throttled", True), ("Killed", False)])
def test_an_apply_that_broke_off_without_an_error_is_not_retried(last_line, retryable):
    start = {"@message": "a.b: Creating...", "@timestamp": NOW.isoformat(), "type": "apply_start"}
    (log := EngineLog()).read([json.dumps(start | {"hook": {"resource": {"addr": "a.b"}}}), last_line])
    run = Snapshot("run-1", "errored", reached=BEGUN)
    ending = failure_of(run, apply_status_of(run), log, FailedChecks(), str, stopped_by_us=False)
    assert (ending.retryable, "may not have saved its state" in ending.reason) == (retryable, not retryable)


def test_a_run_that_rests_without_being_confirmable_comes_to_need_attention():
    run = Snapshot("run-1", "cost_estimated")
    assert [wait_in_status(run, seconds, "url").needs_attention for seconds in (1, 60)] == [False, True]


@pytest.mark.parametrize(("other", "expected"), [(-1, True), (0, False), (1, False), (None, False)])
def test_a_triggered_run_is_fresh_only_if_its_cause_came_last(other, expected):
    upstream = {
        "cause": UpstreamApply("ws-1", NOW),
        "other": None if other is None else UpstreamApply("ws-2", NOW + timedelta(other)),
    }
    assert saw_every_upstream("cause", upstream) is expected


@given(st.text() | st.sampled_from(["x" * 2000, message_for(request(rollout_id="quoted"))]))
def test_the_marker_survives_any_message(text):
    message = message_for(request(rollout_id="r-1", attempt=3, confirmer=Confirmer.MANUAL, deadline=NOW, message=text))
    assert read_marker(message) == MessageMarker("r-1", 3, Confirmer.MANUAL, NOW) and len(message) <= MAX_MESSAGE_LENGTH


@pytest.mark.parametrize(
    ("old", "new"), [("]", "] and more"), ("confirmer planwave", "confirmer x"), ("until 2", "until x")]
)
def test_a_spoiled_marker_is_none(old, new):
    assert read_marker(message_for(request()).replace(old, new)) is None


@pytest.mark.parametrize(
    ("text", "overridden", "literal"),
    [
        ("007", 1, '"007"'),
        ("null", None, '"null"'),
        ('["a"]', None, '["a"]'),
        ("{}", "text", '"{}"'),
        ("[x", [], '"[x"'),
    ],
)
def test_text_variables(text, overridden, literal):
    workspace = Workspace("app", "hcp", "hcp:host/ws-1", vars={"v": overridden})
    assert run_variables(workspace, request(text_vars={"v": text})) == {"v": literal}


def test_the_engine_reads_literals_back_as_they_were(tofu, tmp_path):
    texts = ["${a}", "%{if}", "$${a}", "%%{b}", "$$", 'a"b\\', "\n\t\r\b\f\x01", "😀é", ""]
    value = {"texts": texts, "for": None, "${k}": [1, -2.5, 1e21, True, {}], "nested": {"a b": []}}
    (tmp_path / "main.tf").write_text('variable "v" {}\noutput "v" { value = var.v }\n')
    (tmp_path / "terraform.tfvars").write_text(f"v = {hcl_literal(value)}\n", encoding="utf-8")
    subprocess.run([tofu, "apply", "-auto-approve"], cwd=tmp_path, check=True, capture_output=True)
    assert json.loads((tmp_path / "terraform.tfstate").read_bytes())["outputs"]["v"]["value"] == value
