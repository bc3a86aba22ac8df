"""One `terragrunt run`, supervised as an engine command is, in which the shim hands the engine's call over to us."""

import contextlib
import json
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planwave.engine_output import diagnosis
from planwave.engine_output.plain_errors import read_plain_errors
from planwave.environment.variables import PROVIDER_CACHE, credentials_in
from planwave.errors import RunEnded
from planwave.model.backend import LogStream
from planwave.specs.unit import CACHE_FOLDER
from planwave.system.files import write_private
from planwave.system.locks import locked
from planwave.system.process import CANNOT_START, ProcessStage, ProcessStatus, shell_for_any_variable
from planwave.terragrunt import shim
from planwave.terragrunt.known_outputs import KnownAnswer
from planwave.terragrunt.program import COMMON_FLAGS, last_error, quotes_source
from planwave.tofu.engine.program import Engine
from planwave.tofu.running.command import Command
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.schema_cache.commands import shares_providers_in_init, tuning
from planwave.tofu.state.reading import outputs_in_answer
from planwave.vocabulary import LogLine, Outcome, Outputs

_FOLDER = "terragrunt"
_CAPTURED = ("render", "output")  # their standard output is data, and may be full of secrets
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1
_LONGEST_ERROR, _MOST_ERROR_BYTES = 600, 2**20


@dataclass(frozen=True)
class EngineCall:
    """How Terragrunt would run the engine."""

    folder: Path
    arguments: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)  # what Terragrunt added


@dataclass(frozen=True)
class OutputsSeen:
    folder: Path  # in which the engine was asked
    outputs: Outputs | None  # None if it failed


@dataclass(frozen=True, repr=False)
class Launch:
    terragrunt: Path
    engine: Engine
    folder: Path
    env: Mapping[str, str]
    workspaces: Mapping[Path, str] = field(default_factory=dict)  # of each dependency whose is not the unit's
    platform: str | None = None  # with which the shim verifies large providers, in place of the engine
    known: Callable[[], Sequence[KnownAnswer]] = tuple  # the first whose proof holds is given

    @property
    def by_hand(self) -> str:
        """How a person runs the engine against this same state."""
        flags = ["--working-dir", str(self.folder), "--tf-path", str(self.engine.path)]
        named = f"TF_WORKSPACE={shlex.quote(self.env['TF_WORKSPACE'])} " if "TF_WORKSPACE" in self.env else ""
        return named + shlex.join([str(self.terragrunt), "run", *flags, "--"])


