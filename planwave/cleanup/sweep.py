"""Finds runs that are stuck, queued or orphaned, and ends them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from planwave.cleanup.stuck_runs import Liveness, reason_to_spare
from planwave.errors import PlanwaveError, RecordError
from planwave.fleet_file.home import Home
from planwave.grouping import grouped
from planwave.model.backend import ApplyStatus, Backend, FoundRun, PlanRequest, Request, Run, StopLevel
from planwave.model.report import Row, Status
from planwave.options import CleanupOptions
from planwave.record.leases import lease_holders
from planwave.record.migration import open_record
from planwave.record.owed_settings import read_owed_settings
from planwave.record.rollout_documents import Header
from planwave.record.rollouts import Journal, is_rollout_id
from planwave.rollout.run_handles import DetachedRun, run_left_by
from planwave.rollout.stopping.end_run import end_run
from planwave.rollout.stopping.stop import Stop
from planwave.system.files import file_name_for
from planwave.vocabulary import Confirmer, Operation, Phase
from planwave.wording.text import count

_GRACE, _GRACE_BEFORE_FORCE = 60.0, 10.0
_APPLY_NOTES = {
    ApplyStatus.APPLIED: "its apply had finished",
    ApplyStatus.PARTLY_APPLIED: "it was partly applied",
    ApplyStatus.STATE_UNSAVED: "its apply could not save its state; push the errored state",
    ApplyStatus.UNKNOWN: "its apply may have lost state; check the workspace",
}


class StuckRunRow(BaseModel):
    workspace: str
    backend: str
    run_id: str
    url: str | None
    status: str
    created_at: datetime
    age_seconds: float
    owner: str
    rollout_id: str | None
    blocks: tuple[str, ...]
    result: Literal["listed", "ended", "still_going", "spared"] = "listed"
    reason: str | None = None


class CleanupReport(BaseModel):
    format: Literal[1] = 1
    runs: list[StuckRunRow] = []
    spared: list[StuckRunRow] = []  # old enough, but not ours to end
    too_young: int = 0  # unfinished, and left out for their age
    warnings: list[str] = []

    @property
    def left_going(self) -> list[StuckRunRow]:
        return [row for row in self.runs if row.result == "still_going"]

    @property
    def headline(self) -> str:
        counts = Counter(row.result.replace("_", " ") for row in (*self.runs, *self.spared))
        found = ", ".join(f"{number} {result}" for result, number in counts.items())
        if not self.too_young:
            return found or "No stuck or queued runs"
        return f"{found or 'None old enough'}; {count(self.too_young, 'unfinished run')} left out as too young"

    @property
    def advice(self) -> list[str]:
        steps = []
        if any(row.result == "listed" for row in self.runs):
            steps.append("Nothing was ended. Pass --auto-approve to end the listed runs.")
        if self.too_young:
            steps.append("To see the younger ones too, use --older-than 0.")
        return steps


@dataclass(frozen=True)
class _StuckRun:
    found: FoundRun
    run: Run
    row: StuckRunRow


@dataclass(frozen=True)
class _OpenRun:
    run: DetachedRun
    row: Row
    header: Header
    is_alive: bool  # its rollout


class Cleanup:
    def __init__(
        self,
        home: Home,
        backends: Mapping[str, Backend],
        options: CleanupOptions,
        *,
        in_scope: Callable[[FoundRun], bool],
        liveness_elsewhere: Callable[[str], Awaitable[Liveness]],
    ) -> None:
        self.report = CleanupReport()
        self._home = home
        self._backends = backends
        self._options = options
        self._in_scope = in_scope
        self._liveness_elsewhere = liveness_elsewhere
        self._stuck_runs: list[_StuckRun] = []

    async def find(self) -> None:
        recorded = list(self._open_in_journals())
        candidates = await self._listed_by_backends({each.run.run_id: each.run for each in recorded})
        listed = {found.run_id for found, _ in candidates}
        for each in recorded:
            if not (each.is_alive or each.row.waiting_run) and each.run.run_id not in listed:
                with self._warning_of_errors():
                    candidates += await self._if_going(each.run, each.row, each.header)
        now, liveness = datetime.now(UTC), await self._liveness([found for found, _ in candidates])
        for found, run in candidates:
            row = _row_for(found, now)
            if not self._in_scope(found):
                continue
            if row.age_seconds < self._options.older_than:
                self.report.too_young += 1
            elif reason := reason_to_spare(found, liveness[row.rollout_id], self._options, now):
                row.result, row.reason = "spared", reason
                self.report.spared.append(row)
            else:
                self.report.runs.append(row)
                self._stuck_runs.append(_StuckRun(found, run, row))

    async def end(self, stop: Stop) -> None:
        """Queued runs go first, newest first, or each one that is freed would start to plan."""
        liveness = await self._liveness([stuck.found for stuck in self._stuck_runs])
        newest_first = sorted(self._stuck_runs, key=lambda stuck: stuck.found.created_at, reverse=True)
        for queued in (True, False):
            due = (stuck for stuck in newest_first if (stuck.found.phase is Phase.QUEUED) is queued)
            by_workspace = grouped((stuck.found.workspace.identity, stuck) for stuck in due)
            await asyncio.gather(*(self._end_in_turn(each, liveness, stop) for each in by_workspace.values()))

    async def _end_in_turn(
        self, stuck_runs: list[_StuckRun], liveness: Mapping[str | None, Liveness], stop: Stop
    ) -> None:
        options = self._options
        stop_level = StopLevel.INTERRUPT if options.include_applying else StopLevel.DISCARD
        grace = _GRACE_BEFORE_FORCE if options.force else _GRACE
        for stuck in stuck_runs:
            row, backend = stuck.row, self._backends[stuck.found.workspace.backend]
            if stop.reason or liveness[row.rollout_id] is Liveness.ALIVE:
                row.result, row.reason = "spared", stop.reason or "its rollout has been resumed"
                continue
            apply_status = await end_run(backend, stuck.run, stop_level, stop, grace=grace, force=options.force)
            if apply_status is ApplyStatus.APPLYING and stop_level is StopLevel.DISCARD:
                row.result, row.reason = "spared", "it has begun to apply since it was listed"
            elif apply_status.is_going:
                row.result, row.reason = "still_going", None if options.force else "it did not stop; try --force"
            else:
                row.result, row.reason = "ended", _APPLY_NOTES.get(apply_status)
                if apply_status is ApplyStatus.NOT_APPLIED:
                    with self._warning_of_errors():
                        await backend.close(stuck.run)

    async def _listed_by_backends(self, recorded: Mapping[str | None, Run]) -> list[tuple[FoundRun, Run]]:
        candidates: list[tuple[FoundRun, Run]] = []
        for backend in self._backends.values():
            for found in await backend.unfinished_runs():
                if found.marker is None and (ours := recorded.get(found.run_id)) and ours.notes.get("create_sent_at"):
                    # We created it, and the server has lost its marker.
                    candidates.append((replace(found, marker=ours.request), ours))
                    continue
                request = Request("", 0, PlanRequest(), Confirmer.NOBODY, found.created_at)
                folder = self._home / "cleanup" / file_name_for(found.run_id)
                candidates.append((found, DetachedRun(found.workspace, request, folder, found.run_id)))
        return candidates

    def _open_in_journals(self) -> Iterator[_OpenRun]:
        holders, damaged = lease_holders(open_record(self._home))
        self.report.warnings += map(str, damaged)
        claimed = grouped((holder.id, holder.workspace) for holder in holders)
        for rollout_id, names in sorted(claimed.items()):
            journal = Journal(self._home, rollout_id)
            with self._warning_of_errors():
                header = journal.header()
                for entry in header.workspaces:
                    if entry.name in names and entry.backend in self._backends:
                        with self._warning_of_errors():
                            if run := run_left_by(journal, header, entry):
                                yield _OpenRun(run, journal.record(entry).row, header, journal.is_alive)
                                self._warn_of_settings(journal, run)

    def _warn_of_settings(self, journal: Journal, run: Run) -> None:
        owed = read_owed_settings(run.directory) if run.request.operation.applies else None
        if owed and not (owed.is_settled or journal.is_alive):
            self.report.warnings.append(
                f"Rollout {journal.id} may have left new settings in {run.workspace.name}, which `cleanup` leaves "
                f"alone. Run `planwave cancel {journal.id}`."
            )

    async def _if_going(self, run: DetachedRun, row: Row, header: Header) -> list[tuple[FoundRun, Run]]:
        if not (apply_status := await self._backends[row.backend].stop(run, StopLevel.LOOK)).is_going:
            return []
        found = FoundRun(
            workspace=run.workspace,
            run_id=run.run_id or f"{header.id}/{row.name}",
            url=row.url,
            status=f"orphaned, {apply_status}",
            phase=row.phase,
            confirmed=apply_status is ApplyStatus.APPLYING,
            is_destroy=header.operation is Operation.DESTROY,
            created_at=row.timeline[-1].start if row.timeline else header.started_at,
            owner="planwave",
            marker=run.request,
        )
        return [(found, run)]

    @contextmanager
    def _warning_of_errors(self) -> Iterator[None]:
        try:
            yield
        except PlanwaveError as error:
            self.report.warnings.append(str(error))

    async def _liveness(self, runs: list[FoundRun]) -> dict[str | None, Liveness]:
        known: dict[str | None, Liveness] = {None: Liveness.UNKNOWN}
        for rollout_id in {run.marker.rollout_id for run in runs if run.marker}:
            here = self._liveness_here(rollout_id)
            # One that died here may have been retried on another machine.
            elsewhere = here if here is Liveness.ALIVE else await self._liveness_elsewhere(rollout_id)
            known[rollout_id] = elsewhere if here is None or elsewhere is Liveness.ALIVE else here
        return known

    def _liveness_here(self, rollout_id: str) -> Liveness | None:
        if is_rollout_id(rollout_id):
            journal = Journal(self._home, rollout_id)
            if journal.is_alive:
                return Liveness.ALIVE
            with suppress(RecordError):
                ended_in_order = journal.header().status in (Status.SUCCEEDED, Status.FAILED)
                return Liveness.FINISHED if ended_in_order else Liveness.DEAD
        return None


def _row_for(found: FoundRun, now: datetime) -> StuckRunRow:
    return StuckRunRow(
        workspace=found.workspace.name,
        backend=found.workspace.backend,
        run_id=found.run_id,
        url=found.url,
        status=found.status,
        created_at=found.created_at,
        age_seconds=max(0.0, round((now - found.created_at).total_seconds(), 1)),
        owner=found.owner,
        rollout_id=found.marker.rollout_id if found.marker else None,
        blocks=found.blocks,
    )
