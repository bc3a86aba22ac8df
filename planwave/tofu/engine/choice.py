"""Each workspace's engine: flags beat its entry, that beats the fleet, and that beats the module's own files."""

import os
from collections.abc import Mapping
from pathlib import Path

from planwave.environment.variables import engine_environment
from planwave.errors import BadInput
from planwave.options import Overrides
from planwave.specs.backend_settings import EngineSettings
from planwave.specs.module import ParsedModule
from planwave.tofu.engine.features import TITLES, EngineName, Version
from planwave.tofu.engine.program import Engine, EngineProgram, EngineRelease, select_engine, with_overrides
from planwave.tofu.engine.required_version import requirements_of, unmet_requirements
from planwave.tofu.engine.version import identify
from planwave.tofu.engine.version_files import VersionFile, engine_named_by, version_file_notes, version_file_of
from planwave.workspace import TofuSpec

_Choice = EngineProgram | EngineRelease


class UnmetRequirement(BadInput):
    """The engine works, but not for this module."""


class EngineChooser:
    """Remembers its answers, so that one rollout keeps to them."""

    def __init__(
        self, fleet: EngineSettings, overrides: Overrides, home: Path, secret_env: Mapping[str, str] | None = None
    ) -> None:
        self._fleet, self._overrides, self._home, self._secret_env = fleet, overrides, home, secret_env or {}
        self.programs: dict[tuple[Path, EngineSettings], EngineProgram] = {}
        self._by_file: dict[tuple[VersionFile, Path | None], _Choice] = {}
        self._engines: dict[tuple[EngineProgram, Path, frozenset[tuple[str, str]], int], Engine] = {}
        self._first_answers: dict[EngineProgram, Engine] = {}

    def settings_for(self, spec: TofuSpec) -> EngineSettings:
        return with_overrides(spec.engine or self._fleet, self._overrides)

    def notes_on(self, spec: TofuSpec) -> list[str]:
        settings = self.settings_for(spec)
        return [] if settings.binary or settings.version or settings.block else list(version_file_notes(spec.path))

    async def program_for(self, spec: TofuSpec) -> EngineProgram:
        """Installed if need be. Raises `BadInput`, as do the others."""
        if (key := (spec.path, self.settings_for(spec))) not in self.programs:
            choice = await self._choice_for(spec)
            self.programs[key] = await choice.install() if isinstance(choice, EngineRelease) else choice
        return self.programs[key]

    async def engine_for(self, spec: TofuSpec) -> Engine:
        return await self._identify(await self.program_for(spec), spec)

    async def title_for(self, spec: TofuSpec) -> str:
        """Its name and version. Installs nothing, since a worker may be the one to run it."""
        choice = await self._choice_for(spec)
        if isinstance(choice, EngineRelease):
            return f"{TITLES[choice.engine]} {choice.version}"
        return (await self._identify(choice, spec)).title

    async def check(self, name: str, spec: TofuSpec, module: ParsedModule) -> None:
        """That the engine runs, and that the module allows it."""
        await self._check_program(await self.program_for(spec), name, spec, module)

    async def check_without_installing(self, name: str, spec: TofuSpec, module: ParsedModule) -> None:
        """Only what is wrong on any machine that runs the module as this one would. The engine need not be here."""
        settings = self.settings_for(spec)
        is_by_file = not (settings.binary or settings.version) and version_file_of(spec.path)
        if settings.block or not (is_by_file or any(requirements_of(module, engine) for engine in TITLES)):
            return
        try:
            choice = await self._choice_for(spec)
        except BadInput:
            if is_by_file:
                raise
            return
        if isinstance(choice, EngineProgram):
            await self._check_program(choice, name, spec, module)
        elif choice.exact_version:
            _refuse_unless_allowed(name, module, choice.engine, choice.exact_version, choice.origin)

    async def _check_program(self, program: EngineProgram, name: str, spec: TofuSpec, module: ParsedModule) -> None:
        """Asking a wrapper in every folder would hold up the start, so it is asked again only before a refusal."""
        engine = self._first_answers.get(program)
        if engine is None or unmet_requirements(module, engine.name, engine.version):
            engine = await self._identify(program, spec)
            self._first_answers.setdefault(program, engine)
            _refuse_unless_allowed(name, module, engine.name, engine.version, str(engine))

    async def _choice_for(self, spec: TofuSpec) -> _Choice:
        settings = self.settings_for(spec)
        if settings.binary or settings.version or (file := version_file_of(spec.path)) is None:
            return select_engine(settings, spec.path)
        if (key := (file, spec.path if file.text == "min-required" else None)) not in self._by_file:
            self._by_file[key] = await engine_named_by(file, spec.path)
        return self._by_file[key]

    async def _identify(self, program: EngineProgram, spec: TofuSpec) -> Engine:
        # A package manager may replace the program during a soak.
        changed_at = program.path.stat().st_mtime_ns if program.path.exists() else 0
        if (key := (program, spec.path, frozenset(spec.env.items()), changed_at)) not in self._engines:
            env = engine_environment(os.environ, {**self._secret_env, **spec.env}, self._home / "data")
            self._engines[key] = await identify(program, spec.path, env)
        return self._engines[key]


def _refuse_unless_allowed(name: str, module: ParsedModule, engine: EngineName, version: Version, origin: str) -> None:
    if unmet := unmet_requirements(module, engine, version):
        raise UnmetRequirement(
            f'{name}: {unmet[0].file} has required_version = "{unmet[0].constraint}", which {TITLES[engine]} '
            f"{'.'.join(map(str, version))} does not meet. That engine is {origin}. Choose another with "
            "`tofu: {version: VERSION}` or `tofu: {binary: PATH}` in the entry, or change the constraint."
        )
