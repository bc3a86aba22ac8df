"""The private folder of one attempt: its commands, its saved plan and the secrets that its output may hold.

    inputs/          variables, backend settings and the saved plan
    commands/NAME/   one engine command: see `system.process`; terragrunt/ has the calls of Terragrunt likewise
    secrets.json     the secrets seen so far, in clear, for a later process; digests.json has credentials' hashes
    discarded        if it exists, no process may apply the plan
    fate             how an apply ended that did not exit 0, since its output is later removed

`tofu.state.rescue` adds files of its own. The folder is removed once the attempt's end is recorded.
"""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from planwave.engine_output.withholding import Withholding
from planwave.errors import RunEnded
from planwave.model.backend import LogStream
from planwave.secrets.digests import SecretDigests
from planwave.secrets.hashes import KEY_VARIABLE
from planwave.secrets.redaction import Redactor, spellings_of
from planwave.states.errored_state import ERRORED_STATE
from planwave.system.files import write_private
from planwave.tofu.running.command import Command
from planwave.vocabulary import LogLine, Outcome

_CAPTURED = ("show", "output", "state", "graph")  # their standard output is data, and may be full of secrets
JOBS_FOLDER = "errands"  # in a run on workers
WITHHELD = "The engine's text is left out: it may quote a secret that this apply generated and no readable state holds."


def ignore(lines: Sequence[LogLine]) -> None:
    """A log stream for callers who want none."""


