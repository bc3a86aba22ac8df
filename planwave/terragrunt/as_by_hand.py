"""A unit is planned with what `terragrunt apply` or `destroy` hands the engine, and applied only while that holds."""

from dataclasses import replace

from planwave.errors import RunEnded
from planwave.specs.unit import RenderedUnit, UnitSpec
from planwave.terragrunt.call import EngineCall
from planwave.terragrunt.config.by_command import (
    CommandUse,
    arguments_problem,
    command_for,
    decides_plan,
    extra_arguments_differ,
    flags_for,
    flags_of,
    values_differ,
)
from planwave.terragrunt.config.files import unsupported_feature
from planwave.terragrunt.dependencies import OutputsLacking
from planwave.terragrunt.planned_files import changed_since_plan, hook_problem
from planwave.terragrunt.preparation import UnitPreparer
from planwave.terragrunt.rehearsal import (
    cleared_for_rehearsal,
    downloads_of,
    note_initialised,
    without_variables_of_init,
)
from planwave.tofu.target import Target
from planwave.vocabulary import Operation, Outcome


def unit_problem(unit: UnitSpec, rendered: RenderedUnit | None, operation: Operation) -> str | None:
    problem, command = unsupported_feature(unit.config_files), command_for(operation)
    if problem or command == "plan" or not unit.config_files:
        return problem
    return arguments_problem(unit) or (hook_problem(unit, rendered, command) if rendered else None)


async def as_for_command(
    unit: UnitPreparer, name: str, handed: Target, rendered: RenderedUnit, operation: Operation
) -> Target:
    """While Terragrunt waits with the plan of that name. Mostly, what it has handed over is that already."""
    command, call = command_for(operation), unit.calls[name]
    fetched = await unit.fetched(name, rendered, handed.module)
    by_command = CommandUse.of(unit.unit).goes_beyond_hooks
    if (mocked := fetched.mocks_given(command)) and (command == "plan" or not by_command):
        raise mocked
    mocked = fetched.mocks_given("plan")
    if command == "plan" or not (mocked or by_command or extra_arguments_differ(rendered, command)):
        return handed
    planned = call.engine_call
    assert planned is not None
    try:
        rehearsed = await _rehearse(unit, f"{name}-rehearsal", planned, rendered, command)
    except OutputsLacking as lacking:
        raise mocked or lacking from None
    except RunEnded as error:
        # Whoever may only plan may be unable to take the role of an apply.
        may_go_on = operation is Operation.PLAN and error.outcome is Outcome.FAILED
        if not may_go_on or mocked or values_differ(unit.unit, rendered):
            raise
        unit.warn(f"This is what `terragrunt plan` shows, as an apply could not be prepared. {error.reason}")
        return handed
    rendered = await unit.rendered(anew=True) if extra_arguments_differ(rendered, command) else rendered
    env = without_variables_of_init(rehearsed.env, planned.env, unit.unit, rendered, command)
    if operation is Operation.PLAN:  # with the credentials for a plan
        env = {key: value for key, value in planned.env.items() if not key.startswith("TF_")} | {
            key: value for key, value in env.items() if key.startswith("TF_")
        }
    arguments = planned.arguments
    if extra_arguments_differ(rendered, command):
        kept = [flag for flag in flags_of(arguments) if not decides_plan(flag) or flag == "-destroy"]
        arguments = ("plan", *kept, *filter(decides_plan, flags_for(unit.unit, rendered, command)))
    call.revise(replace(rehearsed, arguments=arguments, env=env))
    return await unit.target(name)


async def refuse_unless_as_planned(unit: UnitPreparer, target: Target, command: str) -> None:
    """While Terragrunt waits with the apply, whose hooks have run."""
    rendered = await unit.rendered()
    if mocked := (await unit.fetched("apply", rendered, target.module)).mocks_given(command):
        raise mocked
    unit.note_place("apply", rendered)
    planned, handed = (_deciding(unit.calls[name].engine_call) for name in (unit.last_plan, "apply"))
    # Without a rehearsal, the same blocks gave both.
    if planned != handed and f"{unit.last_plan}-rehearsal" in unit.calls.names():
        raise RunEnded(
            f"Its `extra_arguments` give the {command} other variables or targets than the plan had. "
            'Write `commands = ["plan", "apply", "destroy"]` in those blocks.',
            retryable=True,
        )
    if changed := changed_since_plan(target):
        raise RunEnded(
            f"A hook before the {command} changed {', '.join(changed)}, so the plan is out of date and was not "
            'applied. Add "plan" to that hook\'s `commands`.',
            retryable=True,
        )


async def _rehearse(
    unit: UnitPreparer, name: str, planned: EngineCall, rendered: RenderedUnit, command: str
) -> EngineCall:
    call, downloads = unit.calls[name], downloads_of(planned.folder)
    with cleared_for_rehearsal(planned.folder, rendered):
        async with unit.prepared(name, [command, "-auto-approve"], None, rehearsal=downloads) as target:
            call.kill()  # a failed `init` would end it too, but only after its error hooks
        await call.follow()
        note_initialised(target.spec.path)
        if mocked := (await unit.fetched(name, rendered, target.module)).mocks_given(command):
            raise mocked
    assert call.engine_call is not None
    return call.engine_call


def _deciding(call: EngineCall | None) -> list[str]:
    """Without the values of `-var`, which may hold the time."""
    flags = [flag for flag in flags_of(call.arguments if call else ()) if decides_plan(flag) and flag != "-destroy"]
    return ["=".join(flag.split("=")[:2]) if flag.startswith("-var=") else flag for flag in flags]
