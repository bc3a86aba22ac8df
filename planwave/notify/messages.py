"""What a message says. A row's reason and a check's output may quote a plan's values, so neither is in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from planwave.fleet_file.schema import Occasion
from planwave.grouping import grouped
from planwave.model.report import Report, Status
from planwave.report.facts.ending import Ending, awaits_review, drifted_names, ending_of
from planwave.report.facts.summary import describe_states, failures_first, in_words, shown_state, summarize
from planwave.vocabulary import Outcome
from planwave.wording.text import clip, count, one_line, some

_MOST_NAMES, _WIDEST_LINE = 5, 400
_UNNAMED = (Outcome.NO_CHANGES, Outcome.SKIPPED, Outcome.CANCELLED)


@dataclass(frozen=True)
class Message:
    occasions: frozenset[Occasion]
    title: str
    lines: Sequence[str]

    @property
    def body(self) -> str:
        return "\n".join(clip(one_line(line), _WIDEST_LINE) for line in self.lines if line)

    @property
    def needs_attention(self) -> bool:
        return bool(self.occasions - {Occasion.SUCCEEDED})


def about_the_end(report: Report, job_url: str | None = None) -> Message:
    summary = summarize(report)
    named = (row for row in failures_first(report.workspaces) if row.outcome not in _UNNAMED)
    by_state = grouped((shown_state(row, report.operation), row.name) for row in named)
    lines = [
        describe_states(summary.shown_counts),
        f"Stopped early: {report.reason}" if report.reason else "",
        *(f"{in_words(state).capitalize()}: {some(names, _MOST_NAMES)}" for state, names in by_state.items()),
        *_origin(report, job_url),
    ]
    return Message(_occasions_of(report), summary.title, lines)


def about_a_question(report: Report, names: Sequence[str]) -> Message:
    title = f"Waiting for approval of {count(len(names), 'plan')}: {some(names)}"
    lines = ["To answer, choose Resume on the paused run.", *_origin(report, None)]
    return Message(frozenset([Occasion.AWAITS_REVIEW]), title, lines)


def about_an_error(title: str, cause: str, url: str | None) -> Message:
    """For a run that has no report. What follows a cause's first line may be a program's output."""
    return Message(frozenset([Occasion.FAILED]), title, [cause.partition("\n")[0], url or ""])


def _occasions_of(report: Report) -> frozenset[Occasion]:
    ending, undoing = ending_of(report), report.rollback or (report if report.rollback_of else None)
    holds = {
        Occasion.SUCCEEDED: ending is Ending.SUCCEEDED and bool(report.workspaces),
        Occasion.FAILED: ending not in (Ending.SUCCEEDED, Ending.DRIFTED, Ending.AWAITS_REVIEW, Ending.PAUSED),
        Occasion.AWAITS_REVIEW: any(map(awaits_review, report.workspaces)),
        Occasion.DRIFTED: bool(drifted_names(report)),
        Occasion.ROLLED_BACK: bool(report.rollback or (undoing and undoing.status is Status.SUCCEEDED)),
    }
    return frozenset(occasion for occasion, is_so in holds.items() if is_so)


def _origin(report: Report, job_url: str | None) -> list[str]:
    commits = sorted({row.commit[:12] for row in report.workspaces if row.commit})
    at = f" at {some(commits)}" if commits else ""
    by = f", started by {report.started_by}" if report.started_by else ""
    return [f"Rollout {report.rollout_id}{at}{by}", job_url or "", report.flow_run_url or ""]