class RunDirectory:
    def __init__(
        self, folder: Path, redactor: Redactor, open_log: Callable[[str], LogStream] = lambda name: ignore
    ) -> None:
        self.folder = folder.absolute()
        self.redactor = redactor
        self.inputs = self.folder / "inputs"  # variables and backend settings
        self.plan_file = self.inputs / "saved.tfplan"
        self.secrets_to_come = self.folder / "generated.json"  # exists if the apply generates secrets
        self.room_in_module: IO[bytes] | None = None
        self._knows_generated_secrets = self._said_withheld = False
        self.open_log = open_log
        self._apply_log: LogStream | None = None
        self._commands: dict[str, Command] = {}
        # A process that only stops the run has no other way to learn what to redact.
        self._secrets_file = self.folder / "secrets.json"
        self._secrets: list[JsonValue] = []
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._secrets = json.loads(self._secrets_file.read_bytes())
        redactor.add(self._secrets)
        self._digests_file = self.folder / "digests.json"
        self._load_digests()

    def learn_credentials(self, credentials: Sequence[JsonValue]) -> None:
        """Only their hashes are written down, by which a later process masks the rest of the output."""
        if spellings := spellings_of(list(credentials)):
            self.redactor.add_credentials(list(credentials))
            stored = self._load_digests()
            if not stored.is_damaged and (digests := stored.including(spellings)) != stored:
                write_private(self._digests_file, digests.dump(), durable=True)

    def _load_digests(self) -> SecretDigests:
        try:
            digests = SecretDigests.load(self._digests_file.read_bytes())
        except FileNotFoundError:
            is_on_workers = (self.folder / JOBS_FOLDER).exists()
            return SecretDigests(is_keyed=not is_on_workers or bool(os.environ.get(KEY_VARIABLE)))
        self.redactor.add_digests(digests)
        return digests

    def learn(self, secrets: Sequence[JsonValue]) -> None:
        if unstored := [secret for secret in secrets if self.redactor.holds_credential(secret)]:
            self.learn_credentials(unstored)
            secrets = [secret for secret in secrets if secret not in unstored]
        known = set(map(json.dumps, self._secrets))
        if new := {text: secret for secret in secrets if secret and (text := json.dumps(secret)) not in known}:
            self._secrets += new.values()
            self.redactor.add(list(new.values()))
            write_private(self._secrets_file, json.dumps(self._secrets).encode())

    def command(self, name: str, log: LogStream | None = None) -> Command:
        """The command of that name, started or not. Its lines go to `log`, or else to the attempt's own log."""
        if name not in self._commands:
            out = self._redacting(log) if log else self.open_log(name)
            err = out if log else self.open_log(f"{name}.err")
            self._commands[name] = Command(
                self._commands_folder / name, None if name.startswith(_CAPTURED) else out, err
            )
            self._commands[name].log.withholding = self.withholding(name)
            if name == "apply" and log:
                self._apply_log = out
        if name == "apply" and self.secrets_to_come.exists():
            self._commands[name].hold_free_text()
        return self._commands[name]

    def withhold(self, name: str, withholding: Withholding) -> None:
        """From that command's log, in any process. It must not have started yet."""
        if withholding != Withholding() and not self.has(name):
            write_private(self._withheld_file(name), withholding.model_dump_json().encode(), durable=True)
            if name in self._commands:
                self._commands[name].log.withholding = withholding

    def withholding(self, name: str) -> Withholding:
        try:
            return Withholding.model_validate_json(self._withheld_file(name).read_bytes())
        except FileNotFoundError:
            return Withholding()
        except ValueError:
            return Withholding(is_blind=True)

    def _withheld_file(self, name: str) -> Path:
        return self.folder / ("inner-secrets" if name == "apply" else f"inner-secrets.{name}")

    @property
    def awaits_secrets(self) -> bool:
        """The apply may have generated secrets that the redactor does not know."""
        log = self.command("apply").log
        return log.held is not None and log.began_changing and not self._knows_generated_secrets

    def log_held_text(self, *, secrets_are_known: bool) -> None:
        """Once the apply is over. Under names of its own, so that every process counts the same lines for each."""
        if self._knows_generated_secrets or not (held := self.command("apply").held):
            self._knows_generated_secrets |= secrets_are_known
        elif secrets_are_known or not self.awaits_secrets:
            self._knows_generated_secrets = True
            (self._apply_log or self.open_log("apply.held"))(held)
        elif not self._said_withheld:
            self._said_withheld = True
            (self._apply_log or self.open_log("apply.withheld"))([LogLine(WITHHELD, logging.WARNING)])

    def free_room_in_module(self) -> None:
        if self.room_in_module:
            self.room_in_module.close()

    def has(self, name: str) -> bool:
        return (self._commands_folder / name / "host").exists()

    def has_started(self, name: str) -> bool:
        return self.has(name) and not self.command(name).is_unstarted

    def commands(self) -> Iterator[Command]:
        """Those that were started, oldest first."""
        for marker in sorted(self._commands_folder.glob("*/host"), key=lambda path: path.stat().st_mtime):
            yield self.command(marker.parent.name)

    @property
    def is_discarded(self) -> bool:
        return (self.folder / "discarded").exists()

    async def discard(self) -> None:
        """Rule out an apply, by any process, unless it has begun."""
        async with self.command("apply").unstarted() as lock:
            if lock is not None:
                (self.folder / "discarded").touch(0o600)

    def refuse_if_discarded(self) -> None:
        if self.is_discarded:
            raise RunEnded("The plan was discarded.", outcome=Outcome.CANCELLED)

    def remove_inputs(self) -> None:
        shutil.rmtree(self.inputs, ignore_errors=True)

    def remove_output(self, keep: str | None = None) -> None:
        """The markers stay, so that nothing can be started again."""
        for command in self.commands():
            if command.folder.name != keep:
                for name in ("out", "err", ERRORED_STATE):
                    (command.folder / name).unlink(missing_ok=True)
        if keep is None:
            self.secrets_to_come.unlink(missing_ok=True)
            for path in self.folder.glob("inner-secrets*"):
                path.unlink(missing_ok=True)
            self._secrets_file.unlink(missing_ok=True)
            self._digests_file.unlink(missing_ok=True)
            self.redactor.forget_damaged_digests()

    @property
    def _commands_folder(self) -> Path:
        return self.folder / "commands"

    def _redacting(self, log: LogStream) -> LogStream:
        return lambda lines: log([LogLine(self.redactor(line.text), line.level) for line in lines])
