"""`--changed`: compares a workspace with its last successful apply."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from planwave.errors import PlanwaveError
from planwave.model.backend import Backend, KnowsConditions, PlanRequest, Request, Run
from planwave.model.sources import hash_of
from planwave.options import Options
from planwave.record.documents import Hashes, Success
from planwave.record.migration import open_record
from planwave.rollout.run_handles import DetachedRun
from planwave.secrets.hashes import with_key
from planwave.vocabulary import Confirmer, Operation, Output, Outputs
from planwave.workspace import Workspace


async def fingerprint(workspace: Workspace, backend: Backend, last: Success | None) -> str | None:
    """None unless all of its sources are known, and what it fetches is what `last` was applied with."""
    sources = await backend.sources(workspace)
    if sources is None or sources.gaps or sources.moving or (last and (last.fetched or {}) != sources.fetched):
        return None
    return sources.digest(workspace.code_folder)


async def conditions_of(run: Run, backend: Backend) -> str | None:
    try:
        return await backend.conditions(run) if isinstance(backend, KnowsConditions) else ""
    except (PlanwaveError, OSError):
        return None


async def compare_with_last_applies(
    workspaces: Mapping[str, Workspace],
    selected: Sequence[str],
    backends: Mapping[str, Backend],
    options: Options,
    text_vars: Mapping[str, str],
    home: Path,
) -> tuple[set[str], set[str], list[str]]:
    """Those that may have changed, those that have if the outputs that they read have, and the rest."""
    record, same = open_record(home), dict[str, Success]()
    for name in selected:
        workspace = workspaces[name]
        last = record.hints(workspace.key).success
        current = await fingerprint(workspace, backends[workspace.backend], last)
        is_on_a_worker = options.work_pool and workspace.folder  # whose variables cannot be seen from here
        if last and current and last.fingerprint == current and not (is_on_a_worker or may_read_any_output(workspace)):
            same[name] = last
    request = Request("", 0, PlanRequest(Operation.PLAN), Confirmer.NOBODY, datetime.now(UTC), text_vars=text_vars)
    slots, untouched = asyncio.Semaphore(options.concurrency), dict[str, Hashes | None]()

    async def look_at(name: str) -> None:
        workspace = workspaces[name]
        if (last := record.hints(workspace.key).success) and last.conditions is not None:
            run = DetachedRun(workspace, request, home / "scratch" / os.urandom(8).hex())
            async with slots:
                if await conditions_of(run, backends[workspace.backend]) == last.conditions:
                    untouched[name] = last.outputs

    upstreams = {source for name in same for source in sources_of(workspaces[name])} & workspaces.keys()
    await asyncio.gather(*map(look_at, same.keys() | upstreams))
    same = {name: last for name, last in same.items() if name in untouched}
    settled = [
        name
        for name, last in same.items()
        if is_unchanged(last, last.fingerprint, values_read(workspaces[name], untouched.get))
    ]
    return set(selected) - same.keys(), same.keys() - settled, settled


def hash_outputs(outputs: Outputs) -> Hashes:
    return {name: _hash_output(output) for name, output in outputs.items() if not output.withheld}


def _hash_output(output: Output) -> str:
    """That of the value and, for a collection whose type is known, a colon and that of the type."""
    value = hash_of(output.value if output.exact_json is None else [output.value, output.exact_json])
    has_type = output.type and isinstance(output.value, list | dict)
    return f"{with_key(value)}:{with_key(hash_of(output.type))}" if has_type else with_key(value)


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
