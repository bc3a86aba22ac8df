"""Makes a rollback of an ordinary apply: its workspaces, its settings and the order of its waves."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import accumulate

from planwave.errors import BadInput
from planwave.fleet.resolve import Resolved
from planwave.option_list import NOT_FOR_ROLLBACK
from planwave.option_parsing import flag_for
from planwave.options import Options, Overrides
from planwave.record.clones import BY_FOLDER
from planwave.record.rollbacks import Rollback
from planwave.rollout.changed import sources_of
from planwave.rollout.spec import RolloutConfig
from planwave.rollout.waves import Waves
from planwave.vocabulary import Operation
from planwave.wording.text import some
from planwave.workspace import Workspace


def rollback_conflicts(options: Options, overrides: Overrides) -> list[str]:
    if options.rollback_of is None:
        return []
    if options.operation is not Operation.APPLY:
        return [f"A rollback is an apply, not a {options.operation}. Leave out `rollback_of`."]
    given = [name for name in NOT_FOR_ROLLBACK if getattr(options, name, None) or getattr(overrides, name, None)]
    return [f"{flag_for(name)} has no meaning for a rollback. Leave it out." for name in given]


def config_for(rollback: Rollback, config: RolloutConfig) -> RolloutConfig:
    """The fleet's waves, soak and check protect from new code, and would only delay its removal."""
    flags = {"rollback_of": rollback.rollout_id}
    dropped = {"waves": (), "soak": 0.0, "check": (), "with_upstream": False, "with_downstream": False}
    return replace(
        config, flags=config.flags.model_copy(update=flags), from_file=config.from_file.model_copy(update=dropped)
    )


def with_undoing(rollback: Rollback, resolved: Resolved, *, is_automatic: bool) -> Resolved:
    """Tells each selected workspace what to undo. One that cannot is refused or, with nobody to ask, left out."""
    obstacles = _obstacles(rollback, resolved.workspaces)
    selected = [name for name in resolved.selected if name not in obstacles]
    if selected != resolved.selected and not (is_automatic and selected):
        rest = " --exclude {} rolls back the others." if selected else ""
        refused = (name for name in resolved.selected if name in obstacles)
        raise BadInput(*(obstacles[name] + rest.format(name) for name in refused))
    undoing = {name: replace(rollback.undoing[name], is_automatic=is_automatic) for name in selected}
    workspaces = {name: replace(each, undoing=undoing.get(name)) for name, each in resolved.workspaces.items()}
    return replace(resolved, workspaces=workspaces, selected=selected)


def _obstacles(rollback: Rollback, workspaces: Mapping[str, Workspace]) -> dict[str, str]:
    return {
        name: f"{name} cannot be rolled back: {why}."
        for name in rollback.entries
        if name in workspaces
        and (why := rollback.obstacles.get(name) or _obstacle_in_fleet(rollback, workspaces[name]))
    }


def _obstacle_in_fleet(rollback: Rollback, workspace: Workspace) -> str | None:
    entry = rollback.entries[workspace.name]
    if not (entry.has_state_of(workspace) or workspace.key.startswith(BY_FOLDER)):
        return f"the rollout applied it to another state, {entry.state}. Roll back where that state is in use"
    if workspace.code_folder and rollback.undoing[workspace.name].commit is None:
        return "its code was not uploaded from a commit then. Choose one with `planwave apply --at COMMIT`"
    if workspace.code_folder is None and _has_nothing_to_undo(rollback, workspace):
        return "its code is kept by HCP Terraform, not in this repository. Revert it where it comes from, and apply"
    return None


def _has_nothing_to_undo(rollback: Rollback, workspace: Workspace) -> bool:
    return workspace.name in rollback.unchanged and rollback.undoing.keys().isdisjoint(sources_of(workspace))


def rollback_warnings(rollback: Rollback, resolved: Resolved) -> tuple[str, ...]:
    warnings = list(_obstacles(rollback, resolved.workspaces).values())
    if same := [name for name in resolved.selected if _has_nothing_to_undo(rollback, resolved.workspaces[name])]:
        warnings.append(f"The same commit ran before in {some(same)}, so what a --var has changed is not undone.")
    return tuple(warnings)


def last_wave_first(order: Sequence[Workspace], after: Mapping[str, Set[str]]) -> Waves:
    """`order` has upstreams first. An upstream comes forward to its earliest reader's wave, and goes before it."""
    wave = {each.name: each.undoing.wave if each.undoing else 0 for each in order}
    for name in reversed(wave):
        for upstream in after[name]:
            wave[upstream] = max(wave[upstream], wave[name])
    sizes = [sum(each == number for each in wave.values()) for number in sorted(set(wave.values()), reverse=True)]
    return Waves(tuple(sorted(wave, key=lambda name: -wave[name])), tuple(accumulate(sizes)))
