"""What a fleet file says that reaches nothing: a variable, a pattern, a tag or a default. It is surely misspelt."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet_file.load import Fleet
from planwave.fleet_file.policies import Policy
from planwave.fleet_file.schema import FolderPattern, HcpEntry, HcpSelector
from planwave.fleet_file.yaml_reader import line_of
from planwave.hcp.upload.layout import CannotUpload, layout_of
from planwave.model.matching import is_named, labels_of, matches, name_matches
from planwave.options import WaveSelection
from planwave.specs.module import ParsedModule
from planwave.terragrunt.remote_source import address_of
from planwave.wording.suggestions import did_you_mean, nearly
from planwave.workspace import TofuSpec, Workspace

_Path = tuple[str | int, ...]


class Slip(NamedTuple):
    message: str
    workspaces: Collection[str] | None = None  # those that it concerns; None for all


def find_slips(
    context: SourceContext, members: Mapping[str, Member], workspaces: Mapping[str, Workspace]
) -> list[Slip]:
    fleet = context.fleet
    if not fleet.document:
        return []
    return [
        *_variables(context, members, workspaces),
        *_patterns(context, workspaces),
        *_watched(fleet, members),
        *_selections(fleet, list(workspaces.values())),
        *_defaults(fleet),
    ]


def unmatched_excludes(patterns: Iterable[str], workspaces: Mapping[str, Workspace]) -> Iterator[str]:
    for pattern in patterns:
        if not any(is_named(workspace, pattern) for workspace in workspaces.values()):
            yield f"--exclude {pattern!r} matches no workspace; {_fix(pattern, workspaces)}"


def variables_for_one_module(fleet: Fleet, members: Mapping[str, Member]) -> dict[str, list[str]]:
    """By unit, those that go only to its remote module, which cannot be read before it runs."""
    found = defaultdict(list)
    for (_, variable), names in _receivers(fleet, members).items():
        sources = {_remote_source(members[name].workspace) for name in names}
        for name in names if len(sources) == 1 and None not in sources else ():
            found[name].append(variable)
    return found


def _written_at(fleet: Fleet, *path: str | int) -> tuple[int, int]:
    """The same for all the entries that an anchor or a matrix gives it to."""
    line = line_of(fleet.document, path)
    return int(line), getattr(line, "column", 0)


def _fix(word: str, known: Iterable[str]) -> str:
    return did_you_mean(word, known) or "correct it or remove it"


def _receivers(fleet: Fleet, members: Mapping[str, Member]) -> dict[tuple[tuple[int, int], str], list[str]]:
    found = {(_written_at(fleet, "defaults", "vars", each), each): list(members) for each in fleet.defaults.vars}
    for name, member in members.items():
        for each in fleet.entries[member.index].vars:
            found.setdefault((_written_at(fleet, "workspaces", member.index, "vars", each), each), []).append(name)
    return found


def _variables(
    context: SourceContext, members: Mapping[str, Member], workspaces: Mapping[str, Workspace]
) -> Iterator[Slip]:
    modules_of = cache(lambda name: _modules_of(members[name], context))
    for ((line, _), variable), names in _receivers(context.fleet, members).items():
        if any(_is_declared(members[name].workspace, modules_of(name), variable) for name in names):
            continue
        declared = {(name, each) for name in names for module in modules_of(name) for each in module.variables}
        unread = [name for name in names if not modules_of(name) or any(each.problems for each in modules_of(name))]
        start = f"{context.fleet.location}:{line}: `vars` sets {variable!r}, which no module"
        if not unread:
            yield Slip(f"{start} that it goes to declares; {_fix(variable, {each for _, each in declared})}", names)
            continue
        # Code that cannot be read may declare any name, but hardly one so like a name that is left without a value.
        unset = {each for name, each in declared if each not in (*workspaces[name].vars, *workspaces[name].inputs)}
        if meant := nearly(variable, unset):
            advice = f"did you mean {meant!r}? If it is for {unread[0]}, move it to that workspace's own entry"
            yield Slip(f"{start} that can be read declares; {advice}", names)


def _modules_of(member: Member, context: SourceContext) -> list[ParsedModule]:
    """Empty if its code is not on this machine."""
    workspace = member.workspace
    if workspace.unit and workspace.unit.rendered and workspace.folder and not _remote_source(workspace):
        return [context.parse(folder) for folder in (workspace.unit.rendered.source, workspace.folder) if folder]
    if workspace.upload:
        with suppress(CannotUpload):
            layout = layout_of(workspace.upload)
            return [context.parse(layout.top / layout.module)]
    return [member.module] if member.module else []


def _remote_source(workspace: Workspace) -> str | None:
    return address_of(workspace.unit.rendered if workspace.unit else None)


def _is_declared(workspace: Workspace, modules: list[ParsedModule], variable: str) -> bool:
    if any(variable in module.variables for module in modules):
        return True
    generated = workspace.unit and workspace.unit.rendered and workspace.unit.rendered.document.get("generate")
    return bool(generated and re.search(rf"\bvariable\W+{re.escape(variable)}(?![\w-])", json.dumps(generated)))


def _patterns(context: SourceContext, workspaces: Mapping[str, Workspace]) -> Iterator[Slip]:
    fleet = context.fleet
    paths = {
        *context.found,
        *context.passed_over,
        *(label for each in workspaces.values() for label in labels_of(each)),
    }
    paths |= {os.path.relpath(folder, fleet.root) for folder in context.unit_modules}

    @cache
    def is_used(pattern: str, name: str) -> bool:
        labels = (label for path in paths for label in (path, name.replace("{path}", path)))
        is_linked = os.path.isfile(fleet.root / pattern / "terragrunt.hcl")  # noqa: PTH113 (Path.is_file may raise)
        return is_linked or any(name_matches(label, pattern.replace("{path}", "*")) for label in labels)

    written: defaultdict[tuple[int, int], dict[tuple[str, str], str]] = defaultdict(dict)
    for index, entry in enumerate(fleet.entries):
        lists: dict[_Path, tuple[str, ...]] = {}
        if isinstance(entry, FolderPattern):
            lists = {("exclude",): entry.exclude}
        elif isinstance(entry, HcpEntry) and isinstance(entry.hcp, HcpSelector):
            lists = {("hcp", "select"): entry.hcp.select, ("hcp", "exclude"): entry.hcp.exclude}
        for path, patterns in lists.items():
            for position, pattern in enumerate(patterns):
                place = _written_at(fleet, "workspaces", index, *path, position)
                written[place][pattern, getattr(entry, "name", None) or "{path}"] = str(path[-1])
    for (line, _), uses in written.items():
        if not any(is_used(*use) for use in uses):
            (pattern, _name), key = next(iter(uses.items()))
            yield Slip(
                f"{fleet.location}:{line}: `{key}` has {pattern!r}, which matches nothing; {_fix(pattern, paths)}"
            )


def _watched(fleet: Fleet, members: Mapping[str, Member]) -> Iterator[Slip]:
    written: defaultdict[tuple[int, int], dict[str, str]] = defaultdict(dict)
    for name, member in members.items():
        if isinstance(spec := member.workspace.spec, TofuSpec):
            for position, pattern in enumerate(spec.watch):
                own = position - len(fleet.defaults.watch)
                path = ("defaults", "watch", position) if own < 0 else ("workspaces", member.index, "watch", own)
                if pattern not in spec.generates:
                    written[_written_at(fleet, *path)][name] = pattern
    for (line, _), patterns in written.items():
        found = (glob.iglob(each, recursive=True, include_hidden=True) for each in set(patterns.values()))  # noqa: PTH207
        if not any(map(any, found)):
            pattern = os.path.relpath(next(iter(patterns.values())), fleet.root)
            problem = f"`watch` has {pattern!r}, which matches no file; paths are relative to the fleet file"
            yield Slip(f"{fleet.location}:{line}: {problem}", patterns)


def _selections(fleet: Fleet, workspaces: list[Workspace]) -> Iterator[Slip]:
    selections: dict[_Path, WaveSelection | Policy] = {("policies", at): each for at, each in enumerate(fleet.policies)}
    selections |= {
        ("rollout", "waves", at): each for at, each in enumerate(fleet.rollout.waves) if isinstance(each, WaveSelection)
    }
    names, tags = [each.name for each in workspaces], {tag for each in workspaces for tag in each.tags}
    for path, chosen in selections.items():
        what = f"the policy {chosen.name!r}" if isinstance(chosen, Policy) else f"wave {int(path[-1]) + 1}"
        problems = [
            f"has the tag {tag!r}, which no workspace has; {_fix(tag, tags)}" for tag in chosen.tags if tag not in tags
        ]
        problems += [
            f"has {pattern!r}, which matches no workspace; {_fix(pattern, names)}"
            for pattern in (*chosen.select, *chosen.exclude)
            if not any(is_named(each, pattern) for each in workspaces)
        ]
        if not (
            problems
            or any(matches(each, select=chosen.select, exclude=chosen.exclude, tags=chosen.tags) for each in workspaces)
        ):
            problems = ["applies to no workspace, as one must have all of its `tags`; correct it or remove it"]
        yield from (Slip(f"{fleet.where(*path)}: {what} {problem}") for problem in problems)


def _defaults(fleet: Fleet) -> Iterator[Slip]:
    kinds = {type(entry) for entry in fleet.entries}
    for key in sorted(fleet.defaults.model_fields_set):
        if not any(key in kind.model_fields for kind in kinds):
            named = " or ".join(sorted(f"`{kind.kind}`" for kind in kinds))
            yield Slip(
                f"{fleet.where('defaults', key)}: {key!r} does not go with {named}, so nothing gets it; remove it"
            )
