"""How one workspace stands, from what the record says of it. No I/O."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from planwave.modules.code import Comparison
from planwave.options import Gate
from planwave.promotion.choosing import Choice
from planwave.record.documents import Apply
from planwave.record.fleetwide.drift import Drift
from planwave.record.fleetwide.freezes import FreezeNotice
from planwave.record.periods import periods
from planwave.vocabulary import Frozen, Operation, Outcome
from planwave.wording.durations import format_moment
from planwave.wording.text import count, some


class Status(StrEnum):
    """What needs attention comes first."""

    DAMAGED = "damaged"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"
    FAILED = "failed"
    DRIFTED = "drifted"
    IN_USE = "in_use"
    BEHIND = "behind"
    NEVER_APPLIED = "never_applied"
    UNVERIFIED = "unverified"
    SOAKING = "soaking"
    FROZEN = "frozen"
    DESTROYED = "destroyed"
    REMOTE_CODE = "remote_code"
    CURRENT = "current"


class LastAttempt(Frozen):
    rollout_id: str
    operation: Operation
    outcome: Outcome | None
    at: datetime | None
    started_by: str | None
    commit: str | None


class Standing(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str
    backend: str
    wave: int | None = None  # only waves that are selections have fixed members
    tags: tuple[str, ...] = ()
    statuses: dict[Status, str] = Field(default_factory=dict)  # all that hold, each with a note for people
    commit: str | None = None  # of its last whole apply that succeeded
    dirty: bool | None = None
    is_current: bool | None = False  # None if this clone does not hold its code
    differences: tuple[str, ...] = ()
    # Of the apply that brought it to that code; later plans may have found no changes.
    applied_at: datetime | None = None
    applied_by: str | None = None
    rollout_id: str | None = None
    bypass: str | None = None
    rollback_of: str | None = None
    last: LastAttempt | None = None
    drift: Drift | None = None  # unless it has been applied since
    soak_until: datetime | None = None
    freezes: list[FreezeNotice] = Field(default_factory=list)
    held_by: str | None = None
    blocked_by: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        return next(each for each in Status if each in self.statuses)


class Overview(Frozen):
    format: Literal[1] = 1
    fleet: str
    at: datetime
    workspaces: list[Standing]
    waves: list[Choice] = Field(default_factory=list)  # as `promote` sees them
    warnings: list[str] = Field(default_factory=list)


def add_applies(row: Standing, applies: Sequence[Apply], compare: Callable[[Apply], Comparison] | None) -> None:
    """`applies` are oldest first. `compare` is None if this clone does not hold the workspace's code."""
    ran = [each for each in applies if each.may_have_changed or each.has_succeeded]
    whole = max((at for at, each in enumerate(ran) if each.is_settled), default=None)
    if whole is None:
        row.statuses[Status.NEVER_APPLIED] = "except in part" if ran else ""
    elif ran[whole].operation is Operation.DESTROY:
        row.statuses[Status.DESTROYED] = _when_and_who(ran[whole])
    else:
        _add_origin(row, ran[: whole + 1])
        _add_comparison(row, ran[whole:], compare)
    if row.drift and any(
        each.outcome is Outcome.APPLIED and each.at and each.at > row.drift.checked_at for each in ran
    ):
        row.drift = None
    if row.drift and row.drift.has_drifted:
        what = count(row.drift.resources, "resource") if row.drift.resources else "its outputs"
        row.statuses[Status.DRIFTED] = f"{what}, found on {format_moment(row.drift.checked_at)}"
    if applies:
        row.last = LastAttempt.model_validate(applies[-1], from_attributes=True)
        _add_trouble(row, applies, ran[-1] if ran else None, compare)


def add_soak(row: Standing, applies: Sequence[Apply], gate_after: Callable[[int], Gate]) -> None:
    """For a change that a later wave was to follow."""
    period = next(reversed(periods(applies)), None)
    if not (period and period.has_succeeded):
        return
    if period.check_failed_at:
        row.statuses.setdefault(
            Status.FAILED, f"the check after its wave failed on {format_moment(period.check_failed_at)}"
        )
    elif period.canary and not period.has_passed(gate := gate_after(row.wave or period.canary.canary_wave or 1)):
        if (until := period.since + timedelta(seconds=gate.soak)) > datetime.now(UTC):
            row.soak_until, row.statuses[Status.SOAKING] = until, f"until {format_moment(until)}"
        elif gate.check:
            row.statuses[Status.SOAKING] = "its check has yet to run"


def _add_origin(row: Standing, ran: Sequence[Apply]) -> None:
    row.commit, row.dirty = ran[-1].commit, ran[-1].dirty
    first = ran[-1]
    for earlier in reversed(ran[:-1]):
        is_alike = earlier.has_succeeded and (earlier.operation, earlier.code) == (first.operation, first.code)
        if first.outcome is Outcome.APPLIED or not is_alike:
            break
        first = earlier
    row.applied_at, row.applied_by = first.at, first.started_by
    row.rollout_id, row.bypass, row.rollback_of = first.rollout_id, first.bypass, first.rollback_of


def _add_comparison(row: Standing, since: Sequence[Apply], compare: Callable[[Apply], Comparison] | None) -> None:
    """`since` begins with its last whole apply. What has changed the state after that counts too."""
    if compare is None:
        row.is_current, row.statuses[Status.REMOTE_CODE] = None, ""
        return
    changing = [since[0], *(each for each in since[1:] if each.may_have_changed)]
    found = [compare(each) for each in changing]
    row.differences = tuple(dict.fromkeys(name for each in found for name in each.differing))
    if row.differences:
        row.statuses[Status.BEHIND] = f"differs in {some(row.differences, 2)}"
    elif unknown := list(dict.fromkeys(name for each in found for name in each.unknown)):
        row.statuses[Status.UNVERIFIED] = f"cannot compare {some(unknown, 2)}"
    else:
        row.is_current = all(each.has_succeeded for each in changing)
        row.statuses[Status.CURRENT if row.is_current else Status.BEHIND] = "" if row.is_current else "partly applied"


def _add_trouble(
    row: Standing, applies: Sequence[Apply], ran: Apply | None, compare: Callable[[Apply], Comparison] | None
) -> None:
    """What went wrong in the state stays until a later run. What never reached it ends when its code is withdrawn."""
    last = applies[-1]
    if ran and ran.outcome in (None, Outcome.UNKNOWN, Outcome.STARTED):
        if not (row.held_by and ran.outcome is None):
            row.statuses[Status.UNKNOWN] = f"nobody saw the end of {_attempt(ran)}"
    elif ran and not ran.has_succeeded:
        row.statuses[Status.FAILED] = f"{_attempt(ran)} stopped part way"
    elif last.outcome is Outcome.FAILED and not (row.is_current and compare and compare(last).differing):
        row.statuses[Status.FAILED] = f"{_attempt(last)} changed nothing"
    elif last.outcome is Outcome.HELD and Status.BEHIND in row.statuses:
        row.statuses[Status.BEHIND] += f"; held in {last.rollout_id}"


def _attempt(apply: Apply) -> str:
    commit = f" of {apply.commit[:8]}" if apply.commit else ""
    return f"the {apply.operation}{commit} {_when_and_who(apply)} (rollout {apply.rollout_id})"


def _when_and_who(apply: Apply) -> str:
    return f"by {apply.started_by or 'somebody'}" + (f" on {format_moment(apply.at)}" if apply.at else "")
