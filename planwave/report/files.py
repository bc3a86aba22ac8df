"""Writes the report to a file, in the format that its suffix names."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from planwave.errors import BadInput, PlanwaveError
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.model.report import Report
from planwave.report.markdown import render_markdown

_SUFFIXES = (".json", ".md", ".html")


def check_report_paths(paths: Sequence[Path]) -> None:
    for path in paths:
        check_report_path(path)


def check_report_path(path: Path) -> None:
    """Called before a rollout, so that hours of work do not end without their report."""
    if path.suffix.lower() not in _SUFFIXES:
        raise BadInput(f"--report {path}: the name must end in .json, .md or .html")
    try:
        folder = path.resolve().parent
        if not folder.is_dir():
            raise BadInput(f"--report {path}: there is no folder {folder}; create it, or choose another")
        if path.is_dir():
            raise BadInput(f"--report {path}: that is a folder; name a file")
        if path.exists() and not path.is_file():
            raise BadInput(f"--report {path}: that is a pipe or a device; name a file, or print the report with --json")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise BadInput(f"--report {path}: the folder {folder} is not writable; choose another")
    except (OSError, RuntimeError) as error:  # RuntimeError is a loop of links
        raise BadInput(f"--report {path}: {error}; choose another path") from error


def write_reports(report: Report, paths: Sequence[Path], diff: FleetDiff) -> None:
    """One that cannot be written does not cost the others."""
    errors = []
    for path in paths:
        try:
            write_report(report, path, diff)
        except PlanwaveError as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else PlanwaveError("; ".join(map(str, errors)))


def write_report(report: Report, path: Path, diff: FleetDiff = NO_DIFF) -> None:
    write_file(path, lambda suffix: _render(report, suffix, diff))


def write_file(path: Path, render: Callable[[str], str]) -> None:
    """`render` is given the suffix. Replaces the file in one step, so that nobody reads half a report."""
    check_report_path(path)
    target = path.resolve()
    draft = target.with_name(f".planwave-report-{os.getpid()}")
    try:
        draft.write_text(render(path.suffix.lower()), encoding="utf-8")
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise PlanwaveError(f"could not write the report to {path}: {error.strerror}") from error


def _render(report: Report, suffix: str, diff: FleetDiff) -> str:
    if suffix == ".html":
        from planwave.report.html import render_html  # only HTML pays for importing Jinja

        return render_html(report, diff)
    if suffix == ".md":
        return render_markdown(report, diff)
    return report.model_dump_json(indent=2) + "\n"
