"""`upload` from the fleet file to the simulator."""

import asyncio
import io
import json
import logging
import os
import threading
from contextlib import ExitStack

import pytest
from rich.console import Console

from flows.cli.fleet import show_list, validate
from planwave.errors import BadInput
from planwave.hcp.api import configurations
from planwave.options import Options, Overrides
from planwave.prepare import connect_to, load, prepare, select
from planwave.report.files import write_report
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.report.terminal import print_summary
from planwave.simulator import Change, Fault, Script, Simulator
from planwave.ui import Answer
from tests.planwave.hcp.harness import quick, quick_otf
from tests.planwave.hcp.upload.folders import calling, write
from tests.recovery import crashing
from tests.recovery.site import Rollout
from tests.support import openapi
from tests.support.modules import fleet_file
from tests.support.repositories import commit_all, git
from tests.support.rollouts import Person, approve_all
from tests.support.waiting import eventually

OLD, NEW, NEWER = ({"main.tf": f"# {text}\n"} for text in ("old", "new", "newer"))
NO_CONSENT = {"auto_approve": False, "allow_deletes": False}
SERVERS = {
    "hcp": quick,
    "otf": quick_otf,
    "no provisional": lambda: quick(has_provisional_configurations=False),
    "use counts": lambda: quick(use_makes_configuration_current=True),
}


def on(*servers):
    return pytest.mark.parametrize("site", servers, indirect=True)


class Site:
    def __init__(self, folder, simulator):
        self.folder, self.simulator = write(folder, {"app/main.tf": NEW["main.tf"]}), simulator

    def add(self, *names, script=None, **options):
        for name in names:
            self.simulator.add_workspace(name, script or Script(converges=False), **options)
            self.simulator.upload(name, OLD)
        self.fleet({"hcp": {"select": ["*"]}, "upload": "app"})

    def fleet(self, *entries):
        fleet_file(self.folder, list(entries), hcp={"organization": "acme"})

    def default(self, name="a"):
        """What the next person's run would get."""
        configuration = self.simulator.workspace(name).configuration
        assert (configuration.status, configuration.speculative) == ("uploaded", False)
        return configuration.files

    def ran(self, name="a"):
        return [run.configuration.files for run in self.simulator.runs(name)]

    async def roll_out(self, number=1, **flags):
        return await Rollout(self.folder, number, **({"retries": 0} | flags)).run()

    async def selected(self, var=None, **flags):
        loaded = load(Options(operation="plan", fleet=self.folder, **flags), Overrides(var=var or {}))
        async with connect_to(loaded) as opened:
            return {entry.name for entry in (await select(loaded, opened)).spec.entries}


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    serving = ExitStack()
    simulator = serving.enter_context(Simulator(SERVERS[getattr(request, "param", "hcp")]()))
    monkeypatch.setenv("TFE_ADDRESS", simulator.address)
    monkeypatch.setenv("TFE_TOKEN", simulator.token)
    monkeypatch.setattr(configurations, "_FIRST_PAUSE", 0.005)
    yield Site(tmp_path, simulator)
    threading.Thread(target=serving.close).start()  # shutting down takes longer than most tests
    assert not simulator.token_reached_archive


@on(*SERVERS)
async def test_code_becomes_the_default_only_by_an_apply_or_by_having_no_changes(site):
    site.add("applied", "declined", auto_apply=True)
    site.add("unchanged", script=Script(), applied=True)
    site.add("failed", script=Script(fail_plans=1))
    site.add("partly", script=Script(fail_applies=1))

    def all_but_one(question):
        assert [site.default(row.name) for row in question.rows] == [OLD] * len(question.rows)
        return Answer(frozenset(row.name for row in question.rows) - {"declined"})

    rollout = await site.roll_out(person=Person(*[all_but_one] * 3))

    assert {name: (outcome, site.default(name)) for name, outcome in rollout.outcomes.items()} == {
        "applied": ("applied", NEW),
        "declined": ("held", OLD),
        "unchanged": ("no_changes", NEW),
        "failed": ("failed", OLD),
        "partly": ("failed", NEW),
    }
    assert [site.ran(name) for name in rollout.outcomes] == [[NEW]] * 5


