"""Narrows a rollout to the workspaces in which a run waits, and ties it to those very runs."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from planwave.errors import BadInput
from planwave.model.backend import Backend
from planwave.model.graph import reachable
from planwave.model.waiting_runs import CurrentRuns, FindsWaitingRuns, WaitingRun
from planwave.prepare.spec import build_spec
from planwave.record.rollout_documents import Entry
from planwave.rollout.spec import RolloutSpec
from planwave.wording.text import some


async def keep_waiting(spec: RolloutSpec, selected: Sequence[str], backends: Mapping[str, Backend]) -> RolloutSpec:
    """`selected` is in dependency order."""
    finders = {key for key, backend in backends.items() if isinstance(backend, FindsWaitingRuns)}
    local = [name for name in selected if spec.workspaces[name].backend not in finders]
    if local and len(local) == len(selected):
        raise BadInput("--adopt-waiting confirms runs that wait in HCP Terraform, and no workspace there is selected.")
    found = await _current_runs(spec, backends)
    waiting = dict(found.waiting)
    for name, run in found.waiting.items() if found.working or found.errored else ():
        if not run.objection and (objection := _objection_to_order(reachable(spec.after, [name]), found)):
            waiting[name] = run.model_copy(update={"objection": objection})
    kept = [name for name in selected if name in waiting]
    warnings = _warnings(spec, local, found)
    narrowed = _with_waiting_runs(build_spec(spec.config, spec.workspaces, kept), waiting)
    return replace(narrowed, warnings=(*spec.warnings, *warnings))


async def keep_adopted(spec: RolloutSpec, recorded: Sequence[Entry], backends: Mapping[str, Backend]) -> RolloutSpec:
    """For `resume`: the same runs, though they may have gone stale since."""
    runs = {entry.name: entry.waiting_run for entry in recorded if entry.waiting_run}
    for name, now in (await _current_runs(spec, backends)).waiting.items():
        if name in runs and now.run_id == runs[name].run_id and now.objection:
            runs[name] = now
    return _with_waiting_runs(spec, runs)


def _objection_to_order(earlier: Set[str], found: CurrentRuns) -> str | None:
    if errored := sorted(earlier & found.errored):
        return f"it comes after {errored[0]}, whose last run errored; mend that first, or leave it out with --exclude"
    if busy := sorted(earlier & found.working.keys()):
        return f"it comes after {busy[0]}, whose run was still {found.working[busy[0]]}; start again later"
    return None


async def _current_runs(spec: RolloutSpec, backends: Mapping[str, Backend]) -> CurrentRuns:
    found = CurrentRuns()
    for key, backend in backends.items():
        if isinstance(backend, FindsWaitingRuns):
            own = [spec.workspaces[entry.name] for entry in spec.entries if entry.backend == key]
            current = await backend.current_runs(own, spec.workspaces, spec.options)
            found = CurrentRuns(
                found.waiting | current.waiting, found.working | current.working, found.errored | current.errored
            )
    return found


def _with_waiting_runs(spec: RolloutSpec, runs: Mapping[str, WaitingRun]) -> RolloutSpec:
    """What the fleet file would give a new run is taken away, so that nothing is prepared for one."""
    entries = [entry.model_copy(update={"waiting_run": runs.get(entry.name)}) for entry in spec.entries]
    bare = {entry.name: replace(spec.workspaces[entry.name], vars={}, inputs={}) for entry in entries}
    return replace(spec, entries=entries, workspaces={**spec.workspaces, **bare})


def _warnings(spec: RolloutSpec, local: Sequence[str], found: CurrentRuns) -> Iterator[str]:
    kept = [spec.workspaces[name] for name in sorted(found.waiting)]
    if local:
        yield f"Left out, as only HCP Terraform keeps runs waiting: {some(local)}."
    if working := [f"{name} ({status})" for name, status in sorted(found.working.items())]:
        yield f"Left out, as their runs do not wait for a confirmation now: {some(working, 10)}."
    reviewed = {name for name, row in (spec.reviewed or {}).items() if row.waiting_run and name in spec.after}
    if gone := sorted(reviewed - found.waiting.keys()):
        yield f"Left out, as their reviewed runs no longer wait; somebody confirmed or ended them: {some(gone, 10)}."
    if with_settings := [each.name for each in kept if each.vars or each.inputs or each.upload]:
        yield f"The fleet file's `vars`, `inputs` and `upload` reach no waiting run: {some(with_settings)}."
    if not kept:
        yield "No run waits for a confirmation in the selected workspaces."
