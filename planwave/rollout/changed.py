"""`--changed`: compares a workspace with its last successful apply."""

import os
from collections.abc import Callable, Mapping

from planwave.backend import Backend
from planwave.journal.successes import Hashes, Success
from planwave.model import Output, Outputs
from planwave.sources import hash_of
from planwave.workspace import Workspace


async def fingerprint(workspace: Workspace, backend: Backend) -> str | None:
    """None if the workspace has no sources, and a value that equals no other if some of them are not known."""
    sources = await backend.sources(workspace)
    if sources is None:
        return None
    return os.urandom(16).hex() if sources.gaps else sources.digest(workspace.code_folder)


def hash_outputs(outputs: Outputs) -> Hashes:
    return {name: _hash_output(output) for name, output in outputs.items() if not output.withheld}


def _hash_output(output: Output) -> str:
    """That of the value and, for a collection whose type is known, a colon and that of the type."""
    value = hash_of(output.value if output.exact_json is None else [output.value, output.exact_json])
    return f"{value}:{hash_of(output.type)}" if output.type and isinstance(output.value, list | dict) else value


def sources_of(workspace: Workspace) -> dict[str, set[str] | None]:
    """By upstream, the outputs that the workspace reads; None if it may read any."""
    sources: dict[str, set[str] | None] = {}
    wanted: list[tuple[str, frozenset[str] | None]] = [
        (e.upstream, e.outputs) for e in workspace.edges if e.reads_state
    ]
    wanted += [(source.workspace, frozenset([source.output])) for source in workspace.inputs.values()]
    for upstream, outputs in wanted:
        so_far = sources.get(upstream, set())
        sources[upstream] = None if so_far is None or outputs is None else so_far | outputs
    return sources


def may_read_any_output(workspace: Workspace) -> bool:
    """Until a plan has shown which states it reads."""
    return workspace.may_read_unknown_states and not any(edge.is_learned for edge in workspace.edges)


def source_map(workspaces: Mapping[str, Workspace]) -> dict[str, list[str]]:
    return {name: [up for up in sources_of(each) if up in workspaces] for name, each in workspaces.items()}


def values_read(workspace: Workspace, hashes_of: Callable[[str], Hashes | None]) -> dict[str, Hashes] | None:
    """None if some upstream's outputs are not known."""
    read = {}
    for upstream, outputs in sources_of(workspace).items():
        if (hashes := hashes_of(upstream)) is None:
            return None
        read[upstream] = {name: value for name, value in hashes.items() if outputs is None or name in outputs}
    return read


def is_unchanged(last: Success | None, current: str | None, read: dict[str, Hashes] | None) -> bool:
    if last is None or current is None or read is None or last.fingerprint != current:
        return False
    return last.read.keys() == read.keys() and all(_agree(last.read[upstream], read[upstream]) for upstream in read)


def _agree(before: Hashes, now: Hashes) -> bool:
    """A type counts only if both sides have it: an earlier release recorded none, and an HCP plan foresees none."""
    return before.keys() == now.keys() and all(
        one == other for name in now for one, other in zip(before[name].split(":"), now[name].split(":"), strict=False)
    )
