"""What the code makes of a secret is a secret: the run learns it, or else leaves out the text that may quote it."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import JsonValue

from planwave.engine_output.withholding import Withholding, without_keys
from planwave.hcl.traces import NONE, Form, Step, Trace, Traces, ValuePath, under
from planwave.modules.known_values import automatic_var_files
from planwave.modules.secret_flow import SecretFlow, follow_into_inputs, follow_secrets, follow_unforeseen
from planwave.plan.diff import Marked, sides
from planwave.plan.reader import prior_resources, secrets_in
from planwave.plan.replaced import changes_in, leaves_in, lines_in, replaced_values
from planwave.plan.states import NOT_A_STATE
from planwave.plan.values import INSTANCE_KEY
from planwave.secrets.redaction import Redactor
from planwave.states.contents import state_in_plan
from planwave.tofu.generated_secrets import attributes_of, secrets_in_state
from planwave.tofu.settings.variables import as_flag_texts, value_or_text
from planwave.tofu.target import Target
from planwave.vocabulary import SENSITIVE, Outputs, UnresolvedKind

_ANYWHERE = frozenset([Trace((), Form.ALTERED)])


async def withhold_from_plan(target: Target, name: str) -> None:
    """Before the plan starts. Its log comes before its values, so nothing in it can be learned in time."""
    flows = [flow for flow in (await _flow_without_plan(target, {}), await _flow_from_unknown_states(target)) if flow]
    withholding = Withholding(
        lines={lines for flow in flows for lines in flow.quotable},
        keys={each for flow in flows for each, traces in flow.keys.items() if _unmarked(traces)},
        ids={each for flow in flows for each, traces in flow.traces.items() if _unmarked(traces)},
        is_blind=any(flow.is_blind for flow in flows),
    )
    target.run_dir.withhold(name, withholding)


async def learn_from_plan(target: Target, document: dict[str, Any]) -> None:
    """Before the plan is read. It blanks in the document what is hidden only out of doubt."""
    run_dir = target.run_dir
    run_dir.learn(list(secrets_in(document)))
    run_dir.learn(replaced_values(document, run_dir.redactor))
    variables = {name: each.get("value") for name, each in (document.get("variables") or {}).items()}
    sources = _in_variables(target, variables) | _in_resources(document, run_dir.redactor)
    if not (any(sources.values()) or run_dir.redactor.secret_outputs or _has_provisioners(document)):
        return
    flow = await _follow(target, sources, knows_plan=True)
    changes = list(changes_in(document))
    found = [value for each in changes for value in _made_of_secrets(*each, flow)]
    run_dir.learn(_worth_learning(found, flow))
    later = {address: names for address, change, _ in changes if (names := _made_later(address, change, flow))}
    if any(_unmarked(flow.traces.get(without_keys(address), NONE)) for address, _, _ in changes):
        for address, change, _ in changes:
            # Its code is gone, and with it the knowledge of where an earlier secret went.
            if change["actions"] == ["delete"] and without_keys(address) not in flow.traces:
                change["before"] = _blanked(change.get("before"))
    provisioners = {name for name, traces in flow.provisioners.items() if _altered(traces)}
    lines = {lines for lines, is_in_plan in flow.quotable.items() if not is_in_plan}
    ids = set(map(without_keys, later))
    run_dir.withhold(
        "apply", Withholding(lines=lines, provisioners=provisioners, ids=ids, later=later, is_blind=flow.is_blind)
    )


async def learn_from_outputs(target: Target, outputs: Outputs) -> None:
    """For those that no plan has shown, as one without changes is never read."""
    if all(each.sensitive for each in outputs.values()):
        return
    in_state = {} if target.run_dir.has("show") else _in_saved_state(target)
    if flow := await _flow_without_plan(target, in_state):
        for name, output in outputs.items():
            target.run_dir.redactor.add(_altered_in(name, output.value, flow))


def _in_saved_state(target: Target) -> dict[str, Traces]:
    """Also learns what that state marks."""
    redactor, found = target.run_dir.redactor, defaultdict[str, Traces](frozenset)
    with contextlib.suppress(*NOT_A_STATE):
        state = json.loads(state_in_plan(target.run_dir.plan_file))
        redactor.add(list(secrets_in_state(state, {})))
        for each in (state.get("resources") or ()) if redactor else ():
            names = [each.get("module"), each["mode"] == "data" and "data", each["type"], each["name"]]
            for values in map(attributes_of, each["instances"]):
                found[without_keys(".".join(filter(None, names)))] |= _traces_in(Marked(values), redactor)
    return found


def _altered_in(output: str, value: JsonValue, flow: SecretFlow) -> list[JsonValue]:
    parts = _parts(_altered(_unmarked(flow.traces.get(f"output.{output}", _in_doubt(flow)))), Marked(value))
    return _worth_learning([part.value for part in parts], flow)


def _worth_learning(values: list[JsonValue], flow: SecretFlow) -> list[JsonValue]:
    """A trace stands for all elements of a list, and those that the code spells out are not the secret."""
    return [text for text in leaves_in(values) if text not in flow.literals]


async def _flow_without_plan(target: Target, in_state: dict[str, Traces]) -> SecretFlow | None:
    if not (redactor := target.run_dir.redactor):
        return None
    texts = {name: text for name in target.module.variables if (text := target.env.get(f"TF_VAR_{name}"))}
    texts |= as_flag_texts(
        target.module, target.variables, [*automatic_var_files(target.spec.path), *target.spec.var_files]
    )
    values = {name: _value_of(text) for name, text in texts.items()}
    if unit := target.spec.unit:
        in_env = {f"env.{name}": _traces_in(Marked(text), redactor) for name, text in target.env.items()}
        for file in unit.config_files:
            flow = follow_into_inputs(file, in_env, redactor.secret_outputs)
            target.run_dir.learn(_altered_in("inputs", values, flow))
    sources = _in_variables(target, values) | in_state
    return await _follow(target, sources) if any(sources.values()) or redactor.secret_outputs else None


async def _flow_from_unknown_states(target: Target) -> SecretFlow | None:
    """Whose states they are is known only after the plan, so any of their outputs may be a secret."""
    workspace = target.given.workspace
    if not (workspace.may_read_unknown_states or target.module.module_sources or workspace.unit):
        return None
    unresolved = (item.what for item in workspace.unresolved if item.kind is UnresolvedKind.UNKNOWN)
    unknown = {without_keys(address.replace("[*]", "")) for address in unresolved}
    in_code = () if workspace.unit else target.module.references  # a unit's code may not have been there to read
    foreseen = {without_keys(reference.address) for reference in in_code} - unknown
    flow = await asyncio.to_thread(follow_unforeseen, target.spec.path, target.data_dir, foreseen)
    # The engine's error about code that is broken must stay readable.
    return None if flow.is_blind and not unknown else flow


async def _follow(target: Target, sources: Mapping[str, Traces], *, knows_plan: bool = False) -> SecretFlow:
    outputs = set(target.run_dir.redactor.secret_outputs)
    return await asyncio.to_thread(
        follow_secrets, target.spec.path, target.data_dir, sources, outputs, knows_plan=knows_plan
    )


def _value_of(text: str) -> JsonValue:
    return value_or_text(text) if text.lstrip().startswith(("[", "{")) else text


def _in_variables(target: Target, values: Mapping[str, JsonValue]) -> dict[str, Traces]:
    marked = {name for name, each in target.module.variables.items() if each.sensitive or each.ephemeral}
    redactor = target.run_dir.redactor
    found = {f"var.{name}": _traces_in(Marked(value, name in marked), redactor) for name, value in values.items()}
    # The state may hold what was made of the secret that it replaces.
    return found | {f"var.{name}": frozenset([Trace()]) for name in set(target.variables.pending_secrets) - marked}


def _in_resources(document: Mapping[str, Any], redactor: Redactor) -> dict[str, Traces]:
    """Whatever put it there: a data source may have read it, and a provider may have copied it."""
    found: defaultdict[str, Traces] = defaultdict(frozenset)
    for each in document.get("resource_changes") or ():
        found[without_keys(each["address"])] |= _traces_in(sides(each["change"])[1], redactor)
    for each in prior_resources(document):
        values = Marked(each.get("values"), each.get("sensitive_values"))
        found[without_keys(each["address"])] |= _traces_in(values, redactor)
    return found


def _traces_in(part: Marked, redactor: Redactor) -> Traces:
    if not (part.has_sensitive or redactor.finds(part.value)):
        return NONE
    if not part.keys:
        return frozenset([Trace((), Form.WHOLE, is_marked=True) if part.sensitive is True else Trace()])
    in_keys = [Trace((Step.KEY,))] if redactor.finds([key for key in part.keys if isinstance(key, str)]) else []
    inner = (under(key if isinstance(key, str) else Step.ITEM, _traces_in(part[key], redactor)) for key in part.keys)
    return NONE.union(in_keys, *inner)


def _has_provisioners(document: Mapping[str, Any]) -> bool:
    return '"provisioners"' in json.dumps(document.get("configuration"))


def _unmarked(traces: Iterable[Trace]) -> Traces:
    return frozenset(each for each in traces if not each.is_marked)


def _altered(traces: Iterable[Trace]) -> Traces:
    return frozenset(each for each in traces if each.form is Form.ALTERED)


def _in_doubt(flow: SecretFlow) -> Traces:
    return _ANYWHERE if flow.is_blind else NONE


def _made_of_secrets(address: str, change: dict[str, Any], is_drift: bool, flow: SecretFlow) -> Iterator[JsonValue]:
    """Also what may hold an earlier secret, where there is no new value to compare it with."""
    traces, (before, after) = _unmarked(flow.traces.get(without_keys(address), _in_doubt(flow))), sides(change)
    yield from (part.value for side in (before, after) for part in _parts(_altered(traces), side))
    is_deleted = change["actions"] == ["delete"]
    for trace in traces:
        new = list(_parts([trace], after))
        if is_drift or is_deleted or any(part.has_unknown for part in new):
            old_lines = set(lines_in([part.value for part in _parts([trace], before)]))
            new_lines = set(lines_in([part.value for part in new]))
            yield from old_lines ^ new_lines if is_drift else old_lines - new_lines
    for key in INSTANCE_KEY.finditer(address):
        in_keys = _unmarked(flow.keys.get(without_keys(address[: key.start()]), NONE))
        if _altered(in_keys) or (in_keys and (is_deleted or is_drift)):
            yield _value_of(key[0])


def _made_later(address: str, change: dict[str, Any], flow: SecretFlow) -> list[str]:
    """The attributes that will be made of a secret during the apply."""
    traces, after = _altered(_unmarked(flow.traces.get(without_keys(address), NONE))), sides(change)[1]
    unknown = (each for each in traces if any(part.has_unknown for part in _parts([each], after)))
    return sorted({str(each.path[0]) if each.path else "value" for each in unknown})


def _parts(traces: Iterable[Trace], value: Marked) -> Iterator[Marked]:
    return (part for each in traces for part in _at(each.path, value))


def _at(path: ValuePath, value: Marked) -> Iterator[Marked]:
    """A block may be an object or a list of them, in the plan as in the code."""
    if not path or value.unknown is True:
        yield value
    elif isinstance(value.value, list):
        for key in value.keys if path[0] is not Step.KEY else ():
            yield from _at(path if isinstance(path[0], str) else path[1:], value[key])
    elif path[0] is Step.KEY:
        yield from map(Marked, value.keys)
    elif path[0] is Step.ITEM:
        yield from _at(path[1:], value)
    else:
        yield from (part for key in value.keys if path[0] in (key, Step.VALUE) for part in _at(path[1:], value[key]))


def _blanked(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: part if key == "id" else _blanked(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_blanked, value))
    return SENSITIVE if value and isinstance(value, str) else value
