"""What can be known to be wrong with tofu workspaces before anything runs."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from planwave.environment.variables import OWNED
from planwave.errors import BadInput
from planwave.modules.parse import parse
from planwave.options import Options
from planwave.specs.module import ParsedModule
from planwave.system.files import USE_UTF8, locale_can_spell
from planwave.tofu.engine.choice import EngineChooser, UnmetRequirement
from planwave.tofu.engine.tofu_files import as_terraform_reads, terraform_problem
from planwave.tofu.launcher import LocalSetup
from planwave.tofu.settings.credentials import credential_problems
from planwave.tofu.settings.given_settings import Asked, GivenSettings, settings_problems
from planwave.tofu.settings.variables import declares
from planwave.wording.suggestions import did_you_mean
from planwave.workspace import TofuSpec, Workspace, spec_of


async def local_problems(
    setup: LocalSetup, workspaces: Sequence[Workspace], options: Options, asked: Asked, *, is_here: bool
) -> list[str]:
    """Given workspaces of other backends too, it assumes that they may declare any `--var`."""
    ours = [(workspace, workspace.spec) for workspace in workspaces if isinstance(workspace.spec, TofuSpec)]
    if not ours:
        return []
    problems, text_vars = list(_flag_problems(options, ours[0][0].name)), setup.overrides.var
    # A unit's module is whole only once Terragrunt has fetched and generated it, so it may declare anything.
    modules = {spec.path: ParsedModule(path=spec.path, problems=("not made yet",)) for _, spec in ours if spec.unit}
    for workspace, spec in ours:
        modules[spec.path] = modules.get(spec.path) or await parse(spec.path)
        problems += _workspace_problems(workspace, modules[spec.path])
    if len(ours) == len(workspaces):
        problems += _undeclared_flag_problems(text_vars, list(modules.values()))
    try:
        for _, spec in ours:
            if is_here and spec.engine is None:
                await setup.engines.program_for(spec)
    except BadInput as error:
        problems += error.problems
    given = []
    for workspace, spec in ours:
        engine = None
        with contextlib.suppress(BadInput):  # reported above, or below
            engine = (await setup.engines.program_for(spec)).path if spec.unit and is_here else None
        given.append(GivenSettings(workspace, spec, modules[spec.path], text_vars, setup.secret_env, engine=engine))
    problems += settings_problems(given, asked)
    if not is_here:
        return problems
    problems += _unspellable_problems("The OpenTofu block", setup.secret_env)
    problems += [each for workspace, spec in ours for each in credential_problems(workspace.name, spec)]
    return problems or await _version_problems(setup.engines, ours, modules)


async def _version_problems(
    engines: EngineChooser, ours: Sequence[tuple[Workspace, TofuSpec]], modules: Mapping[Path, ParsedModule]
) -> list[str]:
    problems: list[str] = []
    for workspace, spec in ours:
        module = modules[spec.path]
        try:
            if module.has_tofu_files and (engine := await engines.engine_for(spec)).is_terraform:
                if (problem := await terraform_problem(module, engine)) and problem not in problems:
                    problems.append(problem)
                module = await as_terraform_reads(module)
            await engines.check(workspace.name, spec, module)
        except UnmetRequirement as error:
            problems += error.problems
        except BadInput as error:
            return [*problems, *error.problems]
    return problems


def _flag_problems(options: Options, example: str) -> Iterator[str]:
    for flag, given in (("--manual-confirm", options.manual_confirm), ("--no-wait", options.no_wait)):
        if given:
            yield f"{flag} needs HCP Terraform, but {example} is a tofu workspace. Drop it or narrow the selection."


def _workspace_problems(workspace: Workspace, module: ParsedModule) -> Iterator[str]:
    spec = spec_of(workspace)
    if not spec.path.is_dir():
        yield f"{workspace.name}: the folder {spec.path} does not exist. Correct its `path`."
        return
    for path in spec.var_files:
        if not locale_can_spell(str(path)):
            yield f"{workspace.name}: this locale cannot spell the variable file {path}. {USE_UTF8}"
        elif not path.is_file():
            yield f"{workspace.name}: the variable file {path} does not exist. Correct its `var_files`."
    for name in workspace.inputs:
        if not declares(module, name):
            hint = _fix_for(name, module.variables)
            yield f"{workspace.name}: `inputs` sets {name!r}, which its module does not declare. {hint}"
    yield from environment_problems(workspace.name, spec)


def environment_problems(owner: str, spec: TofuSpec) -> Iterator[str]:
    for name, value in (spec.env | spec.from_env).items():
        if name in OWNED:
            yield f"{owner}: `env` may not set {name}. Use {OWNED[name]} instead."
        elif not name or "=" in name or "\0" in name + value:
            yield f"{owner}: {name!r} in `env` cannot be an environment variable. Correct it."
    yield from _unspellable_problems(owner, spec.env | spec.from_env)
    if spec.workspace and not locale_can_spell(spec.workspace):
        yield f"{owner}: this locale cannot spell its `workspace`. {USE_UTF8}"


def _unspellable_problems(owner: str, env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if not locale_can_spell(name + value):
            yield f"{owner}: this locale cannot spell the `env` entry {name!r}. {USE_UTF8}"


def _undeclared_flag_problems(names: Collection[str], modules: Sequence[ParsedModule]) -> Iterator[str]:
    declared = {name for module in modules for name in module.variables}
    for name in names:
        if not any(declares(module, name) for module in modules):
            yield f"--var sets {name!r}, which no selected module declares. {_fix_for(name, declared)}"


def _fix_for(name: str, declared: Collection[str]) -> str:
    return did_you_mean(name, declared, "Did you mean {!r}?") or "Declare the variable, or remove the setting."
