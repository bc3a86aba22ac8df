"""Runs the fleet's check."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from planwave.engine_output.engine_log import LineSplitter
from planwave.options import Gate, Options
from planwave.rollout.spec import RolloutConfig
from planwave.system.commands import is_runnable, run_command, without_prefect
from planwave.wording.durations import format_duration


def missing_checks(config: RolloutConfig) -> list[str]:
    programs = dict.fromkeys(gate.check[0] for gate in (config.gate, *config.stages) if gate.check)
    return [
        f"The check {program!r} is not an executable file. `check` is a program and its arguments, "
        f"such as [./smoke-test.sh, --quick], run in {config.root}."
        for program in programs
        if not is_runnable(program, config.root)
    ]


def unused_check(gate: Gate, options: Options) -> list[str]:
    """A message, if the fleet asks for something between waves and has none."""
    keys = " and ".join(f"`{key}`" for key in ("check", "soak") if getattr(gate, key))
    if options.waves or not keys:
        return []
    return [f"{keys} will not run: there are no waves. Add `waves: [1, 100%]` under `rollout`, or pass --waves."]


async def run_check(gate: Gate, root: Path, environment: Mapping[str, str], say: Callable[[str], None]) -> str | None:
    """Why the next wave must not start; None if it may. `say` gets each line of output."""
    command, lines, env = shlex.join(gate.check), LineSplitter(), {**without_prefect(os.environ), **environment}

    def pass_on(whole: list[str]) -> None:
        for line in whole:
            say(line.rstrip())

    try:
        done = await run_command(
            gate.check, root, env, timeout=gate.check_timeout, read=lambda data: pass_on(lines.feed(data))
        )
    except OSError as error:
        return f"the check `{command}` could not be run: {error.strerror}"
    pass_on(lines.flush())
    if done.code is None:
        return f"the check `{command}` did not end within {format_duration(gate.check_timeout)}"
    return f"the check `{command}` exited with {done.code}" if done.code else None
