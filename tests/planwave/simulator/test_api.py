"""The endpoints, in-process and on a fake clock."""

import json

import pytest

from planwave.simulator import Change, Fault, Output, Script

LONG = 1000
WORKSPACES = "organizations/acme/workspaces"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def test_discovery_names_the_api_base(sim, anonymous):
    sim.settings.api_base = "/remote/tfe/v2/"
    assert (await anonymous.get(f"{sim.address}/.well-known/terraform.json")).json()["tfe.v2"] == "/remote/tfe/v2/"
    assert (await anonymous.get(f"{sim.address}/remote/tfe/v2/ping")).status_code == 204
    assert (await anonymous.get(f"{sim.address}/api/v2/ping")).status_code == 404


async def test_tokens_and_permissions(sim, api, clock):
    workspace = sim.add_workspace("a")
    assert (await api.get(WORKSPACES, headers=bearer("wrong"))).status_code == 401
    assert (await api.get("organizations/other/workspaces")).status_code == 404
    api.headers.update(bearer(sim.add_token("organization")))
    assert len(await api.data(WORKSPACES)) == 1
    assert (await api.create(workspace)).status_code == 404
    api.headers.update(bearer(sim.add_token("team", access="plan")))
    await api.create(workspace, auto_apply=True)
    clock.advance(LONG)
    assert sim.status("a") == "planned"
    sim.settings.forbidden_status = 403
    assert (await api.post(f"runs/{sim.run('a').id}/actions/apply")).status_code == 403


@pytest.mark.parametrize(
    ("query", "names", "names_if_ignored"),
    [
        ({"search[name]": "pi"}, "api-dev api-prod", "api-dev api-prod"),
        ({"search[tags]": "api,old"}, "api-dev", "api-dev"),
        ({"search[wildcard-name]": "*-prod"}, "api-prod db-prod", None),
        ({"search[exclude-tags]": "api"}, "db-prod", None),
        ({"filter[tagged][0][key]": "env", "filter[tagged][0][value]": "dev"}, "api-dev", None),
        ({"filter[tagged][0][key]": "env", "filter[tagged][1][key]": "team"}, "db-prod", None),
        ({"filter[current-run][status]": "pending"}, "db-prod", None),
    ],
)
async def test_workspace_filters(sim, api, query, names, names_if_ignored):
    sim.add_workspace("db-prod", tags=["env=prod"], project="data")
    sim.add_workspace("api-prod", tags=["api", "env=prod"])
    sim.add_workspace("api-dev", tags=["api", "old", "env=dev"])
    sim.add_workspace("api-hidden", access="none")
    sim.tag_project("data", {"team": "data"})
    sim.queue_run("db-prod")
    for sim.settings.ignores_filters, expected in ((False, names), (True, names_if_ignored)):
        listed = await api.data(WORKSPACES, params=query | {"sort": "name"})
        assert " ".join(item["attributes"]["name"] for item in listed) == (expected or "api-dev api-prod db-prod")


async def test_a_server_may_ignore_the_order_of_workspaces(sim, api):
    for name in "abcde":
        sim.add_workspace(name)
    sim.settings.ignores_sort = True
    assert await api.data(WORKSPACES, params={"sort": "-name"}) == await api.data(WORKSPACES)


async def test_pages_are_capped_and_linked(sim, api):
    for index in range(150):
        sim.add_workspace(f"w{index}")
    first = (await api.get(WORKSPACES, params={"page[size]": 500})).json()
    second = (await api.get(first["links"]["next"])).json()
    assert (len(first["data"]), len({item["id"] for item in first["data"] + second["data"]})) == (100, 150)
    assert second["meta"]["pagination"]["next-page"] is None
    assert await api.data(WORKSPACES, params={"page[number]": 99}) == []


async def test_includes(sim, api):
    sim.add_workspace("a")
    sim.queue_run("a")
    sim.add_workspace("b")
    sim.lock("b", by="dana")

    async def included(names):
        return {item["type"] for item in (await api.get(WORKSPACES, params={"include": names})).json()["included"]}

    assert await included("current_run.plan,current_run.apply,locked_by") == {"runs", "plans", "applies", "users"}
    assert "include parameter" in (await api.get(WORKSPACES, params={"include": "nonsense"})).text
    sim.settings.drops_includes = True
    assert await included("current_run,current_run.plan,nonsense") == {"runs"}


