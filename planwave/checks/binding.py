"""Binds a plan to its state and its sources, in terms that are the same in any clone and any job."""

import asyncio
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from planwave.checks.facts import Facts
from planwave.checks.rules.edits import is_declared
from planwave.model.backend import RunsInFolders
from planwave.model.binding import CODE, STATE, UPLOADED_CODE, public_hash
from planwave.model.sources import PORTABLE_SETTINGS, Sources
from planwave.modules.config_file import configuration_files, read_content
from planwave.plan import Plan
from planwave.secrets.hashes import check_digits
from planwave.specs.module import LOCK_FILE
from planwave.states.names import local_file_of
from planwave.system.checkout_paths import in_working_tree
from planwave.system.git import top_of
from planwave.workspace import Workspace

_ROLLOUT_ID = re.compile(rb"\b\d{8}-\d{6}-[0-9a-f]{6}\b")


async def bind(plan: Plan, facts: Facts) -> dict[str, str] | None:
    workspace, root, sources, pin = facts.workspace, facts.root, facts.sources, facts.pin
    state = facts.row.state  # which knows what `init` has made of a computed backend
    if not plan.has_changes:
        return {UPLOADED_CODE: plan.binding[UPLOADED_CODE]} if UPLOADED_CODE in plan.binding else None
    binding = {STATE: hashlib.sha256(_portable_name(state or "", workspace, root).encode()).hexdigest()[:32]}
    if sources:
        # What the rollout's earlier applies have left in a shared folder was not there for the review.
        known = sources.read | pin.sources.get(workspace.name, sources).files.keys()
        files = {path: digest for path, digest in sources.files.items() if path in known}
        binding |= await asyncio.to_thread(_bind_files, replace(sources, files=files), await pin.in_git(files), root)
        binding |= {name: sources.settings[name][:32] for name in PORTABLE_SETTINGS if name in sources.settings}
        binding |= sources.fetched
    if isinstance(facts.backend, RunsInFolders):
        binding |= facts.backend.settings_binding(workspace)
    return binding | plan.binding


def _bind_files(sources: Sources, is_tracked: Mapping[str, bool], root: Path) -> dict[str, str]:
    """All but those that belong to one job: what it generates, its credentials and what it leaves lying around."""
    root = Path(os.path.realpath(root))
    top, code, others = top_of(root) or root, list[tuple[str, str]](), list[tuple[str, str]]()
    for path, digest in sources.files.items():
        file, tracked = Path(path), is_tracked.get(path)
        is_unread = path not in sources.read
        if file.name == LOCK_FILE or is_declared(path, sources.writes):  # the providers' versions are bound
            continue
        if not tracked and (path in sources.private or (is_unread and (tracked is False or _is_a_report(file)))):
            continue
        holds_no_secret = configuration_files([file.name]) or (tracked and path not in sources.private)
        meant = in_working_tree(file)
        name = os.path.relpath(meant, root) if meant.is_relative_to(top) else file.name
        (code if holds_no_secret else others).append((name, digest))
    return {CODE: public_hash(sorted(code))} | ({"other files": check_digits(sorted(others))} if others else {})


def _is_a_report(file: Path) -> bool:
    """The review itself may lie in the module's folder."""
    return file.suffix in (".json", ".md", ".html") and bool(_ROLLOUT_ID.search(read_content(file) or b""))


def _portable_name(state: str, workspace: Workspace, root: Path) -> str:
    """A local state that moves with the clone is named from the fleet's folder."""
    if (file := local_file_of(state)) is None or workspace.folder is None:
        return state
    root, folder = Path(os.path.realpath(root)), Path(os.path.realpath(workspace.folder))
    moves_along = any(Path(file).is_relative_to(top) for top in (top_of(root) or root, folder))
    return os.path.relpath(file, root) if moves_along else state
