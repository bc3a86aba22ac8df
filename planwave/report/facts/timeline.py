"""Where a rollout's time went."""

from datetime import datetime
from typing import NamedTuple

from planwave.model.report import Report, Row
from planwave.report.facts.causes import blockers
from planwave.vocabulary import Phase


class PhaseTime(NamedTuple):
    """A span of work, in seconds since the rollout began."""

    phase: Phase
    start: float
    end: float


def phase_times(report: Report) -> dict[str, list[PhaseTime]]:
    """For each workspace that started. An open span lasts until the last thing known of the rollout."""
    moments = [moment for row in report.workspaces for moment in _timestamps(row)]
    moments += filter(None, (report.started_at, report.finished_at))
    if not moments:
        return {}
    first, last = min(moments), max(moments)
    found = {
        row.name: [
            PhaseTime(span.phase, (span.start - first).total_seconds(), ((span.end or last) - first).total_seconds())
            for span in row.timeline
            if span.phase not in (Phase.WAITING, Phase.DONE)
        ]
        for row in report.workspaces
    }
    return {name: work for name, work in found.items() if work}


def critical_path(report: Report) -> list[str]:
    """The workspace that ended last, after the upstream or earlier wave that it waited for longest, and so on back."""
    work = phase_times(report)
    before = blockers(report)
    waves = {row.name: row.wave for row in report.workspaces}
    last_of_wave = {waves[name]: name for name in sorted(work, key=lambda name: work[name][-1].end)}
    path: dict[str, None] = {}
    candidates = list(work)
    while candidates:
        name = max(candidates, key=lambda name: work[name][-1].end)
        path[name] = None
        gates = [last for wave, last in last_of_wave.items() if wave < waves[name]]
        gates = [last for last in gates if work[last][-1].end <= work[name][-1].start]
        candidates = [other for other in (*before[name], *gates) if other in work and other not in path]
    return list(reversed(path))


def slowest_resources(report: Report, most: int = 10) -> list[tuple[str, str, float]]:
    """Workspace, address and seconds."""
    times = [(row.name, address, spent) for row in report.workspaces for address, spent in row.resource_times.items()]
    return sorted(times, key=lambda entry: -entry[2])[:most]


def _timestamps(row: Row) -> list[datetime]:
    moments = [moment for span in row.timeline for moment in (span.start, span.end)]
    return [moment for moment in (*moments, row.last_output_at) if moment]
