import shlex

import pytest

from planwave.model.report import Span, Status
from planwave.plan import Action, Change, Counts, Detail
from planwave.report.facts.advice import next_steps
from planwave.report.facts.causes import group_by_cause
from planwave.report.facts.summary import delete_warning, summarize
from planwave.report.facts.timeline import critical_path, phase_times
from planwave.vocabulary import Operation, Outcome, Phase
from tests.support.samples.reports import DROP_DATABASE, NEW_QUEUE, RETAG, at, make_report, make_row


def planned(*changes):
    return make_report(*(make_row(f"w{index}", Outcome.PLANNED, change) for index, change in enumerate(changes)))


def causes(*rows, **fields):
    found = group_by_cause(make_report(*rows, **fields))
    return [(cause.outcome, cause.reason, cause.names, [row.name for row in cause.skipped]) for cause in found]


def commands(*rows, **fields):
    return [shlex.split(step.command) for step in next_steps(make_report(*rows, **fields))]


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ([], None),
        ([RETAG], "1 workspace: update aws_iam_role.ci (tags)"),
        ([RETAG, RETAG, NEW_QUEUE], "2 workspaces: update aws_iam_role.ci (tags); 1 differs"),
        ([RETAG] * 97 + [NEW_QUEUE] * 2 + [DROP_DATABASE], "97 workspaces: update aws_iam_role.ci (tags); 3 differ"),
        ([RETAG, NEW_QUEUE], "2 workspaces with changes, no two alike"),
    ],
)
def test_headline(changes, headline):
    assert summarize(planned(*changes)).headline == headline


def test_the_headline_says_how_many_of_its_plans_were_not_applied():
    outcomes = (Outcome.APPLIED, Outcome.HELD, Outcome.FAILED, Outcome.APPLIED)
    rows = [make_row(f"w{index}", outcome, RETAG) for index, outcome in enumerate(outcomes)]
    odd = make_row("odd", Outcome.CANCELLED, NEW_QUEUE)
    assert summarize(make_report(*rows, odd)).headline == (
        "4 workspaces (1 failed, 1 held): update aws_iam_role.ci (tags); 1 differs (1 cancelled)"
    )
    assert summarize(make_report(rows[0], odd)).headline == "2 workspaces with changes (1 cancelled), no two alike"


def test_the_headline_of_drift_does_not_read_as_a_delete_to_come():
    report = make_report(make_row("a", Outcome.PLANNED, DROP_DATABASE), operation=Operation.DRIFT)
    assert summarize(report).headline == "Drift in 1 workspace: aws_db_instance.main is gone"


def test_a_plan_with_unknown_counts_may_delete():
    blind = make_row("blind", Outcome.HELD, RETAG, detail=Detail.COUNTS, changes=Counts())
    report = make_report(blind, *planned(DROP_DATABASE, RETAG).workspaces)
    assert [delete_warning(group) for group in summarize(report).shapes] == ["may delete", "deletes", ""]


def test_skips_fold_under_their_cause_and_outcomes_stay_apart():
    assert causes(
        make_row("held", Outcome.HELD, reason="boom"),
        make_row("root", Outcome.FAILED, reason="boom"),
        make_row("grandchild", Outcome.SKIPPED, after=["child"]),
        make_row("child", Outcome.SKIPPED, after=["root", "unselected"]),
        make_row("late", Outcome.SKIPPED, reason="the budget is spent"),
        make_row("lost", Outcome.UNKNOWN, reason="boom"),
    ) == [
        (Outcome.UNKNOWN, "boom", ["lost"], []),
        (Outcome.FAILED, "boom", ["root"], ["grandchild", "child"]),
        (Outcome.HELD, "boom", ["held"], []),
        (Outcome.SKIPPED, "the budget is spent", ["late"], []),
    ]


def test_a_failed_destroy_explains_its_skipped_upstream():
    rows = make_row("network", Outcome.SKIPPED), make_row("app", Outcome.FAILED, after=["network"], reason="boom")
    assert causes(*rows, operation=Operation.DESTROY) == [(Outcome.FAILED, "boom", ["app"], ["network"])]


