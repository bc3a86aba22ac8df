"""Looks at an attempt, ends it and removes its private files, from its folder alone."""

import asyncio
import logging
from collections.abc import Callable

from planwave.model.backend import ApplyStatus, StopLevel
from planwave.system import interrupts
from planwave.system.process import ProcessStage
from planwave.tofu.apply import read_apply_status
from planwave.tofu.running.command import Command
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.state.rescue import StateRescue, free_reserved_room

Say = Callable[[str, int], None]


async def stop_commands(run_dir: RunDirectory, stop_level: StopLevel, say: Say) -> ApplyStatus:
    if stop_level >= StopLevel.DISCARD and run_dir.has("plan"):
        await run_dir.discard()
    apply = run_dir.command("apply")
    if stop_level >= StopLevel.INTERRUPT and run_dir.has("apply"):
        await _wait_for_other_signals(apply)
    statuses = {command: await command.look() for command in run_dir.commands()}
    running = [command for command, status in statuses.items() if status.stage is ProcessStage.RUNNING]
    for command in running:
        if stop_level >= (StopLevel.INTERRUPT if command is apply else StopLevel.DISCARD):
            _signal(command, stop_level, say)
    if apply in statuses and statuses[apply].stage is not ProcessStage.NOT_STARTED:
        apply_status = read_apply_status(run_dir, statuses[apply])
        if not apply_status.is_going and (copy := StateRescue.of(run_dir.folder).copy):
            say(f"The state that the apply could not save is kept in {copy}.", logging.WARNING)
        return apply_status
    planned = any(command.folder.name.startswith("plan") and status.code == 2 for command, status in statuses.items())
    return ApplyStatus.UNCONFIRMED if running or (planned and not run_dir.is_discarded) else ApplyStatus.NOT_APPLIED


async def _wait_for_other_signals(apply: Command) -> None:
    if (await apply.look()).stage is ProcessStage.RUNNING and not (apply.was_interrupted or apply.is_elsewhere):
        await asyncio.sleep(interrupts.WAIT_SECONDS)


def _signal(command: Command, stop_level: StopLevel, say: Say) -> None:
    name = command.folder.name
    if command.is_elsewhere:
        say(
            f"The {name} runs on another machine or in another container, and can be stopped only there.",
            logging.WARNING,
        )
    elif command.interrupt():
        say(f"Interrupted the {name}; waiting for it to stop.", logging.INFO)
    elif stop_level is StopLevel.KILL and command.was_interrupted and command.kill():
        say(f"Killed the {name}. It may have left its state lock behind.", logging.WARNING)


async def remove_private_files(run_dir: RunDirectory) -> None:
    """Remove what is private, except what is needed to learn or repair the end of an apply."""
    if run_dir.has("plan"):
        await run_dir.discard()
    keep = None
    if run_dir.has("apply"):
        apply = run_dir.command("apply")
        if (status := await apply.look()).stage is ProcessStage.RUNNING:
            return
        if status.stage is not ProcessStage.NOT_STARTED:
            apply_status = read_apply_status(run_dir, status)
            run_dir.log_held_text(secrets_are_known=False)
            # The output may hold a state that could not be taken out of it yet, or a part of one.
            is_unsettled = apply_status in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED)
            may_hold_state = is_unsettled and status.code == 1 and not StateRescue.of(run_dir.folder).copy
            keep = "apply" if may_hold_state else None
    free_reserved_room(run_dir)
    run_dir.remove_inputs()
    run_dir.remove_output(keep)
