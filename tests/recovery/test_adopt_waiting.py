"""`--adopt-waiting`: the runs are somebody else's, so none is created, and none is discarded."""

import asyncio
import sys

import pytest

from flows.runtime.approval_form import schema_for
from flows.runtime.approval_text import describe, render_diffs
from planwave.cleanup.stuck_runs import Liveness
from planwave.cleanup.sweep import Cleanup
from planwave.errors import BadInput
from planwave.options import CleanupOptions, Options, Overrides
from planwave.prepare import connect_to, load, prepare
from planwave.record.rollouts import CancelRequest
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import cancel_dead
from planwave.simulator import Change, Fault, Script, Simulator
from planwave.simulator.web.documents import Renderer
from planwave.ui import Answer
from tests.planwave.hcp.harness import quick_otf
from tests.recovery import crashing
from tests.recovery.site import Rollout
from tests.support import openapi
from tests.support.modules import fleet_file, module
from tests.support.rollouts import Person, approve_all
from tests.support.waiting import eventually, wait_until


class Organization:
    def __init__(self, simulator, folder):
        self.simulator, self.folder, self.entries, self.top = simulator, folder, [], {}
        self.allowed_posts = {"apply", "cancel"}

    def add(self, name, script=None, *, after=(), entry=None, **options):
        self.simulator.add_workspace(name, script, **options)
        self.list({"hcp": name, "depends_on": list(after)} | (entry or {}))

    def list(self, entry):
        self.entries.append(entry)
        fleet_file(self.folder, self.entries, hcp={"organization": "acme"}, **self.top)

    def queue(self, name, *message, **options):
        run = self.simulator.queue_run(name, *message, **options)
        wait_until(lambda: self.simulator.run(run).waits_for or run.held, f"{name} to rest")
        return run

    def waiting(self, name, script=None, *, run=None, **options):
        self.add(name, script, **options)
        return self.queue(name, **(run or {}))

    def rollout(self, number=1, **flags):
        consent = {"auto_approve": False} if flags.get("operation") == "plan" or "approve_from" in flags else {}
        return Rollout(self.folder, number, **({"adopt_waiting": True, "allow_deletes": False} | consent | flags))

    def is_untouched(self, *runs):
        return all(self.simulator.run(run).waits_for and not run.actions for run in runs)

    async def review(self):
        plan = await self.rollout(9, operation="plan").run()
        (path := self.folder / "review.json").write_text(plan.report.model_dump_json())
        return plan, path


@pytest.fixture
def org(simulator, fleet):
    simulator.settings.action_delay = 0.005
    yield (org := Organization(simulator, fleet))
    sent = {each.path.rpartition("/")[2] for each in simulator.requests if each.method != "GET"}
    assert sent <= org.allowed_posts


async def never_answers(question):
    await asyncio.Event().wait()


async def test_waiting_runs_are_confirmed_in_order_and_the_rest_is_left_out(org, simulator):
    network = org.waiting("network", Script(apply_seconds=0.2))
    org.add("idle", after=["network"])
    app = org.waiting("app", after=["idle"], entry={"vars": {"size": 2}})
    org.add("busy")
    simulator.hold("busy", "planning")
    org.queue("busy")
    module(org.folder / "local")
    org.list({"name": "local", "path": "local"})

    rollout = await org.rollout().run()

    assert rollout.outcomes == {"network": "applied", "app": "applied"}
    assert dict(network.history)["applied"] <= dict(app.history)["confirmed"]
    local, busy, settings = rollout.report.warnings
    assert (local.endswith(": local."), "busy (planning)" in busy, settings.endswith(": app.")) == (True,) * 3


async def test_a_folder_to_upload_is_not_used_and_a_warning_says_so(org):
    module(org.folder / "code")
    org.waiting("app", entry={"upload": "code"})
    rollout = await org.rollout().run()
    assert rollout.outcomes == {"app": "applied"}
    assert "`upload` reach no waiting run: app." in rollout.report.warnings[0]


