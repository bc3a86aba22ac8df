"""The state in which a rollout's flow run ends."""

from typing import Any

from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Cancelled, Completed, Failed

from flows.runtime.deployment_checks import StillRunning
from planwave.errors import PlanwaveError
from planwave.model.report import Report, Status
from planwave.report.facts.summary import count_shown_states, describe_states
from planwave.rollout.stopping.stop import Stopped
from tasks.logs import as_read_here


class RolloutFailed(PlanwaveError):
    """Raised to a caller of `rollout` when some workspace did not succeed."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def final_state(report: Report, *, returns_report: bool = True) -> State[Any]:
    """Prefect searches all of a returned report for futures, which takes long and much memory in a large fleet."""
    message = describe_states(count_shown_states(report)) or "nothing to do"
    if report.reason:
        message += f" ({report.reason})"
    if report.status is Status.CANCELLED:
        return Cancelled(message=message)
    if report.status is Status.SUCCEEDED:
        return Completed(message=message, data=report if returns_report else None)
    return Failed(message=message, data=RolloutFailed(message, report))


def refused(error: PlanwaveError) -> State[Any]:
    """For a run that ends before its work begins."""
    if isinstance(error, StillRunning):
        return Cancelled(name="Skipped", message=str(error))
    if isinstance(error, Stopped):
        return Cancelled(message=str(error))
    message = "\n".join(map(as_read_here, str(error).split("\n")))
    get_run_logger().error("%s", message)
    return Failed(message=message, data=error)