def test_timeouts_behind_different_runs_are_one_cause():
    rows = [make_row(name, Outcome.FAILED, reason=f"queued behind run-{name * 16} (planned)") for name in "ab"]
    assert causes(*rows) == [(Outcome.FAILED, "queued behind <run> (planned)", ["a", "b"], [])]


def test_reasons_that_differ_only_by_name_or_run_are_one_cause():
    rows = [
        make_row(name, Outcome.FAILED, run_id=f"run-{name}", reason=f"run-{name} of {name} errored") for name in "ab"
    ]
    assert causes(*rows, make_row("c", Outcome.FAILED, reason="c is locked")) == [
        (Outcome.FAILED, "<run> of <name> errored", ["a", "b"], []),
        (Outcome.FAILED, "c is locked", ["c"], []),
    ]


def test_commands_survive_the_shell():
    name, fleet = "it's $(here)", "my fleet/planwave.yaml"
    assert commands(make_row(name, Outcome.UNKNOWN), fleet=fleet) == [
        ["planwave", "logs", name, "--rollout", "r-7f3a", "--fleet", fleet],
        ["planwave", "release", name, "--fleet", fleet],
        ["planwave", "resume", "r-7f3a", "--fleet", fleet],
    ]


def test_a_name_is_never_taken_for_a_flag():
    assert ["planwave", "release", "--", "--force"] in commands(make_row("--force", Outcome.UNKNOWN))


@pytest.mark.parametrize(
    ("outcome", "status", "verbs"),
    [
        (Outcome.APPLIED, Status.SUCCEEDED, []),
        (Outcome.PLANNED, Status.SUCCEEDED, ["logs"]),
        (Outcome.CANCELLED, Status.CANCELLED, ["resume"]),
        (Outcome.FAILED, Status.RUNNING, ["logs"]),
        (None, Status.RUNNING, ["logs"]),
        (None, Status.CRASHED, ["resume"]),
    ],
)
def test_what_to_do_next(outcome, status, verbs):
    row = make_row("app", outcome, RETAG, phase=Phase.APPLYING)
    assert [command[1] for command in commands(row, status=status)] == verbs


def test_drift_and_forgets_are_listed_by_resource():
    forget = Change(address="aws_s3_bucket.old", action=Action.FORGET)
    summary = summarize(
        make_report(
            make_row("a", Outcome.PLANNED, forget, drift=(RETAG,)), make_row("b", Outcome.PLANNED, drift=(RETAG,))
        )
    )
    assert summary.drifted == {"aws_iam_role.ci": ["a", "b"]}
    assert summary.forgotten == {"aws_s3_bucket.old": ["a"]}


def test_the_critical_path_follows_the_upstream_that_ended_last():
    report = make_report(
        make_row("quick", Outcome.APPLIED, ran=(0, 5)),
        make_row("slow", Outcome.APPLIED, ran=(0, 20)),
        make_row("unrelated", Outcome.APPLIED, ran=(0, 21)),
        make_row("app", Outcome.APPLIED, after=["quick", "slow"], ran=(22, 30)),
        make_row("next-wave", Outcome.APPLIED, wave=2, ran=(30, 40)),
    )
    assert critical_path(report) == ["slow", "app", "next-wave"]


def test_destroy_runs_the_critical_path_backwards():
    rows = (
        make_row("network", Outcome.APPLIED, ran=(10, 20)),
        make_row("app", Outcome.APPLIED, after=["network"], ran=(0, 10)),
    )
    assert critical_path(make_report(*rows, operation=Operation.DESTROY)) == ["app", "network"]


def test_an_open_span_lasts_until_the_last_sign_of_life():
    row = make_row("app", timeline=[Span(phase=Phase.APPLYING, start=at(2))], last_output_at=at(9))
    assert phase_times(make_report(row, make_row("waiting"))) == {"app": [(Phase.APPLYING, 2, 9)]}