class TerragruntCall(Command):
    """It is never the parent of a plan or an apply, so no signal to it can reach those."""

    def __init__(self, run_dir: RunDirectory, name: str) -> None:
        self.name = name
        self._run_dir = run_dir
        self._shared = run_dir.inputs / f"{_FOLDER}-{name}"  # with the shim, which describes the files
        self._seen: dict[Path, OutputsSeen] = {}
        out, err = (self._masking(run_dir.open_log(f"{_FOLDER}-{name}{end}")) for end in ("", ".err"))
        super().__init__(run_dir.folder / _FOLDER / name, None if name.startswith(_CAPTURED) else out, err)

    @property
    def engine_call(self) -> EngineCall | None:
        return _read_call(self._shared / "call.json")

    def revise(self, call: EngineCall) -> None:
        """The engine is to run like this, and not as it was handed over."""
        document = {"cwd": str(call.folder), "arguments": call.arguments, "env": dict(call.env)}
        write_private(self._shared / "call.json", json.dumps(document).encode())

    @property
    def inits(self) -> list[EngineCall]:
        return [call for path in self._shared.glob("init-*.json") if (call := _read_call(path))]

    def outputs_seen(self) -> list[OutputsSeen]:
        """Also learns the secrets among them."""
        for path in set(self._shared.glob("outputs-*.json")) - self._seen.keys():
            with contextlib.suppress(FileNotFoundError):
                document = json.loads(path.read_bytes())
                outputs = outputs_in_answer(document["outputs"].encode()) if document["outputs"] else None
                self._seen[path] = OutputsSeen(Path(document["cwd"]), outputs)
                secrets = {name: output.value for name, output in (outputs or {}).items() if output.sensitive}
                self._run_dir.learn(list(secrets.values()))
                self._run_dir.redactor.secret_outputs |= secrets.keys()
        return list(self._seen.values())

    async def launch(
        self,
        launch: Launch,
        arguments: Sequence[str],
        marker: str | None = None,
        last_check: Callable[[], None] | None = None,
        rehearsal: Path | None = None,
    ) -> None:
        """At most once ever. The call with `marker` among its arguments is handed over, or an init in `rehearsal`."""
        if self.status().stage is ProcessStage.NOT_STARTED:
            Path(launch.env[PROVIDER_CACHE]).mkdir(parents=True, exist_ok=True)
            tuned = tuning(launch.env, 0)
            program = self._write_shim(launch, arguments[0], marker, rehearsal, tuned)
            flags = [*COMMON_FLAGS, "--no-auto-retry", "--tf-forward-stdout", "--tf-path", str(program)]
            flags += ["--no-auto-init=false"] if rehearsal else []
            argv = [str(launch.terragrunt), "run", *flags, "--", *arguments]
            await self.start(argv, launch.folder, {**launch.env, **tuned}, last_check=last_check)

    async def render(self, launch: Launch) -> None:
        program = self._write_shim(launch, "render", None, None, {})
        argv = [str(launch.terragrunt), "render", "--json", *COMMON_FLAGS, "--tf-path", str(program)]
        await self.start(argv, launch.folder, launch.env)

    async def finish(self, *, may_log: bool) -> ProcessStatus:
        while not may_log and (status := self.status()).stage is ProcessStage.RUNNING:
            await self.pause(_LONGEST_PAUSE)
        return await self.follow() if may_log else status

    @contextlib.asynccontextmanager
    async def wanted(self) -> AsyncIterator[None]:
        """Meanwhile the shim waits. Once we leave, or die, it follows the engine if that was started, or else fails."""
        async with locked(self._shared / "wanted"):
            yield

    async def handed_over(self, may_log: Callable[[], bool]) -> EngineCall | None:
        """Waits until the shim waits for us. None if Terragrunt ends before that, or the shim has given up."""
        pause = _SHORTEST_PAUSE
        while True:
            status = await self.look() if may_log() else self.status()
            if status.stage is not ProcessStage.RUNNING or (self._shared / "left").exists() or self.was_interrupted:
                return None
            if call := self.engine_call:
                return call
            await self.pause(pause := min(pause * 1.1, _LONGEST_PAUSE))

    def mark_served(self) -> None:
        (self._shared / "served").touch(0o600)

    def interrupt(self) -> bool:
        """One SIGINT for the whole group, as from a terminal: Terragrunt alone would pass it to a hook only later."""
        return self._interrupt_once(lambda terragrunt: os.killpg(os.getsid(terragrunt.pid), signal.SIGINT))

    def failure(self, status: ProcessStatus, *, retryable: bool = False, may_quote: bool = True) -> RunEnded:
        if self.was_interrupted:
            return RunEnded(f"Terragrunt was interrupted during the {self.name}.", outcome=Outcome.CANCELLED)
        how = "was killed" if status.code is None else f"exited with status {status.code}"
        error = diagnosis.shorten(self.error(), _LONGEST_ERROR) if may_quote else ""
        reason = f"Terragrunt: {error}" if error else f"Terragrunt {how} during the {self.name}."
        return RunEnded(reason, retryable=retryable and status.code not in CANNOT_START)

    def error(self) -> str:
        return self._run_dir.redactor(last_error(self._error_text().splitlines()))

    def may_pass_next_time(self) -> bool:
        """Only the failure of an engine command, such as `init`, and not for a fault in the configuration."""
        errors = read_plain_errors(self._error_text().partition("Failed to execute")[2])
        return bool(errors) and diagnosis.is_retryable(errors, applying=False)

    def remove_output(self) -> None:
        for name in ("out", "err"):
            (self.folder / name).unlink(missing_ok=True)

    def _error_text(self) -> str:
        with contextlib.suppress(OSError), (self.folder / "err").open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _MOST_ERROR_BYTES))
            return file.read().decode(errors="replace")
        return ""

    def _masking(self, stream: LogStream) -> LogStream:
        def write(lines: Sequence[LogLine]) -> None:
            # The shim writes an answer down before Terragrunt gets it, so before any line can quote it.
            self.outputs_seen()
            for call in self.inits:
                self._run_dir.learn(credentials_in(call.env))
            stream([line for line in lines if not quotes_source(line.text)])

        return write

    def _write_shim(
        self, launch: Launch, command: str, marker: str | None, rehearsal: Path | None, tuned: Mapping[str, str]
    ) -> Path:
        settings = {
            "engine": str(launch.engine.path),
            "is_terraform": launch.engine.is_terraform,
            "platform": launch.platform,
            # A second init is to find out what a plan has complained of.
            "shares_providers": shares_providers_in_init(launch.engine) and self.name != "init-again",
            "command": command,
            "marker": marker,
            "rehearsal": rehearsal and str(rehearsal),
            "workspaces": {str(folder / CACHE_FOLDER): name for folder, name in launch.workspaces.items()},
            "tuned": tuned,
            "followed": str(self._run_dir.command(self.name).folder),
            "inherited": {name: shim.value_digest(value) for name, value in launch.env.items()},
        }
        write_private(self._shared / "settings.json", json.dumps(settings).encode())
        shell = shell_for_any_variable()
        start = shlex.join([sys.executable, "-P", "-S", shim.__file__, str(self._shared)])
        program = self._shared / launch.engine.path.name
        write_private(program, os.fsencode("\n".join([f"#!{shell}", *self._answers(launch), f'exec {start} "$@"\n'])))
        program.chmod(0o700)
        return program

    def _answers(self, launch: Launch) -> Iterator[str]:
        """The script's lines for what needs no engine. Also writes the files that they use."""
        version = shlex.quote(launch.engine.title.replace(" ", " v"))
        # Only a hook has that variable, and may want the engine's whole answer.
        yield f'if [ "$*" = -version ] && [ -z "$TG_CTX_COMMAND" ]; then echo {version}; exit; fi'
        for number, known in enumerate(launch.known()):
            answer, seen = self._shared / f"known-{number}", self._shared / f"known-{number}.json"
            write_private(answer, known.text.encode())
            write_private(seen, json.dumps({"cwd": str(known.folder), "outputs": known.text}).encode())
            note = shlex.join(["ln", "-sf", seen.name, str(self._shared / f"outputs-{seen.name}")])
            is_known = f'[ "$*" = "output -json" ] && {{ {known.proof}; }}'
            yield f"if {is_known} && {note}; then exec cat {shlex.quote(str(answer))}; fi"


class TerragruntCalls:
    """Those of one attempt, or of one reading of a state. A root module has none."""

    def __init__(self, run_dir: RunDirectory) -> None:
        self.run_dir = run_dir
        self._known: dict[str, TerragruntCall] = {}

    def __getitem__(self, name: str) -> TerragruntCall:
        if name not in self._known:
            self._known[name] = TerragruntCall(self.run_dir, name)
        return self._known[name]

    def names(self) -> list[str]:
        """Of those that any process has started, oldest first."""
        markers = sorted((self.run_dir.folder / _FOLDER).glob("*/host"), key=lambda path: path.stat().st_mtime)
        return [marker.parent.name for marker in markers]

    def started(self) -> list[TerragruntCall]:
        return [self[name] for name in self.names()]


def _read_call(path: Path) -> EngineCall | None:
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    return EngineCall(Path(document["cwd"]), tuple(document["arguments"]), document["env"])
