"""For `--adopt-waiting`: the flags that it rules out, and the waiting runs that this rollout has made stale."""

from collections.abc import Mapping

from planwave.decisions.outcomes import AttemptResult
from planwave.decisions.output_changes import may_have_changed
from planwave.journal.records import Record
from planwave.model import Operation, Outcome
from planwave.option_parsing import flag_for
from planwave.options import Options, Overrides
from planwave.waiting_runs import WaitingRun, stale_reason
from planwave.workspace import Workspace

_SHAPE_A_RUN = ("var", "set_var", "set_terraform_version", "target", "replace", "upgrade", "message")
_CONFIRM_OTHERWISE = ("manual_confirm", "no_wait")
_SELECT_BY_CODE = ("changed", "since")


def adoption_conflicts(options: Options, overrides: Overrides) -> list[str]:
    if not options.adopt_waiting:
        return []
    given = options.given() | overrides.given()
    reasons = {
        _SHAPE_A_RUN: "creates no run, and a waiting run cannot be changed",
        _CONFIRM_OTHERWISE: "has planwave confirm each run and follow it",
        _SELECT_BY_CODE: "selects the workspaces in which a run waits",
    }
    return [
        f"--adopt-waiting {reason}, so it cannot be used with {flag_for(name)}. Drop one of the two."
        for names, reason in reasons.items()
        for name in names
        if given.get(name)
    ]


def verdict_before_adopting(
    workspace: Workspace, waiting: WaitingRun | None, records: Mapping[str, Record], operation: Operation
) -> AttemptResult | None:
    """`records` has those of the workspace's upstreams that are in the rollout."""
    if waiting is None or waiting.objection:
        return AttemptResult(Outcome.HELD, (waiting and waiting.objection) or "no run was waiting there")
    for edge in workspace.edges if operation is not Operation.DESTROY else ():
        upstream = records.get(edge.upstream)
        outcome = upstream and upstream.row.outcome
        if upstream and outcome is Outcome.DEFERRED:
            return AttemptResult(Outcome.DEFERRED, f"waits on {edge.upstream}, which needs a new run")
        if upstream and outcome is not Outcome.NO_CHANGES and may_have_changed(upstream, edge.outputs, operation):
            if operation.applies:
                return AttemptResult(Outcome.HELD, stale_reason(edge.upstream))
            reason = f"its run will be stale once the outputs of {edge.upstream} have changed; queue a new run then"
            return AttemptResult(Outcome.DEFERRED, reason)
    return None
