"""`--changed`: compares a workspace with its last successful apply.

The machine that made that apply can compare each keyed hash. Any other has the seal, which takes the state to match.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from planwave.errors import PlanwaveError
from planwave.model.backend import Backend, Conditions, KnowsConditions, PlanRequest, Request, Run
from planwave.model.sources import Sources, hash_of
from planwave.modules.code import CodeReader
from planwave.record.documents import Hashes, Success, WorkspaceRecord
from planwave.record.migration import open_record
from planwave.rollout.run_handles import DetachedRun
from planwave.rollout.spec import RolloutConfig
from planwave.secrets.hashes import keyed_hash, sealed, with_key
from planwave.system.concurrency import for_each
from planwave.system.files import real_path
from planwave.system.git import top_of
from planwave.vocabulary import Confirmer, Operation, Output, Outputs
from planwave.workspace import Workspace

T = TypeVar("T")
Read = dict[str, Hashes]  # by upstream
_NO_CONDITIONS = Conditions(values=(), state_secret=None)


async def compare_with_last_applies(
    workspaces: Mapping[str, Workspace], selected: Sequence[str], backends: Mapping[str, Backend], config: RolloutConfig
) -> tuple[set[str], set[str], list[str]]:
    """Those that may have changed, those that have if the outputs that they read have, and the rest."""
    record, reader = open_record(config.home), CodeReader(config.flags.fleet)

    async def ask_each(names: Iterable[str], ask: Callable[[Run, Backend], Awaitable[T]]) -> dict[str, T]:
        async def about(name: str) -> tuple[str, T]:
            return name, await ask(_detached_run(workspaces[name], config), backends[workspaces[name].backend])

        return dict(await for_each(names, about, config.options.concurrency))

    def upstreams_of(names: Iterable[str]) -> set[str]:
        return {source for name in names for source in sources_of(workspaces[name])} & workspaces.keys()

    keys = {name: workspaces[name].key for name in {*selected, *upstreams_of(selected)}}
    hints = await record.call(record.all_hints, keys.values())
    known = {name: hints[key] for name, key in keys.items()}
    lasts = {name: each.success for name, each in known.items() if each.success and each.success.conditions is not None}
    same, alike = set[str](), dict[str, Sources]()
    for name in lasts.keys() & selected:
        workspace, last = workspaces[name], lasts[name]
        sources = await backends[workspace.backend].sources(workspace)
        is_on_a_worker = config.options.work_pool and workspace.folder  # whose variables cannot be seen from here
        if sources is None or is_on_a_worker or may_read_any_output(workspace):
            continue
        if last.fingerprint and _fingerprint(workspace, sources, last) == last.fingerprint:
            same.add(name)
        if last.seal and not _has_other_code(known[name], workspace, sources, reader):
            alike[name] = sources
    conditions = await ask_each(same | alike.keys() | (upstreams_of(same) & lasts.keys()), conditions_of)
    untouched = {
        name: lasts[name].outputs for name, now in conditions.items() if stored_form(now) == lasts[name].conditions
    }
    same &= untouched.keys()
    settled = {
        name
        for name in same
        if is_unchanged(lasts[name], lasts[name].fingerprint, values_read(workspaces[name], untouched.get))
    }
    outputs = await ask_each(upstreams_of(alike.keys() - settled), _outputs_now)
    for name in alike.keys() - settled:
        read = values_read(workspaces[name], outputs.get)
        if await _matches_seal(lasts[name], workspaces[name], alike[name], conditions[name], read):
            settled.add(name)
    return set(selected) - same - settled, same - settled, [name for name in selected if name in settled]


async def is_as_applied(
    workspace: Workspace, backend: Backend, config: RolloutConfig, last: Success | None, read: Read | None
) -> bool:
    """When its turn comes, for one that `compare_with_last_applies` has passed. `read` has plain hashes."""
    if last is None or (sources := await backend.sources(workspace)) is None:
        return False
    if is_unchanged(last, _fingerprint(workspace, sources, last), with_keys(read)):
        return True
    conditions = await conditions_of(_detached_run(workspace, config), backend) if last.seal and read else None
    return await _matches_seal(last, workspace, sources, conditions, read)


async def conditions_of(run: Run, backend: Backend) -> Conditions | None:
    with suppress(PlanwaveError, OSError):
        return await backend.conditions(run) if isinstance(backend, KnowsConditions) else _NO_CONDITIONS
    return None


def stored_form(conditions: Conditions | None) -> str | None:
    if conditions is _NO_CONDITIONS:
        return ""
    return None if conditions is None else keyed_hash(conditions.values)


def stays_put(planned: Sources) -> bool:
    """Whether a fresh clone's `init` would fetch the same. Only after one's own `init` can that be told."""
    is_exact = (f"({planned.fetched[name]})" in name.replace("(= ", "(") for name in planned.unlocked)
    return not planned.moving and all(is_exact)


async def seal_of(
    workspace: Workspace, sources: Sources | None, conditions: Conditions | None, read: Read | None
) -> str | None:
    """None unless all of it is known. `read` has plain hashes."""
    if (
        sources is None
        or sources.gaps
        or sources.moving
        or read is None
        or not (conditions and conditions.state_secret)
    ):
        return None
    folder = real_path(workspace.code_folder or "/")
    top = top_of(folder) or folder
    # The way to the machine's own files, such as programs, differs from clone to clone.
    own = {path: Path(path).name for path in sources.private if not path.startswith(f"{top}/")}
    files = sorted((own.get(path) or os.path.relpath(path, folder), each) for path, each in sources.files.items())
    whole = [files, dict(sources.settings), conditions.values, read]
    return await asyncio.to_thread(sealed, whole, conditions.state_secret)


async def _matches_seal(
    last: Success, workspace: Workspace, sources: Sources, conditions: Conditions | None, read: Read | None
) -> bool:
    """A fresh clone has fetched nothing yet."""
    has_fetched_the_same = sources.fetched.items() <= (last.fetched or {}).items()
    return bool(last.seal) and has_fetched_the_same and last.seal == await seal_of(workspace, sources, conditions, read)


def _fingerprint(workspace: Workspace, sources: Sources, last: Success) -> str | None:
    """None unless all of its sources are known, and what it fetches is what `last` was applied with."""
    if sources.gaps or sources.moving or (last.fetched or {}) != sources.fetched:
        return None
    return sources.digest(workspace.code_folder)


def _has_other_code(known: WorkspaceRecord, workspace: Workspace, sources: Sources, reader: CodeReader) -> bool:
    """Spares reading the state of a workspace that is plainly behind."""
    code = known.last_run and known.last_run.code
    return bool(code and reader.compare(code, workspace, sources).differing)


def _detached_run(workspace: Workspace, config: RolloutConfig) -> Run:
    plan, text_vars = PlanRequest(Operation.PLAN), config.overrides.var
    request = Request("", 0, plan, Confirmer.NOBODY, datetime.now(UTC), text_vars=text_vars)
    return DetachedRun(workspace, request, config.home / "scratch" / os.urandom(8).hex())


async def _outputs_now(run: Run, backend: Backend) -> Hashes | None:
    with suppress(PlanwaveError, OSError):
        return plain_hashes(await backend.outputs(run, reveal=True))
    return None


def plain_hashes(outputs: Outputs) -> Hashes:
    """They would confirm a guess at a secret, so they stay in memory."""
    return {name: _hash_output(output) for name, output in outputs.items() if not output.withheld}


def hash_outputs(outputs: Outputs) -> Hashes:
    return _keyed(plain_hashes(outputs))


def with_keys(read: Read | None) -> Read | None:
    return read and {upstream: _keyed(hashes) for upstream, hashes in read.items()}


def _keyed(hashes: Hashes) -> Hashes:
    return {name: ":".join(map(with_key, each.split(":"))) for name, each in hashes.items()}


def _hash_output(output: Output) -> str:
    """That of the value and, for a collection whose type is known, a colon and that of the type."""
    value = hash_of(output.value if output.exact_json is None else [output.value, output.exact_json])
    has_type = output.type and isinstance(output.value, list | dict)
    return f"{value}:{hash_of(output.type)}" if has_type else value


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
