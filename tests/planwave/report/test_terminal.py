import io
import subprocess
import sys

from planwave.plan import Action, Change
from planwave.report.console import console_for
from planwave.report.terminal import print_listing, print_rollouts, print_status, print_summary, print_table
from planwave.vocabulary import Outcome, Phase
from tests.support.samples.reports import make_report, make_row, sample_report


def printed(show, *arguments):
    stream = io.StringIO()
    show(*arguments, console_for(stream))
    return stream.getvalue()


def test_the_summary_is_no_longer_for_a_thousand_than_for_a_dozen():
    small, large = (printed(print_summary, sample_report(size)) for size in (12, 1000))
    assert len(large.splitlines()) == len(small.splitlines())
    assert "960 applied, 10 no changes, 10 held, 10 failed, 10 skipped" in large
    assert large.index("[deletes]") < large.index("aws_sqs_queue") < large.index("and 957 more")
    assert "so 10 skipped" in large
    assert large.endswith("planwave resume r-7f3a --fleet infra\n")


def test_a_summary_that_is_cut_says_what_it_leaves_out():
    rows = [
        make_row(f"w{n}", Outcome.HELD, Change(address=f"a.b{n}", action=Action.DELETE), reason=f"cause {n}")
        for n in range(1000)
    ]
    text = printed(print_summary, make_report(*rows))
    assert len(text.splitlines()) < 30
    assert "995 more causes" in text
    assert "995 of those may delete" in text


def test_the_summary_names_what_waits_and_what_was_left_going():
    report = make_report(
        make_row("app", Outcome.DEFERRED, reason="waits on network.vpc_id"),
        make_row("db", Outcome.UNKNOWN, end_with="planwave cancel r-7f3a --force"),
        reason="the check failed",
    )
    text = printed(print_summary, report)
    assert "app: waits on network.vpc_id" in text
    assert "db: planwave cancel r-7f3a --force" in text
    assert "Stopped early: the check failed" in text


def test_status_keeps_a_row_on_one_line_off_a_terminal():
    name, note = "n" * 300, "a lock " * 60 + "end"
    row = make_row(name, phase=Phase.QUEUED, waiting_for=note, needs_attention=True, log_bytes=4625, ran=(0, 1))
    line = printed(print_status, make_report(row)).splitlines()[1]
    assert line.split()[:4] == [name, "queued", "4.6", "kB"]
    assert line.partition(" ago  ")[2].lstrip() == f"needs attention: {note}"


def test_rollouts_show_their_total_log_size():
    report = make_report(*(make_row(name, Outcome.APPLIED, log_bytes=600, ran=(0, 1)) for name in "ab"))
    line = printed(print_rollouts, [report]).splitlines()[1]
    assert "1.2 kB" in line
    assert line.endswith("2 applied")
    assert printed(print_rollouts, []) == "No rollouts yet.\n"


def test_the_listing_shows_order_waves_and_origins():
    rows = [make_row("network"), make_row("app", after=["network"], wave=2)]
    lines = printed(print_listing, rows, ["app: a computed key"]).splitlines()
    assert lines[2].split() == ["2", "app", "tofu", "2", "network", "(depends_on)"]
    assert lines[-1] == "  app: a computed key"


def test_wide_characters_keep_columns_aligned():
    assert printed(print_table, ["NAME", "AGE"], [["東京東京", "1h"], ["rome", "2h"]]) == (
        "NAME      AGE\n東京東京  1h\nrome      2h\n"
    )


def test_a_narrow_encoding_loses_characters_not_the_table():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_table(["NAME"], [["zürich"]], console_for(stream))
    assert stream.buffer.getvalue() == b"NAME\nz?rich\n"


def test_only_html_imports_jinja():
    script = "import sys, planwave.report.terminal, planwave.report.files, planwave.report.prompt; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jinja2", "prefect", "rich.markdown", "rich.syntax"} & set(modules)
