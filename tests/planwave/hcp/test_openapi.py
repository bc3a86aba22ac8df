"""Our requests, held to HashiCorp's description of the API."""

import asyncio
from dataclasses import replace

from planwave.model.backend import StopLevel
from planwave.model.catalog import Query
from planwave.options import Options
from planwave.simulator import Fault, Output, Script
from planwave.vocabulary import Operation
from tests.support import openapi

# Missing from the description, but in HashiCorp's documentation or in go-tfe. Whether outputs are paged, nobody says.
KNOWN_GAPS = {
    "GET /.well-known/terraform.json: not described",
    "GET organizations/*/runs: parameter filter[status_group]",
    "GET organizations/*/runs: parameter include",
    "GET organizations/*/runs: parameter search[basic]",
    "GET ping: not described",
    "GET workspaces/*/current-state-version-outputs: parameter page[number]",
    "GET workspaces/*/current-state-version-outputs: parameter page[size]",
    "POST runs/*/actions/discard: not described",
}


async def test_requests_match_the_description(scene):
    described = openapi.load()
    backend, simulator = scene.backend, scene.simulator
    slow = Script(plan_seconds=0.6, outputs={"key": Output("secret", sensitive=True)})
    workspaces = [await scene.add(f"app{number}", slow) for number in range(3)]
    await backend.catalog.find(Query(names=("app*",), project="Default Project"))
    await backend.catalog.trigger_sources(workspaces)
    await backend.preflight(workspaces, Options(operation=Operation.APPLY))
    simulator.inject(Fault("POST", "runs", 502))
    arguments = {"targets": ("terraform_data.main",), "replacements": ("terraform_data.main",), "may_exist": True}
    runs = [scene.run_in(replace(each, vars={"a": [1]}), **arguments) for each in workspaces]
    await asyncio.gather(*map(scene.apply, runs))
    await backend.outputs(runs[0], reveal=True)
    await scene.plan(scene.run_in(workspaces[0], Operation.DRIFT, attempt=2))
    for name, script in {"opa": Script(opa="hard"), "broken": Script(fail_applies=1)}.items():
        await scene.ending(scene.run_in(await scene.add(name, script)))
    await scene.plan(scene.run_in(await scene.add("bare", configuration="missing"), Operation.DESTROY))
    await scene.plan(left := scene.run_in(workspaces[1], Operation.DESTROY, attempt=2))
    await backend.unfinished_runs()
    await scene.stopped(left, StopLevel.DISCARD)
    problems = {
        problem
        for each in simulator.requests
        for problem in described.request_problems(each.method, each.path, each.query, each.json)
    }
    assert problems == KNOWN_GAPS
