"""Works out, in a fleet plan, what a workspace will read once its upstreams' plans have been applied."""

from collections.abc import Iterable, Mapping

from planwave.checks.results import Deferred
from planwave.errors import RunEnded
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
    if not (awaited := awaited_outputs(workspace, upstreams.pending)):
        return None
    if workspace.folder is None:
        return Deferred.until(awaited, "its code runs on HCP Terraform" if isinstance(workspace.spec, HcpSpec) else "")
    inputs, states, awaits = dict[str, Foreseen](), list[ForeseenState](), list[str]()
    try:
        for name, source in workspace.inputs.items():
            if str(source) in awaited:
                inputs[name] = await _input_from(source, upstreams, redactor)
        for upstream in dict.fromkeys(edge.upstream for edge in workspace.edges if edge.reads_state):
            edges = [edge for edge in workspace.edges if edge.reads_state and edge.upstream == upstream]
            states.append(await _state_of(spec.workspaces[upstream], edges, upstreams, redactor))
    except RunEnded as error:
        return Deferred.until(awaited, error.reason)
    sources = {name: workspace.inputs[name] for name in inputs if name not in spec.config.overrides.var}
    awaits += map(str, sources.values())
    awaits += (f"{each.upstream}.{name}" for each in states for name in ("*" if each.pending is None else each.pending))
    foresight = Foresight(
        {name: PendingInput(source.workspace, inputs[name]) for name, source in sources.items()},
        tuple(states) if any(each.is_changed for each in states) else (),
        tuple(dict.fromkeys(awaits)),
    )
    return foresight, {name: Output(None, each.output.sensitive) for name, each in inputs.items()}


def outputs_read_by(workspace: Workspace) -> list[str]:
    """As WORKSPACE.OUTPUT, for a deferral that names none of them."""
    read = sources_of(workspace) or dict.fromkeys(workspace.upstreams)
    return [f"{upstream}.{name}" for upstream, names in read.items() for name in sorted(names or "*")]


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


async def _state_of(
    upstream: Workspace, edges: list[Edge], upstreams: UpstreamOutputs, redactor: Redactor
) -> ForeseenState:
    changes, current = upstreams.pending.get(upstream.name, {}), await upstreams.current(upstream.name)
    read = None if any(edge.outputs is None for edge in edges) else {name for e in edges for name in e.outputs or ()}
    if changes is None and read is not None:
        changes = dict.fromkeys(read, OutputChange())
    changes = changes and {name: each for name, each in changes.items() if read is None or name in read}
    if changes != {} and (unfit := next((edge for edge in edges if not _can_be_redirected(edge)), None)):
        raise RunEnded(f"planwave cannot give it other outputs than those that its {unfit.origin} fetches")
    outputs = None if changes is None else _after(changes, current, read)
    secrets = {name: each.output for name, each in (outputs or {}).items() if each.output.sensitive}
    secrets_now = {name: each for name, each in current.items() if each.sensitive}
    redactor.add([each.value for each in (*secrets.values(), *secrets_now.values())])
    redactor.secret_outputs |= {*secrets, *secrets_now}
    return ForeseenState(
        upstream.name,
        outputs,
        is_changed=changes != {},
        data_sources=tuple(sorted({address for edge in edges for address in edge.data_sources})),
        unit_folder=upstream.folder if any(edge.origin is Origin.DEPENDENCY for edge in edges) else None,
    )


def _can_be_redirected(edge: Edge) -> bool:
    return edge.origin is Origin.REMOTE_STATE and bool(edge.data_sources)


def _after(changes: Mapping[str, OutputChange], current: Outputs, read: Iterable[str] | None) -> dict[str, Foreseen]:
    kept = {
        name: OutputChange(each) for name, each in current.items() if not each.withheld or name in (read or current)
    }
    outputs = {**kept, **changes}.items()
    return {name: _foreseen(change, current.get(name)) for name, change in outputs if not change.is_removed}


def _foreseen(change: OutputChange, current: Output | None) -> Foreseen:
    if change.after:
        return not_known(sensitive=True) if change.after.withheld else Foreseen(change.after)
    if change.outline and not change.outline.output.sensitive:
        return change.outline
    return not_known(sensitive=bool(change.outline or (current and current.sensitive)))
