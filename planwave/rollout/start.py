"""The ways into a rollout: run it, from its start or from where it was left, or end what a dead one left going."""

import logging
import resource
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from planwave.model.backend import Backend
from planwave.model.report import Report
from planwave.options import Approval, Options, Overrides
from planwave.record.rollout_documents import Header, PrivateFlags
from planwave.record.rollouts import CancelRequest, Journal
from planwave.rollout.attempt.readers import RunPlan
from planwave.rollout.drift import record_drift
from planwave.rollout.hooks import Hooks
from planwave.rollout.runner import RolloutRunner
from planwave.rollout.spec import RolloutConfig, RolloutSpec
from planwave.rollout.started_by import local_user
from planwave.rollout.waves import Waves
from planwave.vocabulary import Confirmer, Operation
from planwave.workspace import Workspace


async def roll_out(
    spec: RolloutSpec,
    backends: Mapping[str, Backend],
    journal: Journal,
    hooks: Hooks,
    *,
    flow_run_id: str | None = None,
    flow_run_url: str | None = None,
    ran_before: bool = False,
    started_by: str | None = None,
) -> Report:
    """Continues the journal's rollout if it has one. `ran_before` without one means that it was lost."""
    if spec.options.confirmer is Confirmer.PERSON and hooks.approver is None:
        raise ValueError("a rollout that a person confirms needs an approver")
    _allow_many_open_files()
    if not spec.options.operation.applies:
        journal.keep_local()
    names = {name for entry in spec.entries for name in (entry.name, *spec.workspaces[entry.name].upstreams)}
    async with _taken(journal, [spec.workspaces[name] for name in names & spec.names]):
        is_new = not journal.exists
        header = _begin(spec, journal) if is_new else journal.header()
        header.flow_run_id, header.flow_run_url = flow_run_id, flow_run_url
        if is_new:
            header.started_by = started_by or local_user()
        recorded = {entry.name for entry in header.workspaces}
        header.workspaces += [entry for entry in spec.entries if entry.name not in recorded]
        header.runs_may_exist |= is_new and ran_before
        report = await RolloutRunner(spec, backends, journal, header, hooks, _planning_with(backends)).run()
    if spec.options.operation is Operation.DRIFT and (warning := await record_drift(report, spec)):
        hooks.say(warning, logging.WARNING)
    return report


async def cancel_dead(
    journal: Journal, backends: Mapping[str, Backend], request: CancelRequest, hooks: Hooks
) -> Report:
    """Needs no fleet: the records say enough to stop each run."""
    async with _taken(journal):
        header = journal.header()
        flags = recorded_flags(header, Approval(force=request.force))
        names = tuple(entry.name for entry in header.workspaces)
        spec = RolloutSpec(
            config=RolloutConfig(flags, header.fleet, journal.home),
            options=flags,
            workspaces={entry.name: entry.as_workspace() for entry in header.workspaces},
            entries=header.workspaces,
            after=dict.fromkeys(names, frozenset()),
            waves=Waves(names, (len(names),)),
        )
        hooks.stop.cancel("cancelled with `planwave cancel`", drain=request.drain, force=request.force)
        return await RolloutRunner(spec, backends, journal, header, hooks, _planning_with(backends)).run()


def _planning_with(backends: Mapping[str, Backend]) -> RunPlan:
    return lambda spec, journal, stop: roll_out(spec, backends, journal, Hooks(stop=stop))


@asynccontextmanager
async def _taken(journal: Journal, workspaces: Sequence[Workspace] = ()) -> AsyncIterator[None]:
    with journal.owned():
        async with journal.in_use(workspaces):
            yield


def recorded_flags(header: Header, anew: Approval) -> Options:
    return Options.layered(Options.model_validate(header.flags), anew)


def recorded_overrides(journal: Journal) -> Overrides:
    return Overrides.model_validate(journal.private_flags().model_dump(exclude={"format"}))


def _begin(spec: RolloutSpec, journal: Journal) -> Header:
    flags, overrides = spec.config.flags, spec.config.overrides
    clone = journal.note_clone(flags.fleet)
    if overrides.model_dump(exclude_defaults=True):
        journal.write_private_flags(PrivateFlags.model_validate(overrides.model_dump()))
    return Header(
        id=journal.id,
        operation=flags.operation,
        started_at=datetime.now(UTC),
        fleet=flags.fleet,
        repository=clone.label if journal.store.is_shared else "",
        flags=flags.model_dump(mode="json", exclude_unset=True, exclude=set(Approval.model_fields)),
        workspaces=spec.entries,
        warnings=spec.warnings,
    )


def _allow_many_open_files() -> None:
    """macOS starts at 256, and each working workspace has a few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_000 if hard < 0 else min(hard, 10_000)), hard))
