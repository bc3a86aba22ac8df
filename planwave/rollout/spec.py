"""Everything that a rollout will do, worked out and checked before any of it starts."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from planwave.fleet_diff.patterns import FleetWords, labels_of
from planwave.fleet_file.home import Home
from planwave.fleet_file.policies import Policy
from planwave.model.report import Row
from planwave.model.waiting_runs import WaitingRun
from planwave.options import Gate, Limits, Options, Overrides, Pacing, Settings, WaveSelection, share_of
from planwave.plan import Plan
from planwave.record.clones import Clone
from planwave.record.fleetwide.freezes import Freezes
from planwave.record.migration import open_record
from planwave.record.rollout_documents import Entry
from planwave.rollout.promotion_step import PromotionStep
from planwave.rollout.waves import Waves
from planwave.secrets.redaction import Redactor
from planwave.workspace import HcpSpec, Workspace


@dataclass(frozen=True)
class RolloutConfig:
    """What was asked, and of which fleet."""

    flags: Options
    root: Path
    home: Home
    overrides: Overrides = field(default_factory=Overrides)
    from_file: Settings = field(default_factory=Settings)
    policies: tuple[Policy, ...] = ()
    step: PromotionStep | None = None

    @property
    def options(self) -> Options:
        return Options.layered(self.from_file, self.flags)

    @property
    def gate(self) -> Gate:
        return Gate.layered(self.from_file)

    @cached_property
    def stages(self) -> list[WaveSelection]:
        """The fleet file's waves, if they are selections."""
        return [wave for wave in Pacing.layered(self.from_file).waves if isinstance(wave, WaveSelection)]

    def gate_after(self, wave: int) -> Gate:
        return Gate.layered(self.from_file, *self.stages[wave - 1 : wave])

    def has_own_gate(self, wave: int) -> bool:
        return Gate.layered(*self.stages[wave - 1 : wave]).is_set

    @property
    def fleet(self) -> Path:
        """In the working tree, also if the code comes from a commit."""
        return self.home.fleet or self.flags.fleet

    @cached_property
    def fleet_name(self) -> str:
        """The same in every clone."""
        return self.flags.organization or Clone.of(self.fleet, self.home).name_of_fleet(self.fleet)

    @cached_property
    def freezes(self) -> Freezes:
        return Freezes(open_record(self.home), self.fleet_name)

    def limits(self, workspace: Workspace) -> Limits:
        return Limits.layered(self.from_file, workspace.limits, self.flags)


@dataclass(frozen=True)
class RolloutSpec:
    config: RolloutConfig
    options: Options
    workspaces: Mapping[str, Workspace]  # the whole fleet, selected or not
    entries: list[Entry]  # the selected ones, in order
    after: Mapping[str, Set[str]]  # whom each waits for: its upstreams or, in a destroy, its downstreams
    waves: Waves
    reviewed: Mapping[str, Row] | None = None
    warnings: tuple[str, ...] = ()  # about the selection, for whoever reads the report
    # In a plan of their readers: another rollout's plans, each with its secrets.
    planned: Mapping[str, tuple[Plan, Redactor]] = field(default_factory=dict)

    @cached_property
    def names(self) -> set[str]:
        return set(self.workspaces)

    @cached_property
    def words(self) -> FleetWords:
        return FleetWords(label for workspace in self.workspaces.values() for label in labels_of(workspace))

    @cached_property
    def waiting_runs(self) -> dict[str, WaitingRun]:
        return {entry.name: entry.waiting_run for entry in self.entries if entry.waiting_run}

    @cached_property
    def sharing_fetched_code(self) -> dict[str, list[str]]:
        """For each selected workspace whose code the service fetches, all that get it from the same place."""
        places: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in self.after:
            if isinstance(spec := self.workspaces[name].spec, HcpSpec) and spec.repository and not spec.upload:
                places[spec.repository, spec.branch, spec.working_directory].append(name)
        return {name: names for names in places.values() for name in names}

    @property
    def budget(self) -> int | None:
        if self.options.max_failures is not None:
            return share_of(self.options.max_failures, len(self.entries))
        return 0 if self.options.waves and self.options.operation.applies else None
