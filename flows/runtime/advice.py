"""What to do next, in Markdown, for somebody who started the rollout in Prefect's UI."""

import re

from planwave.model.report import Report, Status
from planwave.option_list import OPTIONS
from planwave.vocabulary import Outcome


def advice_for_ui(report: Report) -> str:
    if report.status in (Status.RUNNING, Status.SUCCEEDED):
        return ""
    steps = []
    if any(row.outcome is Outcome.UNKNOWN for row in report.workspaces):
        steps.append(
            "Check the state of each unknown workspace. Nothing applies it again until somebody runs "
            "`planwave release NAME` where the fleet is served; the UI has no button for that."
        )
    if fields := _fields_named_in_reasons(report):
        steps.append(f"Retry keeps this run's parameters. To change one, choose **Copy to new run**, where {fields}.")
    if report.operation.applies or report.status is Status.CANCELLED:
        steps.append("**Retry**, in the run's ⋮ menu, continues this rollout. What has succeeded is not run again.")
    else:
        steps.append("**Retry**, in the run's ⋮ menu, plans every workspace afresh.")
    return "\n".join(f"- {step}" for step in steps)


def _fields_named_in_reasons(report: Report) -> str:
    """A reason is written once, for the journal and the terminal too, so it names flags."""
    reasons = {row.reason for row in report.workspaces if row.reason}
    flags = {flag for reason in reasons for flag in re.findall(r"(?<![\w-])--([a-z-]+)", reason)}
    return " and ".join(
        f"`--{flag}` is the field **{declared.option.title}**"
        for declared in OPTIONS
        if (flag := declared.name.replace("_", "-")) in flags and report.operation in declared.forms
    )
