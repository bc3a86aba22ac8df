"""One flow for each deployment, so that each has its own form and no parameter changes what it does."""

from collections.abc import Mapping
from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State

from flows.cleanup_flow import prepare_and_clean_up
from flows.freeze_flow import freeze_or_unfreeze
from flows.promote_flow import choose_and_promote
from flows.rollout_flow import prepare_and_run
from flows.runtime.deployment_checks import take_confirmation
from flows.runtime.forms import form_field, with_form
from flows.runtime.heartbeat import show_drift_in_state
from flows.runtime.states import refused
from flows.runtime.supervisor import current_flow_run
from planwave.errors import BadInput
from planwave.options import LAST_ROLLOUT
from planwave.vocabulary import Operation

FLOW_NAME = "planwave"

RolloutId = Annotated[
    str, form_field("Rollout", "The id of the rollout to undo. Empty: the last that applied anything.")
]
Confirmation = Annotated[
    str, form_field("Confirmation", "Type the word destroy. With no selection, the whole fleet goes.")
]
Reason = Annotated[str, form_field("Reason", "Shown to whoever tries to apply.")]
Until = Annotated[
    str, form_field("Until", "A time or a duration, such as 2030-01-02T09:00Z or 36h. Empty: until unfreeze.")
]


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def plan(**form: Any) -> State[Any]:
    """Plan every selected workspace. Changes nothing."""
    return await _roll_out(Operation.PLAN, form)


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def apply(**form: Any) -> State[Any]:
    """Plan, approve and apply each workspace in dependency order. To approve, choose Resume on the paused run."""
    return await _roll_out(Operation.APPLY, form)


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def promote(**form: Any) -> State[Any]:
    """Give each wave the newest commit that the wave before it has soaked and passed. Never waits for a soak."""
    return await choose_and_promote(_filled_in(form))


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def rollback(*, rollout: RolloutId = "", **form: Any) -> State[Any]:
    """Return each workspace that a rollout applied to its commit before. To approve, choose Resume."""
    return await _roll_out(Operation.APPLY, form | {"rollback_of": rollout.strip() or LAST_ROLLOUT})


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def destroy(*, confirm: Confirmation, **form: Any) -> State[Any]:
    """Destroy every selected workspace, in reverse order. A schedule cannot start this."""
    if not await take_confirmation(current_flow_run(), confirm):
        return refused(BadInput("Nothing was destroyed: type the word destroy into the Confirmation field."))
    return await _roll_out(Operation.DESTROY, form)


@flow(name=FLOW_NAME, persist_result=False, on_completion=[show_drift_in_state])
@with_form
async def drift(**form: Any) -> State[Any]:
    """Find where reality has left the state. Changes nothing."""
    return await _roll_out(Operation.DRIFT, form)


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def cleanup(**form: Any) -> State[Any]:
    """List stuck, queued and orphaned runs, and end them if asked to."""
    return await prepare_and_clean_up(_filled_in(form))


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def freeze(*, reason: Reason, until: Until = "", **form: Any) -> State[Any]:
    """Hold every new apply and destroy of the selection. Plans, running applies and rollbacks go on."""
    return await freeze_or_unfreeze(_filled_in(form), reason, until)


@flow(name=FLOW_NAME, persist_result=False)
@with_form
async def unfreeze(**form: Any) -> State[Any]:
    """End the freezes of the selection."""
    return await freeze_or_unfreeze(_filled_in(form))


async def _roll_out(operation: Operation, parameters: Mapping[str, Any]) -> State[Any]:
    return await prepare_and_run({**_filled_in(parameters), "operation": operation})


def _filled_in(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """An empty text box means "not given"."""
    return {name: value for name, value in parameters.items() if value != ""}
