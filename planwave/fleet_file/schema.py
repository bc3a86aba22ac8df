"""The keys of a fleet file. `python -m planwave.fleet_file.schema` prints their JSON Schema."""

import json
import os
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, field_validator, model_validator

from planwave.fleet_file.field_types import (
    CommandWords,
    EnvironmentText,
    Matrix,
    Name,
    Names,
    OutputText,
    PathText,
    PathTexts,
    PatternName,
    Tags,
    Values,
    VariableName,
    check_environment,
)
from planwave.fleet_file.limits import MAX_WORKSPACES
from planwave.fleet_file.placeholders import with_path
from planwave.fleet_file.policies import Policy, refuse_repeated_names
from planwave.fleet_file.schedules import Schedule
from planwave.model.matching import name_matches
from planwave.options import Gate, Limits, Pacing, Settings
from planwave.specs.backend_settings import EngineSettings, HcpSettings, TerragruntSettings
from planwave.wording.durations import Seconds


class RolloutSettings(Limits, Pacing, Gate):
    """How this fleet is rolled out. Flags beat these."""

    on_failure: Literal["stop", "rollback"] = "stop"  # when a check or the failure budget stops a rollout
    no_infer: bool = False
    strict: bool = False
    with_upstream: bool = False
    with_downstream: bool = False
    message: str | None = None


class CommonSettings(Limits):
    vars: Values = Field({}, repr=False)  # input variables, for those modules that declare them
    tags: Tags = ()  # labels to select by, such as `prod` or `team=web`


class FromEnv(Settings):
    """The value of a variable in the environment of planwave, or of the worker."""

    from_env: VariableName


def _kind_of_variable(value: object) -> str:
    return "<from_env>" if isinstance(value, dict | FromEnv) else "<text>"


_Variable = Annotated[
    Annotated[EnvironmentText, Tag("<text>")] | Annotated[FromEnv, Tag("<from_env>")], Discriminator(_kind_of_variable)
]
Environment = Annotated[dict[str, _Variable], AfterValidator(check_environment)]


class Occasion(StrEnum):
    FAILED = "failed"
    AWAITS_REVIEW = "awaits_review"
    SUCCEEDED = "succeeded"
    DRIFTED = "drifted"
    ROLLED_BACK = "rolled_back"


class Notification(Settings):
    """An Apprise address, and the ends of a rollout that it is told of."""

    url: _Variable = Field(repr=False)  # an Apprise address, or `{from_env: NAME}`
    when: tuple[Occasion, ...] = Field(tuple(each for each in Occasion if each is not Occasion.SUCCEEDED), min_length=1)


class OwnEngine(Settings):
    """A workspace's engine, in place of the fleet's."""

    binary: PathText | None = None
    version: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        if isinstance(given, dict) and given.keys() not in ({"binary"}, {"version"}):
            raise ValueError("must have one key: `binary`, or a `version` such as 1.11.5 or terraform-1.9.8")
        return given


class LocalSettings(Settings):
    """How the engine runs a root module or a unit."""

    tofu: OwnEngine | None = None  # its own engine, in place of the fleet's
    env: Environment = Field({}, repr=False)  # the engine's environment; a value is text or `{from_env: NAME}`
    env_command: CommandWords | None = Field(None, repr=False)  # a command that prints credentials
    env_command_timeout: Annotated[Seconds, Field(gt=0)] | None = None  # how long it may take; 2m if not given
    watch: PathTexts = ()  # globs of further files that count as its code
    generates: PathTexts = ()  # globs of the files that its own runs write
    workspace: Name | None = None  # the engine's named workspace
    var_files: PathTexts = ()  # `.tfvars` files, read after those of `defaults`
    parallelism: int | None = Field(None, ge=1)  # the engine's `-parallelism`
    lock_timeout: Seconds | None = None  # the engine's `-lock-timeout`


class Defaults(CommonSettings, LocalSettings):
    """What every workspace gets unless it says otherwise."""

    backend_config: Values = Field({}, repr=False)  # settings for the backend that the module declares
    backend_config_files: PathTexts = ()  # files of such settings, which `backend_config` overrides


class FolderPattern(Settings):
    """For an entry that finds folders by a glob. A `path` is that of one such folder, from the fleet's."""

    exclude: Names = ()  # paths or names to leave out
    name: PatternName | None = None  # its name; `{path}` is each folder that a glob finds
    matrix: Matrix = {}

    def for_folder(self, path: str) -> Self:
        return with_path(self, path) if self.matrix else self

    def name_for(self, path: str) -> str:
        return self.name.replace("{path}", path) if self.name else path

    def excludes(self, path: str) -> bool:
        labels = (path, self.name_for(path))
        return any(name_matches(label, pattern) for pattern in self.for_folder(path).exclude for label in labels)


