"""`--set-var` and `--set-terraform-version`, in whole rollouts against the simulator."""

import asyncio
from dataclasses import replace

import pytest

from planwave.cleanup.stuck_runs import Liveness
from planwave.cleanup.sweep import Cleanup
from planwave.engine_output.values import hcl_literal
from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.hcp.settings.variables import StoredSetting, variable_change
from planwave.options import CleanupOptions
from planwave.record.maintenance import prune, release
from planwave.record.rollouts import CancelRequest
from planwave.report.exit_code import exit_code
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import cancel_dead
from planwave.simulator import Change, Fault, Script
from planwave.ui import Answer
from planwave.workspace import Edge, Origin
from tests.planwave.hcp.harness import opened, quick, scene_with
from tests.support import openapi
from tests.support.rollouts import Person, Rollout, workspace
from tests.support.waiting import eventually

OLD, NEW = ("1.5.7", {"size": "small"}), ("1.9.8", {"size": "large", "zones": '["a"]'})
FLAGS = {"set_terraform_version": NEW[0], "set_var": NEW[1]}
SAME = Script(changes=())
DELETES = Script(changes=(Change("terraform_data.old", "delete", before={"input": "x"}),))
WORKSPACE, VARIABLES, VARIABLE = r"workspaces/[^/]+", r"workspaces/[^/]+/vars", r"workspaces/[^/]+/vars/.+"


@pytest.fixture
async def scene(tmp_path):
    async with scene_with(quick(), tmp_path) as scene:
        yield scene


async def add(scene, name="app", script=None, **options):
    found = await scene.add(name, script, **options)
    scene.simulator.workspace(name).terraform_version = OLD[0]
    scene.simulator.set_variable(name, "size", "small")
    return found


def rollout_of(scene, *fleet, **flags):
    return Rollout(scene.folder, scene.backend, fleet, **(FLAGS | {"retries": 0} | flags))


def stored(scene, name="app"):
    return scene.simulator.workspace(name).terraform_version, scene.simulator.variables(name)


def results(rollout, name="app"):
    return [each.result for each in rollout.row(name).settings]


def writes(scene):
    return [each for each in scene.simulator.requests if each.method != "GET" and not each.path.startswith("runs")]


async def killed(rollout, when):
    """Cancelling the task cleans nothing up, as with a dead process."""
    running = rollout.start()
    await eventually(when)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    return rollout


async def is_dead(rollout_id):
    return Liveness.DEAD


async def cancel(scene, rollout):
    async with opened(scene.simulator) as backend:
        return await cancel_dead(rollout.journal, {"hcp": backend}, CancelRequest(), Hooks())


async def test_a_workspace_keeps_the_settings_only_if_its_run_earns_them(scene):
    scripts = {
        "applied": Script(),
        "same": SAME,
        "plan-fails": Script(fail_plans=9),
        "policy": Script(policy="hard"),
        "guard": DELETES,
        "task": Script(tasks={"pre_apply": "hard"}),
        "apply-fails": Script(fail_applies=9),
        "slow": Script(hang="plan"),
    }
    fleet = [await add(scene, name, script) for name, script in scripts.items()]
    fleet[-1] = replace(fleet[-1], limits=fleet[-1].limits.model_validate({"plan_timeout": 0.2}))

    rollout = await rollout_of(scene, *fleet, retries=1).run()

    expected = dict.fromkeys(scripts, OLD) | {"applied": NEW, "same": NEW, "apply-fails": (NEW[0], OLD[1])}
    assert {name: stored(scene, name) for name in scripts} == expected
    assert [name for name, outcome in rollout.outcomes.items() if outcome.is_success] == ["applied", "same"]
    run = scene.simulator.run("applied")
    assert (run.terraform_version, run.effective_variables) == ("1.9.8", {"size": '"large"', "zones": '["a"]'})
    shown = [(each.name, each.old, each.new, each.result) for each in rollout.row("apply-fails").settings]
    assert shown == [
        ("terraform-version", "1.5.7", "1.9.8", "kept"),
        ("size", "small", "large", "not_kept"),
        ("zones", None, '["a"]', "not_kept"),
    ]
    assert scene.simulator.applies("apply-fails") == 2
    again = await Rollout(scene.folder, scene.backend, fleet[:1]).run()
    assert again.outcomes == {"applied": "no_changes"}, "the next run must not undo the change"