@pytest.mark.parametrize(
    ("workspace", "attributes", "status", "text"),
    [
        ({"configuration": "missing"}, {}, 422, "is missing"),
        ({"configuration": "processing"}, {}, 422, "being processed"),
        ({"execution_mode": "local"}, {}, 422, "local execution"),
        ({"allow_destroy_plan": False}, {"is_destroy": True}, 404, "not found"),
        ({}, {"is_destroy": True, "refresh_only": True}, 422, "both"),
        ({}, {"variables": [{"key": "n", "value": 3}]}, 422, "strings"),
        ({}, {"auto_apply": "false"}, 422, "auto-apply"),
    ],
)
async def test_refused_creates(sim, api, workspace, attributes, status, text):
    reply = await api.create(sim.add_workspace("a", **workspace), **attributes)
    assert (reply.status_code, text in reply.text, sim.runs()) == (status, True, [])


async def test_an_upload_queues_a_run_by_default(sim, api, anonymous, clock):
    workspace = sim.add_workspace("a", configuration="missing")
    reply = await api.post(f"workspaces/{workspace.id}/configuration-versions", json={"data": {}})
    await anonymous.put(reply.json()["data"]["attributes"]["upload-url"], content=b"archive")
    clock.advance(LONG)
    assert sim.status("a") == "planned"


async def test_run_lists(sim, api):
    workspace = sim.add_workspace("a")
    old, new = sim.queue_run("a", "wave one"), sim.queue_run("a", "wave two")
    speculative = sim.queue_run("a", plan_only=True)
    sim.backdate(old, 400 * 86400)

    async def listed(path, query=None):
        return [sim.run(item["id"]) for item in await api.data(f"{path}/runs", params=query)]

    assert await listed(f"workspaces/{workspace.id}") == [new, old]
    assert await listed(f"workspaces/{workspace.id}", {"search[basic]": "e on"}) == [old]
    assert await listed("organizations/acme", {"filter[status_group]": "non_final"}) == [new]
    assert await listed("organizations/acme", {"filter[operation]": "plan_only"}) == [speculative]
    assert "total-count" not in (await api.get("organizations/acme/runs")).json()["meta"]["pagination"]


async def test_force_execute_ends_every_earlier_run(sim, api, clock):
    sim.add_workspace("a")
    first, _, last = (sim.queue_run("a") for _ in range(3))
    clock.advance(LONG)
    assert (await api.post(f"runs/{first.id}/actions/force-execute")).status_code == 403
    assert (await api.post(f"runs/{last.id}/actions/force-execute")).status_code == 202
    clock.advance(LONG)
    assert [run.status for run in sim.runs()] == ["discarded", "discarded", "planned"]


async def test_peak_counts_runs_that_are_queued_or_working(sim, api, clock):
    for batch in ("ab", "cde", "f"):
        for name in batch:
            await api.create(sim.add_workspace(name))
        clock.advance(LONG)
    assert sim.peak_active == 3


@pytest.mark.parametrize(("path", "window"), [("account/details", 1), ("organizations/acme/runs", 60)])
async def test_rate_limits_say_how_long_to_wait(sim, api, clock, path, window):
    sim.settings.requests_per_second = 30 if window == 1 else None
    sim.settings.run_lists_per_minute = 30
    assert {(await api.get(path)).status_code for _ in range(30)} == {200}
    clock.advance(0.25)
    refused = await api.get(path)
    wait = float(refused.headers["X-RateLimit-Reset"])
    assert (refused.status_code, sim.rate_limited, wait) == (429, 1, pytest.approx(window - 0.25, abs=0.002))
    assert (await api.get(path, headers=bearer(sim.add_token()))).status_code == 200
    clock.advance(wait)
    assert (await api.get(path)).status_code == 200


async def test_faults_spoil_the_request_or_only_its_reply(sim, api):
    workspace = sim.add_workspace("a")
    sim.inject(Fault("POST", "runs", 503, skip=1))
    sim.inject(Fault("POST", "runs", 502, skip=1, after_effect=True))
    outcomes = [((await api.create(workspace)).status_code, len(sim.runs())) for _ in range(4)]
    assert outcomes == [(201, 1), (503, 1), (502, 2), (201, 3)]