@on("hcp", "otf", "use counts")
async def test_plan_and_drift_leave_the_workspaces_code_alone(site):
    site.add("a")
    for number, operation in enumerate(("plan", "drift")):
        assert (await site.roll_out(number, operation=operation, **NO_CONSENT)).report.status == "succeeded"
        assert site.simulator.run("a").configuration.speculative
    assert (site.ran(), site.default()) == ([NEW, NEW], OLD)


async def test_destroy_runs_the_folders_code_and_refresh_only_the_workspaces(site):
    site.add("a", applied=True, script=Script(drift=[Change("terraform_data.main", "update")]))
    assert (await site.roll_out(refresh_only=True)).outcomes == {"a": "applied"}
    assert (await site.roll_out(2, operation="destroy")).outcomes == {"a": "applied"}
    assert site.ran() == [OLD, NEW]


@on("otf")
@pytest.mark.parametrize("moment", ["upload", "plan"])
async def test_a_stop_leaves_the_earlier_code_as_the_default(site, moment):
    site.add("a")
    site.simulator.hold("a", "planning")
    if moment == "upload":
        site.simulator.inject(Fault("PUT", "upload", 500, delay=30))
    rollout = Rollout(site.folder)
    running = rollout.start()
    await eventually(lambda: site.simulator.archive_requests if moment == "upload" else site.simulator.runs())
    rollout.stop.cancel("asked")
    assert ((await running).outcomes, site.default()) == ({"a": "cancelled"}, OLD)


@on("otf")
async def test_another_plan_does_not_keep_applied_code_from_being_the_default_but_newer_code_does(site):
    site.add("a", "b")

    def meanwhile(question):
        for row in question.rows:
            site.simulator.upload(row.name, OLD if row.name == "a" else NEWER)
        return approve_all(question)

    rows = (await site.roll_out(person=Person(meanwhile, meanwhile))).rows
    assert (site.default("a"), site.default("b")) == (NEW, NEWER)
    assert rows["a"].warning is None and "it stays the default code" in rows["b"].warning


@on("hcp", "otf")
async def test_a_run_that_was_queued_meanwhile_with_the_earlier_code_is_named(site):
    site.add("a")

    def meanwhile(question):
        site.simulator.queue_run("a")
        return approve_all(question)

    warning = (await site.roll_out(person=Person(meanwhile))).rows["a"].warning
    assert site.ran() == [NEW, OLD]
    assert "would undo this apply" in warning and warning.endswith(site.simulator.run("a").id)


@on("otf")
async def test_an_apply_stays_applied_if_its_code_cannot_be_made_the_default(site):
    site.add("a")
    site.simulator.inject(Fault("POST", "workspaces/.*/configuration-versions", 500, skip=2, times=100))
    rollout = await site.roll_out()
    assert (rollout.outcomes, site.default()) == ({"a": "applied"}, OLD)
    print_summary(report := rollout.journal.report(), Console(file=(summary := io.StringIO())))
    for text in (summary.getvalue(), render_markdown(report), render_html(report)):
        assert "a: Its default code may still be the earlier one" in text


@pytest.mark.extended
@on("otf")
@pytest.mark.parametrize(("failures", "default", "is_warned"), [(6, OLD, False), (100, NEW, True)])
async def test_a_retry_puts_back_what_the_attempt_before_could_not_or_the_report_warns(
    site, failures, default, is_warned
):
    site.add("a")
    own = site.simulator.workspace("a").configuration.id
    site.simulator.inject(Fault("PUT", "upload", 500, skip=1, times=failures))

    rollout = await site.roll_out(retries=1, person=Person(lambda _: Answer(frozenset())))

    uploaded = [each.files for each in site.simulator.configurations("a") if each.status == "uploaded"]
    assert (uploaded[-1], own in (rollout.rows["a"].warning or "")) == (default, is_warned)


async def test_every_wave_and_retry_gets_the_archive_that_was_packed_at_the_start(site):
    site.add("a")
    site.add("b", script=Script(fail_plans=1))

    def edit(question):
        write(site.folder / "app", NEWER)
        return approve_all(question)

    rollout = await site.roll_out(waves="1,100%", retries=1, person=Person(edit))

    assert rollout.outcomes == {"a": "applied", "b": "applied"}
    assert site.ran("b") == [NEW, NEW]
    assert len({run.configuration.archive for run in site.simulator.runs()}) == 1
    assert await site.selected(changed=True) == {"a", "b"}