async def test_requests_match_the_description(scene):
    described = openapi.load()
    scene.simulator.add_variable_set("defaults", {"other": "x"})
    fleet = [await add(scene, name, Script(fail_applies=1)) for name in "abc"]
    await rollout_of(scene, *fleet).run()
    await rollout_of(scene, fleet[0], operation="plan").run()
    ours = [each for each in scene.simulator.requests if each.method != "GET" or "var" in each.path]
    assert {each.method for each in ours} == {"GET", "POST", "PATCH", "DELETE"}
    assert [p for each in ours for p in described.request_problems(each.method, each.path, each.query, each.json)] == []


async def test_plan_previews_and_changes_nothing(scene):
    rollout = await rollout_of(scene, await add(scene, access="plan"), operation="plan").run()

    run = scene.simulator.run("app")
    assert (run.terraform_version, run.effective_variables["size"]) == ("1.9.8", '"large"')
    assert (rollout.outcomes, results(rollout), writes(scene)) == ({"app": "planned"}, ["previewed"] * 3, [])


@pytest.mark.parametrize(("ignored", "words"), [("terraform-version", "with Terraform 1.5.7"), ("variables", "size")])
async def test_a_server_that_ignores_a_setting_gives_no_false_result(scene, ignored, words):
    scene.simulator.settings.ignored_run_attributes = (ignored,)
    rollout = await rollout_of(scene, await add(scene, script=SAME), operation="plan").run()
    assert rollout.outcomes == {"app": "failed"} and words in rollout.row("app").reason


@pytest.mark.parametrize("moment", ["creation", "plan"])
@pytest.mark.parametrize("approves", [True, False])
async def test_a_run_queued_while_a_person_decides_has_the_old_settings(scene, moment, approves):
    scene.simulator.settings.version_is_taken_at = moment

    def answer(question):
        assert [each.old for each in question.rows[0].settings] == ["1.5.7", "small", None]
        assert stored(scene) == OLD
        scene.simulator.queue_run("app")
        return Answer(frozenset(["app"] if approves else []))

    rollout = await rollout_of(scene, await add(scene), person=Person(answer)).run()

    ours, theirs = scene.simulator.runs("app")
    assert (ours.terraform_version, theirs.effective_variables) == ("1.9.8", {"size": '"small"'})
    assert (rollout.outcomes["app"], stored(scene)) == (("applied", NEW) if approves else ("held", OLD))
    assert approves or rollout.row("app").reason == "approval was refused"
    assert [f"app: {theirs.id}" in each and "old" in each for each in rollout.report.warnings] == [True] * approves


async def test_a_confirmation_on_the_service_does_not_wait_for_the_prompt(scene):
    async def never_answers(question):
        scene.simulator.confirm("app")
        await asyncio.Event().wait()

    app = await add(scene)
    scene.simulator.hold("app", "applying")
    running = (rollout := rollout_of(scene, app, person=Person(never_answers))).start()
    await eventually(lambda: stored(scene) == NEW)
    scene.simulator.release("app")
    await running
    assert (rollout.outcomes, rollout.row("app").approval) == ({"app": "applied"}, "service")


@pytest.mark.parametrize("script", [Script(converges=False), Script(fail_plans=9)], ids=["declined", "failed"])
async def test_a_run_that_applied_between_the_write_and_ours_keeps_the_version(scene, script):
    sim, app = scene.simulator, await add(scene)
    outage = sim.inject(Fault("POST", "runs", 503, times=None))
    dead = await killed(rollout_of(scene, app), lambda: scene.requests("POST", "runs"))
    theirs = sim.queue_run("app", auto_apply=True)
    await scene.reaches("applied")
    sim.set_script("app", script)
    outage.times = 0

    rollout = await rollout_of(scene, app, journal=dead.journal, person=Person(lambda _: Answer())).run()

    assert (theirs.terraform_version, sim.applies("app"), stored(scene)) == (NEW[0], 1, (NEW[0], OLD[1]))
    assert results(rollout)[0] == "kept"