async def test_with_nothing_waiting_it_succeeds_and_says_so(org):
    org.add("idle")
    report = (await org.rollout(waves="1,100%").run()).report
    assert (report.status, report.workspaces) == ("succeeded", [])
    assert "No run waits" in report.warnings[0]


async def test_a_large_selection_is_found_in_one_listing_and_by_described_requests(org, simulator):
    simulator.settings.included_runs_have_actions = False
    for number in range(30):
        simulator.add_workspace(f"idle-{number}")
        org.entries.append({"hcp": f"idle-{number}"})
    org.waiting("app")

    assert (await org.rollout(operation="plan", no_infer=True).run()).outcomes == {"app": "planned"}
    assert len(simulator.requests) < 20
    described = openapi.load()
    for each in simulator.requests[2:]:  # after discovery and the ping
        assert described.request_problems(each.method, each.path, each.query, each.json) == []


@pytest.mark.parametrize(
    ("flags", "confirmed"),
    [({}, "ordinary"), ({"operation": "destroy"}, "destroy"), ({"refresh_only": True}, "refresh")],
)
async def test_only_the_kind_of_run_that_the_command_would_make_is_confirmed(org, simulator, flags, confirmed):
    script = Script(converges=False, drift=[Change("terraform_data.main", "update", {"input": 1}, {"input": 2})])
    marker = "[planwave rollout 20260101-090000-aaaaaa attempt 1 confirmer person until 2030-01-01T00:00:00Z]"
    kinds = {
        "ordinary": {},
        "destroy": {"is_destroy": True},
        "refresh": {"refresh_only": True},
        "targeted": {"target_addrs": ["terraform_data.main"]},
        "of-a-rollout": {"message": marker},
    }
    runs = {name: org.waiting(name, script, run=options, applied=True) for name, options in kinds.items()}

    rollout = await org.rollout(**flags | {"allow_deletes": True}).run()

    assert rollout.outcomes == dict.fromkeys(kinds, "held") | {confirmed: "applied"}
    assert org.is_untouched(*(run for name, run in runs.items() if name != confirmed))
    assert confirmed == "destroy" or "`destroy --adopt-waiting`" in rollout.rows["destroy"].reason


async def test_what_the_guard_a_policy_or_a_failure_holds_back_is_left_waiting(org, simulator):
    org.top["policies"] = [
        {"name": "no", "command": [sys.executable, "-Sc", "raise SystemExit(1)"], "select": ["denied"]}
    ]
    deletes = org.waiting("deletes", Script([Change("aws_db.main", "delete")]))
    denied = org.waiting("denied")
    org.waiting("broken", Script(fail_applies=1))
    follower = org.waiting("follower", after=["broken"])

    rollout = await org.rollout(retries=2).run()

    assert rollout.outcomes == {"deletes": "held", "denied": "held", "broken": "failed", "follower": "skipped"}
    assert rollout.rows["broken"].attempts == 1
    assert "denied by the policy" in rollout.rows["denied"].reason
    assert org.is_untouched(deletes, denied, follower)

    replacement = org.queue("broken")
    resumed = await org.rollout(allow_deletes=True).run()
    assert resumed.outcomes == rollout.outcomes | {"deletes": "applied"}
    assert "its run is errored" in resumed.rows["broken"].reason
    assert org.is_untouched(replacement, denied, follower)


async def test_a_failed_canary_leaves_the_later_waves_waiting(org):
    org.add("a-idle")
    org.waiting("b-canary", Script(fail_applies=1))
    later = org.waiting("c-later")
    assert (await org.rollout(waves="1,100%").run()).outcomes == {"b-canary": "failed", "c-later": "skipped"}
    assert org.is_untouched(later)


async def test_a_run_that_needs_an_override_is_held_until_it_has_one(org, simulator):
    run = org.waiting("app", Script(policy="soft"))
    assert "baseline/require-tags failed" in (await org.rollout().run()).rows["app"].reason
    assert org.is_untouched(run)
    simulator.override(run)
    await eventually(lambda: simulator.run(run).waits_for == "confirmation")
    assert (await org.rollout().run()).outcomes == {"app": "applied"}


