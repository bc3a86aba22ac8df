"""`on_failure: rollback`: a second rollout, once a check or the failure budget has stopped the first."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from planwave.errors import PlanwaveError
from planwave.model.report import Report, RollbackResult, Status
from planwave.options import Approval, Limits, Location, Options, Reporting
from planwave.prepare import LoadedFleet, PreparedRollout
from planwave.record.rollouts import Journal, new_rollout_id
from planwave.rollout.hooks import Hooks
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some

_ALSO_KEPT = {"concurrency", "work_pool", "message", "no_infer"}


async def roll_back_if_due(
    prepared: PreparedRollout,
    journal: Journal,
    report: Report,
    hooks: Hooks,
    run: Callable[[LoadedFleet, Journal], Awaitable[Report]],
) -> None:
    """`run` prepares and runs a rollout. The report stays a failure, and gains what came of the rollback."""
    if prepared.fleet.rollout.on_failure != "rollback" or not _is_due(report) or hooks.stop.cancelled:
        return
    hooks.say(f"Rolling back, as `on_failure` asks: {report.reason}", logging.WARNING)
    step = prepared.spec.config.step
    for rollout_id in step.to_undo if step and step.to_check else [journal.id]:
        if not hooks.stop.cancelled:
            await _roll_back(_rollback_of(prepared, rollout_id), journal, report, hooks, run)


async def _roll_back(
    loaded: LoadedFleet,
    journal: Journal,
    report: Report,
    hooks: Hooks,
    run: Callable[[LoadedFleet, Journal], Awaitable[Report]],
) -> None:
    hooks.stop.reason = None  # the same signals must reach the rollback
    own = Journal(journal.home, new_rollout_id())
    try:
        undone = await run(loaded, own)
    except PlanwaveError as error:
        said = f"nothing was rolled back: {error}"
    else:
        outcomes = {row.name: row.outcome for row in undone.workspaces}
        report.rollback = RollbackResult(rollout_id=own.id, status=undone.status, workspaces=outcomes)
        report.warnings += undone.warnings
        left = [
            f"{row.name} is {row.outcome}" for row in undone.workspaces if not (row.outcome and row.outcome.is_success)
        ]
        said = f"rollout {own.id} rolled back {some(list(outcomes))}"
        if undone.status is not Status.SUCCEEDED:
            said = f"its rollback did not succeed ({some(left) or undone.reason}): see `planwave status {own.id}`"
    report.reason = f"{report.reason}; {said}"
    try:
        with journal.owned():
            news = {"reason": report.reason, "rollback": report.rollback, "warnings": report.warnings}
            journal.write_header(journal.header().model_copy(update=news))
            await journal.store.flush()
    except PlanwaveError as error:
        hooks.say(str(error), logging.WARNING)


def _is_due(report: Report) -> bool:
    """A plan that is only held, or awaits a review, says nothing against the code that has been applied."""
    if report.operation is not Operation.APPLY or report.rollback_of or report.status is not Status.FAILED:
        return False
    has_failed = any(row.outcome in (Outcome.FAILED, Outcome.UNKNOWN) for row in report.workspaces)
    return report.reason is not None and (has_failed or not all(check.passed for check in report.latest_checks))


def _rollback_of(prepared: PreparedRollout, rollout_id: str) -> LoadedFleet:
    """Under the rollout's own approval. No review can cover it, so the guard then stands in for one."""
    config = prepared.spec.config
    kept = _ALSO_KEPT.union(*(group.model_fields for group in (Approval, Limits, Location, Reporting)))
    flags = {name: value for name, value in config.flags.given().items() if name in kept - {"bypass"}}
    if flags.pop("approve_from", None):
        flags["auto_approve"] = True
    options = Options.model_validate(flags | {"operation": Operation.APPLY, "rollback_of": rollout_id})
    overrides = config.overrides.model_copy(update={"set_var": {}, "set_terraform_version": None})
    return LoadedFleet(
        prepared.fleet, replace(config, flags=options, overrides=overrides, step=None), is_automatic=True
    )
