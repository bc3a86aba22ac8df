"""Every end state says what happened and what to do next, in each view and in its reader's words."""

import asyncio
import shlex

import pytest

from flows.runtime.advice import advice_for_ui, with_form_words
from planwave.fleet_diff.shapes import group_by_shape
from planwave.model.report import CheckResult, Status
from planwave.modules.fetched import version_changes
from planwave.plan import Action, Change
from planwave.report.facts.advice import Place, in_form_words, next_steps
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.vocabulary import Operation, Outcome
from tests.flows.ui.conftest import page
from tests.planwave.report.test_views_agree import html, overview, terminal
from tests.support.samples.fleet_diffs import resource, roll_out
from tests.support.samples.reports import DROP_DATABASE, NEW_QUEUE, RETAG, at, make_report, make_row

__all__ = ["page"]

VIEWS = pytest.mark.parametrize("view", [terminal, render_markdown, html, overview])
CANARY = make_row("dev", Outcome.APPLIED, RETAG, ran=(0, 9))
STOPPED = "the check `./smoke` exited with 1"
FAILED = CheckResult(
    wave=1, workspaces=["dev"], started_at=at(9), finished_at=at(10), reason=STOPPED, output=["503 from dev"]
)
PASSED = CheckResult(wave=1, workspaces=["dev"], started_at=at(99), finished_at=at(100), passed=True)

CHECK_FAILED = make_report(
    CANARY, make_row("prod", Outcome.SKIPPED, reason=STOPPED), checks=[FAILED], reason=f"{STOPPED} after wave 1"
)
RESUMED = make_report(CANARY, make_row("prod", Outcome.APPLIED, RETAG), checks=[FAILED, PASSED])
WAITING = make_report(
    CANARY,
    make_row("app", Outcome.HELD, DROP_DATABASE, awaits_review=True, reason="it would delete; pass --allow-deletes"),
    make_row("web", Outcome.SKIPPED, after=["app"]),
)
PAUSED = make_report(
    CANARY,
    make_row("prod", Outcome.CANCELLED, reason="paused in Prefect"),
    status=Status.CANCELLED,
    reason="paused in Prefect",
)
DRIFT = make_report(
    make_row("db", Outcome.PLANNED, DROP_DATABASE), make_row("dns", Outcome.NO_CHANGES), operation=Operation.DRIFT
)
DESTROYED = make_report(make_row("db", Outcome.APPLIED, DROP_DATABASE), operation=Operation.DESTROY)


@VIEWS
@pytest.mark.parametrize(
    ("report", "said", "unsaid"),
    [
        (CHECK_FAILED, ["Apply failed its check", "dev still runs the change that failed", "503 from dev"], []),
        (RESUMED, ["Apply succeeded", "2026-01-01 10:00 UTC, after wave 1"], ["503 from dev", "wave 1 did not"]),
        (WAITING, ["Apply awaits review", "has reviewed the plans: app"], ["Apply failed", "went wrong"]),
        (PAUSED, ["Apply paused", "1 paused", "at the timeout the run turns Failed"], ["Apply cancelled", "Cancelled"]),
        (DRIFT, ["Drift found", "outside the code: db", "aws_db_instance.main is gone"], ["delete aws", "of shape"]),
        (DESTROYED, ["1 destroyed"], ["applied"]),
    ],
    ids=["check", "resumed", "review", "pause", "drift", "destroy"],
)
def test_what_happened(view, report, said, unsaid):
    text = view(report)
    assert ([each for each in said if each not in text], [each for each in unsaid if each in text]) == ([], [])


@pytest.mark.parametrize(
    ("report", "commands", "in_the_ui"),
    [
        (
            CHECK_FAILED,
            ["resume r-7f3a", "rollback r-7f3a"],
            "deployment **rollback**, with `r-7f3a` as its **Rollout**",
        ),
        (RESUMED, [], ""),
        (WAITING, ["resume r-7f3a"], "clear **Approve automatically** and **Approve from a report**"),
        (PAUSED, ["resume r-7f3a"], "choose **Resume** in the run's ⋮ menu, or **Retry** once the pause has timed out"),
        (DRIFT, ["apply --select db", "apply --select db --refresh-only"], "`db` and **Refresh only** switched on"),
    ],
    ids=["check", "resumed", "review", "pause", "drift"],
)
def test_what_to_do_next(report, commands, in_the_ui):
    found = [step.command.removeprefix("planwave ") for step in next_steps(report)]
    assert [each for each in found if not each.startswith("logs")] == commands
    advice = advice_for_ui(report)
    assert (in_the_ui in advice, "--" in advice, bool(advice)) == (True, False, bool(commands))


def test_a_comments_commands_name_no_folder_of_the_runner(tmp_path):
    (tmp_path / ".git").mkdir()
    report = WAITING.model_copy(update={"fleet": str(tmp_path / "my stacks")})
    assert shlex.split(next_steps(report, Place.COMMENT)[-1].command) == [
        *("planwave", "apply", "my stacks", "--select", "app", "--select", "web")
    ]
    assert str(tmp_path) not in render_markdown(report) + render_html(report)


