"""What a plan has read and put into a value that it does not know yet, where no comparison of plans can see it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from planwave.engine_output.withholding import without_keys
from planwave.environment.variables import credentials_in
from planwave.modules.pending_flow import NONE, Dependence, Dependences, PendingFlow, at, under, whole
from planwave.modules.secret_flow import modules_in
from planwave.plan.diff import Marked
from planwave.plan.foresight import Foresight
from planwave.plan.reader import Document
from planwave.tofu.target import Target

REMOTE_STATE = "data.terraform_remote_state."


class Readings:
    """The resources and data sources as a plan has found them. A name is ADDRESS.ATTRIBUTE, with no instance key."""

    def __init__(self, document: Document) -> None:
        self.instances = defaultdict[str, dict[str, Marked]](dict)
        modules = [((document.get("prior_state") or {}).get("values") or {}).get("root_module") or {}]
        for module in modules:
            modules += module.get("child_modules") or ()
            for each in module.get("resources") or ():
                address, found = without_keys(each["address"]), Marked(each.get("values"), each.get("sensitive_values"))
                if not each.get("deposed_key"):
                    self.instances[address][each["address"]] = found["outputs"] if REMOTE_STATE in address else found

    def values_of(self, name: str) -> dict[str, Marked]:
        """By instance. A remote state's attributes are its outputs."""
        address, _, attribute = name.rpartition(".")
        return {instance: found[attribute] for instance, found in self.instances.get(address, {}).items()}


def hidden_reads(target: Target, document: Document, readings: Readings) -> list[str]:
    """The names of those that go into an attribute or an output with an unknown part. Raises one of `UNREADABLE`."""
    resources = document.get("resource_changes") or ()
    deferred = {without_keys(each["address"]) for each in resources if each["mode"] == "data"}
    modules = dict(modules_in(target.spec.path, target.engine_data))
    flow, found = _ReadFlow(modules, {}, readings=readings, deferred=deferred), NONE
    for each in resources:
        unknown = Marked(unknown=each["change"].get("after_unknown"))
        for key in unknown.keys if each["mode"] == "managed" else ():
            found |= at(key, flow.of(without_keys(each["address"]))) if unknown[key].has_unknown else NONE
    for name, change in (document.get("output_changes") or {}).items():
        found |= flow.of(f"output.{name}") if Marked(unknown=change.get("after_unknown")).has_unknown else NONE
    return sorted({each.upstream for each in found})


def reads_to_keep(
    target: Target, document: Document, readings: Readings, foresight: Foresight
) -> Iterator[tuple[str, dict[str, Marked]]]:
    """For a preview, without the outputs that it awaits. Raises one of `UNREADABLE`."""
    for name in hidden_reads(target, document, readings):
        values = readings.values_of(name).items()
        kept = {each: _marked(name, value) for each, value in values if not _is_awaited(each, name, foresight)}
        if kept:
            yield name, kept


def _is_awaited(instance: str, name: str, foresight: Foresight) -> bool:
    block, _, output = name.rpartition(".")
    return any(
        without_keys(address) == block and _key_of(address) in ("", "[*]", _key_of(instance))
        for state in foresight.states
        if state.pending is None or output in state.pending
        for address in state.data_sources
    )


def _key_of(address: str) -> str:
    return "".join(address.rpartition(REMOTE_STATE)[2].partition("[")[1:])


def _marked(name: str, found: Marked) -> Marked:
    """No diff has shown it, so in doubt it is a secret. A remote state drops the marks of its outputs."""
    named: Mapping[str, JsonValue] = {name: found.value}
    return Marked(found.value, found.has_sensitive or REMOTE_STATE in name or bool(credentials_in(named)))


@dataclass(kw_only=True)
class _ReadFlow(PendingFlow):
    """The name of each reading stands where an upstream's would."""

    readings: Readings
    deferred: set[str]  # the data sources that only the apply will read

    def _value_of(self, prefix: str, name: str, keys: list[object]) -> Dependences:
        address, body = prefix + name, self.modules[prefix].get(name)
        if body is None or address not in self.readings.instances:
            return super()._value_of(prefix, name, keys)
        is_repeated, is_state = bool(body.arguments.keys() & {"count", "for_each"}), REMOTE_STATE in address
        # One that is asked for by name need not exist yet, as within `try`.
        asked = [key for key in keys[is_repeated + is_state :][:1] if isinstance(key, str)]
        names = asked or {key for each in self.readings.instances[address].values() for key in each.keys}
        found = frozenset(Dependence((str(key),), f"{address}.{key}") for key in names)
        found = under("outputs", found) if is_state else found
        found = under(None, found) if "for_each" in body.arguments else found
        if body.kind == "resource" or address in self.deferred:
            return found | super()._value_of(prefix, name, keys)
        # What it has read stands for its arguments, which may well differ: a session's name, say, for the same role.
        return found | whole(self.trace((body.arguments.get("count"), body.arguments.get("for_each")), prefix))
