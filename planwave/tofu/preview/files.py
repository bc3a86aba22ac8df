"""The files that stand in for a module's own, in the copy from which it is planned.

A `terraform_remote_state` is pointed at a state with the outputs that are known. Each reference to a value that is not
known becomes one to a local, of which the engine knows only as much as the upstream's plan does.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planwave.engine_output.values import hcl_literal
from planwave.engine_output.withholding import without_keys
from planwave.errors import RunEnded
from planwave.hcl.rewriting import rewrite
from planwave.modules.config_file import Arguments, code_files, read_definitions
from planwave.modules.fetched import module_records
from planwave.plan.foresight import ForeseenState, Foresight
from planwave.system.files import file_name_for, write_private
from planwave.tofu.preview.spelling import NOT_KNOWN, as_expression, as_state
from planwave.tofu.preview.tracing import UNREADABLE, refuse_a_pending_provider, unreadable
from planwave.tofu.target import Target
from planwave.vocabulary import UnresolvedKind

_LOCALS, _OVERRIDE = "~preview.tf", "~preview_override.tf"  # the engine merges override files in the order of names
_DATA_SOURCE = re.compile(
    r"(?P<calls>.*?)data\.terraform_remote_state\.(?P<name>[\w-]+)(?:\[(?P<key>.*)\])?", re.DOTALL
)

_Instances = Mapping[str | None, ForeseenState]  # by the instance's key; under None, for all of them


@dataclass
class _Edits:
    """To one module."""

    values: dict[tuple[str, ...], str] = field(default_factory=dict)  # by the reference that each stands in for
    overrides: list[str] = field(default_factory=list)

    def files_in(self, folder: Path) -> Iterator[tuple[Path, bytes]]:
        yield folder / _OVERRIDE, "".join(self.overrides).encode()
        names = {reference: f"planwave_{reference[0]}_{reference[-1]}" for reference in self.values}
        assignments = "".join(f"  {names[reference]} = {value}\n" for reference, value in self.values.items())
        yield folder / _LOCALS, f"locals {{\n{assignments}}}\n".encode()
        replacements = {reference: f"local.{name}" for reference, name in names.items()}
        variables = [reference[1] for reference in names if reference[0] == "var"]
        for file in {*code_files(folder), *code_files(folder, tofu_files=False)} if names else ():
            content, is_json = file.read_bytes(), file.suffix == ".json"
            if is_json or any(reference[-1].encode() in content for reference in names):
                yield file, rewrite(content, replacements, variables, is_json=is_json)


def foreseeing_files(target: Target, foresight: Foresight) -> dict[Path, bytes]:
    """After `init`: by the real path that each stands in for. Raises `RunEnded` if there can be no honest preview."""
    if foresight.awaits:
        refuse_a_pending_provider(target, foresight)
    edits = defaultdict[Path, _Edits](_Edits)
    try:
        for name, pending in foresight.variables.items():
            declared, root = target.module.variables[name], edits[target.spec.path.resolve()]
            value = as_expression(pending.value, declared.type)
            root.values["var", name] = f"sensitive({value})" if declared.sensitive else value
            root.overrides.append(f'variable "{name}" {{\n  nullable = true\n}}\n')
        for (folder, name), instances in _blocks_to_replace(target, foresight).items():
            block = read_definitions(folder).state_sources[f"data.terraform_remote_state.{name}"]
            edits[folder].overrides.append(_redirection(name, block, instances, target.run_dir.inputs / "foreseen"))
            if any(state.pending != {} for state in instances.values()):
                edits[folder].values["data", "terraform_remote_state", name] = _with_pending(name, block, instances)
        return {path: content for folder, each in edits.items() for path, content in each.files_in(folder)}
    except UNREADABLE:
        raise unreadable() from None


def _blocks_to_replace(target: Target, foresight: Foresight) -> dict[tuple[Path, str], _Instances]:
    """By the module's folder and the block's name. All calls of a module share its code."""
    folders = {key: Path(each["Dir"]) for key, each in module_records(target.engine_data).items()}
    reads: list[tuple[str, ForeseenState | None]] = [
        (at, each) for each in foresight.states for at in each.data_sources
    ]
    reads += [(each.what, None) for each in target.given.workspace.unresolved if each.kind is UnresolvedKind.OUTSIDE]
    found = defaultdict[tuple[Path, str], list[tuple[str | None, ForeseenState | None]]](list)
    for address, state in reads:
        if match := _DATA_SOURCE.fullmatch(address):
            calls = ".".join(without_keys(match["calls"]).split(".")[1::2])
            key = None if match["key"] in (None, "*") else str(json.loads(match["key"]))
            if (folder := folders[calls] if calls else Path()).is_absolute() and state and state.is_changed:
                raise RunEnded(f"the module that holds {address} is fetched, or lies behind a link")
            found[(target.spec.path / folder).resolve(), match["name"]].append((key, state))
    return {
        block: _by_key(block[1], instances)
        for block, instances in found.items()
        if any(state and state.is_changed for _, state in instances)
    }


def _by_key(name: str, instances: list[tuple[str | None, ForeseenState | None]]) -> _Instances:
    by_key = {key: state for key, state in instances if state}
    if len({state and state.upstream for _, state in instances}) == 1:
        return {None: next(iter(by_key.values()))}
    if None in by_key or any(state is None or by_key[key] is not state for key, state in instances):
        raise RunEnded(f"planwave cannot tell which instance of data.terraform_remote_state.{name} reads which state")
    return by_key


def _redirection(name: str, block: Arguments, instances: _Instances, folder: Path) -> str:
    paths = {}
    for key, state in instances.items():
        write_private(path := folder / file_name_for(state.upstream), as_state(state.outputs or {}).encode())
        paths[key] = hcl_literal(str(path))
    chosen = _chosen(paths, "count.index" if "count" in block else "each.key")
    arguments = f'  backend = "local"\n  workspace = null\n  config = {{ path = {chosen} }}\n'
    return f'data "terraform_remote_state" "{name}" {{\n{arguments}}}\n'


def _with_pending(name: str, block: Arguments, instances: _Instances) -> str:
    def outputs_of(state: ForeseenState) -> str:
        if state.pending is None:
            return NOT_KNOWN
        pairs = (f"{hcl_literal(output)} = {as_expression(each)}" for output, each in state.pending.items())
        return f"merge(read.outputs, {{{', '.join(pairs)}}})"

    address, outputs = f"data.terraform_remote_state.{name}", {key: outputs_of(each) for key, each in instances.items()}
    instance = f"merge(read, {{ outputs = {_chosen(outputs, 'key')} }})"
    if "for_each" in block:
        return f"{{ for key, read in {address} : key => {instance} }}"
    if "count" in block:
        return f"[for key, read in {address} : {instance}]"
    return f"[for read in [{address}] : {instance}][0]"


def _chosen(expressions: Mapping[str | None, str], key: str) -> str:
    if None in expressions:
        return expressions[None]
    return f"{{{', '.join(f'{hcl_literal(each)} = {text}' for each, text in expressions.items())}}}[{key}]"
