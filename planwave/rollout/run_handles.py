"""The two kinds of `Run` that backends are given."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from planwave.errors import cannot_write
from planwave.model.backend import LogStream, PlanRequest, Request
from planwave.record.rollout_documents import Entry, Header, OpenAttempt
from planwave.record.rollouts import Journal
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.secrets.redaction import Redactor
from planwave.system.files import write_private
from planwave.vocabulary import LogLine, Phase
from planwave.workspace import Workspace


class DetachedRun:
    """Records nothing: for reading a workspace's outputs, and for runs that belong to another rollout."""

    def __init__(self, workspace: Workspace, request: Request, directory: Path, run_id: str | None = None) -> None:
        self.workspace = workspace
        self.request = request
        self.directory = directory
        self.run_id = run_id
        self.redactor = Redactor()
        self.notes: dict[str, JsonValue] = {}

    def remember(self, **notes: JsonValue) -> None:
        self.notes.update(notes)

    def identify(self, run_id: str, url: str | None = None) -> None:
        self.run_id = run_id

    def report(self, phase: Phase, *, waiting_for: str | None = None, needs_attention: bool = False) -> None: ...

    def open_log(self, name: str) -> LogStream:
        return lambda lines: None

    def say(self, text: str, level: int = logging.INFO) -> None: ...

    def set_warning(self, text: str | None) -> None: ...

    def add_timing(self, name: str, seconds: float) -> None: ...

    def add_resource_time(self, address: str, seconds: float) -> None: ...

    def set_commit(self, commit: str) -> None: ...

    def mark_tainted(self, address: str) -> None: ...


def run_left_by(journal: Journal, header: Header, entry: Entry) -> DetachedRun | None:
    """The run that another rollout has open in a workspace."""
    record = journal.record(entry)
    if (attempt := record.attempt) is None:
        return None
    request = Request(
        journal.id,
        attempt.number,
        PlanRequest(header.operation),
        attempt.confirmer,
        attempt.deadline,
        is_confirmed=attempt.confirmed,
        may_exist=attempt.label is not None,
    )
    folder = journal.files(entry.name).run_folder(attempt.label or attempt.number)
    run = DetachedRun(entry.as_workspace(), request, folder, record.row.run_id)
    run.notes = attempt.notes
    return run


class RecordedRun:
    """A workspace's open attempt: whatever the backend tells it reaches the journal."""

    def __init__(
        self,
        workspace: Workspace,
        request: Request,
        attempt: OpenAttempt,
        recorder: WorkspaceRecorder,
        on_phase: Callable[[Phase], None],
    ) -> None:
        self.workspace = workspace
        self.request = request
        self.attempt = attempt
        self.directory = recorder.files.run_folder(attempt.label or attempt.number)
        self.redactor = recorder.redactor
        self._recorder = recorder
        self._on_phase = on_phase
        self._secrets_file = self.directory / "masks.json"
        self._may_log = True
        try:
            with suppress(FileNotFoundError):
                self.redactor.restore(self._secrets_file.read_bytes())
        except (OSError, ValueError, TypeError):
            self._may_log = False
            self.say(f"{self._secrets_file} is damaged, so the run's output cannot be masked and is left out.")

    def keep_secrets(self) -> None:
        """Beside the run's variables, and removed with them: whoever logs the rest of this run must mask them too."""
        if self.redactor and self._may_log:
            try:
                write_private(self._secrets_file, self.redactor.export(), durable=True)
            except OSError as error:
                raise cannot_write(self._secrets_file, error) from None

    @property
    def run_id(self) -> str | None:
        return self._recorder.row.run_id

    @property
    def notes(self) -> Mapping[str, JsonValue]:
        return self.attempt.notes

    def remember(self, **notes: JsonValue) -> None:
        self._recorder.add_notes(self.attempt, notes)

    def identify(self, run_id: str, url: str | None = None) -> None:
        self._recorder.identify_run(run_id, url)

    def report(self, phase: Phase, *, waiting_for: str | None = None, needs_attention: bool = False) -> None:
        if self._recorder.row.phase is not Phase.STOPPING:
            self._recorder.enter(phase, waiting_for=waiting_for, needs_attention=needs_attention)
            self._on_phase(phase)

    def open_log(self, name: str) -> LogStream:
        seen = 0

        def write(lines: Sequence[LogLine]) -> None:
            nonlocal seen
            fresh = lines[max(0, self.attempt.logged.get(name, 0) - seen) :]
            seen += len(lines)
            if fresh and self._may_log:
                self._recorder.output(self.attempt, name, seen, fresh)

        return write

    def say(self, text: str, level: int = logging.INFO) -> None:
        self._recorder.say(text, level)

    def set_warning(self, text: str | None) -> None:
        self._recorder.set_warning(text)

    def add_timing(self, name: str, seconds: float) -> None:
        self._recorder.add_timing(name, seconds)

    def add_resource_time(self, address: str, seconds: float) -> None:
        self._recorder.set_resource_time(address, seconds)

    def set_commit(self, commit: str) -> None:
        self._recorder.set_origin(commit, False, self._recorder.row.started_by)

    def mark_tainted(self, address: str) -> None:
        self._recorder.mark_tainted(address)
