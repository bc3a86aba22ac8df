"""Between two waves: let the change soak, then run the check, also for what earlier rollouts left unchecked."""

import asyncio
import json
import logging
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import JsonValue

from planwave.checks.rules.pin import CodePin
from planwave.errors import PlanwaveError, RecordError, cannot_write
from planwave.model.report import CheckResult, Row
from planwave.record.documents import DamagedRecord
from planwave.record.owed_checks import Canary, OwedChecks, UncheckedChange, file_key
from planwave.record.owners import is_alive
from planwave.record.rollout_documents import Header
from planwave.record.rollouts import Journal
from planwave.rollout.check_command import run_check
from planwave.rollout.order.gates import checks_due, owed_before, would_spread
from planwave.rollout.order.scheduler import Scheduler
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.waves import Waves, led_by
from planwave.secrets.redaction import Redactor
from planwave.system.files import write_private
from planwave.vocabulary import SENSITIVE, Operation, Outcome
from planwave.wording.durations import format_duration

_KEPT_LINES, _KEPT_CHARACTERS = 200, 2000
_LONGEST_VARIABLE = 100_000  # Linux starts no program with a variable of more than 128 KiB


class WaveGate:
    def __init__(
        self,
        spec: RolloutSpec,
        journal: Journal,
        header: Header,
        recorders: Mapping[str, WorkspaceRecorder],
        pin: CodePin,
        upstream_outputs: UpstreamOutputs,
        say: Callable[..., None],
    ) -> None:
        self._spec, self._journal, self._header, self._recorders = spec, journal, header, recorders
        self._pin, self._upstream_outputs, self._say = pin, upstream_outputs, say
        self._owed = OwedChecks(journal.store)
        self._clone = journal.clone
        self._waves = Waves((), ())
        self._own: dict[str, Canary] = {}  # those that this process has written
        self._passed: set[int] = set()
        self._names: dict[str, str] = {}  # by key

    def arrange(self) -> Waves:
        """The waves to run: first come the canaries whose check is owed, and those that `resume` runs again."""
        spec = self._spec
        self._names = {key: name for name in spec.workspaces for key in self._keys_of(name)}
        canaries = {
            name: each.row.wave
            for name, each in self._recorders.items()
            if each.record.is_outdated
            and each.row.wave < len(spec.waves.quotas)
            and any(run.outcome is Outcome.APPLIED for run in each.row.earlier)
        }
        for change in self._unchecked():
            first = min(canary.wave for canary in change.canaries if not canary.passed)
            canaries |= {self._name_of(c): c.wave for c in change.canaries if not c.passed or c.wave < first}
        self._waves = led_by(spec.waves, spec.after, canaries)
        return self._waves

    def is_due(self, scheduler: Scheduler) -> bool:
        changes = self._unchecked()
        return self._is_set and bool(
            self._due(scheduler, changes) or owed_before(self._waves, self._waves_owed(changes))
        )

    def keeps_place(self, name: str) -> bool:
        if name in self._waves.leading:
            return False
        with suppress(RecordError):
            return self._is_set and self._owed.is_owed_by_another(
                self._header.id, self._keys_of(name), self._header.operation
            )
        return True

    def note_apply_begins(self, row: Row) -> None:
        """On disk when this returns, so that no kill can part a change from its check."""
        waves = self._waves
        if not self._is_set or not (row.wave < waves.last or row.name in waves.leading):
            return
        if not self._own:
            self._owed.write_scope(self._header.id, (self._keys_of(entry.name)[0] for entry in self._spec.entries))
        self._own[row.name] = canary = Canary(
            rollout_id=self._header.id,
            operation=self._header.operation,
            name=row.name,
            key=self._keys_of(row.name)[0],
            wave=row.wave,
            files=sorted(self._file_keys(self._pin.code_of(row.name))),
            began_at=datetime.now(UTC),
        )
        self._owed.put(canary)

    def note_ended(self, row: Row) -> None:
        if canary := self._own.get(row.name):
            outputs = _shown(row.outputs) if row.outcome is Outcome.APPLIED else None
            with suppress(RecordError):
                self._owed.put(canary.model_copy(update={"ended_at": datetime.now(UTC), "outputs": outputs}))

    def close(self, *, succeeded: bool) -> None:
        if succeeded and self._waves.by_size:
            # No wave followed them, so nothing is left for their change to spread to.
            for name in self._own.keys() - self._waves.leading.keys():
                self._owed.remove(self._header.id, self._own[name].key)
        self._owed.tidy_up(self._header.id)

    async def objection(self, scheduler: Scheduler) -> str | None:
        """Why the scheduler's next wave must not start; None if it may."""
        if not self._is_set:
            return None
        try:
            changes = self._unchecked()
            may_be_a_fix = bool(scheduler.ended) or await self._may_be_a_fix(changes)
            for wave, names in self._due(scheduler, changes, may_be_a_fix=may_be_a_fix).items():
                members = set(names)
                owed = [c for each in changes for c in each.canaries if not c.passed and self._name_of(c) in members]
                if objection := await self._pass(wave, names, owed):
                    return objection
                self._passed.add(wave)
        except RecordError as error:
            return str(error)
        return None

    @property
    def _is_set(self) -> bool:
        gate = self._spec.config.gate
        return self._header.operation.applies and bool(gate.check or gate.soak)

    def _keys_of(self, name: str) -> tuple[str, ...]:
        """Its own first. A check that was carried over from format 1 may go by its folder."""
        workspace = self._spec.workspaces[name]
        keys = (workspace.key, workspace.folder_key or workspace.key)
        return tuple(map(self._journal.store.with_host, keys))

    def _file_keys(self, paths: Iterable[str]) -> Set[str]:
        return {file_key(self._clone.name_of(path)) for path in paths}

    def _name_of(self, canary: Canary) -> str:
        return self._names.get(canary.key, canary.name)

    def _unchecked(self) -> list[UncheckedChange]:
        """Those that this rollout could spread."""
        changes = self._owed.unchecked(self._header.operation) if self._is_set else []
        if not changes:
            return []
        keys = {key for entry in self._spec.entries for key in self._keys_of(entry.name)}
        files = self._file_keys({path for name in self._pin.sources for path in self._pin.code_of(name)})
        return [
            change
            for change in changes
            if would_spread(keys, files, scope=change.scope, canary_files=change.files_among(files))
        ]

    def _waves_owed(self, changes: Sequence[UncheckedChange]) -> dict[str, int]:
        return {self._name_of(c): c.wave for change in changes for c in change.canaries if not c.passed}

    async def _may_be_a_fix(self, changes: Sequence[UncheckedChange]) -> bool:
        """Workspaces may go ahead of an earlier wave's owed check only if their own check fails."""
        owed = self._waves_owed(changes)
        if not owed_before(self._waves, owed):
            return True
        if not self._spec.config.gate.check:
            return False
        for wave in sorted({owed[name] for name in self._waves.order}):
            if await self._check(wave, [name for name in self._waves.order if owed[name] == wave], []):
                self._say(f"Wave {wave} fails its own check, so this apply goes ahead as a fix for it.")
                return True
        return False

    def _due(
        self, scheduler: Scheduler, changes: Sequence[UncheckedChange], *, may_be_a_fix: bool = True
    ) -> dict[int, list[str]]:
        return checks_due(
            self._waves,
            scheduler.ended,
            starting=scheduler.wave,
            is_leading=scheduler.is_leading,
            owed=self._waves_owed(changes),
            passed=self._passed,
            may_be_a_fix=may_be_a_fix,
        )

    async def _pass(self, wave: int, names: list[str], owed: list[Canary]) -> str | None:
        gate = self._spec.config.gate
        earlier = [canary for canary in owed if canary.rollout_id != self._header.id]
        for canary in earlier:
            if canary.ended_at is None and is_alive(self._journal.store, canary.rollout_id):
                return f"rollout {canary.rollout_id} is still applying {canary.name}, whose check must pass first"
        if earlier:
            self._say(f"Rollout {earlier[-1].rollout_id} still owes the check after wave {wave}.")
        if (left := gate.soak - self._seconds_soaked(names, owed)) > 0:
            self._say(f"Letting the wave soak for {format_duration(left)}.")
            await asyncio.sleep(left)
        began_at = datetime.now(UTC)
        if gate.check and (failure := await self._check(wave, names, owed)):
            if owed:
                self._say(
                    "The check stays owed until it passes. --select can take a fix to its workspaces alone. "
                    "`planwave release WORKSPACE` forgives it.",
                    logging.WARNING,
                )
            return f"{failure} after wave {wave}" + (f" of rollout {earlier[-1].rollout_id}" if earlier else "")
        for name in self._spec.workspaces.keys() & names:
            with suppress(DamagedRecord):
                self._journal.store.note_check_passed(self._spec.workspaces[name].key, began_at)
        for canary in owed:
            self._owed.mark_passed(canary)
        return None

    def _seconds_soaked(self, names: list[str], owed: list[Canary]) -> float:
        """Where no record says when a selected workspace was changed, it counts from the end of its run."""
        now, recorded = datetime.now(UTC), {self._name_of(canary) for canary in owed}
        rows = {name: recorder.row for name in names if (recorder := self._recorders.get(name))}
        ends = {name: span.end or now for name, row in rows.items() for span in row.timeline[-1:]}
        moments = [canary.ended_at or ends.get(self._name_of(canary), now) for canary in owed]
        moments += [end for name, end in ends.items() if name not in recorded and not (owed and _is_idle(rows[name]))]
        return (now - max(moments)).total_seconds() if moments else float("inf")

    async def _check(self, wave: int, names: list[str], owed: list[Canary]) -> str | None:
        config = self._spec.config
        redactors = [Redactor(), *(each.redactor for each in self._recorders.values() if each.redactor)]
        recorded = {self._name_of(canary): canary.outputs for canary in owed}
        outputs = {name: await self._outputs_of(name, recorded.get(name), redactors[0]) for name in names}
        result = CheckResult(wave=wave, workspaces=names, started_at=datetime.now(UTC))
        self._header.checks.append(result)

        def hear(line: str) -> None:
            for redact in redactors:
                line = redact(line)
            self._say(f"check: {line}")
            result.output.append(line[:_KEPT_CHARACTERS])
            del result.output[:-_KEPT_LINES]

        self._journal.write_header(self._header)
        self._say(f"Running the check: {shlex.join(config.gate.check)}")
        try:
            result.reason = await run_check(config.gate, config.root, self._environment(wave, outputs), hear)
            result.passed = result.reason is None
        finally:
            result.finished_at = datetime.now(UTC)
        self._journal.write_header(self._header)
        return result.reason

    async def _outputs_of(
        self, name: str, recorded: dict[str, JsonValue] | None, redactor: Redactor
    ) -> dict[str, JsonValue]:
        recorder = self._recorders.get(name)
        if recorder and recorder.row.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES) and not recorder.record.dropped:
            return _shown(recorder.row.outputs)
        workspace = self._spec.workspaces.get(name)
        is_readable = workspace and self._upstream_outputs.can_read(name) and self._header.operation is Operation.APPLY
        if recorded is not None or not is_readable:
            return recorded or {}
        try:
            outputs = await self._upstream_outputs.to_show(name)
        except (PlanwaveError, OSError) as error:
            self._say(f"The check gets no outputs of {name}: {error}", logging.WARNING)
            return {}
        redactor.add([output.value for output in outputs.values() if output.sensitive])
        return {key: output.value for key, output in outputs.items() if not output.sensitive}

    def _environment(self, wave: int, outputs: dict[str, dict[str, JsonValue]]) -> dict[str, str]:
        path = self._journal.folder.absolute() / "check-outputs.json"
        try:
            write_private(path, json.dumps(outputs).encode())
        except OSError as error:
            raise cannot_write(path, error) from None
        lists = {"PLANWAVE_WORKSPACES": "\n".join(outputs), "PLANWAVE_OUTPUTS": json.dumps(outputs)}
        return {
            "PLANWAVE_ROLLOUT": self._header.id,
            "PLANWAVE_OPERATION": self._header.operation,
            "PLANWAVE_WAVE": str(wave),
            "PLANWAVE_OUTPUTS_FILE": str(path),
            **{key: text for key, text in lists.items() if len(text.encode()) <= _LONGEST_VARIABLE},
        }


def _is_idle(row: Row) -> bool:
    return row.outcome is not Outcome.APPLIED


def _shown(outputs: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {name: value for name, value in outputs.items() if value != SENSITIVE}
