"""Reads an engine's `-json` output, mixed with plain text, into lines for people and facts for us."""

import contextlib
import json
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from planwave.engine_output.withholding import Withholding
from planwave.plan import Action, Change, Counts, Detail, OutputChange, Plan
from planwave.vocabulary import LogLine, Output, Outputs

Event = dict[str, Any]

LONGEST_LINE = 8 * 1024 * 1024  # bytes; one event carries all outputs, so this is generous
STATE_DUMP = b'"@message":"Emergency state dump"'  # begins the event in which an engine prints a state as a last resort
_INSTEAD_OF_DUMP = b"The engine printed a state that it could not save. It holds secrets, so it is not logged."
_HOLDING = "This apply generates secrets, so errors and provisioners' output are shown when it has ended."
_MOST_ERRORS = 100
_LEVELS = {"trace": logging.DEBUG, "debug": logging.DEBUG, "warn": logging.WARNING, "error": logging.ERROR}
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_PLAIN_DIAGNOSTIC = re.compile(r"(?:│ )?(Error|Warning): (.*)")
PLAIN_ADDRESS = r'(?P<address>[\w.-]+(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\][\w.-]*)*)(?: \(deposed object \w+\))?'
_PLAIN_WORK = re.compile(
    PLAIN_ADDRESS + r": (Still )?(creating|modifying|destroying|replacing|importing|provisioning)\b.*\.\.\.", re.I
)
# In this stream `remove` means forget; a destroy is `delete`.
_ACTIONS = {action.value: action for action in Action} | {"remove": Action.FORGET}
_NO_ACTIONS = ("noop", "no-op", "open")
_SUPPRESSED = "(output suppressed due to "
_EPHEMERAL = re.compile(r"(^|\.)ephemeral\.[\w-]+\.")
_NO_DETAILS = "The details are left out, as they may quote a secret or what the code makes of it."
_NOT_QUOTED = "The command and its output are left out, as they may hold a secret that planwave cannot learn."


class LineSplitter:
    """Bytes to whole lines. The same bytes give the same lines, however they are cut into chunks.

    A printed state is dropped here, because one that is torn or very long would pass for plain text later.
    """

    def __init__(self, longest: int = LONGEST_LINE) -> None:
        self._longest = longest
        self._rest = b""

    def feed(self, chunk: bytes) -> list[str]:
        *whole, rest = (self._rest + chunk).split(b"\n")
        whole = [_INSTEAD_OF_DUMP if STATE_DUMP in line else line for line in whole]
        rest = STATE_DUMP if STATE_DUMP in rest else rest
        pieces = [piece for line in whole for piece in self._cut(line)]
        *overflow, self._rest = self._cut(rest)
        return [piece.decode(errors="replace").removesuffix("\r") for piece in pieces + overflow]

    def flush(self) -> list[str]:
        """The last line, if it had no line end."""
        return self.feed(b"\n") if self._rest else []

    def _cut(self, line: bytes) -> list[bytes]:
        if len(line) <= self._longest:
            return [line]
        return [line[start : start + self._longest] for start in range(0, len(line), self._longest)]


@dataclass(frozen=True)
class Diagnostic:
    summary: str
    detail: str = ""
    place: str | None = None  # such as "main.tf line 3"
    address: str | None = None

    def __str__(self) -> str:
        """On one line, and not cut short: a secret that was cut in two could not be redacted."""
        text = f"{self.summary}: {self.detail}" if self.detail else self.summary
        return " ".join(filter(None, map(str.strip, text.splitlines()))) + (f" ({self.place})" if self.place else "")


