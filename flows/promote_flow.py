"""`promote`: all the rollouts of one call share a flow run."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from prefect.client.schemas.objects import State
from prefect.states import Completed

from flows.pool.across_machines import across_machines
from flows.rollout_flow import run
from flows.runtime.blocks import PrefectBlocks
from flows.runtime.deployment_checks import load_for
from flows.runtime.states import final_state, refused
from flows.runtime.supervisor import Supervisor, supervised
from planwave.errors import PlanwaveError
from planwave.option_parsing import settings_from
from planwave.options import Options
from planwave.prepare import prepare
from planwave.promotion.steps import Promotion, begin
from planwave.rollout.hooks import Hooks
from planwave.rollout.stopping.stop import unless_stopped
from planwave.vocabulary import Operation


async def choose_and_promote(parameters: Mapping[str, Any]) -> State[Any]:
    """For the deployment. A retry chooses anew."""
    try:
        async with supervised(Hooks()) as supervisor:
            hooks, flags = supervisor.hooks, settings_from(Options, {**parameters, "operation": Operation.APPLY})
            loaded = await unless_stopped(hooks.stop, load_for(supervisor.flow_run, flags))
            promotion = await unless_stopped(hooks.stop, begin(loaded, PrefectBlocks()))
            await take_steps(promotion, supervisor)
            for choice in promotion.look.choices:
                hooks.say(str(choice))
    except PlanwaveError as error:
        return refused(error)
    return state_of(promotion)


async def take_steps(promotion: Promotion, supervisor: Supervisor) -> None:
    await promotion.go(
        partial(prepare, blocks=PrefectBlocks(), pools=across_machines),
        partial(run, supervisor=supervisor, ran_before=False),
        supervisor.hooks,
    )


def state_of(promotion: Promotion) -> State[Any]:
    state = final_state(promotion.report, returns_report=False)
    return Completed(message=". ".join(map(str, promotion.look.choices))) if state.is_completed() else state
