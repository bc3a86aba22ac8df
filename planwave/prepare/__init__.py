"""From flags to a rollout that is ready to start, or to `BadInput`. The same for every caller, and without Prefect."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.resolve import Resolved, resolve
from planwave.fleet.slips import unmatched_excludes
from planwave.fleet_file.load import Fleet, load_fleet
from planwave.model.backend import Backend
from planwave.model.graph import reachable, reverse_edges, upstream_map
from planwave.model.matching import is_named
from planwave.model.report import Status
from planwave.notify.sending import address_problems
from planwave.option_parsing import misplaced_options
from planwave.options import Options, Overrides, Selection
from planwave.prepare.adoption import keep_adopted, keep_waiting
from planwave.prepare.adoption_rules import adoption_conflicts
from planwave.prepare.checkout_folders import remove_unused_checkouts
from planwave.prepare.connect import Blocks, OpenBackends, connect
from planwave.prepare.old_code import OldCode, commit_named, old_code
from planwave.prepare.option_conflicts import conflicts
from planwave.prepare.rollback import config_for, rollback_conflicts, rollback_warnings, with_undoing
from planwave.prepare.settings import setting_conflicts
from planwave.prepare.settings_preflight import settings_warnings
from planwave.prepare.since import differences_since
from planwave.prepare.spec import build_spec, check, keep_changed, with_neighbours, with_readers
from planwave.prepare.state_preflight import check_states
from planwave.record.history import applied_in
from planwave.record.migration import reach_record
from planwave.record.rollbacks import Rollback, find_rollback, refuse_if_rolled_back
from planwave.record.rollout_documents import Header
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.workspace_lock import ConcurrencyLeases
from planwave.rollout.changed import source_map
from planwave.rollout.order.check_command import unused_check
from planwave.rollout.spec import RolloutConfig, RolloutSpec
from planwave.vocabulary import Operation
from planwave.workspace import Unresolved, Workspace


@dataclass(frozen=True)
class LoadedFleet:
    """What can be known without a network."""

    fleet: Fleet
    config: RolloutConfig
    is_deployment: bool = False
    commits: Mapping[str, str] = field(default_factory=dict)  # of the workspaces that are to run one of their own
    is_automatic: bool = False  # a rollback that `on_failure` has started
    rollback: Rollback | None = None
    old_code: OldCode | None = None  # while their checkouts exist

    async def resolve(self, selection: Selection, opened: OpenBackends, *, evaluates_units: bool = True) -> Resolved:
        if self.old_code:
            resolved = await self.old_code.resolve(selection, opened)
        else:
            text_vars = self.config.overrides.var
            resolved = await resolve(self.fleet, selection, opened.catalog, text_vars, evaluates_units=evaluates_units)
        return with_undoing(self.rollback, resolved, is_automatic=self.is_automatic) if self.rollback else resolved

    def with_flags(self, **flags: object) -> "LoadedFleet":
        return replace(self, config=replace(self.config, flags=self.config.flags.model_copy(update=flags)))

    @property
    def uses_blocks(self) -> bool:
        return bool(self.fleet.tofu.block or (self.fleet.uses_hcp and self.fleet.hcp.block))


@dataclass(frozen=True)
class PreparedRollout:
    fleet: Fleet
    spec: RolloutSpec
    backends: Mapping[str, Backend]
    resolved: Resolved
    leases: ConcurrencyLeases | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def unresolved(self) -> list[Unresolved]:
        """Of the selected workspaces, and of what could not become a workspace at all."""
        unselected = self.resolved.workspaces.keys() - self.spec.after.keys()
        return [item for item in self.resolved.unresolved if item.workspace not in unselected]

    @property
    def collisions(self) -> list[str]:
        """Those in which a selected workspace has a part."""
        return [str(each) for each in self.resolved.collisions if self.spec.after.keys() & each.workspaces]

    @property
    def inference_warnings(self) -> list[str]:
        return [warning for name, warning in self.resolved.warnings.items() if name in self.spec.after]

    def refusals(self) -> list[str]:
        """Why not to begin a new rollout, as far as the fleet's files tell. `validate` gives the same."""
        return (
            self.collisions
            + self._slips()
            + self._record_among_sources()
            # A pull request's plan is given no secrets, and has nobody to tell.
            + address_problems(self.fleet.notify, may_be_unset=self.spec.options.operation is Operation.PLAN)
            + check_states(self.fleet, self.resolved, self.spec)
        )

    def _record_among_sources(self) -> list[str]:
        """Each write would count as an edit of that code."""
        if not ((record := self.fleet.home.record) and record.folder):
            return []
        folders = {each.code_folder for each in self.resolved.workspaces.values() if each.code_folder}
        if around := next((each for each in record.folder.parents if each in folders), None):
            return [f"The record's folder {record.folder} lies within the code in {around}. Put it elsewhere."]
        return []

    def _slips(self) -> list[str]:
        """What the fleet file or --exclude asks for, and this rollout would drop."""
        fleet, selected, options = self.fleet, self.spec.after.keys(), self.spec.options
        found = [slip.message for slip in self.resolved.slips if not slip.workspaces or selected & slip.workspaces]
        # Of an organization, only what the other flags select has been fetched.
        if not (
            fleet.is_organization and (options.select or options.tag or options.project or options.workspaces_from)
        ):
            found += unmatched_excludes(options.exclude, self.resolved.workspaces)
        if options.operation is Operation.APPLY and len(selected) > 1:
            found += unused_check(self.spec.config.gate, options)
        return found

    def refuse_if_strict(self) -> None:
        if self.spec.options.strict and self.unresolved:
            raise BadInput(
                *(f"--strict: {item}" for item in self.unresolved),
                "Give the variables their values, add each state's workspace to the fleet and mend the files; "
                "or drop --strict.",
            )


