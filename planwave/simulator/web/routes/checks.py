"""Cost estimates, policy checks and task stages."""

from starlette.responses import PlainTextResponse, Response

from planwave.simulator import actions
from planwave.simulator.state import Refused, SimulatedRun, TaskStage
from planwave.simulator.web import includes, resources
from planwave.simulator.web.resources import Json
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()


def _stage(call: Call, prefix: str = "ts") -> tuple[SimulatedRun, TaskStage]:
    run = call.run(prefix)
    return run, found(run.stages.get(call.params["id"].rpartition("-")[2]))


def _checked_run(call: Call) -> SimulatedRun:
    found((run := call.run("polchk")).script.policy)
    return run


def _override(call: Call, run: SimulatedRun, is_at_this_gate: bool) -> None:
    if not call.view.may_override(run):
        raise Refused(call.settings.forbidden_status)
    run.actions.append(("override", call.body().get("comment")))
    if not is_at_this_gate:
        raise Refused(call.settings.wrong_state_status, "transition not allowed")
    actions.override(call.world, run, call.view.actor)


@routes.on("GET", "cost-estimates/{id}")
def cost_estimate(call: Call) -> Json:
    found((run := call.run("ce")).script.cost)
    return {"data": resources.cost_estimate(run)}


@routes.on("GET", "runs/{id}/policy-checks")
def policy_checks(call: Call) -> Json:
    run = call.run()
    return call.listing([resources.policy_check(run, call.view.may_override(run))] if run.script.policy else [])


@routes.on("GET", "policy-checks/{id}")
def policy_check(call: Call) -> Json:
    run = _checked_run(call)
    return {"data": resources.policy_check(run, call.view.may_override(run))}


@routes.on("GET", "policy-checks/{id}/output")
def policy_output(call: Call) -> Response:
    return PlainTextResponse(resources.policy_output(_checked_run(call)))


@routes.on("POST", "policy-checks/{id}/actions/override")
def override_policy_check(call: Call) -> Json:
    run = _checked_run(call)
    _override(call, run, run.policy_status == "soft_failed")
    return {"data": resources.policy_check(run, may_override=True)}


@routes.on("GET", "runs/{id}/task-stages")
def task_stages(call: Call) -> Json:
    return call.listing(list(includes.RUN["task_stages"](call.view, call.run())))


@routes.on("GET", "task-stages/{id}")
def task_stage(call: Call) -> Json:
    run, stage = _stage(call)
    table: includes.Table[TaskStage] = {
        "task_results": lambda _, item: resources.task_results(run, item),
        "policy_evaluations": lambda _, item: resources.policy_evaluations(run, item),
    }
    document = resources.task_stage(run, stage, call.view.may_override(run))
    return includes.single(call.view, stage, lambda _: document, table, call.values("include"))


@routes.on("POST", "task-stages/{id}/actions/override")
def override_task_stage(call: Call) -> Json:
    run, stage = _stage(call)
    _override(call, run, stage.status == "awaiting_override")
    return {"data": resources.task_stage(run, stage, may_override=True)}


@routes.on("GET", "task-stages/{id}/policy-evaluations")
def policy_evaluations(call: Call) -> Json:
    return call.listing(resources.policy_evaluations(*_stage(call)))


@routes.on("GET", "policy-evaluations/{id}/policy-set-outcomes")
def policy_set_outcomes(call: Call) -> Json:
    return call.listing(resources.policy_set_outcomes(*_stage(call, "poleval")))
