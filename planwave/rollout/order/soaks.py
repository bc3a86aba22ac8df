"""For a commit that takes days to reach the last wave: the history since it set out, and the checks on its way."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from planwave.options import Gate
from planwave.record.documents import Apply, HistoryPage, WorkspaceRecord, turn_of
from planwave.record.periods import Period, digest_of
from planwave.record.record import Record

_NEAR = 10  # the most turns by which a period's pass lies before its last turn; see `carry_pass`
_MOST_PAGES = 100
_VERDICT = ("checked_at", "checked_with", "check_failed_at")


def applies_back_to(record: Record, workspace: WorkspaceRecord, is_wanted: Callable[[Apply], bool]) -> list[Apply]:
    """Oldest first. They reach back to such a turn, and to the check that vouches for it."""
    applies = list(workspace.applies)
    for number in reversed(range(workspace.pages)[-_MOST_PAGES:]):
        if any(map(is_wanted, applies[_NEAR + 1 :])):
            break
        page, known = record.read(record.page_path(workspace.key, number), HistoryPage), set(map(turn_of, applies))
        applies[:0] = [each for each in (page.applies if page else ()) if turn_of(each) not in known]
    known = set(map(turn_of, applies))
    return [*(each for each in workspace.carried if turn_of(each) not in known), *applies]


def note_check(
    record: Record, key: str, period: Period, gate: Gate, *, passed: bool, now: datetime | None = None
) -> None:
    """`period` is what the workspace ran when the check began. A pass counts only once its soak is over."""
    now = now or datetime.now(UTC)
    verdict = {
        "checked_at": now if passed else None,
        "checked_with": digest_of(gate),
        "check_failed_at": None if passed else now,
    }
    turns = set(map(turn_of, period.turns))

    def mark(workspace: WorkspaceRecord) -> None:
        if (last := workspace.last_run) and turn_of(last) in turns:
            workspace.applies[workspace.applies.index(last)] = last.model_copy(update=verdict)

    record.change(key, mark)


def note_look(
    record: Record,
    running: Iterable[tuple[str, Period]],
    gate: Gate,
    began_at: datetime,
    now: datetime,
    *,
    passed: bool,
) -> None:
    """Of a wave's check, at any time. `running` has each key. Before the wave's soak is over, a pass is no verdict."""
    is_alone = not record.is_shared
    unpassed = [(key, period) for key, period in running if not period.has_passed(gate, on_one_machine=is_alone)]
    has_soaked = not gate.soak or all(each.since + timedelta(seconds=gate.soak) <= began_at for _, each in unpassed)
    for key, period in unpassed:
        if has_soaked or not passed:
            note_check(record, key, period, gate, passed=passed, now=now)
        elif period.check_failed_at:
            _forget_verdicts(record, key, period)


def carry_pass(record: Record, key: str, period: Period, gate: Gate) -> None:
    """Each commit adds a turn, also one that changes nothing, so a pass would sink out of the latest ones."""
    if any(turn.checked_at for turn in period.turns[-_NEAR:]):
        return
    if period.has_passed(gate, on_one_machine=not record.is_shared):
        note_check(record, key, period, gate, passed=True, now=period.checked_at)


def _forget_verdicts(record: Record, key: str, period: Period) -> None:
    turns, blank = set(map(turn_of, period.turns)), dict.fromkeys(_VERDICT)

    def forget(workspace: WorkspaceRecord) -> None:
        for applies in (workspace.carried, workspace.applies):
            applies[:] = [each.model_copy(update=blank) if turn_of(each) in turns else each for each in applies]

    record.change(key, forget)