async def test_the_version_is_not_written_while_the_run_would_only_queue(scene):
    app = await add(scene)
    scene.simulator.queue_run("app")
    rollout = rollout_of(scene, app)
    running = rollout.start()
    await eventually(lambda: "earlier run" in (getattr(rollout.row("app"), "waiting_for", "") or ""))
    assert writes(scene) == []
    scene.simulator.discard("app")
    await running
    assert stored(scene) == NEW


@pytest.mark.parametrize("auto_apply", [True, False])
async def test_a_run_that_took_the_new_version_is_named_and_its_apply_respected(scene, auto_apply):
    sim, app = scene.simulator, await add(scene, script=[Script(fail_plans=1), Script(hang="apply")])
    sim.settings.plan_seconds = sim.settings.step_seconds = 0
    sim.hold("app", "planning")
    running = (rollout := rollout_of(scene, app)).start()
    await scene.reaches("planning")
    theirs = sim.queue_run("app", auto_apply=auto_apply)
    sim.release("app")
    await running
    assert stored(scene) == (NEW[0] if auto_apply else OLD[0], OLD[1])
    assert theirs.id in rollout.row("app").reason


async def test_a_triggered_run_has_the_old_version_and_is_not_adopted(scene):
    network, app = await add(scene, "network"), await add(scene, triggered_by=["network"])
    app = replace(app, edges=(Edge("network", Origin.RUN_TRIGGER),))
    await rollout_of(scene, network, app, set_var={}).run()
    assert [(run.terraform_version, run.applied) for run in scene.simulator.runs("app")] == [
        ("1.5.7", False),
        ("1.9.8", True),
    ]


@pytest.mark.parametrize("what", ["version", "variable", "secret"])
async def test_somebody_elses_change_is_not_overwritten(scene, what):
    sim, app = scene.simulator, await add(scene)
    sim.hold("app", "planning")
    running = (rollout := rollout_of(scene, app, retries=2)).start()
    await scene.reaches("planning")
    if what == "version":
        sim.workspace("app").terraform_version = "1.7.5"
    else:
        sim.set_variable("app", "size", "theirs", sensitive=what == "secret")
    sim.release("app")
    await running
    assert stored(scene) == (("1.7.5", OLD[1]) if what == "version" else (OLD[0], {"size": "theirs"}))
    assert (rollout.outcomes, sim.applies("app")) == ({"app": "held"}, 0)
    assert "somebody else changed" in rollout.row("app").reason and "changed_elsewhere" in results(rollout)


async def test_a_person_confirms_in_the_service(scene):
    fleet = [await add(scene, name) for name in ("yes", "no", "overtaken")]
    running = (rollout := rollout_of(scene, *fleet, manual_confirm=True)).start()
    await eventually(lambda: all(rollout.phase(each.name) == "awaiting_approval" for each in fleet))
    scene.simulator.set_variable("overtaken", "size", "theirs")
    scene.simulator.confirm("yes"), scene.simulator.discard("no"), scene.simulator.confirm("overtaken")
    await running
    assert rollout.outcomes == {"yes": "applied", "no": "held", "overtaken": "failed"}
    assert (stored(scene, "yes"), stored(scene, "no"), stored(scene, "overtaken")[1]["size"]) == (NEW, OLD, "theirs")


@pytest.mark.parametrize("after_effect", [True, False])
async def test_lost_replies_are_safe(scene, after_effect):
    fleet = [await add(scene, "kept"), await add(scene, "undone", Script(tasks={"pre_apply": "hard"}))]
    for method, path in (("PATCH", WORKSPACE), ("PATCH", VARIABLE), ("POST", VARIABLES), ("DELETE", VARIABLE)):
        scene.simulator.inject(Fault(method, path, None, times=2, after_effect=after_effect))
    rollout = await rollout_of(scene, *fleet).run()
    assert (stored(scene, "kept"), stored(scene, "undone")) == (NEW, OLD)
    assert rollout.outcomes == {"kept": "applied", "undone": "failed"}


