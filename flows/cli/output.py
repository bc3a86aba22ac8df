"""What goes on stdout."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from planwave.fleet_diff.review import NO_DIFF
from planwave.model.report import Report
from planwave.record.rollouts import Journal
from planwave.report.console import make_console
from planwave.report.terminal import print_status, print_summary


def print_json(document: object) -> None:
    # `json.dumps` would hold every token at once: hundreds of megabytes for the largest fleet.
    json.dump(document, sys.stdout, indent=1)
    print(flush=True)


def print_report(
    report: Report,
    journal: Journal,
    paths: Sequence[Path] = (),
    *,
    as_json: bool,
    in_full: bool = False,
    no_diffs: bool = False,
) -> None:
    diff = NO_DIFF if as_json and in_full and not paths else journal.fleet_diff(report.workspaces)
    try:
        if paths:  # first, as stdout may have to wait for its reader
            from planwave.report.files import write_reports

            write_reports(report, paths, NO_DIFF if no_diffs else diff)
    finally:
        if as_json:
            print_json(report.model_dump(mode="json"))
        if in_full and not as_json:
            print_status(report, make_console(), diff)
        elif not in_full:
            print_summary(report, make_console(stderr=as_json), diff)