class EngineLog:
    """One command's output. Memory grows with the number of resources, not of lines."""

    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.plain_errors: list[Diagnostic] = []  # errors as mere text, which a successful command may print too
        self.counts: Counts | None = None  # from the last change summary
        self.changes: list[Change] = []
        self.drift: list[Change] = []
        self.outputs: Outputs | None = None  # after an apply; sensitive ones are withheld
        self.output_changes: list[Change] = []  # in a plan
        self.resource_times: dict[str, float] = {}
        self.failed_creations: list[str] = []
        self.created_ids: set[str] = set()
        self.held: list[LogLine] | None = None  # if a list, it takes the text that may quote a generated secret
        self.began_changing = False  # a resource operation was started
        self.was_working_last = False  # an engine prints its errors at the end, and none came after the last work
        self.was_interrupted = False  # the engine says that it has had a SIGINT or a SIGTERM
        self.last_text = ""  # the last plain line that was not blank
        self.withholding = Withholding()
        self._opened_ephemeral = False  # its values are in no plan or state, and so cannot be masked
        self._given_secrets: set[str] = set()  # resources whose provisioner's output the engine suppressed
        self._silenced: set[str] = set()
        self._started: dict[str, datetime] = {}
        self._diagnostics_seen: set[int] = set()

    def read(self, lines: Iterable[str]) -> list[LogLine]:
        readable: list[LogLine] = []
        for line in lines:
            event = _parse_event(line)
            read = self._read_text(line) if event is None else self._read_event(event)
            if self.held is not None and self.began_changing and read and _is_free_text(event):
                readable += [] if self.held else [LogLine(_HOLDING)]
                self.held += read
            else:
                readable += read
        return readable

    def plan(self, has_changes: bool | None = None, *, refresh_only: bool = False) -> Plan:
        """What the log alone says. Pass `has_changes` if it is known from elsewhere."""
        changes = self.drift if refresh_only else self.changes + self.output_changes
        return Plan(
            has_changes=bool(changes) if has_changes is None else has_changes,
            counts=self.counts or Counts(),
            detail=Detail.LOG,
            changes=tuple(changes),
            drift=tuple(self.drift),
            outputs={change.address.removeprefix("output."): OutputChange() for change in self.output_changes},
        )

    def _read_text(self, line: str) -> list[LogLine]:
        text = _TERMINAL_CODES.sub("", line)
        self.last_text = text.strip() or self.last_text
        if not (match := _PLAIN_DIAGNOSTIC.match(text)):
            if _PLAIN_WORK.match(text):
                self.began_changing = self.was_working_last = True
            return [LogLine(text)]
        if match[1] == "Warning":
            return [LogLine(text, logging.WARNING)]
        self.was_working_last = False
        if len(self.plain_errors) < _MOST_ERRORS:
            self.plain_errors.append(Diagnostic(match[2]))
        return [LogLine(text, logging.ERROR)]

    def _read_event(self, event: Event) -> list[LogLine]:
        kind = event.get("type")
        self.was_interrupted |= kind == "log" and event["@message"].lstrip().startswith("Interrupt received")
        level = _LEVELS.get(str(event.get("@level")), logging.INFO)
        self.was_working_last &= level != logging.ERROR
        if kind != "provision_progress" or _SUPPRESSED in event["@message"]:
            # An event of a shape that we do not know still has its message.
            with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
                if kind == "diagnostic":
                    return self._read_diagnostic(event["diagnostic"])
                self._collect(kind, event)
        if kind in ("apply_errored", "provision_errored"):
            level = logging.ERROR
        elif kind is None and level == logging.ERROR and len(self.plain_errors) < _MOST_ERRORS:
            self.plain_errors.append(Diagnostic(event["@message"]))
        message, address = event["@message"], _address_in(event)
        if kind == "provision_progress" and self.withholding.covers_provisioner(address):
            is_first = address not in self._silenced
            self._silenced.add(address)
            return [LogLine(f"{address}: {_NOT_QUOTED}")] if is_first else []
        return _lines(self.withholding.masked(message, address) if address else message, level)

    def _read_diagnostic(self, body: Event) -> list[LogLine]:
        source = body.get("range")
        place = f"{source['filename']} line {source['start']['line']}" if source else None
        diagnostic = Diagnostic(body["summary"], body.get("detail") or "", place, body.get("address"))
        withholding, address, snippet = self.withholding, diagnostic.address, body.get("snippet") or {}
        may_have_ephemeral = self._opened_ephemeral and address in self._given_secrets
        if "provisioner" in diagnostic.summary and (may_have_ephemeral or withholding.covers_provisioner(address)):
            diagnostic = replace(diagnostic, detail=_NOT_QUOTED)
        elif source and withholding.covers_line(source["filename"], source["start"]["line"]):
            diagnostic, snippet = replace(diagnostic, detail=_NO_DETAILS), snippet | {"values": ()}
        diagnostic = replace(diagnostic, address=address and withholding.masked(address, address))
        if hash(diagnostic) in self._diagnostics_seen:
            return []
        self._diagnostics_seen.add(hash(diagnostic))
        is_error = body["severity"] == "error"
        self.was_working_last &= not is_error
        if is_error and len(self.errors) < _MOST_ERRORS:
            self.errors.append(diagnostic)
        # The quoted source line is left out: in a variable file it may be a secret that nobody could parse.
        parts = [
            f"{'Error' if is_error else 'Warning'}: {diagnostic.summary}",
            diagnostic.address and f"  with {diagnostic.address}",
            place and f"  on {place}" + (f", in {snippet['context']}" if snippet.get("context") else ""),
            *(f"    {value['traversal']} {value['statement']}" for value in snippet.get("values") or ()),
            diagnostic.detail,
        ]
        return _lines("\n".join(filter(None, parts)), logging.ERROR if is_error else logging.WARNING)

    def _collect(self, kind: object, event: Event) -> None:
        if "hook" in event and _EPHEMERAL.search(str(event["hook"].get("resource", {}).get("addr"))):
            self._opened_ephemeral = True
        match kind:
            case "provision_progress":
                self._given_secrets.add(event["hook"]["resource"]["addr"])
            case "planned_change" | "resource_drift" if event["change"]["action"] not in _NO_ACTIONS:
                (self.changes if kind == "planned_change" else self.drift).append(_change(event["change"]))
            case "planned_action_invocation":
                self.changes.append(Change(address=event["invocation"]["action_addr"]["addr"], action=Action.INVOKE))
            case "change_summary":
                summary = event["changes"]
                known = {name: summary.get(name, 0) for name in ("import", "forget")}
                self.counts = Counts.model_validate(
                    known | {"add": summary["add"], "change": summary["change"], "destroy": summary["remove"]}
                )
            case "outputs":
                self._collect_outputs(event["outputs"])
            case "apply_start":
                self.began_changing = self.was_working_last = True
                self._started[event["hook"]["resource"]["addr"]] = datetime.fromisoformat(event["@timestamp"])
            case "apply_complete" | "apply_errored":
                self._collect_end(event, succeeded=kind == "apply_complete")

    def _collect_outputs(self, outputs: dict[str, Event]) -> None:
        if any("action" in output for output in outputs.values()):
            self.output_changes = [
                Change(address=f"output.{name}", action=_ACTIONS.get(output["action"], Action.UPDATE))
                for name, output in outputs.items()
                if output["action"] not in _NO_ACTIONS
            ]
        else:
            self.outputs = {
                name: Output(None, True, withheld=True) if output.get("sensitive") else Output(output.get("value"))
                for name, output in outputs.items()
            }

    def _collect_end(self, event: Event, *, succeeded: bool) -> None:
        hook = event["hook"]
        address, action = hook["resource"]["addr"], hook["action"]
        if not succeeded and action == "create":
            self.failed_creations.append(address)
        if succeeded and action == "create" and hook.get("id_key") == "id":
            self.created_ids.add(hook["id_value"])
        # The engine's own figure is rounded to whole seconds.
        seconds = float(hook.get("elapsed_seconds", 0))
        if started := self._started.pop(address, None):
            seconds = max(0.0, (datetime.fromisoformat(event["@timestamp"]) - started).total_seconds())
        self.resource_times[address] = self.resource_times.get(address, 0.0) + seconds


