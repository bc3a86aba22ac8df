"""Carries what the backend says about a run from the worker to the rollout, as lines of JSON in a file."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import JsonValue

from planwave.local.job import JobRequest, WorkerJob
from planwave.model.backend import LogStream, Run
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import LogLine, Phase


class RelayedRun:
    """The worker's `Run`. It masks secrets itself, as the rollout does not know those of the worker's environment."""

    def __init__(self, job: WorkerJob, request: JobRequest) -> None:
        self.workspace = request.workspace
        self.request = request.request
        self.directory = job.run_folder
        self.redactor = Redactor()
        with suppress(FileNotFoundError):  # the secrets of the states that it reads
            self.redactor.restore((self.directory / "masks.json").read_bytes())
        self.run_id: str | None = None
        self.notes: Mapping[str, JsonValue] = {}
        self._events = job.events_file
        self._events.touch(0o600)
        self._remarks = self.open_log(f"{job.name}.remarks")

    def remember(self, **notes: JsonValue) -> None:
        self.notes = {**self.notes, **notes}
        self._send("notes", notes)

    def identify(self, run_id: str, url: str | None = None) -> None:
        self.run_id = run_id
        self._send("id", run_id, url)

    def report(self, phase: Phase, *, waiting_for: str | None = None, needs_attention: bool = False) -> None:
        self._send("phase", phase)  # a local run waits for nothing

    def open_log(self, name: str) -> LogStream:
        def write(lines: Sequence[LogLine]) -> None:
            self._send("log", name, [[self.redactor(line.text), line.level] for line in lines])

        return write

    def say(self, text: str, level: int = logging.INFO) -> None:
        self._remarks([LogLine(text, level)])

    def set_warning(self, text: str | None) -> None:
        """Only remote runs have one, and workers take none of those."""

    def add_timing(self, name: str, seconds: float) -> None:
        self._send("timing", name, seconds)

    def add_resource_time(self, address: str, seconds: float) -> None:
        self._send("resource", self.redactor(address), seconds)

    def set_commit(self, commit: str) -> None:
        """Workers run only code that the rollout has read itself."""

    def mark_tainted(self, address: str) -> None:
        self._send("tainted", self.redactor(address))

    def _send(self, *event: object) -> None:
        # A full disk must not take the runner away from an apply.
        with suppress(OSError), self._events.open("a") as file:
            file.write(f"{json.dumps(event)}\n")


class Replay:
    """Tells the rollout's own `Run` the same, from the first event on."""

    def __init__(self, job: WorkerJob, run: Run) -> None:
        self.run = run
        self.phase: Phase | None = None
        self._events = job.events_file
        self._offset = 0
        self._logs: dict[str, LogStream] = {}

    def catch_up(self) -> None:
        with suppress(FileNotFoundError), self._events.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                with suppress(ValueError):  # torn by a full disk
                    self._play(line)

    def _play(self, event: bytes) -> None:
        match json.loads(event):
            case ["log", name, lines]:
                if name not in self._logs:
                    self._logs[name] = self.run.open_log(name)
                self._logs[name]([LogLine(*line) for line in lines])
            case ["phase", phase, *_]:
                self.phase = Phase(phase)
            case ["id", run_id, url]:
                self.run.identify(run_id, url)
            case ["notes", notes]:
                self.run.remember(**notes)
            case ["timing", name, seconds]:
                self.run.add_timing(name, seconds)
            case ["resource", address, seconds]:
                self.run.add_resource_time(address, seconds)
            case ["tainted", address]:
                self.run.mark_tainted(address)
