"""Runs one policy's command on one plan."""

import asyncio
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from planwave.fleet_file.policies import PLAN_PLACEHOLDER, Policy
from planwave.system.commands import run_command, without_prefect
from planwave.system.files import write_private
from planwave.wording.durations import format_duration

_PLAN_FILE = "plan.json"  # tools choose their parser by the suffix
_MOST_OUTPUT_BYTES = 2**20


@dataclass(frozen=True)
class PolicyAnswer:
    output: str = ""  # not masked yet
    failure: str | None = None  # such as "it exited with 1"; None if the plan passed
    is_verdict: bool = True  # the command ended by itself


async def run_policy(
    policy: Policy, plan_json: bytes, root: Path, folder: Path, environment: Mapping[str, str]
) -> PolicyAnswer:
    """`folder` is made for the plan and removed again, so that no policy sees what another has done to the file."""
    plan_file = folder.absolute() / _PLAN_FILE
    argv = [word.replace(PLAN_PLACEHOLDER, str(plan_file)) for word in policy.command]
    takes_path = any(PLAN_PLACEHOLDER in word for word in policy.command)
    env = {**without_prefect(os.environ), **environment, "NO_COLOR": "1"}
    try:
        await asyncio.to_thread(write_private, plan_file, plan_json)
        with plan_file.open("rb") as plan:
            stdin = None if takes_path else plan
            done = await run_command(
                argv, root, env, timeout=policy.timeout, stdin=stdin, most_bytes=_MOST_OUTPUT_BYTES
            )
    except OSError as error:
        return PolicyAnswer(failure=f"it could not be run: {error.strerror}", is_verdict=False)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    status, written = done.code, done.out
    if len(written) == _MOST_OUTPUT_BYTES:
        written = written.rpartition(b"\n")[0]  # half of a secret would not be masked
    # Without the path, the same words from many workspaces are one cause in the summary.
    text = written.decode(errors="replace").replace(str(plan_file), _PLAN_FILE)
    if status is None:
        return PolicyAnswer(text, f"it did not end within {format_duration(policy.timeout)}", is_verdict=False)
    if status < 0:
        return PolicyAnswer(text, f"it was killed by signal {-status}", is_verdict=False)
    return PolicyAnswer(text, f"it exited with {status}" if status else None)
