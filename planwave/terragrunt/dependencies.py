"""Judges the outputs that Terragrunt fetched for a unit, before the engine may run."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from planwave.errors import RunEnded
from planwave.hcl.values import UNKNOWN, is_known
from planwave.specs.unit import AUTOINCLUDE_FILE, CACHE_FOLDER, STACK_FILE, RenderedUnit, UnitSpec
from planwave.terragrunt.call import OutputsSeen
from planwave.terragrunt.config.by_command import CommandUse
from planwave.terragrunt.config.files import at, configurations_among, in_files, members
from planwave.terragrunt.config.mocks import MockSettings, Values, missing_outputs, mock_in_use
from planwave.terragrunt.config.references import Keys, dependency_references
from planwave.terragrunt.config.rendering import unit_folder
from planwave.terragrunt.config.scope import ConfigScope, scopes_of
from planwave.vocabulary import Outcome, Outputs

Ask = Callable[[Path], Awaitable[Outputs]]


class OutputsLacking(RunEnded):
    """The unit needs an output that does not exist."""

    def __init__(self, what: str, *, has_mock: bool) -> None:
        refusal = (
            "Terragrunt would use a mock, which planwave never applies"
            if has_mock
            else "Terragrunt cannot do without it"
        )
        super().__init__(f"It needs {what}. {refusal}: apply the dependency first, or change the configuration.")
        self.what = what

    def deferred(self) -> RunEnded:
        return RunEnded(f"waits on {self.what}", outcome=Outcome.DEFERRED)


@dataclass(frozen=True, repr=False)
class Fetched:
    """What one call of Terragrunt got of each dependency, and which parts of that the unit uses."""

    unit: UnitSpec
    blocks: Sequence[tuple[MockSettings, Values | None]]
    references: Collection[Keys]

    def mocks_given(self, command: str) -> OutputsLacking | None:
        found = []
        for block, real in self.blocks:
            reads = [keys[2:] for keys in self.references if keys[:2] == (block.name, "outputs")[: len(keys)]]
            upstream = self.unit.name_of(block.folder) if block.folder else block.name
            found.append(mock_in_use(block, real, reads, command, upstream))
        return OutputsLacking(", ".join(dict.fromkeys(filter(None, found))), has_mock=True) if any(found) else None


async def fetched_for(
    unit: UnitSpec,
    rendered: RenderedUnit,
    seen: Sequence[OutputsSeen],
    variables: Collection[str] | None,
    env: Mapping[str, str],
    ask: Ask,
) -> Fetched:
    """`ask` reads a dependency's outputs anew, for when a shared download folder hides whose were fetched."""
    by_command = CommandUse.of(unit)
    settled = {
        name: value for name, value in (rendered.document.get("locals") or {}).items() if name not in by_command.locals
    }
    if in_files(configurations_among(unit.read_files), "dependency"):
        settled = {}  # they may have been rendered with mocks
    scopes = scopes_of(unit.config_files, unit.read_files, env, settled)
    known = blocks_in(unit, rendered, scopes)
    others = [each for each in seen if not any(_is_of(each, block.folder) for block in known)]
    blocks: list[tuple[MockSettings, Values | None]] = []
    for block in known:
        if block.folder is None:
            blocks += [(block, _values(each.outputs)) for each in others or seen] or [(block, None)]
        elif (real := _outputs_of(block.folder, seen)) is not None or block.skips_outputs or block.is_enabled is False:
            blocks.append((block, real))
        elif all(CACHE_FOLDER in each.folder.parts for each in others):
            blocks.append((block, None))
        elif block.merge_strategy != "no_merge" or not all(each.outputs for each in others):
            blocks.append((block, _values(await ask(block.folder))))

    def exists(keys: Keys) -> bool:
        value: Any = {block.name: {"outputs": real} for block, real in blocks if real and not block.skips_outputs}
        return all(isinstance(value, dict) and (value := value.get(key, UNKNOWN)) is not UNKNOWN for key in keys)

    references = dependency_references(scopes, variables, exists)
    for name in {keys[0] for keys in references if keys[1:2] == ("outputs",)} - {block.name for block in known}:
        # Its file was not found, so it may be any of the others, with any mocks.
        unknown = MockSettings(name, None, merge_strategy="shallow")
        blocks += [(unknown, _values(each.outputs)) for each in others]
    return Fetched(unit, blocks, references)


