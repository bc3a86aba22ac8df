"""What a static read of a module finds."""

from pathlib import Path

from pydantic import JsonValue

from planwave.vocabulary import Frozen

LOCK_FILE = ".terraform.lock.hcl"


class Variable(Frozen):
    required: bool = True
    sensitive: bool = False
    ephemeral: bool = False
    type: str | None = None  # as written, such as "list(string)"


class StateLocation(Frozen):
    """A `backend` or `cloud` block, or what a `terraform_remote_state` reads."""

    backend: str
    config: dict[str, JsonValue] = {}  # the literal arguments
    computed: tuple[str, ...] = ()  # the names of the others


class StateReference(Frozen):
    address: str  # such as "data.terraform_remote_state.network"
    location: StateLocation
    workspace: str | None = None
    outputs: tuple[str, ...] | None = None  # those that are read; None if any may be


class ParsedModule(Frozen):
    path: Path
    variables: dict[str, Variable] = {}
    outputs: dict[str, bool] = {}  # name: whether it is sensitive
    backend: StateLocation | None = None
    references: tuple[StateReference, ...] = ()
    module_sources: dict[str, str] = {}  # each module call's source, with its version if it has one
    local_modules: tuple[Path, ...] = ()  # child modules on disk, at any depth
    init_fingerprint: str = ""  # changes when the code needs a new init, children included
    problems: tuple[str, ...] = ()  # files that could not be parsed; the rest is then incomplete
    possible_modules: tuple[Path, ...] | None = ()  # folders that those files may call; None if any
    has_computed_sources: bool = False  # a call's source, at any depth, is an expression
    has_tofu_files: bool = False  # at any depth; Terraform ignores them
    seconds: float = 0.0


class EvaluatedModule(Frozen):
    """A root module with one workspace's values. A location's `computed` names the settings that stay unknown."""

    backend: StateLocation | None = None
    references: tuple[StateReference, ...] = ()  # one for each instance; `[*]` in an address stands for unknown keys
    local_modules: tuple[Path, ...] = ()  # those with computed sources too
    gaps: tuple[str, ...] = ()  # "what: why" for each thing that may hide further references or modules