Pools = Callable[[PreparedRollout], AbstractAsyncContextManager[PreparedRollout]]


def load(flags: Options, overrides: Overrides | None = None, *, within: Path | None = None) -> LoadedFleet:
    fleet = load_fleet(flags.fleet, organization=flags.organization, within=within)
    flags = flags.model_copy(update={"fleet": fleet.location})
    return LoadedFleet(
        fleet,
        RolloutConfig(flags, fleet.root, fleet.home, overrides or Overrides(), fleet.rollout, policies=fleet.policies),
        is_deployment=within is not None,
    )


def prepare(
    loaded: LoadedFleet,
    journal: Journal | None = None,
    *,
    can_ask: bool = True,
    blocks: Blocks | None = None,
    pools: Pools | None = None,
) -> AbstractAsyncContextManager[PreparedRollout]:
    """Refuses flags that conflict at once, and all else on entering. Continues the journal's rollout, if it has one.

    `pools` spreads a rollout over machines, and `can_ask` says whether a person can approve its plans.
    """
    options, overrides = loaded.config.options, loaded.config.overrides
    problems = conflicts(options, can_ask=can_ask) or misplaced_options(options)
    problems += setting_conflicts(options, overrides) + adoption_conflicts(options, overrides)
    problems += rollback_conflicts(options, overrides)
    if options.work_pool and pools is None:
        problems.append(
            f"Work pool {options.work_pool!r} needs a Prefect server that its workers can reach. "
            "Set PREFECT_API_URL, or start `planwave serve`."
        )
    if problems:
        raise BadInput(*problems)
    return _prepared(loaded, journal, blocks, pools or nullcontext)


