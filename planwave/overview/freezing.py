"""`freeze` and `unfreeze`, for the command line and for their deployments."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from planwave.errors import BadInput, RecordError
from planwave.option_parsing import is_text
from planwave.options import Options
from planwave.prepare import PreparedRollout
from planwave.record.fleetwide.freezes import WHOLE_FLEET, FreezeNotice, Scope
from planwave.wording.durations import parse_duration
from planwave.wording.text import count, one_line, some
from planwave.workspace import Workspace

_LONGEST_REASON = 500


@dataclass(frozen=True)
class FreezeResult:
    workspaces: list[str]  # that were frozen, or unfrozen
    message: str
    notice: FreezeNotice | None = None


def notice_from(reason: str, until: str | None, by: str) -> FreezeNotice:
    reason, now = " ".join(reason.split()), datetime.now(UTC)
    if not (reason and is_text(reason) and len(reason) <= _LONGEST_REASON):
        example = '--reason "end of the quarter"'
        raise BadInput(f"--reason needs text of at most {_LONGEST_REASON} characters, such as {example}.")
    return FreezeNotice(reason=one_line(reason), by=by, at=now, until=None if until is None else _end(until, now))


def freeze(prepared: PreparedRollout, notice: FreezeNotice) -> FreezeResult:
    spec, chosen = prepared.spec, _chosen(prepared)
    scope = _scope_of(spec.options)
    if not (chosen or scope == WHOLE_FLEET):
        raise BadInput("The selection is empty, so nothing was frozen. `planwave list` shows what it means.")
    names = [each.name for each in chosen]
    in_scope = {name for name, each in spec.workspaces.items() if scope and scope.covers(each)}
    spared = sorted(in_scope.difference(names)) if scope else None
    try:
        spec.config.freezes.add(notice, chosen, spared, scope or WHOLE_FLEET)
    except RecordError as error:
        raise BadInput(f"Nothing was frozen. {error}") from None
    what = f"{count(len(names), 'workspace')} ({some(names)})" + (
        ", and any that the selection gains," if scope else ""
    )
    return FreezeResult(names, f"{what} now {notice}", notice)


def unfreeze(prepared: PreparedRollout) -> FreezeResult:
    spec, chosen, freezes = prepared.spec, _chosen(prepared), prepared.spec.config.freezes
    names: list[str] = []
    with suppress(RecordError):  # `end` says what is wrong, or mends it
        names = list(freezes.of(chosen))
    try:
        was_damaged = freezes.end(
            chosen, None if spec.options.exclude else _scope_of(spec.options), spec.workspaces.values()
        )
    except RecordError as error:
        raise BadInput(f"Nothing was unfrozen. {error}") from None
    if was_damaged:
        return FreezeResult(
            [], "The list of freezes was damaged, and is now in damaged/. No fleet in this record is frozen."
        )
    if not names:
        return FreezeResult([], "None of the selection was frozen.")
    return FreezeResult(names, f"{count(len(names), 'workspace')} ({some(names)}) no longer frozen.")


def _chosen(prepared: PreparedRollout) -> list[Workspace]:
    """Also the units that Terragrunt excludes from some command, as it may not from the next."""
    spec = prepared.spec
    is_compared = spec.options.changed or spec.options.since is not None
    return [spec.workspaces[name] for name in (spec.after if is_compared else prepared.resolved.selected)]


def _scope_of(options: Options) -> Scope | None:
    """None for a selection that means only what it finds today."""
    if options.workspaces_from or options.changed or options.applied_in or options.since:
        return None
    return Scope(select=frozenset(options.select), tags=frozenset(options.tag), project=options.project)


def _end(text: str, now: datetime) -> datetime:
    """A time without a zone is this machine's."""
    try:
        try:
            end = datetime.fromisoformat(text).astimezone(UTC)
        except ValueError:
            end = now + timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError, OSError):
        examples = "2030-01-02T09:00Z, 2030-01-02 or 36h"
        raise BadInput(f"--until: {text!r} is neither a time nor a duration. Write, for example, {examples}.") from None
    if end <= now:
        raise BadInput(f"--until: {text} is not in the future, so nothing would be frozen. Give a later time.")
    return end