@pytest.mark.extended
async def test_resume_after_an_edit_gives_the_canary_the_new_code_first(site):
    site.add("a")
    site.add("b", script=Script(fail_plans=2))
    await site.roll_out(waves="1,100%")
    await site.roll_out(waves="1,100%")
    write(site.folder / "app", NEWER)
    await site.roll_out(waves="1,100%")
    ran = [(run.workspace.name, run.configuration.files) for run in site.simulator.runs()]
    assert ran == [("a", NEW), ("b", NEW), ("b", NEW), ("a", NEWER), ("b", NEWER)]


@pytest.mark.extended
@on("otf")
@pytest.mark.parametrize(
    "point", ["after post configuration-versions 1", "after post configuration-versions 2", "after post apply 1"]
)
async def test_a_kill_and_a_resume_apply_the_code_once(site, point):
    site.add("a")
    assert await asyncio.to_thread(crashing.start(site.folder, die_at=point).wait) == crashing.CRASHED

    rollout = await site.roll_out()

    assert (rollout.outcomes, site.ran(), site.default()) == ({"a": "applied"}, [NEW], NEW)


@pytest.mark.extended
@on("otf")
async def test_a_kill_and_a_cancel_leave_the_earlier_code_as_the_default(site):
    site.add("a")
    killed = crashing.start(site.folder, die_at="after post configuration-versions 1")
    assert await asyncio.to_thread(killed.wait) == crashing.CRASHED
    (rollout := Rollout(site.folder)).stop.cancel("asked")
    assert ((await rollout.run()).outcomes, site.ran(), site.default()) == ({"a": "cancelled"}, [], OLD)


@pytest.mark.extended
async def test_a_review_covers_the_uploaded_code(site):
    site.add("a", "b")
    write(site.folder, {"other/main.tf": "# other\n"})
    site.fleet({"hcp": "a", "upload": "app"}, {"hcp": "b", "upload": "other"})
    review = (await site.roll_out(operation="plan", **NO_CONSENT)).report.model_dump_json(by_alias=True)
    write(site.folder, {"app/main.tf": NEWER["main.tf"], "other/review.json": review})

    rollout = await site.roll_out(2, approve_from=site.folder / "other/review.json", **NO_CONSENT)

    assert (rollout.outcomes, site.default()) == ({"a": "held", "b": "applied"}, OLD)
    assert "its uploaded code changed after the review" in rollout.rows["a"].reason


async def test_code_without_changes_becomes_the_default_only_if_the_review_covers_it(site):
    site.add("edited", "same", "unseen", script=Script(), applied=True)
    write(site.folder, {"other/main.tf": NEW["main.tf"]})
    site.fleet({"hcp": "edited", "upload": "other"}, {"hcp": {"select": ["*"]}, "upload": "app"})
    plan = await site.roll_out(operation="plan", exclude=["unseen"], **NO_CONSENT)
    write_report(plan.report, review := site.folder / "review.json")
    write(site.folder / "other", NEWER)

    rollout = await site.roll_out(2, approve_from=review, **NO_CONSENT)

    assert {name: (outcome, site.default(name)) for name, outcome in rollout.outcomes.items()} == {
        "edited": ("held", OLD),
        "same": ("no_changes", NEW),
        "unseen": ("held", OLD),
    }


async def test_reports_in_the_folder_are_not_packed_and_do_not_undo_a_review(site):
    site.add("a")
    code = {"main.tf": 'variable "any" {}\nlocals { text = file(var.any) }\n', "README.md": "## Plan first: 2 steps"}
    folder = write(site.folder / "app", code)
    plan = await site.roll_out(operation="plan", **NO_CONSENT)
    for suffix in ("json", "md", "html"):
        write_report(plan.report, folder / f"review.{suffix}")

    rollout = await site.roll_out(2, approve_from=folder / "review.json", **NO_CONSENT)

    assert (rollout.outcomes, site.default()) == ({"a": "applied"}, code)


@pytest.mark.extended
@on("hcp", "otf")
async def test_code_a_variable_and_a_version_are_kept_together_or_not_at_all(site):
    site.add("applied", "declined")
    only_one = Person(*[lambda question: Answer(frozenset(row.name for row in question.rows) - {"declined"})] * 2)

    await site.roll_out(person=only_one, overrides={"set_var": {"size": "big"}, "set_terraform_version": "1.10.3"})

    simulator = site.simulator
    assert [
        (site.default(name), len(simulator.variables(name)), simulator.workspace(name).terraform_version)
        for name in ("applied", "declined")
    ] == [(NEW, 1, "1.10.3"), (OLD, 0, "latest")]