async def test_a_write_that_arrives_after_a_stop_is_still_put_back(scene):
    sim, app = scene.simulator, await add(scene)
    lost = sim.inject(Fault("PATCH", WORKSPACE, None, delay=60))
    async with opened(sim, lag=60) as patient:
        running = (rollout := Rollout(scene.folder, patient, [app], **FLAGS)).start()
        await eventually(lambda: lost.hits)
        reads = len(scene.requests("GET", WORKSPACE))
        rollout.stop.cancel("stopped")
        await eventually(lambda: len(scene.requests("GET", WORKSPACE)) > reads + 1)
        sim.workspace("app").terraform_version = NEW[0]
        await running
    assert (rollout.outcomes, stored(scene), sim.runs()) == ({"app": "cancelled"}, OLD, [])


async def test_a_version_that_the_service_lacks_changes_nothing(scene):
    scene.simulator.settings.terraform_versions = ("1.5.7",)
    rollout = await rollout_of(scene, await add(scene)).run()
    assert (rollout.outcomes, stored(scene), scene.simulator.runs()) == ({"app": "failed"}, OLD, [])
    assert "1.9.8 is not available" in rollout.row("app").reason


@pytest.mark.parametrize("then", ["resume", "cancel", "new rollout"])
async def test_after_a_kill(scene, then):
    sim = scene.simulator
    planning, applying = await add(scene, "planning"), await add(scene, "applying")
    sim.hold("planning", "planning"), sim.hold("applying", "applying")
    dead = await killed(
        rollout_of(scene, planning, applying), lambda: all(sim.status(n) == n for n in ("planning", "applying"))
    )
    assert stored(scene, "planning") == (NEW[0], OLD[1])
    assert prune(Home(scene.folder), 0) == []
    cleanup = Cleanup(
        Home(scene.folder), {"hcp": scene.backend}, CleanupOptions(), in_scope=bool, liveness_elsewhere=is_dead
    )
    await cleanup.find()
    assert [f"planwave cancel {dead.journal.id}" in each for each in cleanup.report.warnings] == [True, True]
    sim.release("planning"), sim.release("applying")
    await scene.reaches("applied", "applying")

    if then == "resume":
        await rollout_of(scene, planning, applying, journal=dead.journal).run()
    elif then == "cancel":
        await cancel(scene, dead)
    else:
        await Rollout(scene.folder, scene.backend, [planning, applying]).run()
        assert sim.run("planning").terraform_version == OLD[0]

    assert (stored(scene, "planning"), stored(scene, "applying")) == (NEW if then == "resume" else OLD, NEW)
    assert dead.journal.id in prune(Home(scene.folder), 0)


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_dead_rollout_does_not_undo_what_a_later_one_has_kept(scene, then):
    app = await add(scene)
    scene.simulator.hold("app", "planning")
    dead = await killed(rollout_of(scene, app), lambda: scene.simulator.status("app") == "planning")
    scene.simulator.release("app")
    later = await rollout_of(scene, app).run()
    assert later.row("app").settings[0].old == OLD[0]

    await (cancel(scene, dead) if then == "cancel" else rollout_of(scene, app, journal=dead.journal).run())

    assert (stored(scene), scene.simulator.applies("app")) == (NEW, 1)


@pytest.mark.parametrize("then", ["cancel", "release"])
async def test_a_restore_that_fails_is_loud_and_stays_owed(scene, then):
    app = await add(scene, script=Script(fail_plans=1))
    refusal = scene.simulator.inject(Fault("PATCH", WORKSPACE, 404, skip=1, times=None))

    rollout = await rollout_of(scene, app, retries=2).run()

    row = rollout.row("app")
    assert (row.outcome, row.attempts, row.needs_attention, results(rollout)[0]) == ("failed", 1, True, "unsettled")
    assert "Terraform version may be left with the wrong value" in row.reason and "planwave cancel" in row.end_with
    assert prune(Home(scene.folder), 0) == []
    later = await Rollout(scene.folder, scene.backend, [app]).run()
    assert f"planwave cancel {rollout.journal.id}" in later.row("app").reason and len(scene.simulator.runs()) == 1

    refusal.times = 0
    if then == "release":
        assert release(Home(scene.folder), rollout.journal.header().workspaces[0])
    (row,) = (await cancel(scene, rollout)).workspaces
    assert (stored(scene)[0], row.end_with) == (OLD[0] if then == "cancel" else NEW[0], None)


