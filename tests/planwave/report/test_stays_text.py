"""Whatever a name, a reason or a log line holds, every view shows it and none obeys it."""

import io
import re
import unicodedata
from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from planwave.plan import Action, Change
from planwave.report.console import console_for
from planwave.report.graphs import DrawnEdge, render_dot, render_mermaid
from planwave.report.html import render_html
from planwave.report.live import Verbosity, View
from planwave.report.markdown import fenced_diff, render_markdown
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.report.terminal import print_listing, print_rollouts, print_status
from planwave.vocabulary import LogLine, Outcome, Phase
from planwave.wording.text import one_line
from tests.support.samples.reports import make_report, make_row

PIECES = [
    *("[bold]", "[/nothing]", ":smile:", "\x1b[2J", "\x1b]0;title\x07", "\x9b", "\r", "\n", "\x08", "\u202e", "\0"),
    *("`", "```", "~~~", "|", "\\", "**", "@team", "#1", "[a](b)", "![a](b)", "\n\n# ", "www.example.test"),
    *("<script>", "</details>", "</title>", "<!--", '"', "'", "&lt;", "{{ 1 }}", '" onclick="'),
    *("-->", "%%{init: {}}%%", "end", "#35;", "direction TB", "];", "\\N", "*/", " ", "東"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map(lambda parts: "".join(parts))
EVERY_PIECE = "".join(PIECES)


def awkward(examples):
    def decorate(test):
        seeded = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
        return seeded(example(EVERY_PIECE)(given(texts)(test)))

    return decorate


def report_of(text):
    change = Change(address=f"{text}Z", action=Action.UPDATE, attributes=(text,))
    shared = {"url": f"javascript:{text}", "tags": (text,), "resource_times": {text: 1}, "ran": (0, 1)}
    return make_report(
        make_row(
            f"{text}a", Outcome.UNKNOWN, change, reason=f"{text}!", end_with=f"{text}!", drift=(change,), **shared
        ),
        make_row(f"{text}b", Outcome.SKIPPED, after=[f"{text}a"]),
        make_row(f"{text}c", phase=Phase.QUEUED, needs_attention=True, waiting_for=f"{text}!"),
        rollout_id=text,
        reason=f"{text}!",
        fleet=text,
        flow_run_url=f"data:{text}",
    )


def controls(text):
    return {char for char in text if char != "\n" and (unicodedata.category(char) == "Cc" or char == "\u202e")}


@awkward(60)
def test_terminal(text):
    stream, report = io.StringIO(), report_of(text)
    console = console_for(stream)
    print_status(report, console)
    print_rollouts([report], console)
    print_listing(report.workspaces, [text], console)
    assert not controls(stream.getvalue())
    assert stream.getvalue().splitlines()[1].startswith(one_line(f"{text}a"))


@awkward(60)
def test_a_log_line_cannot_pass_for_another_workspace(text):
    stream, row = io.StringIO(), report_of(text).workspaces[0]
    view = View(console_for(stream), Verbosity.NORMAL)
    view.logged(row, [LogLine(text)])
    view.changed(row)
    assert not controls(stream.getvalue())
    assert all(line.startswith(f"[{one_line(row.name)}] ") for line in stream.getvalue().splitlines())


def markdown_outside_code(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    leaves = [leaf for token in tokens for leaf in token.children or [token]]
    return [(leaf.type, None if leaf.type in ("code_inline", "fence") else leaf.content) for leaf in leaves]


@awkward(80)
def test_markdown(text):
    rendered = render_markdown(report_of(text))
    assert not controls(rendered)
    assert markdown_outside_code(rendered) == markdown_outside_code(render_markdown(report_of("plain")))
    assert markdown_outside_code(fenced_diff(text)) == [("fence", None)]


@awkward(30)
def test_overview(text):
    def page(text):
        return RolloutPage(report_of(text), Surroundings(lambda name: {"plan": "log"})).page()

    def outside_code(page):
        """A long word or several lines make several spans."""
        leaves = markdown_outside_code(page)
        return [leaf for leaf in leaves if leaf[0] not in ("code_inline", "hardbreak") and leaf != ("text", " ")]

    assert not controls(page(text))
    assert outside_code(page(text)) == outside_code(page("plain"))


def html_outline(text):
    outline = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: outline.append((tag, list(dict(pairs)), dict(pairs).get("href")))
    parser.handle_endtag = parser.handle_comment = outline.append
    parser.feed(text)
    return outline


@awkward(15)
def test_html(text):
    rendered = render_html(report_of(text))
    assert not controls(rendered)
    assert html_outline(rendered) == html_outline(render_html(report_of("plain")))
    assert all(part[2].startswith("#") for part in html_outline(rendered) if part[:1] == ("a",) and part[2])


@awkward(100)
def test_mermaid(text):
    label = r'"((?:[\w ./,-]|#\d+;)+)"'
    rendered = render_mermaid([f"{text}a"], [DrawnEdge(f"{text}a", "b", f"{text}!")], [f"{text}!"])
    match = re.fullmatch(rf'flowchart LR\n  n0\[{label}\]\n  n1\["b"\]\n  n0 -->\|{label}\| n1\n  %% .+\n', rendered)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), match[1]) == one_line(f"{text}a")
    assert "%%{" not in rendered
    assert "direction TB" not in match[1]
    assert not controls(rendered)


@awkward(100)
def test_dot(text):
    quoted = r'"(?:[^"\\\n]|\\["\\])*"'
    rendered = render_dot([f"{text}\n"], [DrawnEdge(f"{text}\n", f"{text}\t", f"{text}!")], [text])
    body = rendered.partition("[shape=box];\n")[2]
    match = re.fullmatch(rf"  ({quoted});\n  ({quoted});\n  \1 -> \2 \[label={quoted}\];\n  // .*\n}}\n", body)
    assert match[1] != match[2]
    assert not controls(rendered)


def test_colours_go_and_other_escapes_are_spelled_out():
    assert one_line("\x1b[31mred\x1b[0m\n\x1b]0;title\x07\udcff") == r"red \x1b]0;title\x07\udcff"