@pytest.mark.parametrize(("how", "outcome"), [("decline", "held"), ("timeout", "held"), ("force", "cancelled")])
async def test_an_unapproved_run_is_left_waiting(org, how, outcome):
    run = org.waiting("app")

    def answer(question):
        if how == "force":
            rollout.stop.cancel("interrupted", force=True)
        return Answer() if how == "decline" else never_answers(question)

    rollout = org.rollout(person=Person(answer), force=True, approval_timeout=0.3 if how == "timeout" else 60)
    await rollout.run()

    assert rollout.outcomes == {"app": outcome}
    assert rollout.rows["app"].end_with is None
    assert org.is_untouched(run)


async def test_what_the_owner_does_during_the_review_is_reported_as_it_is(org, simulator):
    scripts = {"confirmed": None, "confirmed-and-failed": Script(fail_applies=1), "replaced": None}
    runs = {name: org.waiting(name, script) for name, script in scripts.items()}

    def answer(question):
        simulator.confirm("confirmed")
        simulator.confirm("confirmed-and-failed")
        simulator.discard("replaced")
        runs["new"] = org.queue("replaced")
        return approve_all(question)

    rollout = await org.rollout(person=Person(answer)).run()

    assert rollout.outcomes == {"confirmed": "applied", "confirmed-and-failed": "failed", "replaced": "held"}
    assert org.is_untouched(runs["new"])
    assert (runs["confirmed"].confirmed_by.name, simulator.applies("confirmed")) == ("colleague", 1)


async def test_a_stop_interrupts_only_the_apply_that_planwave_confirmed(org, simulator):
    ours, theirs = (org.waiting(name, Script(hang="apply")) for name in ("ours", "theirs"))

    def answer(question):
        simulator.confirm(theirs)
        return Answer(frozenset({"ours"}))

    rollout = org.rollout(person=Person(answer), stop_grace=0.6)
    task = rollout.start()
    await eventually(lambda: simulator.status("ours") == simulator.status("theirs") == "applying")
    rollout.stop.cancel("interrupted")
    await task

    assert rollout.outcomes == {"ours": "cancelled", "theirs": "unknown"}
    assert ([action for action, _ in ours.actions], theirs.actions) == (["apply", "cancel"], [])


async def test_a_stop_does_not_call_a_confirmation_without_an_answer_unapplied(org, simulator):
    run = org.waiting("app")
    simulator.settings.action_delay = 0.5
    simulator.inject(Fault("POST", "runs/.*/actions/apply", 502, after_effect=True))
    rollout = org.rollout()
    task = rollout.start()
    await eventually(lambda: run.accepted)
    simulator.inject(Fault("POST", "runs/.*/actions/cancel", 409, times=99))
    rollout.stop.cancel("interrupted")
    assert (await task).outcomes == {"app": "applied"}


@pytest.mark.extended
@pytest.mark.parametrize("then", ["cancel", "resume", "another rollout", "cleanup"])
async def test_after_a_kill_nothing_discards_the_run(org, simulator, then):
    run = org.waiting("app")
    crashing.start(org.folder, die_at="before post apply 1", adopt_waiting=True).wait()
    rollout = org.rollout()
    assert rollout.journal.report().status == "crashed"
    # As if the confirmation that never went out had been due long ago.
    record = rollout.journal.home / "record" / rollout.journal.record_path("app")
    record.write_text(record.read_text().replace('"confirm_sent_at":1', '"confirm_sent_at":'))

    if then == "resume":
        assert (await org.rollout(person=Person(lambda _: Answer())).run()).outcomes == {"app": "held"}
    elif then == "another rollout":
        org.allowed_posts.add("runs")
        simulator.inject(Fault("POST", "runs", 422))
        assert "refused" in (await Rollout(org.folder, 2).run()).rows["app"].reason
    else:
        async with connect_to(load(Options(operation="apply", fleet=org.folder))) as opened:
            if then == "cancel":
                report = await cancel_dead(rollout.journal, opened.backends, CancelRequest(force=True), Hooks())
                assert [(row.outcome, row.end_with) for row in report.workspaces] == [("cancelled", None)]
            else:
                cleanup = Cleanup(
                    rollout.journal.home,
                    opened.backends,
                    CleanupOptions(older_than=0),
                    in_scope=lambda _: True,
                    liveness_elsewhere=lambda _: asyncio.sleep(0, Liveness.UNKNOWN),
                )
                await cleanup.find()
                assert cleanup.report.headline == "1 spared"
    assert org.is_untouched(run)