async def test_a_setting_that_cannot_be_written_is_no_success(scene):
    scene.simulator.inject(Fault("POST", VARIABLES, 422, times=None))
    rollout = await rollout_of(scene, await add(scene, "same", SAME), await add(scene)).run()
    assert rollout.outcomes == {"same": "failed", "app": "failed"}
    assert (stored(scene, "same"), stored(scene), scene.simulator.applies("app")) == (OLD, OLD, 0)


async def test_a_canary_whose_plan_has_no_changes_is_still_a_canary(scene):
    fleet = [await add(scene, f"app{n}", Script(changes=(), fail_plans=n == 2)) for n in range(5)]
    first = await rollout_of(scene, *fleet, waves="1,3,100%").run()
    assert [stored(scene, each.name) for each in fleet[2:]] == [OLD] * 3
    resumed = await rollout_of(scene, *fleet, waves="1,3,100%", journal=first.journal).run()
    assert [(row.wave, row.outcome) for row in resumed.report.workspaces] == [
        (n, "no_changes") for n in (1, 2, 2, 3, 3)
    ]


async def test_a_reviewed_setting_is_a_change_even_if_no_plan_has_one(scene):
    fleet = [await add(scene, name, [SAME, Script(fail_plans=2 * (name == "canary"))]) for name in ("canary", "rest")]
    plan = await rollout_of(scene, *fleet, operation="plan").run()
    assert (set(plan.outcomes.values()), exit_code(plan.report, detailed=True)) == ({"no_changes"}, 2)
    (review := scene.folder / "review.json").write_text(plan.report.model_dump_json())

    rollout = await rollout_of(scene, *fleet, approve_from=review, waves="1,100%").run()

    assert rollout.outcomes == {"canary": "failed", "rest": "skipped"}


@pytest.mark.parametrize("script", [Script(), SAME], ids=["changes", "no changes"])
async def test_a_review_binds_the_settings(scene, script):
    app = await add(scene, script=script)

    async def reviewed(name, **flags):
        plan = await rollout_of(scene, app, operation="plan", **flags).run()
        (scene.folder / name).write_text(plan.report.model_dump_json())
        return scene.folder / name

    async def refusal(report, **flags):
        row = (await rollout_of(scene, app, approve_from=report, **flags).run()).row("app")
        assert (row.outcome, writes(scene)) == ("held", [])
        return row.reason

    review, bare = await reviewed("review.json"), await reviewed("bare.json", set_var={}, set_terraform_version=None)
    assert "does not change its Terraform version" in await refusal(bare)
    assert "another new value" in await refusal(review, set_terraform_version="1.10.3")
    assert "changes its variable size and variable zones" in await refusal(review, set_var={})
    scene.simulator.set_variable("app", "size", "medium")
    assert "changed since the review" in await refusal(review)
    scene.simulator.set_variable("app", "size", "small")
    await rollout_of(scene, app, approve_from=review).run()
    assert stored(scene) == NEW


async def test_a_plan_that_failed_in_the_review_is_named_as_the_cause(scene):
    app = await add(scene, script=Script(fail_plans=1))
    plan = await rollout_of(scene, app, operation="plan").run()
    (review := scene.folder / "review.json").write_text(plan.report.model_dump_json())
    assert (
        "it failed in the reviewed report"
        in (await rollout_of(scene, app, approve_from=review).run()).row("app").reason
    )


@pytest.mark.parametrize(
    ("old", "text", "literal"),
    [
        ('"1.29"', "1.30", '"1.30"'),
        ("1.29", "1.30", '"1.30"'),
        ("1.29", "1.31", "1.31"),
        ('"dev"', "[prod]", '"[prod]"'),
        ("<<EOT\n{}\nEOT", '{"a":1}', r'"{\"a\":1}"'),
        ('"dev"', "null", "null"),
        ("null", '["a"]', '["a"]'),
    ],
)
def test_text_for_an_hcl_variable_is_not_altered(old, text, literal):
    change = variable_change("name", text, StoredSetting(old, is_hcl=True))
    assert (change.new if change.new_is_hcl else hcl_literal(change.new)) == literal


