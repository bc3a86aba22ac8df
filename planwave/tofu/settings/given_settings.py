"""Holds the variables and arguments that a workspace is given against the table, and says why any is refused."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from planwave.environment.arguments import (
    ADDRESS_KEYS,
    CLI_ARGS,
    Argument,
    arguments_in,
    commands_by_hand,
    passed_on,
    read_arguments,
    variables_read_by,
)
from planwave.environment.settings_table import Origin, Row, Treatment, row_of_argument, row_of_variable
from planwave.environment.variables import OWNED, is_terragrunt_variable
from planwave.errors import RunEnded
from planwave.model.backend import PlanRequest
from planwave.modules.backend_files import read_backend_file
from planwave.modules.hand_use import as_yaml, selected_workspace
from planwave.options import Options
from planwave.specs.module import ParsedModule
from planwave.specs.unit import CONFIG_FILES
from planwave.states.address import address_keys, location_of, own_address
from planwave.states.conflicts import differing_settings
from planwave.states.names import local_file_of, without_secrets
from planwave.states.unit_cache import cached_files
from planwave.tofu.settings.credentials import values_from_env
from planwave.vocabulary import Operation
from planwave.wording.text import by_cause
from planwave.workspace import TofuSpec, Workspace

_SWITCHES = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


@dataclass(frozen=True)
class Asked:
    """What planwave was asked to do. A setting that says the same is not refused."""

    commands: tuple[str, ...] = ("init",)  # those that a person would issue for it
    plan: PlanRequest = field(default_factory=PlanRequest)
    fails_fast: bool = True  # as one workspace alone does

    @classmethod
    def for_plan(cls, request: PlanRequest) -> Self:
        return cls(("init", *commands_by_hand(request.operation, refresh_only=request.refresh_only)), request)

    @classmethod
    def of(cls, options: Options) -> Self:
        return replace(cls.for_plan(PlanRequest.of(options)), fails_fast=str(options.max_failures).rstrip("%") == "0")


@dataclass(frozen=True, repr=False)
class GivenSettings:
    """One workspace's, from this process's environment and its own."""

    workspace: Workspace
    spec: TofuSpec
    module: ParsedModule | None = None
    text_vars: Mapping[str, str] = field(default_factory=dict)
    secret_env: Mapping[str, str] = field(default_factory=dict)
    credentials: Mapping[str, str] | None = None  # None until its `env_command` has run
    engine: Path | None = None  # None where it is not known yet
    root: Path | None = None  # from which the fleet file names its files

    @property
    def cli_args(self) -> dict[str, str]:
        layers = (env for _, _, env, _ in self._layers())
        return {name: value for env in layers for name, value in env.items() if name.startswith(CLI_ARGS)}

    def environment_for(self, env: Mapping[str, str], command: str, by_hand: Sequence[str]) -> dict[str, str]:
        others = {name: value for name, value in env.items() if not name.startswith(CLI_ARGS)}
        return others | passed_on(self.cli_args, command, by_hand)

    def refuse(self, asked: Asked, handed_over: Sequence[str] = ()) -> None:
        """`handed_over` are the arguments with which Terragrunt has called the engine."""
        if problems := self.problems(asked, handed_over):
            raise RunEnded(" ".join(problems))

    def problems(self, asked: Asked, handed_over: Sequence[str] = ()) -> list[str]:
        found = list(self._of_extra_arguments(asked, handed_over))
        for origin, place, env, is_secret in self._layers():
            for name in variables_read_by(asked.commands):
                arguments = arguments_in(env[name]) if env.get(name) else ()
                found += self._of_arguments(arguments, origin, f"{name} in {place}", asked, is_secret=is_secret)
            for name in filter(self._is_read, env):
                row, value = row_of_variable(name), env[name]
                if row and value and _is_refused(row, value, origin) and not self._agrees(name, value, asked):
                    instead = _filled(row.instead, VALUE="..." if is_secret else value)
                    found.append(f"{name} in {place} would change this run by hand. {instead}. Or unset {name}.")
        return list(dict.fromkeys(found))

    def _of_extra_arguments(self, asked: Asked, handed_over: Sequence[str]) -> Iterator[str]:
        if (unit := self.spec.unit) is None:
            return
        place = "`extra_arguments`"
        yield from self._of_arguments(read_arguments(handed_over), Origin.UNIT, place, asked)
        for block in unit.rendered.blocks("extra_arguments").values() if unit.rendered else ():
            commands = [each for each in asked.commands if each in (block.get("commands") or ())]
            # A word that is no flag may stand for a dependency's output, which only the run knows.
            flags = [each for each in read_arguments(block.get("arguments") or ()) if each.flag and commands]
            yield from self._of_arguments(flags, Origin.UNIT, place, asked)
            for name in variables_read_by(commands) if commands else ():
                arguments = arguments_in((block.get("env_vars") or {}).get(name) or "")
                yield from self._of_arguments(arguments, Origin.ENV, f"{name} in {place}", asked, is_secret=True)

    def _layers(self) -> Iterator[tuple[Origin, str, Mapping[str, str], bool]]:
        """Each overrides those before it. The flag says that its values are secret."""
        yield Origin.SHELL, "the environment", os.environ, False
        yield Origin.ENV, "the OpenTofu block's `env`", self.secret_env, True
        # A preflight refuses those outright, and a running unit has them from Terragrunt's `env_vars`.
        left_out = OWNED if self.spec.unit or self.credentials is None else ()
        own = {name: value for name, value in self.spec.env.items() if name not in left_out}
        yield Origin.ENV, "its `env`", own, False
        credentials = values_from_env(self.spec) if self.credentials is None else self.credentials
        yield Origin.ENV, "its `from_env` or `env_command`", credentials, True

    def _is_read(self, name: str) -> bool:
        return name.startswith("TF_") or (self.spec.unit is not None and is_terragrunt_variable(name))

    def _of_arguments(
        self, arguments: Iterable[Argument], origin: Origin, place: str, asked: Asked, *, is_secret: bool = False
    ) -> Iterator[str]:
        for argument in arguments:
            flag, value = argument.flag, "true" if argument.value is None else argument.value
            if (row := row_of_argument(flag)) is None:
                what = flag if flag and not is_secret else "a word or an open quote"
                yield f"{place} has {what}, which is no argument that planwave knows. Remove it."
            elif _is_refused(row, value, origin) and not self._agrees(flag, value, asked):
                shown = "..." if is_secret else value
                if flag == "-backend-config":
                    shown = self._backend_line(value, is_secret=is_secret)
                elif flag == "-var-file" and not is_secret:
                    shown = self._file_name(value)
                key = shown.partition("=")[0] if "=" in shown else "NAME"
                instead = _filled(row.instead, VALUE=shown, KEY=key, ARGUMENT=f"{flag}={shown}")
                yield f"{place} has {flag}, which planwave does not pass on. {instead}. Or remove it."

    def _agrees(self, name: str, value: str, asked: Asked) -> bool:
        spec, unit = self.spec, self.spec.unit
        folder = unit.config_files[0].parent if unit and unit.config_files else spec.path
        rendered = unit.rendered if unit else None
        match name.replace("TERRAGRUNT_", "TG_"):
            case "TF_WORKSPACE":
                return value == (spec.workspace or "default") or self._is_named_by_cloud_block(value)
            case "TF_DATA_DIR":  # a root module's is compared with the rest of its folder
                used = [folder, *(file.parent for file in cached_files(folder, CONFIG_FILES[0]))] if unit else []
                return bool(spec.workspace) or {selected_workspace(each / value) for each in used} <= {None, "default"}
            case "-var":
                key, _, text = value.partition("=")
                ours = {**self.workspace.vars, **self.text_vars}
                return key in ours and text == (ours[key] if isinstance(ours[key], str) else json.dumps(ours[key]))
            case "-var-file":
                return _is_among(folder / value, (*spec.var_files, *(rendered.var_files if rendered else ())))
            case "-backend-config":
                return self._backend_agrees(value)
            case "-state" | "-state-out":
                return os.path.realpath(folder / value) == local_file_of(self.workspace.identity)
            case "-target":
                return value in asked.plan.targets
            case "-replace":
                return value in asked.plan.replacements
            case "-exclude" | "-exclude-file" | "-refresh":
                own = (arguments_in(spec.env.get(each, "")) for each in variables_read_by(asked.commands))
                return any(Argument(name, value) in arguments for arguments in own)
            case "-destroy":
                return asked.plan.operation is Operation.DESTROY
            case "-refresh-only":
                return asked.plan.refresh_only or asked.plan.operation is Operation.DRIFT
            case "-upgrade":
                return asked.plan.upgrade
            case "TG_FAIL_FAST":
                return asked.fails_fast
            case "TG_TF_PATH" | "TG_TFPATH":
                return self.engine is None or _is_among(Path(shutil.which(value) or value), [self.engine])
            case "TG_WORKING_DIR":
                return folder.is_relative_to(os.path.realpath(value))
            case "TG_QUEUE_INCLUDE_EXTERNAL" | "TG_INCLUDE_EXTERNAL_DEPENDENCIES":  # with none, it adds nothing
                return bool(unit and set(unit.upstream_folders) <= dict(unit.upstream_workspaces).keys())
            case "TG_CONFIG":
                return _is_among(folder / value, [folder / CONFIG_FILES[0]])
            case "TG_SOURCE_UPDATE":  # Terragrunt copies a local source again whenever it changes
                return bool(rendered and rendered.source)
        return False

    def _is_named_by_cloud_block(self, name: str) -> bool:
        if self.module is None or self.module.backend is None or self.module.backend.backend != "cloud":
            return False
        ours = own_address(self.module, self.spec)
        return ours is not None and ours == own_address(self.module, replace(self.spec, workspace=name))

    def _backend_agrees(self, value: str) -> bool:
        spec = self.spec
        if spec.unit:
            ours = spec.unit.rendered.location if spec.unit.rendered else None
        elif self.module and self.module.backend is None and not self.module.problems:
            return True  # the engine ignores it without a backend block
        else:
            ours = location_of(self.module, spec) if self.module and self.module.backend else None
        key, is_pair, text = value.partition("=")
        if is_pair and key.strip() not in ADDRESS_KEYS:
            return True  # it is passed on
        try:
            given = {key.strip(): text} if is_pair else read_backend_file(spec.path / value)
        except ValueError:
            return False
        config = ours.config if ours else spec.backend_config
        differing = {key for key, each in given.items() if key not in config or str(config[key]) != str(each)}
        if ours is None or differing - (address_keys(ours.backend, spec.named_workspace).keys() - set(ours.computed)):
            return not differing
        by_hand = ours.model_copy(update={"config": {**config, **given}})
        return not differing_settings(by_hand, ours, spec, {**os.environ, **spec.env})

    def _backend_line(self, value: str, *, is_secret: bool) -> str:
        key, is_pair, text = value.partition("=")
        if not is_pair:
            return f"backend_config_files: [{'...' if is_secret else self._file_name(value)}]"
        return f"backend_config: {as_yaml({key.strip(): '...' if is_secret else without_secrets(text)})}"

    def _file_name(self, value: str) -> str:
        path = self.spec.path / value
        return os.path.relpath(path, self.root) if self.root else str(path)


def settings_problems(given: Iterable[GivenSettings], asked: Asked) -> list[str]:
    return by_cause({each.workspace.name: each.problems(asked) for each in given})


def _is_refused(row: Row, value: str, origin: Origin) -> bool:
    is_default = row.default is not None and _SWITCHES.get(value.lower()) is row.default
    return row.treatment is Treatment.REFUSED and origin not in row.honoured_in and not is_default


def _is_among(path: Path, paths: Iterable[Path]) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, paths)


def _filled(line: str, **values: Any) -> str:
    return re.sub(rf"\b({'|'.join(values)})\b", lambda found: str(values[found[0]]), line)