async def test_a_run_planned_before_an_upstream_output_changed_is_held_now_and_next_time(org, simulator):
    org.waiting("network", Script(outputs={"vpc": "new"}))
    org.waiting("dns")
    stale = org.waiting("app", triggered_by=["network"])
    org.waiting("mail", after=["dns"], entry={"tags": ["later"]})
    plan, _ = await org.review()
    assert plan.outcomes == {"network": "planned", "dns": "planned", "app": "deferred", "mail": "planned"}

    first = await org.rollout(exclude=["mail"]).run()
    assert first.outcomes == {"network": "applied", "dns": "applied", "app": "held"}
    second = await org.rollout(2).run()
    assert second.outcomes == {"app": "held", "mail": "applied"}
    assert "before the outputs of network last changed" in second.rows["app"].reason
    assert org.is_untouched(stale)

    simulator.discard(stale)
    triggered = await eventually(lambda: simulator.run("app").waits_for and simulator.run("app"))
    third = await org.rollout(3).run()
    assert (third.outcomes, third.rows["app"].run_id) == ({"app": "applied"}, triggered.id)
    assert third.rows["app"].waiting_run.author == "a run trigger"


async def test_resume_notices_that_a_trigger_source_outside_the_fleet_has_made_a_run_stale(org, simulator):
    simulator.add_workspace("network", Script(outputs={"vpc": "new"}))
    simulator.add_workspace("hidden", access="none")
    run = org.waiting("app", triggered_by=["hidden", "network"])
    await org.rollout(person=Person(lambda _: Answer())).run()
    simulator.queue_run("network", auto_apply=True)
    await eventually(lambda: simulator.status("network") == "applied")
    assert "outputs of network" in (await org.rollout().run()).rows["app"].reason
    assert org.is_untouched(run)


async def test_a_run_is_not_confirmed_ahead_of_an_upstream_that_is_still_planning(org, simulator):
    org.add("network")
    simulator.hold("network", "planning")
    org.queue("network")
    run = org.waiting("app", after=["network"])
    assert "after network, whose run was still planning" in (await org.rollout().run()).rows["app"].reason
    assert org.is_untouched(run)


async def test_a_server_without_state_times_still_shows_a_stale_run(org, simulator, monkeypatch):
    render = Renderer.workspace

    def without_time(view, workspace):
        del (document := render(view, workspace))["attributes"]["latest-change-at"]
        return document

    monkeypatch.setattr(Renderer, "workspace", without_time)
    simulator.settings.redacted_plan = "absent"
    org.add("network", Script(outputs={"vpc": "new"}))
    simulator.backdate(org.waiting("stale", after=["network"]), 60)
    simulator.queue_run("network", auto_apply=True)
    await eventually(lambda: simulator.status("network") == "applied")
    org.waiting("fresh", after=["network"])
    assert (await org.rollout().run()).outcomes == {"stale": "held", "fresh": "applied"}


@pytest.mark.parametrize("redacted_plan", ["redirect", "absent"])
async def test_a_review_changes_nothing_and_approves_those_very_runs(org, simulator, redacted_plan):
    simulator.settings.redacted_plan = redacted_plan
    runs = [
        org.waiting(name, run={"message": "Rotate keys\n\nAll of them", "by": "ada"}) for name in ("kept", "swapped")
    ]
    plan, report = await org.review()
    assert plan.outcomes == {"kept": "planned", "swapped": "planned"}
    assert {each.method for each in simulator.requests} == {"GET"}
    assert "`kept`, `swapped` `by ada: Rotate keys`" in render_markdown(plan.report)
    assert "by ada: Rotate keys" in render_html(plan.report)

    with pytest.raises(BadInput, match="Add --adopt-waiting"):
        await org.rollout(approve_from=report, adopt_waiting=False).run()
    simulator.discard(runs[1])
    same_plan = org.queue("swapped")
    rollout = await org.rollout(approve_from=report).run()
    assert rollout.outcomes == {"kept": "applied", "swapped": "held"}
    assert org.is_untouched(same_plan)


