import json
import logging
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planwave.engine_output.engine_log import EngineLog, LineSplitter
from planwave.plan import Action, Detail, OutputChange
from planwave.vocabulary import LogLine, Output


def event(kind, second=0.0, **fields):
    stamp = f"2026-01-01T10:00:{second:09.6f}Z"
    return json.dumps({"@level": "info", "@message": "said", "@timestamp": stamp, "type": kind, **fields})


def change(address, action, **fields):
    return {"resource": {"addr": address}, "action": action, **fields}


def split(chunks, longest=8):
    splitter = LineSplitter(longest)
    return [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.flush()


@given(st.lists(st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xc3", b"\xa9", b"12345"])).map(b"".join)))
def test_lines_do_not_depend_on_chunks_and_are_bounded(chunks):
    assert split(chunks) == split([b"".join(chunks)])
    assert all(len(line) <= 8 for line in split(chunks))


def test_splitting():
    assert split([b"caf\xc3", b"\xa9\r\n\n\xff\n0123456789"]) == ["café", "", "\ufffd", "01234567", "89"]


def test_a_diagnostic_is_readable_keeps_its_level_and_is_not_repeated():
    body = {
        "severity": "error",
        "summary": "Bad",
        "detail": "One.\nTwo.",
        "address": "a.b",
        "range": {"filename": "main.tf", "start": {"line": 3}},
        "snippet": {"context": "locals", "code": "SECRET", "values": [{"traversal": "var.x", "statement": "is 1"}]},
    }
    warning = event("diagnostic", diagnostic={"severity": "warning", "summary": "Hm"})
    lines = (log := EngineLog()).read([event("diagnostic", diagnostic=body)] * 2 + [warning])
    texts = ["Error: Bad", "  with a.b", "  on main.tf line 3, in locals", "    var.x is 1", "One.", "Two."]
    assert lines == [*(LogLine(text, logging.ERROR) for text in texts), LogLine("Warning: Hm", logging.WARNING)]
    assert list(map(str, log.errors)) == ["Bad: One. Two. (main.tf line 3)"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("\x1b[1mplain\x1b[0m\x02", LogLine("plain")),
        ("│ Error: no", LogLine("│ Error: no", logging.ERROR)),
        ('{"half": ', LogLine('{"half": ')),
        ('{"not": "an event"}', LogLine('{"not": "an event"}')),
        (event("planned_change", change=None), LogLine("said")),
        (event("diagnostic"), LogLine("said")),
        (event("log", state={"secret": 1}), LogLine("said")),
        ('{"@message": "\\ud800"}', LogLine("?")),
    ],
)
def test_odd_lines(line, expected):
    assert EngineLog().read([line]) == [expected]


def test_a_plan_from_the_log():
    (log := EngineLog()).read(
        [
            event("resource_drift", change=change("a.drifted", "update")),
            event("planned_change", change=change("a.forgotten", "remove")),
            event("planned_change", change=change("a.tainted", "replace", reason="tainted")),
            event("planned_change", change=change("a.same", "noop")),
            event("planned_change", change=change("a.odd", "unheard-of")),
            event("change_summary", changes={"add": 1, "change": 0, "remove": 1, "forget": 1}),
            event("outputs", outputs={"new": {"action": "create"}, "same": {"action": "noop"}}),
        ]
    )
    plan = log.plan()
    assert [(item.action, item.tainted, item.deletes) for item in plan.changes] == [
        (Action.FORGET, False, False),
        (Action.REPLACE, True, True),
        (Action.REPLACE, False, True),
        (Action.CREATE, False, False),
    ]
    assert (plan.detail, plan.digest, plan.counts.destroy, plan.outputs) == (
        Detail.LOG,
        None,
        1,
        {"new": OutputChange()},
    )
    assert [item.address for item in log.plan(refresh_only=True).changes] == ["a.drifted"]
    assert EngineLog().plan(True).counts.destroy is None


def test_what_an_apply_tells():
    (log := EngineLog()).read(
        [
            event("apply_start", 1, hook=change("a.b", "delete")),
            event("apply_complete", 1.25, hook=change("a.b", "delete")),
            event("apply_start", 2, hook=change("a.b", "create")),
            event("apply_errored", 2.5, hook=change("a.b", "create")),
            event("outputs", outputs={"a": {"sensitive": False, "value": [1]}, "b": {"sensitive": True}}),
        ]
    )
    assert (log.resource_times, log.failed_creations) == ({"a.b": 0.75}, ["a.b"])
    assert log.outputs == {"a": Output([1]), "b": Output(None, True, True)}


def test_memory_does_not_grow_with_lines():
    log, lines = EngineLog(), [event("provision_progress"), "Error: again"] * 500
    tracemalloc.start()
    try:
        for _ in range(20):
            log.read(lines)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
