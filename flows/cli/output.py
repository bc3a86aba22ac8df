"""What goes on stdout."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from planwave.fleet_diff.review import NO_DIFF
from planwave.journal.rollouts import Journal
from planwave.report.console import make_console
from planwave.report.model import Report
from planwave.report.streams import OutputLost
from planwave.report.terminal import print_status, print_summary

_TOKENS_AT_ONCE = 1000


def print_json(document: object) -> None:
    with suppress(OutputLost):  # The command goes on to its own exit code, and `delivery` then weighs the loss.
        # In one write, newline and all: a stdout whose reader is far behind would drop a second one.
        print(_as_json_text(document), end="", flush=True)


def _as_json_text(document: object) -> str:
    """`json.dumps` would hold every token at once: hundreds of megabytes for the largest fleet."""
    tokens = chain(json.JSONEncoder(indent=1).iterencode(document), "\n")
    return "".join(iter(lambda: "".join(islice(tokens, _TOKENS_AT_ONCE)), ""))


def print_report(
    report: Report,
    journal: Journal,
    paths: Sequence[Path] = (),
    *,
    as_json: bool,
    in_full: bool = False,
    no_diffs: bool = False,
) -> None:
    if as_json:
        print_json(report.model_dump(mode="json"))
    diff = NO_DIFF if as_json and in_full and not paths else journal.fleet_diff(report.workspaces)
    if in_full and not as_json:
        print_status(report, make_console(), diff)
    elif not in_full:
        print_summary(report, make_console(stderr=as_json), diff)
    if paths:
        from planwave.report.files import write_reports

        write_reports(report, paths, NO_DIFF if no_diffs else diff)
