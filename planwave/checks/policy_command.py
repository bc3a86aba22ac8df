"""Runs one policy's command on one plan."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from planwave.durations import format_duration
from planwave.files import write_private
from planwave.fleet.policies import PLAN_PLACEHOLDER, Policy

_PLAN_FILE = "plan.json"  # tools choose their parser by the suffix
_MOST_OUTPUT_BYTES = 2**20
_SECONDS_TO_STOP = 2.0


@dataclass(frozen=True)
class PolicyAnswer:
    output: str = ""  # not masked yet
    failure: str | None = None  # such as "it exited with 1"; None if the plan passed
    is_verdict: bool = True  # the command ended by itself


def is_runnable(policy: Policy, root: Path) -> bool:
    program = policy.command[0]
    return shutil.which(str(root / program) if "/" in program else program) is not None


async def run_policy(
    policy: Policy, plan_json: bytes, root: Path, folder: Path, environment: Mapping[str, str]
) -> PolicyAnswer:
    """`folder` is made for the plan and removed again, so that no policy sees what another has done to the file."""
    plan_file = folder.absolute() / _PLAN_FILE
    try:
        await asyncio.to_thread(write_private, plan_file, plan_json)
        # A file and not a pipe, which a child left in the background would hold open.
        with tempfile.TemporaryFile(dir=folder) as output:
            status = await _run(policy, plan_file, root, environment, output)
            output.seek(0)
            written = output.read(_MOST_OUTPUT_BYTES)
    except OSError as error:
        return PolicyAnswer(failure=f"it could not be run: {error.strerror}", is_verdict=False)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if len(written) == _MOST_OUTPUT_BYTES:
        written = written.rpartition(b"\n")[0]  # half of a secret would not be masked
    # Without the path, the same words from many workspaces are one cause in the summary.
    text = written.decode(errors="replace").replace(str(plan_file), _PLAN_FILE)
    if status is None:
        return PolicyAnswer(text, f"it did not end within {format_duration(policy.timeout)}", is_verdict=False)
    if status < 0:
        return PolicyAnswer(text, f"it was killed by signal {-status}", is_verdict=False)
    return PolicyAnswer(text, f"it exited with {status}" if status else None)


async def _run(policy: Policy, plan_file: Path, root: Path, extra: Mapping[str, str], output: IO[bytes]) -> int | None:
    """The exit status; None after a timeout."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    takes_path = any(PLAN_PLACEHOLDER in word for word in policy.command)
    with plan_file.open("rb") as plan:
        process = await asyncio.create_subprocess_exec(
            *(word.replace(PLAN_PLACEHOLDER, str(plan_file)) for word in policy.command),
            cwd=root,
            env={**inherited, **extra, "NO_COLOR": "1"},
            stdin=asyncio.subprocess.DEVNULL if takes_path else plan,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return await _exit_within(process, policy.timeout)
    finally:
        if process.returncode is None:
            try:
                _signal_group(process, signal.SIGTERM)
                await _exit_within(process, _SECONDS_TO_STOP)
            finally:
                _signal_group(process, signal.SIGKILL)
            await _exit_within(process, _SECONDS_TO_STOP)


async def _exit_within(process: asyncio.subprocess.Process, seconds: float) -> int | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await process.wait()
    return process.returncode


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
