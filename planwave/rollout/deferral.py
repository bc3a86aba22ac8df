"""Whether a workspace can be planned truthfully before its upstreams are applied."""

from collections.abc import Mapping

from planwave.plan import OutputChange
from planwave.workspace import Workspace

# By upstream: the outputs that its plan changes, or None where any of them may change.
Pending = Mapping[str, Mapping[str, OutputChange] | None]


def awaited_outputs(workspace: Workspace, pending: Pending) -> list[str]:
    """The outputs, as WORKSPACE.OUTPUT, whose new values this workspace needs and cannot be given."""
    awaited = []
    for source in workspace.inputs.values():
        changes = pending.get(source.workspace, {})
        if changes is None or (source.output in changes and _is_unknown(changes[source.output])):
            awaited.append(str(source))
    for edge in workspace.edges:
        if edge.reads_state:
            changes = pending.get(edge.upstream, {})
            if changes is None:
                read = set(edge.outputs if edge.outputs is not None else ["*"])
            else:
                read = set(changes) if edge.outputs is None else changes.keys() & edge.outputs
            awaited += [f"{edge.upstream}.{output}" for output in sorted(read)]
    return list(dict.fromkeys(awaited))


def _is_unknown(change: OutputChange) -> bool:
    return change.after is None or change.after.withheld
