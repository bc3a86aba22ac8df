"""Replies are held to HashiCorp's OpenAPI description."""

import base64
import hashlib

from planwave.simulator import Output, Script
from planwave.simulator.web.routes import ENDPOINTS
from tests.support import openapi

# The service has these, by its documentation or its official clients, and the description does not.
KNOWN_GAPS = {
    "GET ping: not described",
    "GET organizations/acme/capacity: not described",
    "GET organizations/acme/entitlement-set: not described",
    "GET organizations/acme/runs/queue: not described",
    "GET runs/*/run-events: not described",
    "GET workspaces/*/tag-bindings: not described",
    "POST runs/*/actions/cancel: not described",
    "POST runs/*/actions/discard: not described",
    "POST runs/*/actions/force-cancel: not described",
    "POST runs/*/actions/force-execute: not described",
    "GET runs/*: data.attributes.status: 'post_plan_awaiting_decision' is not listed",
    "GET runs/*: data.attributes.status: 'pre_apply_awaiting_decision' is not listed",
}


async def tour(sim, api, clock):
    """Every endpoint, with the run's parts read again each second of its life."""
    stages = {"pre_plan": "pass", "post_plan": "advisory", "pre_apply": "soft", "post_apply": "pass"}
    outputs = {"url": "x", "key": Output([1], sensitive=True)}
    script = Script(outputs=outputs, fetch=True, tasks=stages, opa="soft", cost="finished", policy="soft")
    sim.settings.plan_seconds = sim.settings.apply_seconds = 1
    workspace = sim.add_workspace("a", script, tags=["plain", "env=dev"], working_directory="a")
    sim.set_commit("a", "0a1b2c")
    other = sim.add_workspace("b", Script(errored_state=True), triggered_by=["a"], auto_apply_run_trigger=True)
    await api.create(workspace, variables=[{"key": "n", "value": "1"}])
    run, here = sim.run("a"), f"workspaces/{workspace.id}"
    plan, check, stage = run.suffixed("plan"), run.suffixed("polchk"), f"{run.suffixed('ts')}-post_plan"
    for _ in range(40):
        for path in (
            f"runs/{run.id}?include=plan,apply,workspace,task_stages,cost_estimate,created_by,configuration_version",
            f"runs/{run.id}?include=configuration_version.ingress_attributes",
            f"plans/{plan}",
            f"applies/{run.suffixed('apply')}",
            f"cost-estimates/{run.suffixed('ce')}",
            f"policy-checks/{check}",
            f"task-stages/{stage}?include=task_results,policy_evaluations",
        ):
            await api.get(path)
        await api.post(f"runs/{run.id}/actions/apply")
        await api.post(f"policy-checks/{check}/actions/override")
        await api.post(f"task-stages/{stage}/actions/override")
        await api.post(f"task-stages/{run.suffixed('ts')}-pre_apply/actions/override")
        clock.advance(1)
    assert (sim.status("a"), sim.status("b")) == ("applied", "errored")
    for action in ("discard", "cancel", "force-cancel", "force-execute"):
        await api.post(f"runs/{run.id}/actions/{action}")
    for action in ("lock", "lock", "unlock", "lock", "force-unlock"):
        await api.post(f"{here}/actions/{action}", json={"reason": "test"})
    await api.post(f"{here}/configuration-versions", json={"data": {"type": "configuration-versions"}})
    await api.create(workspace)
    sim.lock("b")
    other.repository = "acme/infra"
    related = "current_run.plan,current_run.apply,locked_by,project,effective_tag_bindings,outputs,organization"
    organization = ("", "/entitlement-set", "/capacity", "/projects", "/runs", "/runs/queue", "/workspaces/a")
    parts = (
        "runs",
        "tag-bindings",
        "effective-tag-bindings",
        "configuration-versions",
        "current-state-version-outputs",
    )
    for path in (
        "ping",
        "account/details",
        *(f"organizations/acme{part}" for part in organization),
        f"organizations/acme/workspaces?include={related}",
        f"projects/{workspace.project.id}",
        here,
        *(f"{here}/{part}" for part in parts),
        f"{here}/run-triggers?filter[run-trigger][type]=outbound",
        f"workspaces/{other.id}/run-triggers?filter[run-trigger][type]=inbound",
        f"configuration-versions/{run.configuration.id}",
        f"configuration-versions/{run.configuration.id}/download",
        f"state-version-outputs/wsout{workspace.id[2:]}-key",
        *(
            f"runs/{run.id}/{part}"
            for part in ("plan", "plan/json-output", "run-events", "policy-checks", "task-stages")
        ),
        f"runs/{sim.run('b').id}",
        f"plans/{plan}/json-output",
        f"plans/{plan}/json-output-redacted",
        f"applies/{sim.run('b').suffixed('apply')}/errored-state",
        f"policy-checks/{check}/output",
        f"task-stages/{stage}/policy-evaluations",
        f"policy-evaluations/{run.suffixed('poleval')}-post_plan/policy-set-outcomes",
    ):
        assert (await api.get(path)).status_code < 400, path
    pushed = sim.push_commit("b", "0123abcd", "Rotate keys")
    assert (
        len((await api.get(f"runs/{pushed.id}?include=configuration_version.ingress_attributes")).json()["included"])
        == 2
    )
    stored = f"workspaces/{sim.add_workspace('c').id}"
    await api.post(f"{stored}/actions/lock")
    state = b'{"version": 4, "serial": 1, "lineage": "l", "outputs": {}, "resources": []}'
    attributes = {"serial": 1, "md5": hashlib.md5(state).hexdigest(), "state": base64.b64encode(state).decode()}
    body = {"data": {"type": "state-versions", "attributes": attributes}}
    assert (await api.post(f"{stored}/state-versions", json=body)).status_code == 201
    assert (await api.get(f"{stored}/current-state-version")).status_code == 200


