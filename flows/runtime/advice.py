"""A report and its next steps, for somebody who started the rollout in Prefect's UI."""

from planwave.model.report import Report, Row, Status
from planwave.report.facts.advice import COPY, Place, Step, field_of, in_form_words, steps_for
from planwave.report.facts.ending import Ending, ending_of
from planwave.report.markdown import code


def advice_for_ui(report: Report) -> str:
    """In Markdown."""
    steps = list(steps_for(report, Place.UI))
    lines = [f"{step.purpose}: {_in_the_ui(step, report)}." for step in steps]
    names_fields = any(row.reason and in_form_words(row.reason) != row.reason for row in report.workspaces)
    if names_fields and any(step.verb == "resume" for step in steps):
        lines.append("Retry keeps this run's parameters. To change one, choose **Copy to new run**.")
    return "\n".join(f"- {line}" for line in lines)


def with_form_words(report: Report) -> Report:
    def reworded(row: Row) -> Row:
        reason = row.reason and in_form_words(row.reason)
        return row if reason == row.reason else row.model_copy(update={"reason": reason})

    rows, warnings = list(map(reworded, report.workspaces)), tuple(map(in_form_words, report.warnings))
    return report.model_copy(update={"workspaces": rows, "warnings": warnings})


def _in_the_ui(step: Step, report: Report) -> str:
    subject = step.subject or ""
    match step.verb:
        case "resume" if ending_of(report) is Ending.PAUSED:
            return "choose **Resume** in the run's ⋮ menu, or **Retry** once the pause has timed out"
        case "resume" if report.operation.applies or report.status is Status.CANCELLED:
            return "**Retry**, in the run's ⋮ menu, continues this rollout. What has succeeded is not run again"
        case "resume":
            return "**Retry**, in the run's ⋮ menu, plans every workspace afresh"
        case "rollback":
            return f"run the deployment **rollback**, with {code(subject)} as its **Rollout**"
        case "apply":
            fields = (
                f"**{field_of(flag)}** {'set to ' + ', '.join(map(code, values)) if values else 'switched on'}"
                for flag, values in step.flags.items()
            )
            return f"run the deployment **apply** on the same fleet, with {' and '.join(fields)}"
        case verb if verb == COPY:
            cleared = " and ".join(f"**{field_of(flag)}**" for flag in step.flags)
            return f"choose **Copy to new run** in the run's ⋮ menu, and clear {cleared}. That run pauses to ask"
    return f"run {code(f'planwave {step.verb} {subject}')} where the fleet is served; the UI has no button for that"
