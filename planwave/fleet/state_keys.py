"""The key under which the record keeps a state: the same from every clone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from planwave.record.clones import BY_FOLDER, Clone
from planwave.specs.module import ParsedModule, StateLocation
from planwave.states.address import StateAddress, identity_of, told_apart
from planwave.states.backends import STATE_BACKENDS
from planwave.workspace import TofuSpec, Workspace


def key_at(location: StateLocation, address: StateAddress) -> str | None:
    """The identity that a module would have with these settings written out, if they tell the whole address."""
    kind = STATE_BACKENDS.get(location.backend)
    if {"hostname", *((kind and kind.identity) or ())}.isdisjoint(location.computed):
        return address.as_written if kind else address.identity
    return None


def give_keys(
    workspaces: dict[str, Workspace], found: Mapping[str, str | None], modules: Mapping[str, ParsedModule], clone: Clone
) -> None:
    """`found` has those that `key_at` gave. One that two workspaces have is of no use to either."""
    holders = Counter(found.get(name) or each.identity for name, each in workspaces.items())
    for name, workspace in workspaces.items():
        if workspace.identity.startswith(BY_FOLDER):
            key = found.get(name)
            key = key if key and holders[key] == 1 else _by_folder(workspace, modules.get(name), clone)
            workspaces[name] = replace(workspace, record_key=key, folder_key=clone.key_of(workspace.identity))


def _by_folder(workspace: Workspace, module: ParsedModule | None, clone: Clone) -> str:
    spec, identity = workspace.spec, workspace.identity
    if module and isinstance(spec, TofuSpec) and spec.var_files and not spec.unit:  # whose paths are in the identity
        spec = replace(spec, var_files=tuple(Path(clone.name_of(file)) for file in spec.var_files))
        identity = told_apart(identity_of(module, spec, {**workspace.vars, **workspace.inputs}), spec)
    return clone.key_of(identity)
