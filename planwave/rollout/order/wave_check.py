"""Runs the check after a wave: tells it the wave's outputs, and keeps its own output for the report."""

import json
import logging
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import JsonValue

from planwave.errors import PlanwaveError, cannot_write
from planwave.model.report import CheckResult
from planwave.options import Gate
from planwave.record.rollout_documents import Header
from planwave.record.rollouts import Journal
from planwave.rollout.order.check_command import run_check
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.secrets.declared import declared_secrets
from planwave.secrets.redaction import Redactor
from planwave.system.files import write_private
from planwave.vocabulary import SENSITIVE, Operation, Outcome

_KEPT_LINES, _KEPT_CHARACTERS = 200, 2000
_LONGEST_VARIABLE = 100_000  # Linux starts no program with a variable of more than 128 KiB


@dataclass
class WaveCheck:
    spec: RolloutSpec
    journal: Journal
    header: Header
    recorders: Mapping[str, WorkspaceRecorder]
    upstream_outputs: UpstreamOutputs
    say: Callable[..., None]

    def __post_init__(self) -> None:
        for check in self.header.checks:
            if check.finished_at is None:
                check.finished_at, check.reason = check.started_at, "planwave was killed while the check ran"

    async def run(self, gate: Gate, wave: int, names: list[str]) -> str | None:
        """Why it failed; None if it passed."""
        redactors = [Redactor(), *(each.redactor for each in self.recorders.values() if each.redactor)]
        redactors[0].add([*declared_secrets()])
        outputs = {name: await self._outputs_of(name, redactors[0]) for name in names}
        result = CheckResult(wave=wave, workspaces=names, started_at=datetime.now(UTC))
        self.header.checks.append(result)

        def hear(line: str) -> None:
            for redact in redactors:
                line = redact(line)
            self.say(f"check: {line}")
            result.output.append(line[:_KEPT_CHARACTERS])
            del result.output[:-_KEPT_LINES]

        self.journal.write_header(self.header)
        self.say(f"Running the check: {shlex.join(gate.check)}")
        try:
            result.reason = await run_check(gate, self.spec.config.root, self._environment(wave, outputs), hear)
            result.passed = result.reason is None
        finally:
            result.finished_at = datetime.now(UTC)
        self.journal.write_header(self.header)
        return result.reason

    async def _outputs_of(self, name: str, redactor: Redactor) -> dict[str, JsonValue]:
        record = self.recorders[name].record if name in self.recorders else None
        has_run = record and record.row.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES)
        if record and has_run and not (record.dropped or record.is_from_elsewhere):
            return {key: value for key, value in record.row.outputs.items() if value != SENSITIVE}
        if self.header.operation is not Operation.APPLY:
            return {}
        try:
            outputs = await self.upstream_outputs.to_show(name)
        except (PlanwaveError, OSError) as error:
            self.say(f"The check gets no outputs of {name}: {error}", logging.WARNING)
            return {}
        redactor.add([output.value for output in outputs.values() if output.sensitive])
        return {key: output.value for key, output in outputs.items() if not output.sensitive}

    def _environment(self, wave: int, outputs: dict[str, dict[str, JsonValue]]) -> dict[str, str]:
        path = self.journal.folder.absolute() / "check-outputs.json"
        try:
            write_private(path, json.dumps(outputs).encode())
        except OSError as error:
            raise cannot_write(path, error) from None
        lists = {"PLANWAVE_WORKSPACES": "\n".join(outputs), "PLANWAVE_OUTPUTS": json.dumps(outputs)}
        return {
            "PLANWAVE_ROLLOUT": self.header.id,
            "PLANWAVE_OPERATION": self.header.operation,
            "PLANWAVE_WAVE": str(wave),
            "PLANWAVE_OUTPUTS_FILE": str(path),
            **{key: text for key, text in lists.items() if len(text.encode()) <= _LONGEST_VARIABLE},
        }
