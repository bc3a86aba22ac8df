"""Generates the stacks of a fleet, nested ones included, and remembers which unit came from which."""

import asyncio
import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.load import Fleet
from planwave.modules.fetched import may_move, module_name
from planwave.record.rollouts import own_journals
from planwave.specs.module import LOCK_FILE
from planwave.specs.unit import CONFIG_FILES, STACK_FILE, STACK_FOLDER, VALUES_FILE, Generation
from planwave.system.concurrency import all_of
from planwave.terragrunt.config.paths import ConfigUses
from planwave.terragrunt.config.scope import scopes_of
from planwave.terragrunt.listing.asking import Terragrunt
from planwave.terragrunt.listing.stack_files import MANIFEST, FreshFolder, bring_up_to_date, differences, files_in
from planwave.terragrunt.listing.stacks import Component, components_of, generate
from planwave.terragrunt.listing.units import is_filtered_out

_DEEPEST = 32


class Stacks:
    def __init__(self, fleet: Fleet) -> None:
        self.units: dict[Path, Generation] = {}
        self.generated: dict[Path, tuple[Terragrunt, list[Component]]] = {}  # by the stack's folder
        self.templates: set[Path] = set()
        self._fleet = fleet
        self._folders: set[Path] = set()  # that hold a file which was generated now

    def units_in(self, stack: Path) -> set[Path]:
        return {folder for folder, generation in self.units.items() if stack in generation.stacks}

    def is_template(self, folder: Path) -> bool:
        return not self.templates.isdisjoint((folder, *folder.parents)) and folder not in self._folders

    def is_left_over(self, folder: Path) -> bool:
        """A stack file generated it once, and no longer does."""
        return comes_from_a_stack(folder) and folder not in self._folders

    async def generate(self, stacks: Mapping[Path, bool], terragrunt: Terragrunt) -> None:
        """One that another uses as a template is passed over, unless it is True here."""

        async def evaluated(stack: Path) -> list[Component] | BadInput | None:
            known = self.generated.get(stack)
            try:
                if await is_filtered_out(stack, self._fleet.root, terragrunt):
                    return None
                return known[1] if known and known[0] is terragrunt else await components_of(stack, terragrunt)
            except BadInput as error:
                return error

        found = dict(zip(stacks, await all_of(map(evaluated, stacks)), strict=True))
        sound = {stack: each for stack, each in found.items() if isinstance(each, list)}
        self.templates |= {each.template for components in sound.values() for each in components if each.template}
        wanted = [stack for stack in stacks if stacks[stack] or not self.is_template(stack)]
        await all_of(
            self._generate(stack, sound[stack], Generation(), terragrunt) for stack in wanted if stack in sound
        )
        for stack, error in found.items():
            if isinstance(error, BadInput) and (stacks[stack] or not self.is_template(stack)):
                raise error

    async def _generate(self, stack: Path, components: list[Component], outer: Generation, program: Terragrunt) -> None:
        if stack in self.generated:
            if self.generated[stack][0] is not program and self.generated[stack][1] != components:
                raise BadInput(
                    f"{stack / STACK_FILE}: it gives other units for each of two entries, but they have one folder. "
                    "Give those entries the same `env` and `workspace`, or each a stack file of its own."
                )
            return
        if len(outer.stacks) > _DEEPEST:
            raise BadInput(f"{outer.stacks[0] / STACK_FILE}: its stacks nest without end. Correct their `source`.")
        self.generated[stack] = program, components
        self.templates |= {each.template for each in components if each.template}
        fresh = await generate(stack, components, program)
        await asyncio.to_thread(self._write, stack, fresh)
        reads = outer.reads | await asyncio.to_thread(_read_by, stack, program.env)
        nested: dict[Path, Generation] = {}
        for component in components:
            files = tuple(files_in(component.folder, fresh[component.folder]))
            templates = (*outer.templates, *filter(None, [component.template]))
            is_moving = component.template is None and may_move(component.source)
            moving = (*outer.moving, *[module_name(component.source)] * is_moving)
            generation = Generation((*outer.stacks, stack), templates, moving, (*outer.files, *files), reads)
            self._folders |= {file.parent for file in files}
            self.units |= {file.parent: generation for file in files if file.name in CONFIG_FILES}
            nested |= {file.parent: generation for file in files if file.name == STACK_FILE}

        async def generate_nested(folder: Path, around: Generation) -> None:
            if await is_filtered_out(folder, self._fleet.root, program):
                return
            inner = await components_of(folder, program, around.templates[-1] if around.templates else None)
            # What these say shows in the files of the units that they concern.
            others = tuple(file for file in around.files if file not in (folder / STACK_FILE, folder / VALUES_FILE))
            await self._generate(folder, inner, replace(around, files=others), program)

        await all_of(generate_nested(*each) for each in nested.items())

    def _write(self, stack: Path, fresh: Mapping[Path, FreshFolder]) -> None:
        stale = {folder: [path for path, _ in differences(folder, files)] for folder, files in fresh.items()}
        in_use = {folder: rollout for folder in fresh if stale[folder] and (rollout := self._rollout_in(folder))}
        for folder, rollout in in_use.items():
            # `init` may have added to a lock file.
            if paths := [path for path in stale[folder] if path.name != LOCK_FILE]:
                raise BadInput(
                    f"{stack / STACK_FILE} now gives another {os.path.relpath(paths[0], stack)}, but rollout {rollout} "
                    f"is running there. Let it finish, run `planwave cancel {rollout}`, or work in another clone."
                )
        for folder in fresh.keys() - in_use.keys():
            bring_up_to_date(folder, fresh[folder])

    def _rollout_in(self, folder: Path) -> str | None:
        return next((rollout for unit, rollout in self._running if unit.is_relative_to(folder)), None)

    @cached_property
    def _running(self) -> Sequence[tuple[Path, str]]:
        found = []
        for journal in own_journals(self._fleet.home):
            with suppress(RecordError):
                entries = journal.header().workspaces if journal.is_alive else ()
                found += [(entry.folder, journal.id) for entry in entries if entry.folder]
        return found


def _read_by(stack: Path, env: Mapping[str, str]) -> set[str]:
    uses = ConfigUses()
    own, *others = scopes_of([stack / STACK_FILE], (), env)
    for scope in (own, *others):
        uses.add_file(scope)
    return uses.reads | {glob.escape(str(scope.file)) for scope in others}


def comes_from_a_stack(folder: Path) -> bool:
    """Generated units that have lost their stack file and lie in an ordinary folder are ordinary units."""
    return STACK_FOLDER in folder.parts or (
        os.path.lexists(folder / MANIFEST) and any(os.path.lexists(parent / STACK_FILE) for parent in folder.parents)
    )
