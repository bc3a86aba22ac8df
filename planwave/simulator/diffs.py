"""What a plan finds, and what an apply leaves behind."""

from collections.abc import Sequence
from dataclasses import replace

from planwave.simulator.script import Change, Script
from planwave.simulator.state import Diff, SimulatedRun, SimulatedWorkspace


def plan(run: SimulatedRun) -> Diff:
    workspace, script = run.workspace, run.script
    targets = run.attributes.get("target-addrs") or ()
    drift = [change for change in script.drift if change not in workspace.settled_drift]
    outputs = workspace.outputs
    if run.refresh_only:
        changes = []
    elif run.is_destroy:
        changes = [
            Change(address, "delete", before=resource.after, sensitive=resource.sensitive)
            for address, resource in workspace.resources.items()
        ]
        outputs = outputs if targets else {}
    else:
        changes = _outstanding(run)
        outputs = script.outputs_for(run.effective_variables)
    changes = [change for change in changes if not targets or _is_targeted(change.address, targets)]
    has_changes = bool(changes or outputs != workspace.outputs or (run.refresh_only and drift))
    return Diff(changes, drift, workspace.outputs, outputs, has_changes)


def apply(run: SimulatedRun, now: float) -> None:
    _write_state(run.workspace, run.script, run.diff, run.effective_variables, now)
    run.workspace.settled_drift += run.diff.drift
    if run.is_destroy:
        for change in run.diff.changes:
            run.workspace.settled.pop(change.address, None)


def seed_state(workspace: SimulatedWorkspace, now: float) -> None:
    """Leave the workspace as if its first script had been applied."""
    script = workspace.scripts[0]
    _write_state(workspace, script, Diff(list(script.changes), outputs_after=script.outputs_for({})), {}, now)


def _write_state(
    workspace: SimulatedWorkspace, script: Script, diff: Diff, variables: dict[str, str], now: float
) -> None:
    scripted = {change.address: change for change in script.changes}
    for change in diff.changes:
        if change.action == "delete":
            workspace.resources.pop(change.address, None)
        else:
            workspace.resources[change.address] = change
        if change.address in scripted:
            workspace.settled[change.address] = (scripted[change.address], variables)
    workspace.outputs = diff.outputs_after
    workspace.state_written = now


def _outstanding(run: SimulatedRun) -> list[Change]:
    resources, changes = run.workspace.resources, {}
    for change in run.script.changes:
        if not run.script.converges:
            changes[change.address] = change
        elif run.workspace.settled.get(change.address) != (change, run.effective_variables):
            if change.action in ("create", "import") and change.address in resources:
                change = replace(change, action="update", before=resources[change.address].after, unknown=())
            changes[change.address] = change
    for address in run.attributes.get("replace-addrs") or ():
        if existing := resources.get(address):
            changes[address] = replace(changes.get(address, existing), action="replace", before=existing.after)
    return list(changes.values())


def _is_targeted(address: str, targets: Sequence[str]) -> bool:
    return any(address == target or address.startswith((f"{target}.", f"{target}[")) for target in targets)
