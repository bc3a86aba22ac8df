"""What every view of the overview shows: a section for each status, in which like workspaces share a line."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from planwave.grouping import grouped
from planwave.overview.standing import Overview, Standing, Status
from planwave.wording.durations import format_moment
from planwave.wording.text import count, some

_MOST_APART = 20  # up to so many workspaces of a section have a line each
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d [\d:]+ UTC")

_MEANINGS = {
    Status.DAMAGED: "its record cannot be read",
    Status.BLOCKED: "an apply was left open; check the workspace, then run planwave release",
    Status.UNKNOWN: "an apply may have changed it",
    Status.FAILED: "its last apply, or the check after that, did not succeed",
    Status.DRIFTED: "changed outside its configuration",
    Status.IN_USE: "somebody holds it now",
    Status.BEHIND: "it runs other code than this clone has",
    Status.NEVER_APPLIED: "the record has no whole apply of it",
    Status.UNVERIFIED: "applied on another machine with files that no commit held, or by an earlier release",
    Status.SOAKING: "the next wave waits for it",
    Status.FROZEN: "no new apply may start",
    Status.DESTROYED: "by its last rollout",
    Status.REMOTE_CODE: "applied, with code that HCP Terraform fetches itself and this clone cannot compare",
    Status.CURRENT: "it runs the code of this clone",
}


@dataclass(frozen=True)
class Line:
    names: list[str]
    commit: str
    applied: str  # when the last of them was
    by: str
    note: str


@dataclass(frozen=True)
class Section:
    status: Status
    size: int
    above: int  # that have this status too, but are listed under an earlier one
    lines: list[Line]

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.status] + (f" ({self.above:,} more above)" if self.above else "")

    @property
    def title(self) -> str:
        return f"{self.size:,} {in_words(self.status)}"


def in_words(status: Status) -> str:
    return status.replace("_", " ")


def title_of(overview: Overview, quote: Callable[[str], str] = str) -> str:
    of_fleet = "" if overview.fleet == "." else f" of {quote(overview.fleet)}"
    return f"What runs where: {count(len(overview.workspaces), 'workspace')}{of_fleet}"


def counts_of(overview: Overview) -> dict[Status, int]:
    """A workspace counts under each status that it has."""
    counts = Counter(status for row in overview.workspaces for status in row.statuses)
    return {status: counts[status] for status in Status if counts[status]}


def sections_of(overview: Overview) -> list[Section]:
    """A workspace is listed once, under the first of its statuses."""
    rows, counts = grouped((row.status, row) for row in overview.workspaces), counts_of(overview)
    return [
        Section(status, len(rows[status]), counts[status] - len(rows[status]), _lines(rows[status]))
        for status in Status
        if status in rows
    ]


def freezes_of(overview: Overview) -> list[str]:
    frozen = grouped((str(notice), row.name) for row in overview.workspaces for notice in row.freezes)
    return [f"{count(len(names), 'workspace')} ({some(names, 2)}) {notice}" for notice, names in frozen.items()]


def waves_of(overview: Overview) -> list[str]:
    """Each wave's next step; and its commits, the commonest first, unless that has named the only one."""
    commits = grouped((row.wave or 0, _commit(row)) for row in overview.workspaces if row.commit)
    named = {0 if each.is_by_size else each.wave: (each.commit or "")[:8] for each in overview.waves}
    return [str(each) for each in overview.waves] + [
        (f"Commits of wave {wave}: " if wave else "Commits: ")
        + some([f"{number:,} at {commit}" for commit, number in Counter(commits[wave]).most_common()], 4)
        for wave in sorted(commits)
        if set(commits[wave]) != {named.get(wave)}
    ]


def _lines(rows: list[Standing]) -> list[Line]:
    """Those that differ only in their times share a line, which shows the latest."""

    def kind_of(row: Standing) -> object:
        return row.name if len(rows) <= _MOST_APART else (_commit(row), row.applied_by, _MOMENT.sub("", _note(row)))

    lines = []
    for alike in grouped((kind_of(row), row) for row in rows).values():
        applied = max(format_moment(row.applied_at) if row.applied_at else "" for row in alike)
        names, note = [row.name for row in alike], max(map(_note, alike))
        lines.append(Line(names, _commit(alike[0]), applied, alike[0].applied_by or "", note))
    return sorted(lines, key=lambda line: -len(line.names))


def _commit(row: Standing) -> str:
    return (row.commit or "")[:8] + " (dirty)" * bool(row.dirty)


def _note(row: Standing) -> str:
    first = row.status
    others = [each for each in Status if each in row.statuses and each not in (first, Status.CURRENT)]
    details = row.statuses | {Status.BEHIND: ""}  # its files would bury what matters more
    notes = [": ".join(filter(None, (in_words(each), details[each]))) for each in others]
    how = row.rollback_of and f"rollback of {row.rollback_of}", row.bypass and f"--bypass: {row.bypass}"
    return "; ".join(filter(None, (row.statuses[first], *notes, *how)))
