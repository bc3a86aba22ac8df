"""From a file, a folder or an organization's name to a `Fleet`. Nothing here looks at a module or a network."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from planwave.errors import BadInput
from planwave.fleet_file.encoding import read_text
from planwave.fleet_file.home import FILE_NAMES, Home, home_with, root_of
from planwave.fleet_file.matrix import expand_matrices
from planwave.fleet_file.policies import Policy
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schedules import Schedule
from planwave.fleet_file.schema import (
    Defaults,
    DiscoverEntry,
    FleetEntry,
    FleetFile,
    FromEnv,
    HcpEntry,
    Notification,
    RolloutSettings,
    TerragruntEntry,
)
from planwave.fleet_file.schema_errors import validate
from planwave.fleet_file.yaml_reader import Table, line_of, read_document
from planwave.secrets.declared import SECRET_VARIABLES
from planwave.specs.backend_settings import EngineSettings, HcpSettings, TerragruntSettings
from planwave.system.files import real_path

_ProgramSettings = TypeVar("_ProgramSettings", EngineSettings, TerragruntSettings)


@dataclass(frozen=True)
class Fleet:
    root: Path
    location: Path  # the fleet file, or the folder if there is none
    home: Home
    entries: tuple[FleetEntry, ...] = ()  # none if the fleet is a whole organization
    tofu: EngineSettings = field(default_factory=EngineSettings)
    hcp: HcpSettings = field(default_factory=HcpSettings)
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    defaults: Defaults = field(default_factory=Defaults)
    schedules: tuple[Schedule, ...] = ()
    document: object = field(default=None, repr=False, compare=False)
    terragrunt: TerragruntSettings = field(default_factory=TerragruntSettings)
    policies: tuple[Policy, ...] = ()
    notify: tuple[Notification, ...] = ()
    within: Path | None = None  # the served folder, for a run of a deployment

    @property
    def is_organization(self) -> bool:
        return not self.entries

    @property
    def uses_hcp(self) -> bool:
        return self.is_organization or any(isinstance(entry, HcpEntry) for entry in self.entries)

    def where(self, *path: str | int) -> str:
        """The file and line of a key, to start a message with."""
        return f"{self.location}:{line_of(self.document, path)}" if self.document else str(self.location)


def load_fleet(location: Path, *, organization: str | None = None, within: Path | None = None) -> Fleet:
    """Raises `BadInput` with every problem found. A fleet that is not beneath `within` is refused unread."""
    try:
        _check_within(location, within)
        file = _find_file(location)
    except (OSError, ValueError) as error:
        raise BadInput(f"{location}: cannot be read: {getattr(error, 'strerror', error)}") from None
    root = root_of(location)
    if file is not None:
        _check_within(file, within)
        _check_within(root, within)
        return replace(_load_file(root / file.name, organization), within=within)
    if organization:
        return Fleet(root, root, home_with(root, None), hcp=HcpSettings(organization=organization))
    return Fleet(
        root, root, home_with(root, None), entries=(DiscoverEntry(discover="**"), TerragruntEntry(terragrunt="**"))
    )


def notifications_in(location: Path) -> tuple[Notification, ...]:
    """Also where the rest of the file is wrong, as that is what they are to be told."""
    with suppress(BadInput, OSError, ValueError, TypeError):
        if (file := _find_file(location)) and isinstance(document := read_document(read_text(file), str(file)), Table):
            return tuple(map(Notification.model_validate, document.get("notify", ())))
    return ()


def beside(root: Path, path: str | Path) -> Path:
    """A path from the fleet file, made absolute."""
    return root / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _check_within(path: Path, within: Path | None) -> None:
    if within is not None and not real_path(path).is_relative_to(os.path.realpath(within)):
        raise BadInput(f"{path} is outside {within}; only a fleet beneath that folder can be used here")


def _find_file(location: Path) -> Path | None:
    if location.is_file():
        return location
    if not location.is_dir():
        raise BadInput(f"{location}: no such fleet file or folder")
    # A broken link must be an error: falling back on discovery would roll out another fleet.
    found = [location / name for name in FILE_NAMES if os.path.lexists(location / name)]
    if len(found) > 1:
        raise BadInput(f"{location} has both {' and '.join(FILE_NAMES)}; keep one, or name the one to use")
    return found[0] if found else None


def _read_file(file: Path) -> tuple[object, FleetFile]:
    text = read_text(file)
    try:
        document = read_document(text, str(file))
        if not isinstance(document, Table):
            raise BadInput(f"{file}:1: a fleet file is a YAML mapping with a `workspaces` list, and this is not")
        expand_matrices(document, file)
        return document, validate(document, str(file))
    except BadInput as refusal:
        if "\xa0" not in text:
            raise
        line = text.count("\n", 0, text.index("\xa0")) + 1
        hint = f"{file}:{line}: holds a no-break space, which YAML does not take for a space; type it again"
        raise BadInput(hint, *refusal.problems) from None


def _load_file(file: Path, organization: str | None) -> Fleet:
    document, content = _read_file(file)
    root, hcp = file.parent, content.hcp
    tofu, terragrunt = _with_absolute_binary(content.tofu, root), _with_absolute_binary(content.terragrunt, root)
    if organization:
        hcp = hcp.model_copy(update={"organization": organization})
    schedules = tuple(_with_absolute_paths(schedule, root) for schedule in content.schedules)
    home = home_with(file, content.record)
    fleet = Fleet(
        root, file, home, content.workspaces, tofu, hcp, content.rollout, content.defaults, schedules, document
    )
    _check_whole(fleet, organization)
    SECRET_VARIABLES.update(each.url.from_env for each in content.notify if isinstance(each.url, FromEnv))
    return replace(fleet, terragrunt=terragrunt, policies=content.policies, notify=content.notify)


def _with_absolute_binary(settings: _ProgramSettings, root: Path) -> _ProgramSettings:
    if settings.binary and "/" in settings.binary:
        return settings.model_copy(update={"binary": str(beside(root, settings.binary))})
    return settings


def _with_absolute_paths(schedule: Schedule, root: Path) -> Schedule:
    given = schedule.given().items()
    return schedule.model_copy(update={key: beside(root, value) for key, value in given if isinstance(value, Path)})


def _check_whole(fleet: Fleet, organization: str | None) -> None:
    problems = Problems()
    if organization and not fleet.uses_hcp:
        problems.add(
            f"{fleet.location} has no `hcp` workspaces, so --organization does not apply to it; "
            "to select from the organization, run in a folder with no fleet file"
        )
    if fleet.uses_hcp and not (fleet.hcp.organization or fleet.hcp.block):
        problems.add(
            f"{fleet.where('hcp')}: `hcp` workspaces need an organization; "
            "add `hcp: {organization: NAME}` or pass --organization"
        )
    names = [schedule.name for schedule in fleet.schedules]
    for index, name in enumerate(names):
        if name and names.index(name) < index:
            problems.add(f"{fleet.where('schedules', index, 'name')}: two schedules are named {name!r}; rename one")
    problems.raise_any()
