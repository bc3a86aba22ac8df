"""The graph operation: one workspace's resources, and which depends on which."""

import asyncio
import contextlib
import hashlib
import re
import shutil
import time
from collections import defaultdict

from planwave.model.backend import LogStream
from planwave.modules.fingerprint import sources_digest
from planwave.system.files import write_private
from planwave.tofu.state.named_workspace import without_creating
from planwave.tofu.target import Target
from planwave.vocabulary import Frozen

_NAME = r'"((?:[^"\\]|\\.)*)"'
_STATEMENT = re.compile(rf"^\s*{_NAME}(?: -> {_NAME})?", re.MULTILINE)
_DECORATION = re.compile(r"^\[root\] | \((expand|orphan|destroy)[^)]*\)$")
_INDEX = r"(\[[^\]]*\])?"
_RESOURCE = re.compile(
    rf"(module\.[\w-]+{_INDEX}\.)*(data\.|ephemeral\.)?(?!(var|local|output|module|check|meta)\.)[\w-]+\.[\w-]+{_INDEX}"
)


class ResourceGraph(Frozen):
    nodes: tuple[str, ...]  # addresses
    edges: tuple[tuple[str, str], ...]  # (resource, what it depends on)
    seconds: float = 0.0


async def graph(target: Target, log: LogStream | None = None, *, from_plan: bool = False) -> ResourceGraph:
    """From the code and the state, after `init`; or of what the saved plan changes. Raises `RunEnded`.

    The first kind is kept until a file of the module changes or planwave applies it.
    """
    if from_plan:
        return await _draw(target, "graph-of-plan", [f"-plan={target.run_dir.plan_file}"], log)
    sources = await asyncio.to_thread(sources_digest, target.module)
    entry = target.data_dir / "graph" / hashlib.sha256(f"{target.engine.path} {sources}".encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        return ResourceGraph.model_validate_json(entry.read_bytes())
    async with without_creating(target, "graph") as opened:
        drawn = await _draw(opened, "graph", [], log)
    forget_graph(target)
    write_private(entry, drawn.model_dump_json().encode())
    return drawn


def forget_graph(target: Target) -> None:
    shutil.rmtree(target.data_dir / "graph", ignore_errors=True)


async def _draw(target: Target, name: str, arguments: list[str], log: LogStream | None) -> ResourceGraph:
    started = time.monotonic()
    dot = await target.capture(name, ["graph", "-no-color", *arguments, *target.variable_arguments("graph")], log)
    return read_dot(dot.decode(errors="replace")).model_copy(update={"seconds": time.monotonic() - started})


def read_dot(dot: str) -> ResourceGraph:
    """Keeps the resources, and joins two where only variables, locals, outputs or providers lie between them."""
    following: defaultdict[str, set[str]] = defaultdict(set)
    for names in _STATEMENT.findall(dot):
        source, target = (_DECORATION.sub("", name).replace('\\"', '"') for name in names)
        following[source].update([target] if target else [])
    nodes = {name for name in set(following).union(*following.values()) if _RESOURCE.fullmatch(name)}
    edges = []
    for node in nodes:
        seen, pending = {node}, [node]
        while pending:
            for name in following[pending.pop()] - seen:
                seen.add(name)
                if name in nodes:
                    edges.append((node, name))
                else:
                    pending.append(name)
    return ResourceGraph(nodes=tuple(sorted(nodes)), edges=tuple(sorted(edges)))
