"""Everything that a rollout will do, worked out and checked before any of it starts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from planwave.backend import Backend, ChangesSettings
from planwave.checks.policies import policy_problems
from planwave.decisions.option_conflicts import order_conflicts, trigger_conflicts
from planwave.decisions.settings import selection_conflicts, setting_conflicts
from planwave.decisions.waves import Waves, divide
from planwave.errors import BadInput
from planwave.fleet.graph import reachable, reverse_edges, upstreams_among
from planwave.fleet.policies import Policy
from planwave.fleet.state_names import state_name
from planwave.fleet_diff.patterns import FleetWords, labels_of
from planwave.journal.records import Entry
from planwave.model import Operation
from planwave.options import Gate, Limits, Options, Overrides, Settings, share_of
from planwave.report.model import Dependency, Row, UnresolvedReference
from planwave.rollout.changed import (
    compare_with_last_applies,
    sources_of,
)
from planwave.rollout.check_command import missing_check
from planwave.rollout.review import read_reviewed
from planwave.tofu.credentials import credential_problems
from planwave.waiting_runs import WaitingRun
from planwave.workspace import HcpSpec, TofuSpec, Workspace


@dataclass(frozen=True)
class RolloutConfig:
    """What was asked, and of which fleet."""

    flags: Options
    root: Path
    home: Path
    overrides: Overrides = field(default_factory=Overrides)
    from_file: Settings = field(default_factory=Settings)
    policies: tuple[Policy, ...] = ()

    @property
    def options(self) -> Options:
        return Options.layered(self.from_file, self.flags)

    @property
    def gate(self) -> Gate:
        return Gate.layered(self.from_file)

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

    async def check(self, backends: Mapping[str, Backend]) -> None:
        """Raises `BadInput` with every reason not to start."""
        problems = order_conflicts(self.options, self.after)
        if self.options.operation.applies and len(self.waves.quotas) > 1:
            problems += missing_check(self.config.gate, self.config.root)
        if not self.options.adopt_waiting and any(row.waiting_run for row in (self.reviewed or {}).values()):
            problems.append("The report for --approve-from is a review of waiting runs. Add --adopt-waiting.")
        chosen = [self.workspaces[name] for name in self.waves.order]
        policies = self.config.policies
        problems += policy_problems(policies, self.config.root, chosen, self.options)
        problems += trigger_conflicts(self.options, chosen, lambda each: any(p.applies_to(each) for p in policies))
        overrides = self.config.overrides
        problems += setting_conflicts(self.options, overrides) + selection_conflicts(chosen, overrides)
        for key in dict.fromkeys(workspace.backend for workspace in chosen):
            problems += await backends[key].preflight(chosen, self.options)
            if isinstance(backend := backends[key], ChangesSettings):
                problems += await backend.setting_problems(chosen, self.options, overrides)
        if problems := problems + self.upstream_credential_problems():
            raise BadInput(*problems)

    def upstream_credential_problems(self) -> list[str]:
        """Of the workspaces that are not selected, those whose outputs are passed in need their credentials too."""
        read = {source.workspace for name in self.after for source in self.workspaces[name].inputs.values()}
        return [
            problem
            for name, workspace in self.workspaces.items()
            if name in read and name not in self.after and isinstance(workspace.spec, TofuSpec)
            for problem in ([] if self.options.work_pool else credential_problems(name, workspace.spec))
        ]


def build_spec(
    config: RolloutConfig,
    workspaces: Mapping[str, Workspace],
    selected: Sequence[str],
    only_if_changed: Set[str] = frozenset(),
) -> RolloutSpec:
    """`selected` is in dependency order."""
    options = config.options
    destroys = options.operation is Operation.DESTROY
    after = upstreams_among(workspaces, selected)
    if destroys:
        selected, after = selected[::-1], reverse_edges(after)
    fleet = workspaces.values() if options.operation is Operation.APPLY else ()
    waves = divide([workspaces[name] for name in selected], after, options.waves, reversible=destroys, fleet=fleet)
    entries = [entry_of(workspaces[name], wave, name in only_if_changed) for name, wave in waves.numbers().items()]
    reviewed = read_reviewed(options.approve_from) if options.approve_from else None
    return RolloutSpec(config, options, workspaces, entries, after, waves, reviewed)


async def keep_changed(
    config: RolloutConfig, workspaces: Mapping[str, Workspace], selected: Sequence[str], backends: Mapping[str, Backend]
) -> tuple[list[str], set[str]]:
    """The workspaces to keep, and those among them that change only if an upstream's outputs do."""
    changed, unsure, settled = await compare_with_last_applies(
        workspaces, selected, backends, config.options, config.overrides.var, config.home
    )
    return with_neighbours(config.options, workspaces, selected, changed, unsure, settled)


def with_neighbours(
    options: Options,
    workspaces: Mapping[str, Workspace],
    selected: Sequence[str],
    changed: set[str],
    unsure: set[str],
    settled: Sequence[str],
) -> tuple[list[str], set[str]]:
    """Adds those that the flags ask for, and the settled ones that read a kept one. Returns as `keep_changed` does."""
    after = upstreams_among(workspaces, selected)
    below = reachable(reverse_edges(after), changed) if options.with_downstream else changed
    above = reachable(after, changed) if options.with_upstream else changed
    certain = below | above
    readers: defaultdict[str, list[str]] = defaultdict(list)
    for name in settled:
        for source in sources_of(workspaces[name]):
            readers[source].append(name)
    unsure = reachable(readers, certain | unsure)
    return [name for name in selected if name in certain or name in unsure], unsure - certain


def entry_of(workspace: Workspace, wave: int, only_if_changed: bool) -> Entry:
    return Entry(
        name=workspace.name,
        backend=workspace.backend,
        identity=workspace.identity,
        wave=wave,
        depends_on=tuple(dict.fromkeys(Dependency(name=e.upstream, origin=e.origin) for e in workspace.edges)),
        unresolved=tuple(UnresolvedReference(what=u.what, why=u.why, kind=u.kind) for u in workspace.unresolved),
        tags=workspace.tags,
        folder=workspace.folder,
        only_if_changed=only_if_changed,
        state=state_name(workspace),
    )
