"""Works out, in a fleet plan, what a workspace will read once its upstreams' plans have been applied."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from planwave.checks.results import Deferred
from planwave.errors import RunEnded
from planwave.grouping import grouped
from planwave.plan import OutputChange
from planwave.plan.foresight import Foreseen, ForeseenState, Foresight, PendingInput, not_known
from planwave.rollout.changed import sources_of
from planwave.rollout.deferral import awaited_outputs
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.spec import RolloutSpec
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import Output, Outputs
from planwave.workspace import Edge, HcpSpec, Origin, OutputRef, Workspace


async def foresee(
    workspace: Workspace, spec: RolloutSpec, upstreams: UpstreamOutputs, redactor: Redactor
) -> tuple[Foresight, Outputs] | Deferred | None:
    """With stand-ins for the `inputs` that are not known. None if the workspace can be planned as it is."""
    awaited = awaited_outputs(workspace, upstreams.pending)
    if not (awaited or (workspace.folder and await _reads_a_state_to_come(workspace, upstreams))):
        return None
    if workspace.folder is None:
        return Deferred.until(awaited, "its code runs on HCP Terraform" if isinstance(workspace.spec, HcpSpec) else "")
    inputs = dict[str, Foreseen]()
    try:
        for name, source in workspace.inputs.items():
            if str(source) in awaited:
                inputs[name] = await _input_from(source, upstreams, redactor)
        states = await _states_read_by(workspace, spec, upstreams, redactor)
    except RunEnded as error:
        return Deferred.until(awaited, error.reason) if awaited else None
    sources = {name: workspace.inputs[name] for name in inputs if name not in spec.config.overrides.var}
    awaits = list(map(str, sources.values()))
    awaits += (f"{each.upstream}.{name}" for each in states for name in ("*" if each.pending is None else each.pending))
    foresight = Foresight(
        {name: PendingInput((source.workspace,), inputs[name]) for name, source in sources.items()},
        tuple(states) if any(each.is_changed or each.unit_folder for each in states) else (),
        tuple(dict.fromkeys(awaits)),
    )
    return foresight, {name: Output(None, each.output.sensitive) for name, each in inputs.items()}


def outputs_read_by(workspace: Workspace) -> list[str]:
    """As WORKSPACE.OUTPUT, for a deferral that names none of them."""
    read = sources_of(workspace) or dict.fromkeys(workspace.upstreams)
    return [f"{upstream}.{name}" for upstream, names in read.items() for name in sorted(names or "*")]


async def _reads_a_state_to_come(workspace: Workspace, upstreams: UpstreamOutputs) -> bool:
    """The engine fails on a state that does not exist, even if none of the outputs that it will have is read."""
    for edge in workspace.edges:
        with suppress(RunEnded):
            if edge.reads_state and upstreams.pending.get(edge.upstream) and not await upstreams.current(edge.upstream):
                return True
    return False


async def _input_from(source: OutputRef, upstreams: UpstreamOutputs, redactor: Redactor) -> Foreseen:
    changes = upstreams.pending[source.workspace]
    change = OutputChange() if changes is None else changes[source.output]
    if change.is_removed:
        raise RunEnded(f"the plan of {source.workspace} removes {source.output}")
    if change.outline and not change.outline.output.sensitive:
        return change.outline
    # The reader's state may hold the secret that this one replaces.
    current = (await upstreams.current(source.workspace)).get(source.output)
    if current and current.sensitive:
        redactor.add(current.value)
    return _foreseen(change, current)


async def _states_read_by(
    workspace: Workspace, spec: RolloutSpec, upstreams: UpstreamOutputs, redactor: Redactor
) -> list[ForeseenState]:
    edges = grouped((edge.upstream, edge) for edge in workspace.edges if edge.reads_state)
    states = {name: await _state_of(name, each, upstreams, redactor) for name, each in edges.items()}
    # Terragrunt may evaluate a dependency's own dependencies too.
    readers, mocks = [workspace], dict[Path, dict[str, JsonValue]]()
    for reader in readers:
        for folder, given in _mocks_in(reader):
            mocks[folder] = given | mocks.get(folder, {})
        names = dict.fromkeys(edge.upstream for edge in reader.edges if edge.origin is Origin.DEPENDENCY)
        readers += [spec.workspaces[name] for name in names if all(each.name != name for each in readers)]
    for unit in readers[1:]:
        if upstreams.pending.get(unit.name, {}) is None:
            raise RunEnded(f"Terragrunt must evaluate {unit.name}, which has none")
        if upstreams.pending.get(unit.name) and unit.folder:
            state = states.get(unit.name) or await _state_of(unit.name, [], upstreams, redactor)
            today = {name: each.value for name, each in (await upstreams.current(unit.name)).items()}
            states[unit.name] = replace(state, unit_folder=unit.folder, examples=mocks.get(unit.folder, {}) | today)
    return list(states.values())


def _mocks_in(workspace: Workspace) -> Iterator[tuple[Path, dict[str, JsonValue]]]:
    if workspace.unit and (rendered := workspace.unit.rendered):
        for block in rendered.dependencies:
            mocks = (rendered.document.get("dependency") or {}).get(block.name, {}).get("mock_outputs")
            yield block.folder, mocks if isinstance(mocks, dict) else {}


async def _state_of(name: str, edges: list[Edge], upstreams: UpstreamOutputs, redactor: Redactor) -> ForeseenState:
    read = None if any(e.outputs is None for e in edges) else frozenset(key for e in edges for key in e.outputs or ())
    if (changes := upstreams.pending.get(name, {})) is None and read is not None:
        changes = dict.fromkeys(read, OutputChange())
    current = await upstreams.current(name)
    is_changed = changes is None or bool(changes if read is None or (edges and not current) else changes.keys() & read)
    if is_changed and (unfit := next((edge for edge in edges if not _can_be_redirected(edge)), None)):
        raise RunEnded(f"planwave cannot give it other outputs than those that its {unfit.origin} fetches")
    after = {key: OutputChange(each) for key, each in current.items()} | dict(changes or {})
    outputs = {key: _foreseen(change, current.get(key)) for key, change in after.items() if not change.is_removed}
    for key, output in (*current.items(), *((key, each.output) for key, each in outputs.items())):
        if output.sensitive:
            redactor.add(output.value)
            redactor.secret_outputs.add(key)
    data_sources = tuple(sorted({address for edge in edges for address in edge.data_sources}))
    return ForeseenState(name, None if changes is None else outputs, is_changed, read, data_sources)


def _can_be_redirected(edge: Edge) -> bool:
    return edge.origin is Origin.DEPENDENCY or (edge.origin is Origin.REMOTE_STATE and bool(edge.data_sources))


def _foreseen(change: OutputChange, current: Output | None) -> Foreseen:
    if change.after:
        return not_known(sensitive=True) if change.after.withheld else Foreseen(change.after)
    if change.outline and not change.outline.output.sensitive:
        return change.outline
    return not_known(sensitive=bool(change.outline or (current and current.sensitive)))
