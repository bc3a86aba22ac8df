"""Looks at an attempt and ends it, from its folder alone. The engine is stopped as for any module."""

import logging

from planwave.model.backend import ApplyStatus, StopLevel
from planwave.system.process import ProcessStage
from planwave.terragrunt.call import TerragruntCall, TerragruntCalls
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.stop import Say, stop_commands


async def stop_calls(of_attempt: TerragruntCalls, stop_level: StopLevel, say: Say) -> ApplyStatus:
    run_dir = of_attempt.run_dir
    if not (calls := of_attempt.started()):
        return await stop_commands(run_dir, stop_level, say)
    apply = next((call for call in calls if call.name == "apply"), None)
    if stop_level >= (StopLevel.INTERRUPT if apply else StopLevel.DISCARD):
        await run_dir.discard()
    # Terragrunt first: once it is seen to be over, the engine cannot be about to start.
    statuses = {call: call.status() for call in calls}
    # Hooks before an apply are part of it, so a mere discard must not rule out the engine.
    engine_level = (
        StopLevel.LOOK if apply and stop_level is StopLevel.DISCARD and not run_dir.has("apply") else stop_level
    )
    if apply and statuses[apply].stage is not ProcessStage.RUNNING:
        engine_level = stop_level
    engine = await stop_commands(run_dir, engine_level, say)
    running = [call for call, status in statuses.items() if status.stage is ProcessStage.RUNNING]
    for call in calls:
        if run_dir.has("plan") and not (call is apply and run_dir.awaits_secrets):  # until then, secrets are unknown
            await call.look()
        if call in running and stop_level >= (StopLevel.INTERRUPT if call is apply else StopLevel.DISCARD):
            _signal(call, run_dir, stop_level, say)
    if apply is None or statuses[apply].stage is ProcessStage.NOT_STARTED:
        return ApplyStatus.UNCONFIRMED if running else engine
    if apply in running:
        return ApplyStatus.APPLYING
    if engine is ApplyStatus.APPLIED and statuses[apply].code != 0:
        return ApplyStatus.PARTLY_APPLIED
    return ApplyStatus.NOT_APPLIED if engine is ApplyStatus.UNCONFIRMED else engine


def _signal(call: TerragruntCall, run_dir: RunDirectory, stop_level: StopLevel, say: Say) -> None:
    """Where the engine takes the interrupt, Terragrunt learns of it from the exit status and runs its error hooks."""
    engine = run_dir.command(call.name)
    is_engine_running = engine.status().stage is ProcessStage.RUNNING
    if call.is_elsewhere:
        say(
            "Terragrunt runs on another machine or in another container, and can be stopped only there.",
            logging.WARNING,
        )
    elif not (is_engine_running or engine.was_interrupted) and call.interrupt():
        say("Interrupted Terragrunt; waiting for it to stop.", logging.INFO)
    elif stop_level is StopLevel.KILL and not is_engine_running and call.kill():
        say("Killed Terragrunt and its hooks.", logging.WARNING)
