"""Holds a workspace that has lost sight of its resources."""

import logging

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.new_state import FormerState, StateFacts, has_lost_resources, is_outdated_copy

_MIGRATE = "run the engine's `init -migrate-state` by hand, after an `init` with the old settings, or copy the state"
_ACCEPT = "To go on with this state as it is, pass --allow-new-state."


async def check(facts: Facts) -> Hold | None:
    if (state := facts.state) is None:
        return None
    if state.open_error is not None:
        return Hold(f"{state.name} cannot be opened. {_advice_on_left_state(state.formers[0])}\n{state.open_error}")
    objection = next(filter(None, (_objection(state, former, facts.workspace.name) for former in state.formers)), None)
    if objection and facts.options.allow_new_state:
        facts.say(f"Going on with {state.name}, as --allow-new-state asks.", logging.WARNING)
        return None
    return Hold(objection) if objection else None


def _objection(state: StateFacts, former: FormerState, workspace: str) -> str | None:
    last, its_state = former.last, f"its state, {state.name},"
    if is_outdated_copy(former, state.identity, state.contents):
        return f"{its_state} is older than its last one, {last.state}.\nTo update it, {_MIGRATE}.\n{_ACCEPT}"
    if not has_lost_resources(former, state.identity, state.contents):
        return None
    if former.is_left_in_folder:
        return f"{its_state} is empty. {_advice_on_left_state(former)}"
    if last.identity == state.identity or last.state == state.name:
        return (
            f"{its_state} is empty or gone, though an earlier apply had filled it.\n"
            f"Restore it from a backup, or check the settings and credentials that lead to it.\n{_ACCEPT}"
        )
    who = "it" if last.workspace == workspace else f"the folder's former entry {last.workspace!r}"
    return (
        f"{its_state} is empty, but {who} was last applied to {last.state}.\n"
        f"Undo the change, or migrate: {_MIGRATE}.\n{_ACCEPT}"
    )


def _advice_on_left_state(left: FormerState) -> str:
    return (
        f"The folder still has resources in {left.last.state}.\n"
        "To migrate them, run the engine's `init -migrate-state` there by hand.\n"
        "To do without them, move that file out of the folder and pass --allow-new-state."
    )
