"""The report as one HTML file, with no script and no outside request."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from itertools import pairwise, zip_longest

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from planwave.fleet_diff.lines import outlier_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import describe_change, describe_drift
from planwave.grouping import grouped
from planwave.model.report import Report, Row
from planwave.plan.values import as_drift
from planwave.report.facts.advice import Place, next_steps
from planwave.report.facts.sections import describe_check, diff_lines, list_sections
from planwave.report.facts.summary import (
    brief_counts,
    delete_warning,
    failures_first,
    in_words,
    shown_state,
    summarize,
)
from planwave.report.facts.timeline import critical_path, phase_times, slowest_resources
from planwave.report.layout import lay_out
from planwave.vocabulary import Operation, Phase
from planwave.wording.durations import format_duration
from planwave.wording.text import clip, format_size, safe_lines, web_url, whole_lines

_MOST_LINES = 2000
_OWN_DIFF_CHARACTERS = 20_000_000  # in all


def html_environment() -> Environment:
    return Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_without_controls, trim_blocks=True, lstrip_blocks=True
    )


def style_sheet() -> Markup:
    return Markup((files("planwave.report") / "report.css").read_text("utf-8"))


def render_html(report: Report, diff: FleetDiff = NO_DIFF) -> str:
    environment = html_environment()
    environment.filters.update(
        brief_counts=brief_counts,
        by_state=partial(_by_state, operation=report.operation),
        change=describe_drift if report.operation is Operation.DRIFT else describe_change,
        clip=clip,
        describe_check=describe_check,
        delete_warning=delete_warning,
        duration=format_duration,
        kind=lambda section: type(section).__name__,
        size=format_size,
        state=partial(shown_state, operation=report.operation),
        failures_first=failures_first,
        web_url=web_url,
        words=in_words,
    )
    package = files("planwave.report")
    summary = summarize(report)
    rows = {row.name: row for row in report.workspaces}
    work = phase_times(report)
    path = critical_path(report)
    phases = {stretch.phase for spans in work.values() for stretch in spans}
    return environment.from_string((package / "report.html.jinja").read_text("utf-8")).render(
        style=style_sheet(),
        report=report,
        summary=summary,
        steps=next_steps(report, Place.PAGE),
        sections=list_sections(report, summary, with_values=diff is not NO_DIFF, place=Place.PAGE),
        outliers=list(zip_longest(outlier_lines(diff.outliers, _MOST_LINES), diff.outliers[:_MOST_LINES])),
        merged={
            each.shape: diff_lines(each, diff.shapes[each.shape], _MOST_LINES, wide=True)
            for each in summary.shapes
            if each.shape in diff.shapes
        },
        own_diffs=_own_diffs(report, diff),
        anchors={row.name: f"w{index}" for index, row in enumerate(report.workspaces)},
        graph=lay_out(report, set(pairwise(path))),
        work=work,
        lanes=dict.fromkeys([*path, *sorted(work, key=lambda name: work[name][0].start)]),
        length=max((spans[-1].end for spans in work.values()), default=0) or 1,
        phases=[phase for phase in Phase if phase in phases],
        critical={name: rows[name] for name in path},
        slowest=slowest_resources(report),
    )


def _by_state(rows: Sequence[Row], operation: Operation) -> dict[str, list[str]]:
    return grouped((shown_state(row, operation), row.name) for row in failures_first(rows))


def _own_diffs(report: Report, diff: FleetDiff) -> dict[str, str]:
    names = [row.name for row in report.workspaces if row.shape]
    room = _OWN_DIFF_CHARACTERS // max(len(names), 1)
    rest = "… `planwave logs` has the rest"
    diffs = {name: whole_lines(text, room, rest) for name in names if (text := diff.diff_of(name))}
    return {name: as_drift(text) for name, text in diffs.items()} if report.operation is Operation.DRIFT else diffs


def _without_controls(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(safe_lines(value))
    return value