async def test_a_triggered_run_has_the_old_code_and_is_not_adopted(site):
    site.add("a")
    site.add("b", triggered_by=["a"])
    assert (await site.roll_out()).outcomes == {"a": "applied", "b": "applied"}
    assert [run.configuration.files for run in site.simulator.runs("b") if run.applied] == [NEW]


MONOREPO = {
    "stacks/a/main.tf": calling("../../modules/m"),
    "stacks/a/common.tf": "-> ../../common.tf",
    "stacks/b/main.tf": 'variable "env" { default = "dev" }\nlocals { p = file("../../envs/${var.env}.json") }\n',
    "modules/m/main.tf": "",
    "common.tf": "",
    "envs/dev.json": "{}",
    "envs/prod.json": "{}",
    "README.md": "",
    ".gitignore": ".planwave\n",
}


@pytest.mark.extended
async def test_workspaces_share_an_archive_but_each_has_its_own_sources(site):
    for name in "ab":
        site.add(name, working_directory=f"stacks/{name}")
    site.simulator.add_workspace("plain")
    site.fleet({"matrix": {"name": ["a", "b"]}, "hcp": "{name}", "upload": "stacks/{name}"}, {"hcp": "plain"})
    commit_all(write(site.folder, MONOREPO))
    head = git(site.folder, "rev-parse", "HEAD")

    rollout = await site.roll_out()

    assert site.simulator.run("a").configuration.archive == site.simulator.run("b").configuration.archive
    assert site.default().keys() == {*MONOREPO, "planwave.yaml", "app/main.tf"}
    assert [row.commit for row in rollout.rows.values()] == [head, head, None]
    assert await site.selected(changed=True, var={"env": "prod"}) == {"a", "b", "plain"}
    for edit, expected in [
        ({"README.md": "more", "modules/m/more.tf": ""}, {"a"}),
        ({"common.tf": "# more"}, {"a"}),
        ({"envs/prod.json": None}, {"b"}),
        ({".terraformignore": "prod.json"}, {"a", "b"}),
    ]:
        write(site.folder, edit)
        assert await site.selected(changed=True) == {*expected, "plain"}, edit  # whose code cannot be seen
        assert await site.selected(since="HEAD") == expected, edit
        git(site.folder, "checkout", ".")
        git(site.folder, "clean", "-fd")


async def test_uploaded_code_is_ordered_by_the_outputs_that_it_reads(site):
    site.add("a", "b", "net-prod", "net-dev")
    reads = 'data "tfe_outputs" "net" {\n  organization = "acme"\n  workspace = "net-${var.env}"\n}\n'
    write(site.folder, {"app/main.tf": f'variable "env" {{ default = "dev" }}\n{reads}'})
    uploads = [{"hcp": "a", "upload": "app", "vars": {"env": "prod"}}, {"hcp": "b", "upload": "app"}]
    site.fleet(*uploads, {"hcp": {"select": ["net-*"]}})

    async with prepare(load(Options(operation="plan", fleet=site.folder))) as ready:
        assert (ready.spec.after["a"], ready.spec.after["b"]) == ({"net-prod"}, set())
        assert [(each.workspace, each.kind) for each in ready.unresolved] == [("b", "unknown")]


async def test_a_vcs_workspace_can_be_planned_but_is_refused_for_an_apply(site):
    site.add("a")
    site.add("vcs", repository="acme/infra")
    for operation in ("apply", "destroy"):
        with pytest.raises(
            BadInput, match=r"^vcs: it is connected to version control, so uploaded code can be planned"
        ):
            await site.roll_out(operation=operation)
    assert {request.method for request in site.simulator.requests} == {"GET"}
    assert (await site.roll_out(operation="plan", **NO_CONSENT)).outcomes == {"a": "planned", "vcs": "planned"}
    assert (site.ran("vcs"), site.default("vcs")) == ([NEW], OLD)


@on("otf")
async def test_no_wait_is_refused_where_nobody_could_set_the_default_right(site):
    site.add("a")
    with pytest.raises(BadInput, match="Leave out --no-wait"):
        await site.roll_out(no_wait=True)


