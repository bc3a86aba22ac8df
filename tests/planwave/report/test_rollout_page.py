import re

import pytest

from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import FleetDiff
from planwave.report.rollout_page import MOST_BYTES, RolloutPage, Surroundings, wrapped
from planwave.vocabulary import Operation, Outcome
from tests.support.samples.reports import DROP_DATABASE, RETAG, make_report, make_row

AROUND = Surroundings(
    logs_of=lambda name: {label: f"../../runs/task-run/{label}-{name[-5:]:0>31}" for label in ("plan", "apply")},
    next_steps="Press Retry.",
    where_the_rest_is="See the task runs.",
)


def fleet_of(size, reason=lambda number: "AccessDenied"):
    """Every tenth fails, and the last deletes."""
    names = [f"payments-platform-production-eu-central-1-customer-ledger-{number:05}" for number in range(size)]
    usual = make_row("", Outcome.APPLIED, RETAG)
    rows = [usual.model_copy(update={"name": name}) for name in names[:-1]]
    for number, row in enumerate(rows[::10]):
        row.outcome, row.reason = Outcome.FAILED, reason(number)
    return make_report(*rows, make_row(names[-1], Outcome.HELD, DROP_DATABASE, reason="it deletes"))


def test_a_thousand_workspaces_are_all_named_and_linked_below_the_causes():
    report = fleet_of(1000)
    page = RolloutPage(report, AROUND).page()
    assert re.findall(r"^##+ ([A-Z]\w+)", page, re.M) == [
        "Apply",
        "Failed",
        "Held",
        "Next",
        "Deletes",
        "Changes",
        "Each",
    ]
    assert page.index("AccessDenied") < page.index("payments") < 300
    logs = page.partition("### Each")[2].splitlines()
    linked = {line.split("`")[1]: line for line in logs if line.startswith("- ")}
    assert all(AROUND.logs_of(row.name)["apply"] in linked[row.name] for row in report.workspaces)
    assert not re.search(r"\d more", page)


def test_a_fleet_too_large_to_list_keeps_its_failures_and_says_where_the_rest_is():
    page = RolloutPage(fleet_of(3000, lambda number: f"{number} {'東 ' * 2000}"), AROUND).page()
    assert len(page.encode()) <= MOST_BYTES
    assert "### Failed (300)" in page
    assert "delete aws_db_instance.main" in page
    cuts = re.findall(r"^And [\d,]+ more \w+\. (.*)", page, re.M)
    assert set(cuts) == {"See the task runs."}


def test_many_outliers_push_neither_the_deletes_nor_the_changes_far_down():
    diff = FleetDiff(tuple(Outlier(("a",), "", f"odd{number}", "") for number in range(90)))
    page = RolloutPage(fleet_of(2), AROUND, diff).page()
    unfolded = re.sub("<details>.*?</details>", "", page, flags=re.DOTALL)
    assert (page.count("odd"), unfolded.count("odd")) == (90, 10)
    assert page.index("### Deletes") < page.index("### Outliers")


def test_a_cause_can_wrap_and_loses_nothing():
    reason = f"Error: no access to {'arn:aws:iam/' * 20}\n\nAsk the owner"
    page = RolloutPage(make_report(make_row("app", Outcome.FAILED, reason=reason)), AROUND).failures()
    *spans, name = re.findall("`(.*?)`", page)
    assert ("```" in page, name) == (False, "app")
    assert max(len(word) for span in spans for word in span.split()) <= 64
    assert "".join(spans) == reason.replace("\n", "")
    assert wrapped("a-b " * 100, 1000).count("`") == 2


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        (Outcome.NO_CHANGES, "Drift found: 1 of 2 workspaces: 1 drifted, 1 no changes"),
        (Outcome.FAILED, "Drift failed: 2 workspaces: 1 drifted, 1 failed"),
    ],
)
def test_drift_is_called_drift(others, verdict):
    report = make_report(make_row("a", Outcome.PLANNED, RETAG), make_row("b", others), operation=Operation.DRIFT)
    overview = RolloutPage(report, AROUND)
    assert overview.summary.verdict == verdict
    assert "aws_iam_role.ci has changed (tags)" in overview.page()
    assert "planned" not in overview.page()