async def test_a_reviewed_run_that_no_longer_waits_is_named(org, simulator):
    run = org.waiting("app")
    _, report = await org.review()
    simulator.discard(run)
    await eventually(lambda: simulator.run(run).is_final)
    rollout = await org.rollout(approve_from=report).run()
    assert rollout.report.warnings[0].endswith("somebody confirmed or ended them: app.")


async def test_runs_are_adopted_on_otf_unless_they_may_be_a_rollouts(fleet, monkeypatch, tmp_path_factory):
    with Simulator(quick_otf()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        org = Organization(simulator, fleet)
        org.waiting("app")
        deletes = org.waiting("deletes", Script([Change("aws_db.main", "delete")]))
        org.add("theirs")
        person = Person(never_answers)
        other = Rollout(fleet, 2, person=person, select=["theirs"])
        running = other.start()
        await eventually(lambda: person.questions)
        fleet_file(elsewhere := tmp_path_factory.mktemp("elsewhere"), org.entries, hcp={"organization": "acme"})

        rollout = await Organization(simulator, elsewhere).rollout().run()

        assert rollout.outcomes == {"app": "applied", "deletes": "held", "theirs": "held"}
        assert "may be a rollout's" in rollout.rows["theirs"].reason and org.is_untouched(
            deletes, simulator.run("theirs")
        )
        other.stop.cancel("stopped")
        await running


async def test_a_run_is_held_if_its_upstreams_last_run_errored(org, simulator):
    org.add("network", Script(fail_plans=1))
    simulator.queue_run("network")
    app = org.waiting("app", after=["network"])
    await eventually(lambda: simulator.status("network") == "errored")

    rollout = await org.rollout().run()

    assert "network, whose last run errored" in rollout.rows["app"].reason and org.is_untouched(app)
    assert (await org.rollout(2, exclude=["network"]).run()).outcomes == {"app": "applied"}


async def test_a_token_that_cannot_confirm_may_review(org):
    org.waiting("app", access="read")
    assert (await org.review())[0].outcomes == {"app": "planned"}
    with pytest.raises(BadInput, match="may not confirm runs"):
        await org.rollout().run()


@pytest.mark.parametrize(
    "flags",
    [
        {"var": {"a": "1"}},
        {"set_var": {"a": "1"}},
        {"set_terraform_version": "1.9.8"},
        {"target": ["a.b"]},
        {"replace": ["a.b"]},
        {"message": "hello"},
        {"manual_confirm": True},
        {"no_wait": True},
        {"since": "main"},
    ],
)
def test_flags_for_a_new_run_are_refused(org, flags):
    org.add("app")
    overrides = Overrides(**{name: value for name, value in flags.items() if name in Overrides.model_fields})
    options = {name: value for name, value in flags.items() if name in Options.model_fields}
    loaded = load(Options(operation="apply", fleet=org.folder, adopt_waiting=True, **options), overrides)
    with pytest.raises(BadInput, match=f"cannot be used with --{next(iter(flags)).replace('_', '-')}"):
        prepare(loaded)


async def test_a_selection_of_local_workspaces_is_refused(org):
    module(org.folder / "local")
    org.list({"name": "local", "path": "local"})
    with pytest.raises(BadInput, match="no workspace there is selected"):
        await org.rollout().run()


@pytest.mark.extended
async def test_the_reviewer_sees_who_pushed_which_commit(org, simulator):
    org.add("app")
    run = simulator.push_commit("app", "0123456789abcdef", "Rotate keys", by="ada")
    await eventually(lambda: simulator.run(run).waits_for)
    person = Person()
    await org.rollout(person=person).run()
    (question,) = person.questions
    assert "by ada at commit 0123456789ab: Rotate keys" in describe(question, None)
    assert "0123456789ab" in render_diffs(question)
    assert "discard" not in str(schema_for(question, "key"))