@asynccontextmanager
async def _prepared(
    loaded: LoadedFleet, journal: Journal | None, blocks: Blocks | None, pools: Pools
) -> AsyncIterator[PreparedRollout]:
    await asyncio.to_thread(reach_record, loaded.config.home, to_write=_writes_to_a_team(loaded))
    header = journal.header() if journal and journal.exists else None
    if journal and header and header.operation.applies:
        await journal.store.call(refuse_if_rolled_back, journal, header.workspaces)
    if undone := header.rollback_of if header else loaded.config.flags.rollback_of:
        home, options = loaded.config.home, loaded.config.options
        rollback = await asyncio.to_thread(find_rollback, home, loaded.fleet.location, undone, options)
        commits = {name: each.commit for name, each in rollback.undoing.items() if each.commit}
        loaded = replace(loaded, config=config_for(rollback, loaded.config), commits=commits, rollback=rollback)
    async with connect_to(loaded, blocks) as opened, _with_its_code(loaded, header) as loaded:
        if header:
            # It keeps the states that it began with, and may have applies to see to their end.
            prepared = await _select_again(loaded, opened, header)
            problems = prepared.collisions
        else:
            prepared = await select(loaded, opened)
            prepared.refuse_if_strict()
            problems = prepared.refusals()
            prepared = replace(prepared, warnings=prepared.warnings + _warnings(prepared))
        if problems:
            raise BadInput(*problems)
        if loaded.old_code:
            await loaded.old_code.make_ready(prepared.spec.workspaces, list(prepared.spec.after), opened.backends)
        used = {key: prepared.backends[key] for key in _backends_used(prepared.spec)}
        async with pools(replace(prepared, backends=used)) as ready:
            await check(ready.spec, ready.backends)
            yield ready


def _writes_to_a_team(loaded: LoadedFleet) -> bool:
    return loaded.fleet.home.record is not None and loaded.config.options.operation.applies


@asynccontextmanager
async def _with_its_code(loaded: LoadedFleet, header: Header | None) -> AsyncIterator[LoadedFleet]:
    """A rollout that is resumed keeps the commits that it began with."""
    entries, at = header.workspaces if header else [], loaded.config.flags.at
    if header and at is not None:
        at = str(header.flags.get("at") or at)
    if at is not None:
        loaded = loaded.with_flags(at=commit_named(at, loaded.fleet, is_deployment=loaded.is_deployment))
    elif header:
        loaded = replace(loaded, commits={entry.name: entry.commit for entry in entries if entry.commit})
    name = next((entry.checkout for entry in entries if entry.checkout), None)
    try:
        if at is None and not loaded.commits:
            yield loaded
            return
        with old_code(loaded.fleet, loaded.config, loaded.commits, name) as code:
            yield replace(loaded, old_code=code)
    finally:
        remove_unused_checkouts(loaded.config.home)  # also those of rollouts that were killed


def connect_to(loaded: LoadedFleet, blocks: Blocks | None = None) -> AbstractAsyncContextManager[OpenBackends]:
    fleet, config = loaded.fleet, loaded.config
    return connect(config.home.folder, fleet.tofu, fleet.hcp if fleet.uses_hcp else None, config.overrides, blocks)


async def select(loaded: LoadedFleet, opened: OpenBackends, *, evaluates_units: bool = True) -> PreparedRollout:
    config = loaded.config
    resolved = await loaded.resolve(_selection_of(loaded), opened, evaluates_units=evaluates_units)
    operation = config.options.operation
    excluded = [
        name
        for name in resolved.selected
        if (unit := resolved.workspaces[name].unit) and operation in unit.excluded_from
    ]
    selected, unsure = [name for name in resolved.selected if name not in excluded], set[str]()
    if step := config.step:
        behind = reachable(reverse_edges(upstream_map(resolved.workspaces)), step.frozen & resolved.workspaces.keys())
        selected = [name for name in selected if name in step.to_apply and name not in behind]
    warnings_of_since: list[str] = []
    if config.options.since is not None:
        if config.options.changed:
            raise BadInput(
                "--since compares with a git commit, and --changed with the last apply. Pass one of the two."
            )
        found = await differences_since(
            config, loaded.fleet, replace(resolved, selected=selected), opened.backends, opened.catalog
        )
        selected, unsure = with_neighbours(
            config.options, resolved.workspaces, selected, found.changed, set(), found.settled
        )
        warnings_of_since = found.warnings
    elif config.options.changed:
        selected, unsure = await keep_changed(config, resolved.workspaces, selected, opened.backends)
    if config.options.approve_from and config.options.workspaces_from and not config.options.adopt_waiting:
        selected, unsure = with_readers(config.options, resolved.workspaces, selected, unsure)
    spec = build_spec(config, resolved.workspaces, selected, unsure)
    spec = replace(spec, warnings=tuple(warnings_of_since))
    if loaded.rollback:
        spec = replace(spec, warnings=rollback_warnings(loaded.rollback, resolved))
    if config.options.adopt_waiting:
        spec = await keep_waiting(spec, selected, opened.backends)
    warnings = [f"Left out, as Terragrunt excludes them: {', '.join(excluded)}."] if excluded else []
    return PreparedRollout(loaded.fleet, spec, opened.backends, resolved, warnings=warnings)


