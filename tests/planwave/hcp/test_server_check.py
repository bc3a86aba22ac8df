"""First contact: `validate` says what a server and a token can do, and changes nothing."""

import json
from dataclasses import replace

import pytest

from flows.cli.fleet import validate
from planwave.model.catalog import Query
from planwave.simulator import Fault, Output, Script, Simulator
from tests.planwave.hcp.harness import opened, quick, quick_otf
from tests.support import openapi
from tests.support.waiting import wait_until

SECRET = "hunter2-not-to-be-shown"


def add_applied(simulator, name):
    simulator.add_workspace(name, Script(outputs={"key": Output(SECRET, sensitive=True)}))
    simulator.queue_run(name, auto_apply=True)
    wait_until(lambda: simulator.status(name) == "applied")


async def checked(simulator, **options):
    async with opened(simulator, **options) as backend:
        check = await backend.check_server(await backend.catalog.find(Query()))
    assert {each.method for each in (*simulator.requests, *simulator.archive_requests)} == {"GET"}
    assert not simulator.token_reached_archive
    return check


def lacking(check):
    return {each.name: each.support for each in check.capabilities if each.support != "yes"}


def detail(check, name):
    return next(each.detail for each in check.capabilities if each.name == name)


async def test_many_workspaces_take_few_requests_and_all_are_described(scene):
    simulator = scene.simulator
    for number in range(197):
        simulator.add_workspace(f"idle-{number}")
    simulator.add_variable_set("shared", {"region": "eu"})
    for number in range(3):
        add_applied(simulator, f"used-{number}")
    workspaces = await scene.backend.catalog.find(Query())
    before = len(simulator.requests)

    check = await scene.backend.check_server(workspaces)

    sent = simulator.requests[before:]
    assert (lacking(check), check.sample) == ({}, ("used-0", "used-1", "used-2"))
    assert {each.method for each in sent} == {"GET"}
    assert len(sent) <= 60 + 2
    assert sum(each.path.endswith("/runs") for each in sent) == 2
    described = openapi.load()
    problems = {problem for each in sent for problem in described.request_problems("GET", each.path, each.query, None)}
    assert problems == set()


@pytest.mark.parametrize("scene", [quick_otf], indirect=True)
async def test_what_otf_lacks_is_named_with_what_planwave_does_without(scene):
    add_applied(scene.simulator, "app")
    check = await checked(scene.simulator)
    assert ("OTF" in check.server, check.requests_per_second) == (True, None)
    absent = ("redacted_plan", "policy_checks", "tag_bindings", "projects", "status_filter", "organization_runs")
    absent += ("structured_logs",)
    assert lacking(check) == dict.fromkeys(absent, "no")
    assert {each.name for each in check.capabilities if each.without} == set(absent)


async def test_permissions_are_told_for_every_workspace_and_the_sample_covers_each_kind(scene):
    for name in ("a", "b", "c", "planner"):
        add_applied(scene.simulator, name)
    scene.simulator.workspace("planner").access = "plan"
    scene.simulator.add_workspace("kept", allow_destroy_plan=False)

    check = await checked(scene.simulator)

    assert "planner" in check.sample
    assert lacking(check) == dict.fromkeys(
        ("apply", "destroy", "update_workspace", "update_variables", "plan_json"), "partly"
    )
    assert detail(check, "destroy") == (
        "in kept, destroy plans are switched off; in planner, the token lacks the permission"
    )


async def test_an_organization_token_is_found_out(scene):
    add_applied(scene.simulator, "app")
    check = await checked(scene.simulator, token=scene.simulator.add_token("organization"))
    assert (check.token_kind, detail(check, "queue")) == ("organization", "an organization token cannot")


async def test_what_cannot_be_tried_is_unknown_and_not_a_yes(scene):
    scene.simulator.add_workspace("new")
    scene.simulator.inject(Fault("GET", ".*/run-triggers", 500, times=99))
    check = await checked(scene.simulator)
    untried = {"runs", "redacted_plan", "plan_json", "logs", "outputs", "policy_checks", "run_origins", "status_filter"}
    untried |= {"structured_logs", "states"}
    assert lacking(check) == dict.fromkeys({*untried, "run_triggers"}, "unknown")
    assert "answered 500" in detail(check, "run_triggers")


def test_validate_prints_the_check_and_still_passes(fleet, monkeypatch, capsys):
    settings = replace(quick(), app_name="Terraform Enterprise", enterprise_version="v202501-1", redacted_plan="absent")
    with Simulator(settings) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        add_applied(simulator, "app")
        values = {"fleet": fleet, "organization": "acme", "all": True}
        validate(values, as_json=False)
        text = capsys.readouterr().out
        validate(values, as_json=True)
        printed = capsys.readouterr().out

    assert {each.method for each in (*simulator.requests, *simulator.archive_requests)} == {"GET"}
    assert "is Terraform Enterprise v202501-1, API 2.6" in text
    assert "Without it: On OTF, plans are read from their JSON." in text
    assert text.endswith("The fleet is valid: 1 workspace(s).\n")
    assert not any(secret in text + printed for secret in (SECRET, simulator.token))
    document = json.loads(printed)
    assert [row["name"] for row in document["workspaces"]] == ["app"]
    assert [each["name"] for each in document["hcp"]["capabilities"] if each["support"] != "yes"] == ["redacted_plan"]