async def tour_of_settings(sim, api):
    here = f"workspaces/{sim.add_workspace('configured').id}"
    shared = sim.add_variable_set("shared", {"key": "x"}, sensitive=True)
    variable = {"data": {"type": "vars", "attributes": {"key": "size", "value": "1", "category": "terraform"}}}
    created = (await api.post(f"{here}/vars", json=variable)).json()["data"]["id"]
    for path in (
        f"{here}/vars",
        f"{here}/varsets",
        "organizations/acme/varsets",
        f"varsets/{shared.id}/relationships/vars",
    ):
        assert await api.data(path), path
    version = {"data": {"type": "workspaces", "attributes": {"terraform-version": "1.9.8"}}}
    (await api.patch(here, json=version)).raise_for_status()
    (await api.patch(f"{here}/vars/{created}", json=variable)).raise_for_status()
    (await api.delete(f"{here}/vars/{created}")).raise_for_status()


async def test_every_endpoint_matches_the_description(sim, api, clock):
    description, problems = openapi.load(), set()

    async def check(reply):
        await reply.aread()
        body = reply.json() if "json" in reply.headers.get("content-type", "") else None
        path = reply.url.path.removeprefix(sim.settings.api_base)
        problems.update(description.reply_problems(reply.request.method, path, reply.status_code, body))

    api.event_hooks = {"response": [check]}
    await tour(sim, api, clock)
    await tour_of_settings(sim, api)
    assert set(sim.counters()["requests_by_route"]) == {f"{each.method} {each.path}" for each in ENDPOINTS}
    assert problems == KNOWN_GAPS


def test_the_check_notices_a_wrong_reply_and_a_wrong_request(sim):
    description = openapi.load()
    sim.add_workspace("a")
    body = sim.snapshot(run := sim.queue_run("a"))
    assert description.reply_problems("GET", f"runs/{run.id}", 200, body) == []
    body["data"]["attributes"]["has-changes"] = None
    assert description.reply_problems("GET", f"runs/{run.id}", 200, body) == [
        "GET runs/*: data.attributes.has-changes: None is not of type 'boolean'"
    ]
    assert description.request_problems("POST", "runs", {"colour": "red"}, body) == [
        "POST runs: parameter colour",
        "POST runs: data.attributes.has-changes: None is not of type 'boolean'",
    ]
