"""A workspace, as the fleet resolves it and a backend receives it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from pydantic import JsonValue

from planwave.errors import BadInput
from planwave.options import Limits
from planwave.specs.backend_settings import EngineSettings
from planwave.specs.undoing import Undoing
from planwave.specs.unit import UnitSpec
from planwave.system.files import file_name_for
from planwave.vocabulary import UnresolvedKind


class Origin(StrEnum):
    DEPENDS_ON = "depends_on"
    INPUTS = "inputs"
    REMOTE_STATE = "terraform_remote_state"
    TFE_OUTPUTS = "tfe_outputs"
    RUN_TRIGGER = "run_trigger"
    DEPENDENCY = "dependency"  # Terragrunt's block, where its outputs are read
    DEPENDENCIES = "dependencies"  # Terragrunt's, for order alone


@dataclass(frozen=True)
class Edge:
    upstream: str
    origin: Origin
    outputs: frozenset[str] | None = None  # those that an inferred reference reads; None if it may read any
    is_learned: bool = False  # from an earlier plan, and not from the code
    data_sources: tuple[str, ...] = field(default=(), compare=False)  # the addresses of those that read the state

    @property
    def reads_state(self) -> bool:
        """The module fetches the outputs itself, so a new value cannot be handed to it."""
        return self.origin in (Origin.REMOTE_STATE, Origin.TFE_OUTPUTS, Origin.DEPENDENCY)

    @property
    def is_only_a_read(self) -> bool:
        """Nobody has asked for this order, so a cycle may go against it."""
        return self.origin in (Origin.REMOTE_STATE, Origin.TFE_OUTPUTS)


def distinct_edges(edges: Iterable[Edge]) -> tuple[Edge, ...]:
    """Equal ones become one, with the data sources of all."""
    found: dict[Edge, dict[str, None]] = {}
    for edge in edges:
        found.setdefault(edge, {}).update(dict.fromkeys(edge.data_sources))
    return tuple(replace(edge, data_sources=tuple(addresses)) for edge, addresses in found.items())


@dataclass(frozen=True)
class Unresolved:
    """Something that may hide a dependency."""

    workspace: str
    what: str
    why: str
    kind: UnresolvedKind = UnresolvedKind.OUTSIDE

    def __str__(self) -> str:
        return f"{self.workspace}: {self.what}: {self.why}"


@dataclass(frozen=True)
class OutputRef:
    workspace: str
    output: str

    def __str__(self) -> str:
        return f"{self.workspace}.{self.output}"


@dataclass(frozen=True)
class EnvCommand:
    """A program that prints a workspace's credentials."""

    words: tuple[str, ...] = field(repr=False)
    folder: Path
    timeout: float = 120.0


@dataclass(frozen=True)
class TofuSpec:
    """A root module or a Terragrunt unit on disk. Paths are absolute."""

    path: Path
    workspace: str | None = None
    var_files: tuple[Path, ...] = ()
    backend_config: dict[str, JsonValue] = field(default_factory=dict, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    parallelism: int | None = None
    lock_timeout: float | None = None
    backend_config_files: tuple[Path, ...] = ()  # already read into `backend_config`
    engine: EngineSettings | None = None  # in place of the fleet's
    from_env: dict[str, str] = field(default_factory=dict)  # for each variable, the name of the one that it copies
    env_command: EnvCommand | None = None
    unit: UnitSpec | None = None
    watch: tuple[str, ...] = ()  # globs of further files that count as its code
    generates: tuple[str, ...] = ()  # globs of the files that its own runs write, which the pin leaves out
    schema_cache: bool = True

    @property
    def named_workspace(self) -> str | None:
        return None if self.workspace == "default" else self.workspace


@dataclass(frozen=True)
class UploadSpec:
    """The folder whose code an HCP workspace runs. Paths are absolute."""

    folder: Path
    working_directory: str  # the workspace's own setting
    fleet_root: Path
    confined_to: Path | None = None  # a deployment packs nothing from outside this folder
    text_vars: dict[str, str] = field(default_factory=dict, repr=False)  # those of --var


@dataclass(frozen=True)
class HcpSpec:
    organization: str
    id: str
    name: str
    project: str | None = None  # its name
    repository: str | None = None  # if it is connected to version control
    working_directory: str = ""
    upload: UploadSpec | None = None
    branch: str = ""  # of the repository; empty for its default one
    applies_triggered_runs: bool = False  # by itself, so that nothing can hold them


@dataclass(frozen=True)
class Workspace:
    name: str
    backend: str  # "tofu" or "hcp": the key of its backend
    identity: str  # equal exactly for workspaces that share one state; holds no secret
    spec: TofuSpec | HcpSpec | None = None  # None when rebuilt from a record, which is enough to stop a run
    vars: dict[str, JsonValue] = field(default_factory=dict, repr=False)
    inputs: dict[str, OutputRef] = field(default_factory=dict)
    edges: tuple[Edge, ...] = ()
    tags: tuple[str, ...] = ()  # "plain" or "key=value"
    limits: Limits = field(default_factory=Limits)
    state: str | None = None  # where a module's state lives, as a person reads it; holds no secret
    matrix: dict[str, str] = field(default_factory=dict)  # its values, if its entry has a matrix
    # The evaluated address of its state, to which references are matched: see `StateAddress`.
    place: str | None = None
    server: dict[str, str] = field(default_factory=dict, repr=False)
    possible_places: str | None = None  # a regular expression, where `place` is unknown or only likely
    own_vars: tuple[str, ...] = ()  # of `vars`, those that a unit's remote module must declare, as no other gets them
    unresolved: tuple[Unresolved, ...] = ()
    record_key: str | None = None  # where the identity names a folder, and so differs between clones
    folder_key: str | None = None  # that identity, with the folder's path in its repository
    undoing: Undoing | None = None  # in a rollback

    @property
    def key(self) -> str:
        """What the record knows its state by."""
        return self.record_key or self.identity

    @property
    def may_read_unknown_states(self) -> bool:
        return any(item.kind in (UnresolvedKind.UNKNOWN, UnresolvedKind.UNREAD) for item in self.unresolved)

    @property
    def upstreams(self) -> list[str]:
        return list(dict.fromkeys(edge.upstream for edge in self.edges))

    @property
    def folder(self) -> Path | None:
        return self.spec.path if isinstance(self.spec, TofuSpec) else None

    @property
    def upload(self) -> UploadSpec | None:
        return self.spec.upload if isinstance(self.spec, HcpSpec) else None

    @property
    def code_folder(self) -> Path | None:
        """Where its code is on this machine, wherever it runs."""
        return self.upload.folder if self.upload else self.folder

    @property
    def unit(self) -> UnitSpec | None:
        return self.spec.unit if isinstance(self.spec, TofuSpec) else None


def spec_of(workspace: Workspace) -> TofuSpec:
    if not isinstance(workspace.spec, TofuSpec):
        raise BadInput(f"{workspace.name} is not a module on disk. Choose a workspace that has a `path`.")
    return workspace.spec


def data_dir_of(home: Path, workspace: Workspace) -> Path:
    """The engine's data directory, `TF_DATA_DIR`."""
    return home.absolute() / "data" / file_name_for(workspace.identity)
