import io
import json
import random

import pytest

from flows.runtime.approval_form import schema_for
from flows.runtime.approval_text import describe, render_diffs
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.review import fleet_diff
from planwave.fleet_diff.shapes import group_by_shape
from planwave.report.console import console_for
from planwave.report.files import write_reports
from planwave.report.html import render_html
from planwave.report.markdown import COMMENT_LIMIT, render_markdown
from planwave.report.prompt import _overview
from planwave.report.terminal import print_lines, print_summary
from planwave.ui import Question
from planwave.vocabulary import Operation, Outcome
from tests.support.rollouts import Person
from tests.support.samples.fleet_diffs import plan_with, resource, roll_out
from tests.support.samples.reports import make_report, make_row

THREE = {name: resource({"cidr": "0.0.0.0/0" if name == "prod" else "10.1.0.0/16"}) for name in ("dev", "qa", "prod")}
OUTLIER = 'prod: fw.main: cidr = "0.0.0.0/0"'


def report_and_diff(plans):
    """Without a rollout, which would take seconds for hundreds of workspaces."""
    rows = [make_row(name, Outcome.PLANNED, *plan.changes) for name, plan in plans.items()]
    diff = fleet_diff(rows, lambda name: WorkspaceChanges((("workspace", name),), plans[name].resource_diffs))
    return make_report(*rows, operation=Operation.PLAN), diff


def printed(show):
    show(console_for(stream := io.StringIO()))
    return stream.getvalue()


@pytest.mark.parametrize("seed", range(12))
def test_one_odd_value_among_500_leads_the_comment_and_the_prompt(seed):
    dice = random.Random(seed)
    names = [dice.choice(("app-{}", "{}", "team/w{}")).format(number) for number in range(500)]
    odd_one, attribute = dice.choice(names), dice.choice(("acl", "cidr", "zone"))
    usual, odd = [
        ("private", "public-read"),
        (443, 31337),
        (False, True),
        ("own-{}", "shared"),
        (0.5, 0.75),
        (None, "set"),
    ][seed % 6]
    wrappers = [
        lambda v: {"inner": v, "n": 1},
        lambda v: ["first", v],
        lambda v: [{"x": v}],
        lambda v: json.dumps({"S": v}),
    ]
    nesting = dice.choices(wrappers, k=seed % 4)

    def plan(name):
        value = odd if name == odd_one else usual.format(name) if isinstance(usual, str) else usual
        for wrap in nesting:
            value = wrap(value)
        after = {"name": f"fw-{name}", "id": f"{dice.getrandbits(48):x}", "size": len(name) > 99, attribute: value}
        return plan_with(resource(after, {"name": "old"} if seed % 5 < 2 else None))

    report, diff = report_and_diff({name: plan(name) for name in names})
    assert [outlier.names for outlier in diff.outliers] == [(odd_one,)]
    question = Question(Operation.APPLY, tuple(report.workspaces), str, "key", 60, diff)
    prompt = printed(lambda console: print_lines(_overview(question, group_by_shape(question.rows)), console))
    for text in (render_markdown(report, diff), prompt):
        [line] = [line for line in text.splitlines()[:20] if line.startswith(f"! {odd_one}: ")]
        assert attribute in line
        assert f"= {json.dumps(odd)}" in line
        assert "fw-{workspace}" in text


def test_a_comment_that_is_cut_keeps_deletes_and_outliers():
    def large(address, cidr):
        return resource({"cidr": cidr} | {f"a{number}": "é" * 300 for number in range(40)}, address=address)

    plans = {
        f"w{shape}-{copy}": plan_with(
            large(f"fw.n{shape}", f"odd-{shape}" if copy == 2 else "usual"), resource(None, {}, f"db.n{shape}")
        )
        for shape in range(30)
        for copy in range(3)
    }
    text = render_markdown(*report_and_diff(plans))
    assert len(text.encode()) < COMMENT_LIMIT
    assert "not shown" in text
    for shape in range(30):
        assert f'! w{shape}-2: fw.n{shape}: cidr = "odd-{shape}"' in text
        assert f"- `delete db.n{shape}` in" in text


async def test_every_view_has_the_values_but_the_json_report(tmp_path):
    rollout = await roll_out(tmp_path, THREE)
    report = rollout.journal.report()
    diff = rollout.journal.fleet_diff(report.workspaces)
    write_reports(report, paths := [tmp_path / name for name in ("r.json", "r.md", "r.html")], diff)
    as_json, markdown, html = (path.read_text() for path in paths)
    assert "0.0.0.0" not in as_json
    assert OUTLIER in markdown
    assert OUTLIER in printed(lambda console: print_summary(report, console, diff))
    assert html.index("0.0.0.0/0") < html.index('id="graph"')
    assert html.count("<details><summary>Diff of ") == 3


async def test_records_without_values_or_with_damaged_ones_still_render(tmp_path):
    rollout = await roll_out(tmp_path, THREE)
    rollout.journal.files("dev").changes.write_text('{"resources": [[1]]')
    for name in ("qa", "prod"):
        rollout.journal.files(name).changes.unlink()
    diff = rollout.journal.fleet_diff(rollout.report.workspaces)
    assert "create fw.main" in render_markdown(rollout.report, diff)
    assert "0.0.0.0/0" in render_html(rollout.report, diff)


async def test_values_stay_text(tmp_path):
    hostile = "```\x1b[2J<script>\u202e@everyone"
    rollout = await roll_out(tmp_path, THREE | {"prod": resource({"cidr": hostile})})
    diff = rollout.journal.fleet_diff(rollout.report.workspaces)
    markdown, html = render_markdown(rollout.report, diff), render_html(rollout.report, diff)
    assert "````diff\n! prod" in markdown
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert not {"\x1b", "\u202e"} & set(markdown + html)


@pytest.mark.parametrize("no_diffs", [False, True])
async def test_the_dialog_in_prefect(tmp_path, no_diffs):
    await roll_out(tmp_path, THREE, operation="apply", person=(person := Person()), no_diffs=no_diffs)
    [question] = person.questions
    assert ("0.0.0.0" in describe(question, None)) is not no_diffs
    assert ("standing" in schema_for(question, "key")["properties"]) is not no_diffs
    assert (f"### Outliers\n\n- `{OUTLIER}" in render_diffs(question)) is not no_diffs
    assert ("10.1.0.0" in render_diffs(question)) is not no_diffs