def _address_in(event: Event) -> str:
    """Of the resource that it is about, if any."""
    with contextlib.suppress(LookupError, TypeError):
        return str((event.get("hook") or event["change"])["resource"]["addr"])
    return ""


def _is_free_text(event: Event | None) -> bool:
    """Written by a provider or a provisioner, and not by the engine from a fixed pattern."""
    if event is None:
        return True
    return event.get("type") in (None, "diagnostic", "provision_progress", "action_progress", "action_errored")


def _parse_event(line: str) -> Event | None:
    if not line.startswith("{"):
        return None
    try:
        event: Event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event.get("@message"), str) else None


def _change(body: Event) -> Change:
    # An action that we do not know may destroy something, so the guard must see it.
    action = _ACTIONS.get(body["action"], Action.REPLACE)
    return Change(
        address=body["resource"]["addr"],
        action=action,
        tainted=body.get("reason") == "tainted",
        imported=body.get("importing") is not None,
        moved=body.get("previous_resource") is not None,
    )


def _lines(text: str, level: int) -> list[LogLine]:
    if text.isprintable():
        return [LogLine(text, level)]
    text = _TERMINAL_CODES.sub("", text).encode(errors="replace").decode()
    return [LogLine(line, level) for line in text.strip("\n").split("\n")]
