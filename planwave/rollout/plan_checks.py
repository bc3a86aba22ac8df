"""The one judgement that each plan gets before it is confirmed, whichever backend made it."""

import logging

from planwave.decisions.commits import untried_commit
from planwave.decisions.guard import objection
from planwave.model import Operation, Phase
from planwave.options import Limits
from planwave.plan import Plan
from planwave.report.model import Row
from planwave.rollout.context import RolloutContext
from planwave.rollout.policies import ask_policies
from planwave.rollout.run_handles import RecordedRun


def commit_without_canary(context: RolloutContext, planned: Row) -> str | None:
    options = context.spec.options
    if not (options.waves and options.operation.applies) or options.allow_code_change:
        return None
    names = context.spec.sharing_fetched_code.get(planned.name, ())
    return untried_commit(planned, (context.recorders[name].row for name in names))


async def denial_of_plan(context: RolloutContext, run: RecordedRun, plan: Plan) -> str | None:
    """Why the fleet's policies forbid the plan; None if they do not. They come before any approver."""
    config, recorder = context.spec.config, context.recorders[run.workspace.name]
    policies = [policy for policy in config.policies if policy.applies_to(run.workspace)]
    was_judged = recorder.is_confirmed and (recorder.row.policies or not plan.confirmed_elsewhere)
    if was_judged or not (policies and plan.has_changes) or run.request.operation is Operation.DRIFT:
        return None
    recorder.set_policies(await ask_policies(policies, config.root, context.backends[run.workspace.backend], run))
    run.keep_secrets()
    denials = [each for each in recorder.row.policies if each.result == "denied"]
    if denials and recorder.is_confirmed:
        recorder.say("The run was confirmed on the service, so no policy can hold it.", logging.WARNING)
        return None
    return "\n".join(f"denied by the policy {each.name}:\n{each.message}" for each in denials) or None


async def refusal_of_plan(context: RolloutContext, run: RecordedRun, limits: Limits) -> str | None:
    """Why the plan must not be applied; None if it may be. It goes to the guard or the review, or to a person."""
    recorder = context.recorders[run.workspace.name]
    row = recorder.row
    if context.approvals is None:
        refusal = objection(row, context.spec.options, context.spec.reviewed, recorder.record.tainted)
        recorder.set_awaits_review(refusal is not None and row.digest is not None)
        return refusal
    if context.approvals.covers(row):
        recorder.say(f"Shape {row.shape}, with these values, was approved for the rest of the rollout.")
        return None
    run.report(Phase.AWAITING_APPROVAL, waiting_for="approval")
    return await context.approvals.refusal(row, limits.approval_timeout)
