"""Before anything starts: compares each workspace's state with what its folder and the shell would use by hand."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from planwave.fleet.resolve import Resolved
from planwave.fleet_file.load import Fleet
from planwave.fleet_file.schema import FolderEntry
from planwave.modules import hand_use
from planwave.modules.config_file import configuration_files
from planwave.modules.hand_use import as_yaml
from planwave.record.last_states import LastStates
from planwave.rollout.attempt.state_guard import local_contents_at
from planwave.rollout.spec import RolloutSpec
from planwave.specs.module import ParsedModule, StateLocation
from planwave.states import conflicts as state_conflicts
from planwave.states.address import address_keys, address_of, location_of
from planwave.states.conflicts import InitEvidence, differing_settings
from planwave.states.names import name_of_location, state_name, without_secrets
from planwave.system.checkout_paths import in_working_tree
from planwave.tofu.settings.given_settings import Asked, GivenSettings, settings_problems
from planwave.workspace import TofuSpec, Workspace


def check_states(fleet: Fleet, resolved: Resolved, spec: RolloutSpec, asked: Asked | None = None) -> list[str]:
    """Why not to start. Reads a few small files for each selected workspace, and starts no engine."""
    by_folder = defaultdict(list)
    for workspace in resolved.workspaces.values():
        if isinstance(workspace.spec, TofuSpec):
            by_folder[in_working_tree(os.path.realpath(workspace.spec.path))].append(workspace.spec)
    last_states = LastStates(spec.config.home, fleet.location)
    # Also of those that --changed or --since has left out, as a dropped setting may be all that differs.
    chosen = dict.fromkeys([*(entry.name for entry in spec.entries), *resolved.selected])
    given = [
        GivenSettings(each, each.spec, resolved.modules.get(each.name), spec.config.overrides.var, root=fleet.root)
        for each in map(resolved.workspaces.__getitem__, chosen)
        if isinstance(each.spec, TofuSpec)
    ]
    problems = settings_problems(given, asked or Asked.of(spec.options))
    new_entries = []
    read = [source.workspace for entry in spec.entries for source in resolved.workspaces[entry.name].inputs.values()]
    for name in filter(resolved.modules.__contains__, dict.fromkeys([*(entry.name for entry in spec.entries), *read])):
        workspace = resolved.workspaces[name]
        if not isinstance(workspace.spec, TofuSpec):
            continue
        siblings = by_folder[in_working_tree(os.path.realpath(workspace.spec.path))]
        comparison = _Comparison(workspace, workspace.spec, resolved.modules[name], siblings)
        comparison.run(spec, last_states)
        if not comparison.objections:
            continue
        lines = [f"{name}: planwave would use the state {state_name(workspace)}.", *comparison.objections]
        if keys := [f"{key}: {as_yaml(value)}" for key, value in comparison.fix.items()]:
            index = resolved.entry_numbers[name]
            entry = [f"  - path: {as_yaml(name)}", *(f"    {key}" for key in keys)]
            if not fleet.document:
                new_entries += entry
            elif isinstance(fleet.entries[index], FolderEntry):
                lines += [f"To use the state that is used by hand, add to {fleet.where('workspaces', index)}:"]
                lines += [f"    {key}" for key in keys]
            else:
                lines.append(
                    f"To use the state that is used by hand, add to `workspaces` in {fleet.location}, "
                    "with any other keys of the pattern that found it:"
                )
                lines += entry
        problems.append("\n".join(lines))
    if new_entries:
        is_all = sum(line.startswith("  - ") for line in new_entries) == len(resolved.modules)
        new_entries += ['  - terragrunt: "**"'] * (len(resolved.modules) < len(resolved.workspaces))
        heading = f"To use the state that is used by hand, save this as {fleet.root / 'planwave.yaml'}:"
        problems.append("\n".join([heading, "workspaces:", *new_entries, *['  - discover: "**"'] * (not is_all)]))
    return problems


class _Comparison:
    """One workspace against what was selected and initialised in its folder."""

    def __init__(
        self, workspace: Workspace, spec: TofuSpec, module: ParsedModule, siblings: Sequence[TofuSpec]
    ) -> None:
        self.objections: list[str] = []
        self.fix: dict[str, Any] = {}  # keys for the fleet file
        self._workspace = workspace
        self._spec = spec
        self._module = module
        self._siblings = siblings
        self._ours = location_of(module, self._spec)

    def run(self, rollout: RolloutSpec, last_states: LastStates) -> None:
        data_dir = self._data_dir(rollout.config.home.folder)
        self._compare_workspace(data_dir)
        if self._module.backend is None and self._module.problems:
            return
        if recorded := hand_use.recorded_backend(data_dir):
            self._compare_init(recorded, data_dir, last_states, allow_new_state=rollout.options.allow_new_state)

    def _data_dir(self, home: Path) -> Path:
        if given := os.environ.get("TF_DATA_DIR"):
            folder = in_working_tree(self._spec.path) / given
            is_ours = Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(home))
            if not is_ours and (hand_use.selected_workspace(folder) or hand_use.recorded_backend(folder)):
                return folder
        return in_working_tree(self._spec.path) / ".terraform"

    def _compare_workspace(self, data_dir: Path) -> None:
        selected = hand_use.selected_workspace(data_dir)
        if selected and not (self._spec.workspace or os.environ.get("TF_WORKSPACE")) and self._is_unsettled(selected):
            self.objections.append(
                f"But {data_dir} has selected the workspace {selected!r}. `workspace: default` keeps planwave's choice."
            )
            self.fix["workspace"] = selected
            self._spec = replace(self._spec, workspace=selected)

    def _is_unsettled(self, name: str) -> bool:
        """A `cloud` block with a `name` leads to one state, whatever is selected."""
        named, default = (address_of(self._ours, each, self._spec) for each in (name, None))
        in_folder = [sibling.workspace for sibling in self._siblings]
        return state_conflicts.is_workspace_unsettled(name, None, in_folder) and (named is None or named != default)

    def _ours_from_fleet(self) -> Mapping[str, object]:
        return self._spec.backend_config if self._module.backend else {}

    def _unsettled_settings(self, by_hand: StateLocation) -> dict[str, Any]:
        differing = differing_settings(by_hand, self._ours, self._spec, {**os.environ, **self._spec.env})
        matching = [
            other.backend_config
            for other in self._siblings
            if differing
            and self._module.backend
            and not differing_settings(by_hand, location_of(self._module, other), self._spec, other.env)
        ]
        if state_conflicts.are_settings_settled(differing, self._ours_from_fleet(), matching):
            return {}
        return differing

    def _compare_init(
        self, recorded: StateLocation, data_dir: Path, last_states: LastStates, *, allow_new_state: bool
    ) -> None:
        block, spec = self._module.backend, self._spec
        is_same_kind = recorded.backend == self._ours.backend
        differing = self._unsettled_settings(recorded) if is_same_kind else {}
        theirs, ours = (address_of(location, spec.workspace, spec) for location in (recorded, self._ours))
        if not differing and (is_same_kind or (theirs and theirs == ours)):
            return
        initialised_at = _modified_at(data_dir / hand_use.BACKEND_RECORD)
        files = configuration_files(path.name for path in spec.path.iterdir())
        is_newer = any(_modified_at(spec.path / name) >= initialised_at for name in files)
        fleet_can_settle = block is not None and is_same_kind
        last = last_states.of(self._workspace)
        is_since = bool(last and last.written_at and last.written_at.timestamp() > initialised_at)
        evidence = InitEvidence(
            theirs=local_contents_at(theirs.identity if theirs else ""),
            ours=local_contents_at(ours.identity if ours else ""),
            block_was_edited=block is None
            or not is_same_kind
            or (is_newer and differing.keys() <= block.config.keys()),
            applied_there=bool(last and theirs and last.identity == theirs.identity),
            applied_here_since=is_since,
            allow_new_state=allow_new_state,
        )
        if state_conflicts.is_init_outdated(evidence):
            return
        advice = (
            "To move that state to planwave's, run the engine's `init -migrate-state` in the folder; "
            "if it has been moved or is not wanted, `init -reconfigure`."
        )
        if fleet_can_settle:
            self._object_to_settings(differing, f"the `init` recorded in {data_dir}", advice)
        else:
            self.objections += [f"But {data_dir} was initialised for {name_of_location(recorded, spec)}.", advice]

    def _object_to_settings(self, differing: Mapping[str, Any], source: str, advice: str) -> None:
        defaults = address_keys(self._ours.backend, self._spec.named_workspace)
        values = {key: defaults.get(key) if value is None else value for key, value in differing.items()}
        shown = without_secrets(values)
        listed = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in shown.items())
        self.objections += [f"But {source} has {listed}.", advice]
        if self._module.backend:
            self.objections.append("If a file holds these settings, name it in `backend_config_files` instead.")
        if shown != values:
            self.objections.append("Whatever may be a credential is left out here, so you must fill it in.")
        self.fix["backend_config"] = shown | self.fix.get("backend_config", {})


def _modified_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