def blocks_in(unit: UnitSpec, rendered: RenderedUnit, scopes: Sequence[ConfigScope]) -> list[MockSettings]:
    known = list(_rendered_blocks(unit, rendered, CommandUse.of(unit)))
    merged, count = {block.name for block in known}, len(unit.config_files)
    included = [scope for scope in scopes[1:count] if scope.file.name != AUTOINCLUDE_FILE]
    return [
        *known,
        *(each for each in _read_blocks(included) if each.name not in merged),
        *_read_blocks(scopes[count:]),
    ]


def refuse_missing(unit: UnitSpec, seen: Sequence[OutputsSeen], error: str) -> None:
    """For a Terragrunt that failed with this error before it came to the engine."""
    reads = {block.folder: block.reads for block in (unit.rendered.dependencies if unit.rendered else ())}
    answers = [(_unit_of(each.folder), _values(each.outputs)) for each in seen if each.outputs is not None]
    for direct in (True, False):
        missing = [
            missing_outputs(reads.get(folder), real, unit.name_of(folder), error)
            for folder, real in answers
            if (folder in reads) == direct
        ]
        if any(missing):
            raise OutputsLacking(", ".join(dict.fromkeys(filter(None, missing))), has_mock=False)


def outputs_by_unit(seen: Sequence[OutputsSeen]) -> dict[Path, Outputs]:
    return {_unit_of(each.folder): each.outputs for each in seen if each.outputs is not None}


def _rendered_blocks(unit: UnitSpec, rendered: RenderedUnit, by_command: CommandUse) -> Iterator[MockSettings]:
    for name, block in (rendered.document.get("dependency") or {}).items():
        settings = {**block, "skip_outputs": block.get("skip")}
        for written in in_files(unit.config_files, "dependency", name):
            settings |= {key: UNKNOWN for key, value in members(written) if by_command.decides(value)}
        yield _settings(name, settings, unit.config_files[0].parent)


def _read_blocks(scopes: Sequence[ConfigScope]) -> Iterator[MockSettings]:
    """Terragrunt renders none of a file that is read with `read_terragrunt_config`, or included with `no_merge`."""
    for scope in scopes:
        for name, block in (member for blocks in at(scope.body, "dependency") for member in members(blocks)):
            yield _settings(name, {key: scope.evaluate(value) for key, value in members(block)}, scope.folder)


def _settings(name: str, block: Mapping[str, Any], folder: Path) -> MockSettings:
    path, mocks = block.get("config_path"), block.get("mock_outputs") or {}
    commands, enabled = block.get("mock_outputs_allowed_terraform_commands") or [], block.get("enabled")
    strategy = block.get("mock_outputs_merge_strategy_with_state")
    settings = MockSettings(
        name,
        unit_folder(folder / path) if isinstance(path, str) else None,
        mocks if isinstance(mocks, dict) else None,
        is_enabled=None if enabled is UNKNOWN else enabled is not False,
        skips_outputs=None if block.get("skip_outputs") is UNKNOWN else bool(block.get("skip_outputs")),
        merge_strategy=str(strategy or ("shallow" if block.get("mock_outputs_merge_with_state") else "no_merge")),
        commands=commands if is_known(commands) else (),
    )
    may_hide_keys = settings.merge_strategy not in ("no_merge", "shallow") and not is_known(mocks)
    return replace(settings, mocks=None) if may_hide_keys else settings


def _outputs_of(folder: Path, seen: Sequence[OutputsSeen]) -> Values | None:
    """A stack's are nested by unit."""
    found = {_unit_of(each.folder).name: _values(each.outputs) for each in seen if _is_of(each, folder)}
    if found and (folder / STACK_FILE).exists():
        return {name: outputs for name, outputs in found.items() if outputs}
    return next(iter(found.values()), None)


def _is_of(seen: OutputsSeen, folder: Path | None) -> bool:
    if folder and (folder / STACK_FILE).exists():
        return seen.folder.is_relative_to(folder)
    return _unit_of(seen.folder) == folder


def _unit_of(working_folder: Path) -> Path:
    return next((parent.parent for parent in working_folder.parents if parent.name == CACHE_FOLDER), working_folder)


def _values(outputs: Outputs | None) -> Values:
    """Terragrunt takes some failures to read a state for its absence."""
    return {name: output.value for name, output in (outputs or {}).items()}