def _selection_of(loaded: LoadedFleet) -> Selection:
    selection, rollback = Selection.layered(loaded.config.options), loaded.rollback
    if rollback:
        selection = selection.model_copy(update={"applied_in": rollback.rollout_id})
    if selection.applied_in is None:
        return selection
    names = list(rollback.entries) if rollback else applied_in(loaded.config.home, selection.applied_in)
    if rollback and loaded.is_automatic:  # a new workspace may be in the fleet of `--at` alone
        names = list(rollback.undoing) or names
    chosen = [name for name in names if any(is_named(Workspace(name, "", ""), each) for each in selection.select)]
    if selection.select and not chosen:
        raise BadInput(f"--select matches none of the workspaces that rollout {selection.applied_in} applied.")
    return selection.model_copy(update={"select": tuple(chosen or names)})


async def _select_again(loaded: LoadedFleet, opened: OpenBackends, header: Header) -> PreparedRollout:
    """The workspaces that the rollout began with, as the fleet describes them now."""
    recorded = {entry.name: entry for entry in header.workspaces}
    options = loaded.config.options
    if (options.changed or options.since is not None) and options.waves and header.status is not Status.SUCCEEDED:
        # An edit since then may have changed a canary that was left out.
        recorded = {entry.name: entry for entry in (await select(loaded, opened)).spec.entries} | recorded
    selection = Selection(select=tuple(recorded), no_infer=loaded.config.options.no_infer)
    resolved = await loaded.resolve(selection, opened)
    selected = [name for name in resolved.selected if name in recorded]
    if moved := [name for name in selected if not recorded[name].has_state_of(resolved.workspaces[name])]:
        raise BadInput(
            f"{', '.join(moved)}: the state is no longer where it was when rollout {header.id} began. Undo that "
            f"change, or run `planwave cancel {header.id}` and start a new rollout."
        )
    unsure = {name for name in selected if recorded[name].only_if_changed}
    spec = build_spec(loaded.config, resolved.workspaces, selected, unsure)
    if options.adopt_waiting:
        spec = await keep_adopted(spec, header.workspaces, opened.backends)
    return PreparedRollout(loaded.fleet, spec, opened.backends, resolved)


def _warnings(prepared: PreparedRollout) -> list[str]:
    # Such as a unit that a stack file has dropped, whose resources live on.
    strays = [str(each) for each in prepared.unresolved if each.workspace not in prepared.resolved.workspaces]
    return settings_warnings(prepared.fleet, prepared.spec) + strays + prepared.inference_warnings


def _backends_used(spec: RolloutSpec) -> list[str]:
    """An upstream's outputs are read through its backend, whether it is selected or not."""
    names = [entry.name for entry in spec.entries]
    if spec.options.operation.applies and (spec.config.gate.is_set or spec.waves.whole_fleet):
        names += spec.workspaces  # an earlier wave may be planned, and its check is told its outputs
    names += sorted(reachable(source_map(spec.workspaces), names))
    return list(dict.fromkeys(spec.workspaces[name].backend for name in names))
