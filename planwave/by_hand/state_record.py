"""Keeps the record of a workspace's last state true when a person changes that state through `exec`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from planwave.errors import PlanwaveError
from planwave.local.backend import LocalBackend
from planwave.record.documents import LastState
from planwave.record.last_states import LastStates
from planwave.rollout.attempt.state_guard import contents_at
from planwave.states.names import state_name
from planwave.tofu.state.reading import holds_resources
from planwave.tofu.target import Target
from planwave.workspace import Workspace


@asynccontextmanager
async def recording_state(
    last_states: LastStates, backend: LocalBackend, workspace: Workspace, target: Target
) -> AsyncIterator[None]:
    """A state that was empty before and after proves nothing: it may be the wrong one, so its hold must stay."""
    in_use = None if workspace.unit else backend.state_in_use(workspace)  # only `init` resolves a computed backend
    identity = in_use.identity if in_use else workspace.identity
    name = target.run_dir.redactor(in_use.name) if in_use else state_name(workspace)
    before = await _has_resources(identity, target, "state-before")
    yield
    after = await _has_resources(identity, target, "state-after")
    if after is None or not (before or after):
        return
    last, contents = last_states.of(workspace), await contents_at(identity)
    if last and last.identity not in (identity, workspace.identity) and last.has_resources is not False and after:
        return  # Whether this state may succeed that one is for the next rollout to judge.
    with suppress(PlanwaveError):
        last_states.put(
            workspace,
            LastState(
                workspace=workspace.name,
                folder=workspace.folder,
                identity=identity,
                state=name,
                has_resources=after,
                lineage=contents.lineage,
                serial=contents.serial,
                written_at=datetime.now(UTC),
            ),
        )


async def _has_resources(identity: str, target: Target, command_name: str) -> bool | None:
    if (count := (await contents_at(identity)).resources) is not None:
        return count > 0
    try:
        return await holds_resources(target, command_name)
    except (PlanwaveError, OSError):
        return None
