"""What a workspace's upstreams will give it once their plans are applied, and what a preview leaves for a review."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from planwave.vocabulary import Frozen, Output


@dataclass(frozen=True)
class Foreseen:
    """An output as its workspace's plan leaves it."""

    output: Output  # with null, or nothing, in each place that is not known
    unknown: JsonValue = False  # as `after_unknown` in a JSON plan; False if all of it is known


def not_known(*, sensitive: bool = False) -> Foreseen:
    return Foreseen(Output(None, sensitive), True)


@dataclass(frozen=True)
class PendingInput:
    upstreams: tuple[str, ...]
    value: Foreseen


@dataclass(frozen=True)
class ForeseenState:
    """Of an upstream whose outputs the workspace fetches by itself."""

    upstream: str
    outputs: dict[str, Foreseen] | None  # None if not even their names are known
    is_changed: bool  # in an output that is read
    read: frozenset[str] | None = None  # the outputs that the workspace reads; None if it may read any
    data_sources: tuple[str, ...] = ()  # the `terraform_remote_state` instances that read it
    unit_folder: Path | None = None  # if a `dependency` block reads it
    examples: dict[str, JsonValue] = field(default_factory=dict, repr=False)  # of a unit's outputs: today's, or mocks

    @property
    def pending(self) -> dict[str, Foreseen] | None:
        """Those that are read and not known."""
        if self.outputs is None:
            return None
        unknown = {name: each for name, each in self.outputs.items() if each.unknown}
        return {name: each for name, each in unknown.items() if self.read is None or name in self.read}


@dataclass(frozen=True)
class Foresight:
    """A plan that is made with any of this is never applied."""

    variables: dict[str, PendingInput] = field(default_factory=dict)
    states: tuple[ForeseenState, ...] = ()
    awaits: tuple[str, ...] = ()  # as WORKSPACE.OUTPUT, those that are not known; with any, the plan is a preview


class PreviewedChange(Frozen):
    """`before` and `after` have a pattern for each attribute: see `plan.within`."""

    steps: tuple[str, ...]
    origin: JsonValue = None  # the pattern of what it is moved or imported from
    before: dict[str, JsonValue] = {}
    after: dict[str, JsonValue] = {}


class Preview(Frozen):
    """What a later plan must lie within. Reports publish it, so it holds hashes and no values."""

    variables: tuple[str, ...] = ()  # those that were pending
    settings: tuple[str, ...] = ()  # the other variables that held no secret
    changes: dict[str, PreviewedChange] = {}  # by the hash of the address
    # Of what goes into a value that was not known, and so shows in no change:
    reads: dict[str, dict[str, str]] = {}  # by ADDRESS.ATTRIBUTE, and by the hash of each instance's address
    reads_of_inputs: dict[str, str] = {}  # a unit's, by the expression
