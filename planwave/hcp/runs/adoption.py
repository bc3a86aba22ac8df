"""Takes up and lets go of a run that is somebody else's. Only an apply that we confirmed is ever stopped."""

import time
from dataclasses import replace

from planwave.errors import RunEnded
from planwave.hcp.api.client import Client
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import locate
from planwave.hcp.runs.notes import AttemptNotes
from planwave.hcp.runs.policies import failed_checks
from planwave.model.backend import ApplyStatus, Run, StopLevel
from planwave.vocabulary import Outcome, Phase


async def adopt(client: Client, run: Run, run_id: str) -> Snapshot:
    is_tried_again = run.request.attempt > 1 and not run.run_id
    # First, so that no other process can find the run's id and take it for one of ours.
    AttemptNotes(run).adopting()
    run.identify(run_id, client.link(run.workspace, run_id))
    run.report(Phase.PLANNING)
    snapshot = await client.run(run_id)
    position = locate(snapshot)
    if is_tried_again and position.is_finished and not position.succeeded:
        raise RunEnded(f"its run is {snapshot.status}; queue a new run, and start a new rollout to adopt that")
    if position.needs_attention and not position.is_confirmed:
        checks = await failed_checks(client, run_id)
        raise RunEnded(
            f"{checks} failed, and planwave never overrides; do that on the run's page", outcome=Outcome.HELD
        )
    if position.is_confirmed and not run.request.operation.applies:
        raise RunEnded("somebody else confirmed the run before it was reviewed", outcome=Outcome.HELD)
    return snapshot


def status_without_stopping(run: Run, apply_status: ApplyStatus, stop_level: StopLevel, lag: float) -> ApplyStatus:
    """Of an unfinished run. One that is left waiting counts as over, as this rollout has no more to do with it."""
    sent_at = AttemptNotes(run).confirm_sent_at
    may_yet_show = sent_at is not None and time.time() < sent_at + lag  # a confirmation that got no answer
    if stop_level is StopLevel.LOOK or apply_status is ApplyStatus.APPLYING or may_yet_show:
        return apply_status
    run.say("The run is somebody else's, so it is left waiting.")
    return ApplyStatus.NOT_APPLIED


def without_discard(snapshot: Snapshot) -> Snapshot:
    """A run stays discardable until its confirmation shows."""
    return replace(snapshot, discardable=False, cancelable=snapshot.cancelable and locate(snapshot).is_confirmed)