async def test_each_variable_keeps_its_form_and_its_neighbours(scene):
    sim, app = scene.simulator, await scene.add("app")
    sim.set_variable("app", "count", "3", hcl=True).description = "How many"
    sim.set_variable("app", "region", '"us"', hcl=True)
    sim.set_variable("app", "policy", "{}")
    sim.set_variable("app", "mode", "of the environment", category="env")
    sim.set_variable("app", "api_token", "carelessly-stored")
    sim.add_variable_set("defaults", {"owner": "platform"})
    given = {"count": "5", "region": "eu", "policy": '{"a": 1}', "mode": "x", "owner": "apps", "api_token": ""}

    rollout = await Rollout(scene.folder, scene.backend, [app], set_var=given).run()

    assert (sim.variables("app"), sim.variables("app", "env")) == (given, {"mode": "of the environment"})
    assert [(v.key, v.description) for v in sim.workspace("app").variables.values() if v.hcl] == [("count", "How many")]
    assert sim.run("app").effective_variables == sim.queue_run("app").effective_variables
    assert "carelessly-stored" not in rollout.report.model_dump_json()


async def test_every_obstacle_is_named_before_anything_starts(scene):
    sim = scene.simulator
    names = ("fine", "secret", "inherits", "from-env")
    fleet = [await add(scene, name) for name in names]
    fleet += [await add(scene, "writer", access="write"), await add(scene, "planner", access="plan")]
    fleet += [replace(await add(scene, "passed"), vars={"size": "x"}), workspace("local")]
    sim.set_variable("secret", "size", "x", sensitive=True)
    sim.add_variable_set("keys", {"zones": "x"}, workspaces=["inherits"], sensitive=True)
    sim.set_variable("from-env", "TF_VAR_zones", "x", category="env", sensitive=True)

    with pytest.raises(BadInput) as refused:
        await rollout_of(scene, *fleet).run()

    for words in (
        "secret: the variable size is sensitive",
        "inherits, from-env: the variable zones is sensitive",
        "writer, planner: the token from the caller may not change the Terraform version",
        "planner: the token from the caller may not change variables",
        "passed: the fleet file passes size",
        "local: --set-var is for HCP Terraform workspaces",
    ):
        assert words in str(refused.value)
    assert "fine" not in str(refused.value) and (writes(scene), sim.runs()) == ([], [])


@pytest.mark.parametrize("listing", ["listed", "hidden", "refused"])
async def test_a_priority_set_that_holds_a_passed_key_is_refused(scene, listing):
    sim = scene.simulator
    sim.settings.organization_varsets = listing
    bare, by_vars, by_input, elsewhere = [
        await scene.add(name, project="other" if name == "elsewhere" else "apps")
        for name in ("bare", "by-vars", "by-input", "elsewhere")
    ]
    wiring = workspace("by-input", inputs={"region": "bare.region"})
    fleet = [bare, replace(by_input, inputs=wiring.inputs, edges=wiring.edges)]
    fleet += [replace(each, vars={"region": "eu"}) for each in (by_vars, elsewhere)]
    sim.add_variable_set("rules", {"region": "us"}, priority=True, projects=["apps"])
    sim.add_variable_set("environment", {"region": "us"}, priority=True, category="env")
    sim.add_variable_set("defaults", {"region": "us"})

    async def refusal(*chosen, **flags):
        with pytest.raises(BadInput) as refused:
            await Rollout(scene.folder, scene.backend, chosen, operation="plan", **flags).run()
        return str(refused.value)

    assert (await refusal(*fleet)).startswith("by-input, by-vars: the priority variable set 'rules' holds region")
    assert not scene.requests("GET", f"workspaces/{bare.spec.id}/var.*")
    assert len(scene.requests("GET", ".*/var.*|organizations/acme")) == (4 if listing == "listed" else 6)
    for flag in ("var", "set_var"):
        assert "bare: the priority variable set 'rules'" in await refusal(bare, **{flag: {"region": "eu"}})
    assert sim.runs() == []
    before = len(scene.requests("GET", ".*/var.*"))
    await Rollout(scene.folder, scene.backend, [bare], operation="plan").run()
    assert len(scene.requests("GET", ".*/var.*")) == before
