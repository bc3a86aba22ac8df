"""Runs a Terragrunt command that evaluates configuration and starts no engine, within a time limit."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from planwave.environment.variables import credentials_in
from planwave.errors import BadInput
from planwave.secrets.redaction import Redactor
from planwave.specs.backend_settings import TerragruntSettings
from planwave.system.commands import Execution, descendants_of, run_command
from planwave.terragrunt.program import COMMON_FLAGS, choose_terragrunt, last_error, terragrunt_environment, too_old
from planwave.tofu.schema_cache.commands import tuning

_LOOK_EVERY = 0.5  # as listing the processes is slow
_MOST_UNITS_TO_TUNE = 500  # a lazier collector costs memory in proportion to their number


@dataclass(frozen=True)
class Reply:
    code: int | None
    out: str
    err: list[str]


class Terragrunt:
    def __init__(
        self, settings: TerragruntSettings, env: Mapping[str, str], workspace: str | None, redact: Redactor
    ) -> None:
        self.settings, self._redact = settings, redact
        self.env = terragrunt_environment(env) | ({"TF_WORKSPACE": workspace} if workspace else {})
        self._turns = asyncio.Semaphore(os.cpu_count() or 1)
        self._choosing = asyncio.Lock()
        self._program: Path | None = None
        redact.add(credentials_in(self.env))

    async def program(self) -> Path:
        async with self._choosing:
            self._program = self._program or await choose_terragrunt(self.settings)
            return self._program

    def why(self, reply: Reply) -> str:
        return self._redact(last_error(reply.err)) or f"it exited with status {reply.code}"

    async def refusal(self, what: str, reply: Reply) -> BadInput:
        if "--reading" not in (await self.ask(Path("/"), "find", "--help")).out:
            return BadInput(too_old(await self.program()))
        return BadInput(f"{what}: {self.why(reply)}")

    async def ask(self, folder: Path, *arguments: str, units: int = 1, as_one_stream: bool = False) -> Reply:
        """`units` is how many it evaluates."""
        program = await self.program()
        argv = [str(program), *arguments, *COMMON_FLAGS]
        env = self.env | (tuning(self.env, 0) if units <= _MOST_UNITS_TO_TUNE else {})
        async with self._turns:
            try:
                done = await run_command(
                    argv, folder, env, as_one_stream=as_one_stream, watch=self._watch(folder, units)
                )
            except OSError as error:
                raise BadInput(f"{program} cannot be started: {error.strerror}.") from None
        return Reply(done.code, done.out.decode(errors="replace"), done.err.decode(errors="replace").splitlines())

    def _watch(self, folder: Path, units: int) -> Callable[[Execution], None]:
        """Each command of a `run_cmd` has the limit to itself, and runs in the folder of its unit."""
        limit, started = self.settings.timeout, time.monotonic()
        first_seen: dict[psutil.Process, float] = {}
        looked = started

        def look(execution: Execution) -> None:
            nonlocal looked
            if (now := time.monotonic()) - looked < _LOOK_EVERY:
                return
            looked, stuck = now, None
            for child in descendants_of(execution.pid):
                if now - first_seen.setdefault(child, now) > limit:
                    with contextlib.suppress(psutil.Error):
                        stuck = f"{child.cwd()}: `{child.name()}`, which Terragrunt runs for this folder,"
            if now - started > 2 * limit + 5 * units:
                stuck = stuck or f"{folder}: Terragrunt's evaluation"
            if stuck:
                raise BadInput(
                    f"{self._redact(stuck)} has not ended after {limit:g} s, and was stopped. See whether a `run_cmd` "
                    "waits for input, or write `terragrunt: {timeout: 10m}` in the fleet file."
                )

        return look
