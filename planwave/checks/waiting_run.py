"""For `--adopt-waiting`: stops a run that cannot be adopted, or that this rollout has made stale."""

from planwave.checks.facts import Facts
from planwave.checks.results import Deferred, Hold
from planwave.checks.rules.output_changes import may_have_changed
from planwave.model.waiting_runs import stale_reason
from planwave.vocabulary import Operation, Outcome


async def check(facts: Facts) -> Hold | Deferred | None:
    operation, waiting = facts.options.operation, facts.waiting_run
    if not facts.options.adopt_waiting or facts.is_confirmed:
        return None
    if waiting is None or waiting.objection:
        return Hold((waiting and waiting.objection) or "no run was waiting there")
    for edge in facts.workspace.edges if operation is not Operation.DESTROY else ():
        if (upstream := facts.records.get(edge.upstream)) is None:
            continue
        if upstream.row.outcome is Outcome.DEFERRED:
            return Deferred(f"waits on {edge.upstream}, which needs a new run")
        if upstream.row.outcome is not Outcome.NO_CHANGES and may_have_changed(upstream, edge.outputs, operation):
            if operation.applies:
                return Hold(stale_reason(edge.upstream))
            return Deferred(
                f"its run will be stale once the outputs of {edge.upstream} have changed; queue a new run then"
            )
    return None
