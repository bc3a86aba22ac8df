"""Which stack files and units a `terragrunt` entry covers, and why it passes the others over."""

import os
from collections.abc import Iterable
from pathlib import Path

from planwave.fleet.sources.discovery import is_in_examples
from planwave.fleet.sources.folders import find_folders
from planwave.fleet.sources.member import SourceContext
from planwave.fleet.sources.stacks import Stacks, comes_from_a_stack
from planwave.fleet_file.schema import TerragruntEntry
from planwave.specs.unit import CONFIG_FILES, STACK_FILE, VERSION_FILE
from planwave.states.unit_cache import cached_files
from planwave.system.files import real_path
from planwave.terragrunt.config import search
from planwave.terragrunt.config.files import at
from planwave.terragrunt.config.scope import ConfigScope
from planwave.vocabulary import UnresolvedKind
from planwave.workspace import Unresolved

_EXAMPLE = "an example, a test or a fixture"
_NOT_GENERATED = "it was not evaluated, so its units are listed only as far as they were generated before"
_LEFT_OVER = (
    "no stack file generates it any more, so it is left out, with its state and its resources. "
    "To destroy them, run `terragrunt destroy` there; then delete the folder"
)


def stacks_on_the_way(entry: TerragruntEntry, stacks: Stacks, context: SourceContext) -> dict[Path, bool]:
    """Those whose units the entry may match. True for one that it names, which is then taken for no template."""
    root, parts = context.fleet.root, Path(entry.terragrunt).parts
    patterns = [str(Path(*parts[:length])) for length in range(len(parts) + 1)]
    found = {folder for pattern in patterns for folder in _folders_with(root, pattern, [STACK_FILE])}
    if comes_from_a_stack(root):
        found |= {parent for parent in root.parents if (parent / STACK_FILE).is_file()}
    paths = {
        real_path(folder): os.path.relpath(folder, root) for folder in sorted(found) if not comes_from_a_stack(folder)
    }
    paths = {folder: path for folder, path in paths.items() if not is_in_examples(path, entry.terragrunt)}
    context.unit_modules.update(paths)
    for folder in paths:
        scope = ConfigScope(folder / STACK_FILE, folder, folder)
        sources = (source for kind in ("unit", "stack") for source in at(scope.body, kind, "*", "source"))
        stacks.templates.update(filter(None, map(scope.path_to, sources)))
    named = real_path(root / entry.terragrunt)
    wanted = {
        folder: folder == named
        for folder, path in paths.items()
        if not entry.excludes(path) and (folder == named or not stacks.is_template(folder))
    }
    if not context.evaluates_units:
        context.notes.extend(
            Unresolved(paths[each], STACK_FILE, _NOT_GENERATED, UnresolvedKind.UNREAD) for each in wanted
        )
    return wanted


def units_of(index: int, entry: TerragruntEntry, stacks: Stacks, context: SourceContext) -> dict[Path, str]:
    """The paths of the entry's units from the fleet's folder, by their real paths. A stack stands for its units."""
    fleet, root = context.fleet, context.fleet.root
    folders = _folders_with(root, entry.terragrunt, [*CONFIG_FILES, STACK_FILE])
    stack_folders = [folder for folder in folders if (folder / STACK_FILE).exists()]
    for stack in stack_folders:
        folders += [stack / unit.relative_to(real_path(stack)) for unit in stacks.units_in(real_path(stack))]
    units = search.units_among(sorted(set(folders)))
    wanted, named = {}, real_path(root / entry.terragrunt)
    for folder in units:
        real, path = real_path(folder), os.path.relpath(folder, root)
        around = [os.path.relpath(each, root) for each in folder.parents if os.path.lexists(each / STACK_FILE)]
        if is_in_examples(path, entry.terragrunt):
            context.passed_over[path] = _EXAMPLE
            continue
        context.unit_modules.add(real)
        if any(entry.excludes(each) for each in (path, *(around if comes_from_a_stack(real) else ()))):
            pass
        elif stacks.is_template(real) and real != named and not any(cached_files(real, "terraform.tfstate")):
            context.passed_over[path] = "a template of a Terragrunt stack"
        elif context.evaluates_units and stacks.is_left_over(real):
            context.notes.append(Unresolved(path, "its configuration", _LEFT_OVER, UnresolvedKind.OUTSIDE))
        else:
            wanted[real] = path
            continue
        context.unit_modules.update(search.likely_sources([folder]))
    if (
        fleet.document
        and not stack_folders
        and all(os.path.relpath(each, root) in context.passed_over for each in units)
    ):
        context.problems.add(
            f"{fleet.where('workspaces', index)}: no unit matches {entry.terragrunt!r}. "
            f"A unit is a folder with a terragrunt.hcl, or comes from a {STACK_FILE}"
        )
    return wanted


def _folders_with(root: Path, pattern: str, names: Iterable[str]) -> list[Path]:
    """Also hidden ones, as `run --all` finds them, but not the copies in a `download_dir`."""
    folders = find_folders(root, pattern, lambda found: not set(names).isdisjoint(found), hidden=True)
    return [each for each in folders if not any(os.path.lexists(top / VERSION_FILE) for top in (each, *each.parents))]
