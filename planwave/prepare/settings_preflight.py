"""What can be said of the selected workspaces' engines and environments without running or installing anything."""

from collections.abc import Iterator

from planwave.errors import BadInput
from planwave.fleet.resolve import Resolved
from planwave.fleet_file.load import Fleet
from planwave.prepare.spec import upstream_credential_problems
from planwave.rollout.spec import RolloutSpec
from planwave.tofu.engine.choice import EngineChooser
from planwave.tofu.preflight import environment_problems
from planwave.tofu.settings.credentials import credential_problems
from planwave.workspace import TofuSpec


def settings_warnings(fleet: Fleet, rollout: RolloutSpec) -> list[str]:
    engines = EngineChooser(fleet.tofu, rollout.config.overrides, rollout.config.home.folder)
    warnings = _engine_flag_warnings(rollout)
    for _, spec in _selected(rollout):
        warnings += engines.notes_on(spec)
    return list(dict.fromkeys(warnings))


async def settings_errors(fleet: Fleet, resolved: Resolved, rollout: RolloutSpec) -> list[str]:
    """For `validate`. A rollout learns the same from its backend. Workers have engines and variables of their own."""
    if rollout.options.work_pool:
        return []
    engines = EngineChooser(fleet.tofu, rollout.config.overrides, rollout.config.home.folder)
    errors = upstream_credential_problems(rollout)
    for name, spec in _selected(rollout):
        errors += [*environment_problems(name, spec), *credential_problems(name, spec)]
        if module := resolved.modules.get(name):
            try:
                await engines.check_without_installing(name, spec, module)
            except BadInput as error:
                errors += error.problems
    return list(dict.fromkeys(errors))


def _engine_flag_warnings(rollout: RolloutSpec) -> list[str]:
    overrides = rollout.config.overrides
    flags = [
        flag for flag, value in (("--tofu-version", overrides.tofu_version), ("--binary", overrides.binary)) if value
    ]
    if not rollout.entries or any(_selected(rollout)):
        return []
    return [
        f"{flag} has no effect here: HCP Terraform runs each selected workspace with its own version. "
        "To change that version, use --set-terraform-version."
        for flag in flags
    ]


def _selected(rollout: RolloutSpec) -> Iterator[tuple[str, TofuSpec]]:
    for entry in rollout.entries:
        if isinstance(spec := rollout.workspaces[entry.name].spec, TofuSpec):
            yield entry.name, spec
