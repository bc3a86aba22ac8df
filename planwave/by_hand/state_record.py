"""Keeps the record of a workspace's last state true when a person changes that state through `exec`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from planwave.errors import PlanwaveError
from planwave.modules.hand_use import recorded_backend
from planwave.record.documents import LastState
from planwave.record.last_states import LastStates
from planwave.rollout.attempt.state_guard import contents_at
from planwave.states.address import address_of
from planwave.states.names import name_of_location, state_name
from planwave.tofu.state.reading import holds_resources
from planwave.tofu.target import Target
from planwave.workspace import Workspace


@asynccontextmanager
async def recording_state(last_states: LastStates, workspace: Workspace, target: Target) -> AsyncIterator[None]:
    """A state that was empty before and after proves nothing: it may be the wrong one, so its hold must stay."""
    identity, name = _place_of(workspace, target)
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


def _place_of(workspace: Workspace, target: Target) -> tuple[str, str]:
    """The state's identity and name. Only `init` can say where a computed backend leads."""
    location = recorded_backend(target.data_dir) if workspace.identity.startswith("module:") else None
    if location and (address := address_of(location, target.spec.workspace, target.spec)):
        return address.identity, target.run_dir.redactor(name_of_location(location, target.spec))
    return workspace.identity, state_name(workspace)


async def _has_resources(identity: str, target: Target, command_name: str) -> bool | None:
    if (count := (await contents_at(identity)).resources) is not None:
        return count > 0
    try:
        return await holds_resources(target, command_name)
    except (PlanwaveError, OSError):
        return None
