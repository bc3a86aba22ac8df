"""Plan and apply logs. Progress lines appear evenly while the phase runs, and the closing lines when it ends."""

import json
from collections.abc import Iterator
from typing import Any

from planwave.simulator.clock import timestamp
from planwave.simulator.script import Change
from planwave.simulator.state import PlanOrApply, SimulatedRun
from planwave.simulator.web.plans import resource_type

VERSION = "1.11.5"
# A line's text, and its fields if it is one that structured output writes as JSON.
Line = tuple[str, dict[str, Any] | None]
_VERBS = {
    "create": ("Creating", "Creation"),
    "update": ("Modifying", "Modifications"),
    "delete": ("Destroying", "Destruction"),
    "replace": ("Replacing", "Replacement"),
    "import": ("Importing", "Import"),
}


def read(run: SimulatedRun, phase: PlanOrApply, now: float, markers: bool, plain: bool = False) -> bytes:
    """Everything written so far. A later read always starts with an earlier one."""
    if phase.started is None:
        return b"\x02\x03" if markers and phase.ended is not None else b""
    structured = run.workspace.structured_logs and not plain
    if phase.log is None:
        phase.log = [_encode(structured, line, phase.started) for line in _progress(run, phase)]
    shown = len(phase.log)
    if phase.status in ("running", "canceled") and phase.seconds:
        elapsed = (now if phase.ended is None else phase.ended) - phase.started
        shown = 1 + int(shown * min(1.0, elapsed / phase.seconds))
    parts = [b"\x02" if markers else b"", *phase.log[:shown]]
    if phase.ended is not None:
        parts += [_encode(structured, line, phase.ended) for line in _closing(run, phase, structured)]
        parts.append(b"\x03" if markers else b"")
    return b"".join(parts)


def _encode(structured: bool, line: Line, moment: float) -> bytes:
    text, fields = line
    if fields is not None and structured:
        record = {"@level": "info", "@message": text, "@module": "terraform.ui", "@timestamp": timestamp(moment)}
        text = json.dumps(record | fields, ensure_ascii=False)
    return f"{text}\n".encode()


def _resource(change: Change) -> dict[str, Any]:
    return {"resource": {"addr": change.address, "resource_type": resource_type(change)}, "action": change.action}


def _progress(run: SimulatedRun, phase: PlanOrApply) -> Iterator[Line]:
    yield f"Terraform v{VERSION}\non linux_amd64\nInitializing plugins and modules...", None
    if phase.kind == "plan":
        yield from ((text, None) for text in run.script.plan_log)
        for change in run.diff.drift:
            text = f"{change.address}: Drift detected ({change.action})"
            yield text, {"type": "resource_drift", "change": _resource(change)}
        for change in run.diff.changes:
            yield f"{change.address}: Plan to {change.action}", {"type": "planned_change", "change": _resource(change)}
    else:
        for change in run.diff.changes:
            text = f"{change.address}: {_VERBS[change.action][0]}..."
            yield text, {"type": "apply_start", "hook": _resource(change)}
        yield from ((text, None) for text in run.script.apply_log)


def _closing(run: SimulatedRun, phase: PlanOrApply, structured: bool) -> Iterator[Line]:
    if phase.status == "canceled":
        yield "Interrupt received. Gracefully shutting down...", None
    elif phase.status == "errored" and run.script.breaks_off:
        for change in run.diff.changes if phase.kind == "apply" else ():
            text = f"{change.address}: Still {_VERBS[change.action][0].lower()}... [10s elapsed]"
            yield text, {"type": "apply_progress", "hook": _resource(change)}
    elif phase.status == "errored":
        for change in run.diff.changes if phase.kind == "apply" and structured else ():
            if change.address == run.script.error_address:
                text = f"{change.address}: {_VERBS[change.action][1]} errored after 0s"
                yield text, {"type": "apply_errored", "hook": _resource(change)}
        yield _error(run, phase, structured)
    else:
        if phase.kind == "apply":
            seconds = round(phase.seconds)
            for change in run.diff.changes:
                text = f"{change.address}: {_VERBS[change.action][1]} complete after {seconds}s"
                yield text, {"type": "apply_complete", "hook": _resource(change) | {"elapsed_seconds": seconds}}
        yield _summary(run, phase)


def _error(run: SimulatedRun, phase: PlanOrApply, structured: bool) -> Line:
    summary, detail = run.script.error, run.script.error_detail
    if phase.kind == "apply" and run.script.errored_state:
        summary, detail = "Failed to save state", "The state could not be uploaded."
    number, address = run.script.error_line, run.script.error_address
    if structured:
        diagnostic: dict[str, Any] = {"severity": "error", "summary": summary, "detail": detail}
        diagnostic |= {"address": address} if address else {}
        diagnostic |= {"range": {"filename": "main.tf", "start": {"line": number}}} if number else {}
        return f"Error: {summary}", {"@level": "error", "type": "diagnostic", "diagnostic": diagnostic}
    bar = "\x1b[31m│\x1b[0m "
    place = [f"  with {address},"] if address else []
    place += [f"  on main.tf line {number}:", f"{number:4}: size = 3", ""] if number else []
    body = "".join(f"{bar}{line}\n" for line in ("", *place, *detail.splitlines()))
    return f"\x1b[31m╷\x1b[0m\n{bar}\x1b[1m\x1b[31mError: \x1b[0m\x1b[1m{summary}\x1b[0m\n{body}\x1b[31m╵\x1b[0m", None


def _summary(run: SimulatedRun, phase: PlanOrApply) -> Line:
    add, change, remove, imports = run.diff.counts
    if phase.kind == "apply":
        text = f"Apply complete! Resources: {add} added, {change} changed, {remove} destroyed."
    elif run.diff.has_changes or imports:
        first = f"{imports} to import, " if imports else ""
        text = f"Plan: {first}{add} to add, {change} to change, {remove} to destroy."
    elif run.refresh_only and run.diff.drift:
        text = "This is a refresh-only plan, so Terraform will not take any actions to undo these."
    else:
        text = "No changes. Your infrastructure matches the configuration."
    changes = {"add": add, "change": change, "remove": remove, "import": imports, "operation": phase.kind}
    return text, {"type": "change_summary", "changes": changes}
