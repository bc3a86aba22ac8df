"""Says what a run waits for."""

from dataclasses import dataclass

from planwave.hcp.api.jsonapi import JsonApiDocument
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, RESTING_OR_PASSING, WAITING_FOR_CAPACITY, locate
from planwave.hcp.runs.marker import read_marker

_SECONDS_TO_PASS_THROUGH = 30


@dataclass(frozen=True)
class Wait:
    reason: str | None = None
    needs_attention: bool = False


def wait_in_status(run: Snapshot, idle_seconds: float, url: str) -> Wait:
    """What the status alone tells."""
    if run.status in WAITING_FOR_CAPACITY:
        return Wait("capacity: a free run slot or agent in the organization")
    is_stuck = idle_seconds > _SECONDS_TO_PASS_THROUGH
    if run.confirmable and not locate(run).is_confirmed:
        return Wait(f"a person to confirm the run at {url}", is_stuck or not run.auto_apply)
    if run.status in RESTING_OR_PASSING and is_stuck:
        return Wait(f"the server to offer a confirmation; the run rests in {run.status} at {url}", True)
    return Wait()


def wait_in_queue(run_id: str, workspace: JsonApiDocument) -> Wait:
    """Why a run is still pending, from its workspace with the current run and the lock's holder."""
    item = workspace.item
    current = Snapshot.current_of(item, workspace)
    is_behind = current is not None and current.id != run_id and current.status not in FINAL
    holder_type = item.related_type("locked-by")
    # Some servers do not say who holds a lock. With no run under way, it is not a run.
    is_idle = current is None or current.status in FINAL or current.status == "pending"
    if item.get("locked") is True and (holder_type in ("users", "teams") or (holder_type is None and is_idle)):
        holder = workspace.related(item, "locked-by")
        name = (holder and (holder.text("username") or holder.text("name"))) or item.related_id("locked-by")
        who = f"{(holder_type or '').removesuffix('s')} {name}" if name else "a person"
        why = f" ({item.text('locked-reason')})" if item.text("locked-reason") else ""
        return Wait(f"the workspace's lock, held by {who}{why}", True)
    if current and is_behind:
        rests = locate(current)
        return Wait(
            f"the earlier run {current.id} ({current.status}{_origin(current)}), which holds the workspace",
            rests.may_confirm or rests.needs_attention,
        )
    return Wait("its turn in the workspace's queue")


def _origin(run: Snapshot) -> str:
    if marker := read_marker(run.message):
        return f", of rollout {marker.rollout_id}"
    return ", queued by a run trigger" if run.is_triggered else ""