@on("no provisional")
async def test_no_wait_fails_where_that_shows_only_after_the_upload(site):
    site.add("a")
    assert "Leave out --no-wait" in (await site.roll_out(no_wait=True)).rows["a"].reason
    assert (site.ran(), site.default()) == ([], OLD)


async def test_the_upload_address_gets_no_token_and_is_not_shown_and_requests_are_as_described(site, caplog):
    site.add("a", script=Script(), applied=True)
    site.simulator.settings.upload_redirects = True
    site.simulator.inject(Fault("POST", "workspaces/.*/configuration-versions", None, after_effect=True))
    site.simulator.inject(Fault("PUT", "upload", 502, after_effect=True))
    caplog.set_level(logging.DEBUG)

    assert ((await site.roll_out()).outcomes, site.ran(), site.default()) == ({"a": "no_changes"}, [NEW], NEW)

    records = "".join(path.read_text() for path in (site.folder / ".planwave").rglob("*") if path.is_file())
    ours = "".join(record.getMessage() for record in caplog.records if not record.name.startswith("uvicorn"))
    assert "/v1/object/" not in records + ours
    if os.environ.get(openapi.VARIABLE):
        sent = [each for each in site.simulator.requests if each.method == "POST" or "configuration" in each.path]
        check = openapi.load().request_problems
        assert [check(each.method, each.path, each.query, each.json) for each in sent] == [[]] * len(sent)


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("max_upload_bytes", 10, "with 413. Add what runs do not need"),
        ("upload_url_seconds", -5, "with 403"),
        ("upload_processing_fails", True, "could not be unpacked"),
    ],
)
async def test_a_refused_upload_fails_the_workspace_and_starts_no_run(site, setting, value, expected):
    site.add("a")
    setattr(site.simulator.settings, setting, value)
    reason = (await site.roll_out()).rows["a"].reason
    assert expected in reason and "/v1/object/" not in reason
    assert (site.ran(), site.default()) == ([], OLD)


async def test_a_deployment_uploads_nothing_from_outside_the_served_folder(site):
    site.add("a")
    served = write(site.folder / "served", {"linked/main.tf": "", "linked/more": "-> ../../app"})
    for folder, expected in {"../app": "is outside the served folder", "linked": "leads out of the served"}.items():
        fleet_file(served, [{"hcp": "a", "upload": folder}], hcp={"organization": "acme"})
        with pytest.raises(BadInput, match=expected):
            async with prepare(load(Options(operation="plan", fleet=served), within=served)):
                pass


def test_validate_and_list_know_uploads_and_send_none(site, capsys):
    site.add("a", repository="acme/infra")
    values = {"fleet": site.folder}
    show_list(values, as_json=True)
    assert json.loads(capsys.readouterr().out)["uploads"] == {"a": str(site.folder / "app")}
    validate(values, as_json=True)
    assert "a: it is connected to version control" in " ".join(json.loads(capsys.readouterr().out)["warnings"])
    write(site.folder, {"app/main.tf": calling("../m"), "m/main.tf": ""})
    with pytest.raises(BadInput, match="a: it calls the module"):
        validate(values, as_json=True)
    site.fleet({"hcp": "a", "upload": "gone"})
    with pytest.raises(BadInput, match=r"planwave.yaml:\d+: upload: 'gone' is no folder"):
        show_list(values, as_json=True)
    assert {request.method for request in site.simulator.requests} == {"GET"}


async def test_a_module_that_may_move_unseen_is_selected_and_stops_after_the_canary(site):
    for name in "ab":
        site.add(name)
    site.fleet({"matrix": {"name": ["a", "b"]}, "hcp": "{name}", "upload": "app"})
    write(site.folder / "app", {"more.tf": 'module "m" { source = "git::https://example.invalid/m.git?ref=main" }'})
    commit_all(site.folder)

    assert await site.selected(since="HEAD") == {"a", "b"}
    assert (await site.roll_out(waves="1,100%")).outcomes == {"a": "applied", "b": "held"}


async def test_changed_selects_a_workspace_whose_state_has_another_version(site):
    site.add("a")
    site.fleet({"hcp": "a", "upload": "app"})
    await site.roll_out()
    assert await site.selected(changed=True) == set()
    site.simulator.workspace("a").uploaded_state = b'{"serial": 99}'
    assert await site.selected(changed=True) == {"a"}