@pytest.mark.parametrize("structured", [True, False])
async def test_a_log_grows_and_ends_with_the_error(sim, api, anonymous, clock, structured):
    script = Script(plan_log=[f"line {index}" for index in range(20)], fail_plans=1, error="Quota exceeded")
    sim.add_workspace("a", script, structured_logs=structured)
    url = (await api.attributes(f"runs/{sim.queue_run('a').id}/plan"))["log-read-url"]
    chunks = []
    for _ in range(20):
        chunks.append((await anonymous.get(url, params={"offset": sum(map(len, chunks)), "limit": 4096})).content)
        clock.advance(1)
    log = b"".join(chunks)
    assert sum(map(bool, chunks)) > 5
    assert (log[:1], log[-1:], log) == (b"\x02", b"\x03", (await anonymous.get(url)).content)
    if structured:
        assert json.loads(log.splitlines()[-2])["diagnostic"]["summary"] == "Quota exceeded"
    else:
        assert b"Quota exceeded" in log and b"@level" not in log
    assert url.startswith(sim.archive_address) and not sim.token_reached_archive
    await api.get(url)
    assert sim.token_reached_archive
    clock.advance(26 * 3600)
    assert (await anonymous.get(url)).status_code == 403


@pytest.mark.parametrize("delivery", ["redirect", "inline"])
async def test_the_redacted_plan_marks_secrets_and_withholds_them(sim, api, clock, delivery):
    sim.settings.redacted_plan = delivery
    change = Change("db.main", "replace", {"pw": "hunter1"}, {"pw": "hunter2"}, unknown=["id"], sensitive=["pw"])
    sim.add_workspace("a", Script([change], {"pw": Output("hunter2", sensitive=True)}, drift=[Change("a.b", "delete")]))
    path = f"plans/{sim.queue_run('a').suffixed('plan')}"
    assert (await api.get(f"{path}/json-output-redacted")).status_code == 204
    assert (await api.attributes(path))["resource-additions"] is None
    clock.advance(LONG)
    reply = await api.get(f"{path}/json-output-redacted", follow_redirects=True)
    plan = reply.json()
    detail = plan["resource_changes"][0]["change"]
    assert (bool(reply.history), "hunter" in reply.text) == (delivery == "redirect", False)
    assert (detail["after_sensitive"], detail["after_unknown"]) == ({"pw": True}, {"id": True})
    assert (plan["resource_drift"][0]["address"], plan["output_changes"]["pw"]["after_sensitive"]) == ("a.b", True)
    assert "hunter2" in (await api.get(f"{path}/json-output", follow_redirects=True)).text


async def test_outputs_are_late_typed_and_masked(sim, api, clock):
    sim.settings.outputs_delay = 2 * LONG
    script = Script(outputs=lambda variables: {"zones": [variables["zone"]], "key": Output("s", sensitive=True)})
    path = f"workspaces/{sim.add_workspace('a', script).id}/current-state-version-outputs"
    assert (await api.get(path)).status_code == 404
    sim.queue_run("a", auto_apply=True, variables=[{"key": "zone", "value": "1"}])
    clock.advance(LONG)
    assert (await api.get(path)).status_code == 503
    clock.advance(2 * LONG)
    zones, key = await api.data(path)
    assert (zones["attributes"]["value"], zones["attributes"]["detailed-type"]) == (["1"], ["tuple", ["string"]])
    assert key["attributes"]["value"] is None
    assert (await api.attributes(f"state-version-outputs/{key['id']}"))["value"] == "s"


async def test_errored_state_exists_only_where_the_upload_failed(sim, api, clock):
    sim.add_workspace("a", Script(errored_state=True))
    sim.add_workspace("b", Script(fail_applies=1))
    runs = [sim.queue_run(name, auto_apply=True) for name in "ab"]
    clock.advance(LONG)
    replies = [await api.get(f"applies/{run.suffixed('apply')}/errored-state") for run in runs]
    assert [reply.status_code for reply in replies] == [307, 404]
