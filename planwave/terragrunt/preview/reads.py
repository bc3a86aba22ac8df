"""What Terragrunt has read and put into an input that is pending, where the engine's plans cannot show it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import JsonValue

from planwave.errors import RunEnded
from planwave.model.backend import PlanRequest
from planwave.modules.pending_flow import NONE, Dependence, at
from planwave.plan import Plan
from planwave.secrets.hashes import check_digits
from planwave.specs.unit import UnitSpec
from planwave.terragrunt.call import OutputsSeen
from planwave.terragrunt.config.scope import scopes_of
from planwave.terragrunt.dependencies import blocks_in, outputs_by_unit
from planwave.terragrunt.preview.pending import COMMAND, ENVIRONMENT, pending_settings
from planwave.tofu.preview.tracing import UNREADABLE, unreadable


def with_reads_of_inputs(
    plan: Plan, request: PlanRequest, unit: UnitSpec, env: Mapping[str, str], seen: Sequence[OutputsSeen]
) -> Plan:
    """A preview keeps their check digits, and the real plan is compared with those."""
    reviewed, foresight = request.reviewed_preview, request.foresight
    if unit.rendered is None or not (
        (reviewed and reviewed.reads_of_inputs) or (plan.preview and plan.preview.variables)
    ):
        return plan
    scopes, answers = scopes_of(unit.config_files, unit.read_files, env), outputs_by_unit(seen)
    values: dict[str, JsonValue] = {ENVIRONMENT.format(json.dumps(name)): value for name, value in env.items()}
    pending = {state.unit_folder: state.pending for state in (foresight.states if foresight else ())}
    dependencies, unseen = set[Dependence](), {COMMAND}
    for block in blocks_in(unit, unit.rendered, scopes):
        awaited, name = pending.get(block.folder, {}) if block.folder else {}, f"dependency.{block.name}.outputs"
        if awaited is None or block.skips_outputs or block.is_enabled is False:
            continue
        outputs = answers.get(block.folder) if block.folder else None
        unseen |= {name} if outputs is None else set()
        values[name] = bool(outputs)  # without any, its mocks are read
        dependencies |= set() if outputs else {Dependence((block.name, "outputs"), name)}
        for key, output in (outputs or {}).items():
            values[f"{name}.{key}"] = output.value
            dependencies |= set() if key in awaited else {Dependence((block.name, "outputs", key), f"{name}.{key}")}
    if plan.preview is None:
        kept = reviewed.reads_of_inputs if reviewed else {}
        changed = [name for name, digits in kept.items() if check_digits(values.get(name)) != digits]
        found = (f"{name} has changed since the preview, and goes into a pending input" for name in changed)
        return plan if plan.beyond_preview is None else replace(plan, beyond_preview=(*plan.beyond_preview, *found))
    try:
        settings = pending_settings(scopes, len(unit.config_files), frozenset(dependencies), follows_calls=True)
        inputs = NONE.union(*(found for name, found in settings if name == "inputs"))
    except UNREADABLE:
        raise unreadable() from None
    names = sorted({each.upstream for variable in plan.preview.variables for each in at(variable, inputs)})
    if unbound := min(unseen.intersection(names), default=None):
        raise RunEnded(f"`{unbound}` goes into a pending input, and planwave cannot see what it gives")
    kept = {name: check_digits(values.get(name)) for name in names}
    return replace(plan, preview=plan.preview.model_copy(update={"reads_of_inputs": kept}))