async def test_the_log_of_a_drift_run_names_no_delete(tmp_path):
    rollout = await roll_out(tmp_path, {"app": resource(None, {"size": 1})}, operation="drift")
    log = rollout.journal.files("app").log.read_text()
    assert ("- fw.main (gone)" in log, "(delete)" in log) == (True, False)


def test_a_report_that_travels_ends_a_run_without_the_runners_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, fleet = "planwave cancel r-7f3a --force --fleet", str(tmp_path / "stacks")
    report = make_report(make_row("db", Outcome.UNKNOWN, end_with=f"{command} {fleet}"), fleet=fleet)
    for text in (render_markdown(report), html(report)):
        assert (f"{command} stacks" in text, fleet in text) == (True, False)
    assert f"{command} {fleet}" in terminal(report)


def test_the_repair_of_much_drift_never_loses_its_selection():
    rows = (make_row(f"w{index}", Outcome.PLANNED, RETAG) for index in range(40))
    _, repair, _ = next_steps(make_report(*rows, operation=Operation.DRIFT))
    assert (repair.command.count("--select"), "first 10 of 40" in repair.purpose) == (10, True)


@pytest.mark.parametrize(
    ("text", "reworded"),
    [
        ("it would delete; pass --allow-deletes, or approve", "it would delete; set “Allow deletes”, or approve"),
        ("--no-lock cannot be used. Drop --force.", "“No state lock” cannot be used. Clear “Force”."),
        ("pass --var, or run `planwave cancel --force`", None),
        ("Error running command 'docker build --tag app --force'", None),
    ],
)
def test_a_flag_becomes_a_field_only_where_a_sentence_names_it(text, reworded):
    assert in_form_words(text) == (reworded or text)


def test_the_ui_gets_a_copy_in_its_own_words():
    assert "set “Allow deletes”" in overview(with_form_words(WAITING))
    assert "pass --allow-deletes" in terminal(WAITING)


def test_what_is_left_out_of_a_shape_is_not_taken_for_a_delete():
    def described(*changes):
        return group_by_shape([make_row("a", Outcome.PLANNED, *changes)])[0].describe(1)

    assert described(DROP_DATABASE, NEW_QUEUE) == "delete aws_db_instance.main; 1 other change"
    other = Change(address="aws_s3_bucket.logs", action=Action.DELETE)
    assert described(DROP_DATABASE, other, NEW_QUEUE).endswith("; 2 other changes, 1 deleting")


@VIEWS
def test_a_new_version_is_named_though_no_plan_shows_it(view):
    before = {"provider acme/dns (~> 1.0)": "1.0.0", "provider acme/same": "2.0.0", "module git::x?ref=v1": "a" * 40}
    now = {"provider acme/dns (~> 2.0)": "2.1.0", "provider acme/same": "2.0.0", "module git::x?ref=v2": "b" * 40}
    changes = version_changes(before, now | {"provider acme/new": "1.0.0"})
    assert changes == (f"module git::x: {'a' * 12} -> {'b' * 12}", "provider acme/dns: 1.0.0 -> 2.1.0")
    text = view(make_report(make_row("app", Outcome.NO_CHANGES, version_changes=changes)))
    assert "acme/dns: 1.0.0 -> 2.1.0" in text.replace("&gt;", ">")


@pytest.fixture
def planned(tmp_path):
    plans = {"gone": resource(None, {"content": "x"}, "local_file.notes"), "new": resource({"size": 1})}
    rollout = asyncio.run(roll_out(tmp_path / "home", plans))
    return rollout.report, rollout.journal.fleet_diff(rollout.report.workspaces)


def test_a_missing_file_does_not_read_as_a_planned_delete(planned):
    report, diff = planned
    report = report.model_copy(update={"operation": Operation.DRIFT, "workspaces": report.workspaces[:1]})
    in_the_ui = RolloutPage(report, Surroundings(lambda name: {}), diff).page()
    for text in (render_markdown(report, diff), render_html(report, diff), in_the_ui):
        assert ("local_file.notes (gone)" in text, "(delete)" in text) == (True, False)


CONTRAST = """span => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(each => each / 255)
    .map(each => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
    .reduce((sum, each, at) => sum + each * [0.2126, 0.7152, 0.0722][at], 0.05);
  const both = [getComputedStyle(span).color, getComputedStyle(span.parentElement).backgroundColor].map(light);
  return Math.max(...both) / Math.min(...both);
}"""


@pytest.mark.extended
def test_on_a_phone_the_result_comes_first_and_a_diff_can_be_read(planned, page):
    page.set_viewport_size({"width": 390, "height": 664})
    for report, first in ((CHECK_FAILED, "The check after wave 1 did not pass"), (DRIFT, "What to do next")):
        page.set_content(render_html(report))
        verdict = page.locator(".verdict")
        assert verdict.evaluate("each => each.getBoundingClientRect().bottom <= innerHeight")
        red, green, _ = verdict.evaluate("each => getComputedStyle(each).borderLeftColor.match(/\\d+/g).map(Number)")
        assert (red > 2 * green, page.locator("h2").first.inner_text()) == (True, first)
    page.set_content(render_html(RESUMED))
    assert page.locator("h2").first.inner_text() == "Shapes"

    page.set_content(render_html(*planned))
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert min(page.locator(f".diff .{kind}").first.evaluate(CONTRAST) for kind in ("added", "removed")) >= 4.5
