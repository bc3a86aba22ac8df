"""Works out what a rollout will do with the selected workspaces, and why it cannot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from planwave.checks.policies import policy_problems
from planwave.errors import BadInput
from planwave.model.backend import Backend, ChangesSettings
from planwave.model.graph import dependency_order, reachable, reverse_edges, upstreams_among
from planwave.model.matching import is_in_project, matches
from planwave.model.report import Dependency, UnresolvedReference
from planwave.options import Options
from planwave.prepare.option_conflicts import order_conflicts, trigger_conflicts
from planwave.prepare.review import read_reviewed
from planwave.prepare.rollback import last_wave_first
from planwave.prepare.settings import selection_conflicts, setting_conflicts
from planwave.record.rollout_documents import Entry
from planwave.rollout.changed import (
    compare_with_last_applies,
    source_map,
    sources_of,
)
from planwave.rollout.order.check_command import missing_checks
from planwave.rollout.spec import RolloutConfig, RolloutSpec
from planwave.rollout.waves import divide
from planwave.states.names import state_name
from planwave.system.checkout_paths import checkout_name_of, commit_of, in_working_tree
from planwave.tofu.settings.credentials import credential_problems
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec, Workspace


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
    fleet = list(workspaces.values()) if options.operation is Operation.APPLY else []
    if config.step:
        fleet = [each for each in fleet if each.name in config.step.fleet]
    chosen, stages = [workspaces[name] for name in selected], config.stages if fleet else ()
    waves = divide(chosen, after, options.waves, reversible=destroys, fleet=fleet, stages=stages)
    if options.rollback_of and not options.waves:
        waves = last_wave_first(chosen, after)
    entries = [entry_of(workspaces[name], wave, name in only_if_changed) for name, wave in waves.numbers().items()]
    reviewed = read_reviewed(options.approve_from) if options.approve_from else None
    return RolloutSpec(config, options, workspaces, entries, after, waves, reviewed)


async def keep_changed(
    config: RolloutConfig, workspaces: Mapping[str, Workspace], selected: Sequence[str], backends: Mapping[str, Backend]
) -> tuple[list[str], set[str]]:
    """The workspaces to keep, and those among them that change only if an upstream's outputs do."""
    changed, unsure, settled = await compare_with_last_applies(workspaces, selected, backends, config)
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


def with_readers(
    options: Options, workspaces: Mapping[str, Workspace], selected: Sequence[str], unsure: set[str]
) -> tuple[list[str], set[str]]:
    """A review's list lacks the readers that were merged after it was made. Returns as `keep_changed` does."""
    readers = {
        name
        for name in reachable(reverse_edges(source_map(workspaces)), selected).difference(selected)
        if matches(workspaces[name], select=options.select, exclude=options.exclude, tags=options.tag)
        and is_in_project(workspaces[name], options.project)
        and not ((unit := workspaces[name].unit) and options.operation in unit.excluded_from)
    }
    kept = readers.union(selected)
    return [name for name in dependency_order(workspaces) if name in kept], unsure | readers


def entry_of(workspace: Workspace, wave: int, only_if_changed: bool) -> Entry:
    return Entry(
        name=workspace.name,
        backend=workspace.backend,
        identity=workspace.identity,
        key=workspace.key,
        folder_key=workspace.folder_key,
        wave=wave,
        depends_on=tuple(dict.fromkeys(Dependency(name=e.upstream, origin=e.origin) for e in workspace.edges)),
        unresolved=tuple(UnresolvedReference(what=u.what, why=u.why, kind=u.kind) for u in workspace.unresolved),
        tags=workspace.tags,
        folder=workspace.folder and in_working_tree(workspace.folder),
        commit=commit_of(workspace.code_folder),
        checkout=checkout_name_of(workspace.code_folder),
        only_if_changed=only_if_changed,
        state=state_name(workspace),
    )


async def check(spec: RolloutSpec, backends: Mapping[str, Backend]) -> None:
    """Raises `BadInput` with every reason not to start."""
    problems, chosen = problems_of(spec), [spec.workspaces[name] for name in spec.waves.order]
    for key in dict.fromkeys(workspace.backend for workspace in chosen):
        problems += await backends[key].preflight(chosen, spec.options)
        if isinstance(backend := backends[key], ChangesSettings):
            problems += await backend.setting_problems(chosen, spec.options, spec.config.overrides)
    if problems := problems + upstream_credential_problems(spec):
        raise BadInput(*problems)


def problems_of(spec: RolloutSpec) -> list[str]:
    """Those that take no backend to find."""
    problems = order_conflicts(spec.options, spec.after)
    if spec.options.operation.applies and len(spec.waves.quotas) > 1:
        problems += missing_checks(spec.config)
    if not spec.options.adopt_waiting and any(row.waiting_run for row in (spec.reviewed or {}).values()):
        problems.append("The report for --approve-from is a review of waiting runs. Add --adopt-waiting.")
    chosen = [spec.workspaces[name] for name in spec.waves.order]
    policies = spec.config.policies
    problems += policy_problems(policies, spec.config.root, chosen, spec.options)
    problems += trigger_conflicts(spec.options, chosen, lambda each: any(p.applies_to(each) for p in policies))
    overrides = spec.config.overrides
    return problems + setting_conflicts(spec.options, overrides) + selection_conflicts(chosen, overrides)


def upstream_credential_problems(spec: RolloutSpec) -> list[str]:
    """Of the workspaces that are not selected, those whose outputs are passed in need their credentials too."""
    read = {source.workspace for name in spec.after for source in spec.workspaces[name].inputs.values()}
    return [
        problem
        for name, workspace in spec.workspaces.items()
        if name in read and name not in spec.after and isinstance(workspace.spec, TofuSpec)
        for problem in ([] if spec.options.work_pool else credential_problems(name, workspace.spec))
    ]
