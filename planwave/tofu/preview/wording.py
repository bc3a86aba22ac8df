"""Says in a preview which values wait for which upstream, and which replacements may not happen."""

from dataclasses import replace

from planwave.engine_output.withholding import without_keys
from planwave.modules.pending_flow import PendingFlow, upstreams_at
from planwave.plan import Action, Plan
from planwave.plan.diff import sides
from planwave.plan.foresight import Foresight
from planwave.plan.reader import Document
from planwave.plan.values import MAY_BE_REPLACED, UNKNOWN, ResourceDiff, ValueChange, diff_lines
from planwave.tofu.preview.tracing import UNREADABLE, applied, flow_in, unreadable
from planwave.tofu.target import Target


def worded_as_preview(plan: Plan, document: Document, target: Target, foresight: Foresight) -> Plan:
    try:
        direct = flow_in(target, foresight, through_resources=False)
        indirect = PendingFlow(direct.modules, direct.sources, through_resources=True)
        resources = document.get("resource_changes") or ()
        uncertain = {each["address"] for each in resources if _is_forced_by_pending_values(each, indirect)}
        changes = tuple(
            each.model_copy(update={"is_uncertain": True})
            if each.action is Action.REPLACE and each.address in uncertain
            else each
            for each in plan.changes
        )
        diffs = tuple(
            _worded(diff, direct, is_uncertain=change.is_uncertain)
            for change, diff in zip(changes, plan.resource_diffs, strict=True)
        )
    except UNREADABLE:
        raise unreadable() from None
    return replace(plan, changes=changes, resource_diffs=diffs, diff=tuple(diff_lines(diffs)))


def _is_forced_by_pending_values(resource: Document, flow: PendingFlow) -> bool:
    """And by nothing else."""
    paths = resource["change"].get("replace_paths")
    if not paths or resource.get("action_reason") != "replace_because_cannot_update":
        return False
    found = flow.of(without_keys(resource["address"]))
    for path in paths:
        part = sides(resource["change"])[1]
        for key in path:
            part = part[key]
        if not (part.has_unknown and upstreams_at(path, found)):
            return False
    return True


def _worded(diff: ResourceDiff, flow: PendingFlow, *, is_uncertain: bool) -> ResourceDiff:
    found = flow.of(without_keys(diff.address))

    def worded(value: ValueChange) -> ValueChange:
        if not (value.after and value.after.endswith(UNKNOWN) and (upstreams := upstreams_at(value.path, found))):
            return value
        return value._replace(after=f"{value.after.removesuffix(UNKNOWN)}(known after {applied(upstreams)})")

    remarks = (MAY_BE_REPLACED, *diff.remarks) if is_uncertain else diff.remarks
    return diff._replace(remarks=remarks, values=tuple(map(worded, diff.values)))
