"""Follows the pending values through a target's code, and refuses a preview that could not be honest."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from planwave.engine_output.withholding import without_keys
from planwave.errors import RunEnded
from planwave.modules.config_file import read_definitions
from planwave.modules.pending_flow import NONE, Dependences, PendingFlow, under, upstreams_at, where_unknown
from planwave.modules.secret_flow import bodies_by_name, modules_in
from planwave.plan.foresight import ForeseenState, Foresight
from planwave.tofu.target import Target

UNREADABLE = (OSError, ValueError, LookupError, RecursionError)


def flow_in(target: Target, foresight: Foresight, *, through_resources: bool) -> PendingFlow:
    """After `init`. Raises one of `UNREADABLE`."""
    return PendingFlow(dict(modules_in(target.spec.path, target.engine_data)), _sources(foresight), through_resources)


def pending_outputs(state: ForeseenState) -> Dependences:
    if state.pending is None:
        return where_unknown(True, state.upstream)
    return where_unknown({name: each.unknown for name, each in state.pending.items()}, state.upstream)


def refuse_a_pending_backend(folder: Path, foresight: Foresight) -> None:
    """Before `init`, which would open another state."""
    if foresight.variables and (backend := read_definitions(folder).backend):
        try:
            flow = PendingFlow({"": bodies_by_name(folder)}, _sources(foresight))
            found = flow.trace(tuple(backend[1].values()))
        except UNREADABLE:
            raise unreadable() from None
        if found:
            raise RunEnded(f"its backend's settings are not known until {applied(upstreams_at((), found))}")


def refuse_a_pending_provider(target: Target, foresight: Foresight) -> None:
    """A provider takes a setting that is not known for one that is not set, and falls back to the environment's."""
    try:
        found = next(flow_in(target, foresight, through_resources=True).in_providers(), None)
    except UNREADABLE:
        raise unreadable() from None
    if found:
        provider, (path, upstream) = found
        raise RunEnded(f"the setting `{path[0]}` of the provider {provider} is not known until {applied([upstream])}")


def variables_in_resources(target: Target, names: Collection[str]) -> Collection[str]:
    """Those of these variables that reach a resource or an output, and not only a provider or a provisioner."""
    if not names:
        return ()
    try:
        sources = {f"var.{name}": where_unknown(True, name) for name in names}
        flow = PendingFlow(dict(modules_in(target.spec.path, target.engine_data)), sources)
        resources = (
            at + name
            for at, named in flow.modules.items()
            for name in named
            if named[name].kind == "resource" or (named[name].kind == "output" and not at)
        )
        return {each.upstream for address in resources for each in flow.of(address)}
    except UNREADABLE:
        return names


def unreadable() -> RunEnded:
    return RunEnded("planwave cannot read all of its code")


def applied(upstreams: list[str]) -> str:
    return f"{' and '.join(upstreams)} {'is' if len(upstreams) == 1 else 'are'} applied"


def _sources(foresight: Foresight) -> dict[str, Dependences]:
    sources = defaultdict[str, Dependences](lambda: NONE)
    for name, each in foresight.variables.items():
        sources[f"var.{name}"] = NONE.union(*(where_unknown(each.value.unknown, up) for up in each.upstreams))
    for state in foresight.states:
        for address in state.data_sources:
            sources[without_keys(address)] |= under("outputs", pending_outputs(state))
    return sources