class FleetEntry(CommonSettings):
    """An item of `workspaces`. Each direct subclass is one kind of entry, and has a row in `sources.SOURCES`."""

    kind: ClassVar[str]  # the key that marks an entry as this kind

    inputs: dict[str, OutputText] = {}  # outputs to pass in, as `variable: WORKSPACE.OUTPUT`
    depends_on: Names = ()  # workspaces that go first, or last in a destroy
    matrix: Matrix = {}  # values for which the entry is repeated

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if both := sorted(self.vars.keys() & self.inputs.keys()):
            raise ValueError(f"{both[0]!r} is in both `vars` and `inputs`; keep one")
        return self

    @property
    def matrix_values(self) -> dict[str, str]:
        return {key: value for key, (value,) in self.matrix.items()}

    @property
    def written_name(self) -> str | None:
        """The name of its workspace, if the entry alone tells it."""
        return None


class FolderEntry(FleetEntry, Defaults):
    """One root module."""

    kind = "path"

    path: PathText  # the folder of one root module
    name: Name | None = None

    @property
    def written_name(self) -> str:
        return self.name or os.path.normpath(self.path)


class DiscoverEntry(FleetEntry, Defaults, FolderPattern):
    """Every root module that matches a glob, each named by its path."""

    kind = "discover"

    discover: PathText  # a glob of root modules


class TerragruntEntry(FleetEntry, LocalSettings, FolderPattern):
    """Every Terragrunt unit that matches a glob, each named by its path."""

    kind = "terragrunt"

    terragrunt: PathText  # a glob of units


class HcpSelector(Settings):
    """Every HCP Terraform workspace that matches all of these."""

    select: Names = ()
    exclude: Names = ()
    tags: Tags = ()
    project: Name | None = None

    @model_validator(mode="after")
    def _refuse_blank(self) -> Self:
        if not (self.select or self.exclude or self.tags or self.project):
            raise ValueError('selects by nothing; for the whole organization write `select: ["*"]`')
        return self


def _kind_of_target(target: object) -> str:
    return "<selector>" if isinstance(target, dict | HcpSelector) else "<name>"


class HcpEntry(FleetEntry):
    """Workspaces on HCP Terraform: one by name or id, or all that match."""

    kind = "hcp"

    hcp: Annotated[
        Annotated[Name, Tag("<name>")] | Annotated[HcpSelector, Tag("<selector>")], Discriminator(_kind_of_target)
    ]  # a name or an id, or a selection by `select`, `exclude`, `tags` and `project`
    upload: PathText | None = None  # a folder whose code the workspace runs

    @property
    def written_name(self) -> str | None:
        return self.hcp if isinstance(self.hcp, str) else None


ENTRY_KINDS = {entry.kind: entry for entry in FleetEntry.__subclasses__()}


def _kind_of_entry(entry: object) -> str:
    """Of two kinds' keys, the kind declared later wins. An entry with none is checked as a `path`."""
    keys = entry if isinstance(entry, dict) else ()
    kind = next((kind for kind in reversed(ENTRY_KINDS) if kind in keys), FolderEntry.kind)
    return f"<{kind}>"


if TYPE_CHECKING:
    _TaggedEntry = FleetEntry
else:
    _TaggedEntry = Annotated[
        reduce(or_, (Annotated[entry, Tag(f"<{kind}>")] for kind, entry in ENTRY_KINDS.items())),
        Discriminator(_kind_of_entry),
    ]


class FleetFile(Settings):
    """A planwave fleet file."""

    version: int = Field(1, json_schema_extra={"const": 1})
    record: PathText | None = None  # the team's record: `s3://`, `gs://`, `az://` or a folder
    tofu: EngineSettings = Field(default_factory=EngineSettings)
    terragrunt: TerragruntSettings = Field(default_factory=TerragruntSettings)
    hcp: HcpSettings = Field(default_factory=HcpSettings)
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    defaults: Defaults = Field(default_factory=Defaults)
    workspaces: tuple[_TaggedEntry, ...]
    schedules: tuple[Schedule, ...] = ()
    policies: tuple[Policy, ...] = ()
    notify: tuple[Notification, ...] = ()

    @field_validator("policies")
    @classmethod
    def _check_policies(cls, policies: tuple[Policy, ...]) -> tuple[Policy, ...]:
        refuse_repeated_names(policies)
        return policies

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != 1:
            raise ValueError(f"this planwave reads version 1, not {version}")
        return version

    @field_validator("workspaces", mode="before")
    @classmethod
    def _check_count(cls, entries: object) -> object:
        if entries == []:
            raise ValueError("is empty; add an entry such as `- path: network`")
        if isinstance(entries, list) and len(entries) > MAX_WORKSPACES:
            raise ValueError(f"has more than the limit of {MAX_WORKSPACES:,} entries; split the fleet")
        return entries


def json_schema() -> dict[str, Any]:
    schema = FleetFile.model_json_schema()
    schedule = schema["$defs"]["Schedule"]["properties"]
    schedule["tags"] = schedule["tag"]
    pacing = schema["$defs"]["RolloutSettings"]["properties"]
    pacing["waves"] = {"anyOf": [pacing["waves"], {"type": ["string", "integer"]}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "patternProperties": {"^x-": {}}}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
