"""The pin with real OpenTofu and real git, and the commands that read the record."""

import subprocess

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.record.history import find_meant
from planwave.record.meant_rollout import to_cancel, to_resume
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.rollouts import Person, approve_all
from tests.support.waiting import eventually

GENERATES = "echo 'made = \"'$$'\"' > ../app/made.auto.tfvars"


def git(folder, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def two_branches(folder):
    """`other` differs in app/main.tf. Returns the commit of `main`, which is checked out."""
    (folder / ".gitignore").write_text("*.tfstate*\ngate\n")
    git(folder, "init", "-b", "main")
    first = commit(folder)
    git(folder, "checkout", "-b", "other")
    with (folder / "app/main.tf").open("a") as file:
        file.write('output "more" { value = 1 }\n')
    commit(folder)
    git(folder, "checkout", "main")
    return first


async def test_a_checkout_between_waves_holds_production(site, fleet):
    module(fleet / "canary")
    module(fleet / "app")
    fleet_file(fleet, ["canary", "app"], rollout={"waves": [1], "check": ["git", "checkout", "-q", "other"]})
    first = two_branches(fleet)

    rollout = await site.rollout().run()

    assert rollout.outcomes == {"canary": "applied", "app": "held"}
    assert "app/main.tf" in rollout.rows["app"].reason
    assert (rollout.rows["canary"].commit, rollout.rows["canary"].dirty) == (first, False)


@pytest.mark.parametrize("meanwhile", [None, "checkout", "edit"])
async def test_what_an_upstream_generates_is_no_edit_and_hides_none(site, fleet, meanwhile):
    module(fleet / "net", run=f"{GENERATES}; {blocked_until(site.gate)}")
    module(fleet / "app", inputs=["made"])
    (fleet / "app/made.auto.tfvars").write_text('made = "long ago"\n')
    fleet_file(fleet, [{"path": "net", "generates": ["app/made.*"]}, {"path": "app", "depends_on": ["net"]}])
    two_branches(fleet)

    running = site.rollout().start()
    await eventually(lambda: site.is_blocked("net"))
    if meanwhile == "checkout":
        git(fleet, "checkout", "other")
    elif meanwhile == "edit":
        module(fleet / "app", inputs=["made"], value="v2")
    site.gate.touch()

    row = (await running).rows["app"]
    assert row.outcome == ("held" if meanwhile else "applied")
    assert not meanwhile or ("app/main.tf" in row.reason and "made.auto.tfvars" not in row.reason)


@pytest.mark.parametrize("edited", ["deploy.sh", "main.tf"])
async def test_an_edit_while_a_person_decides_holds_the_plan(site, fleet, edited):
    (module(fleet / "app", run="sh deploy.sh") / "deploy.sh").write_text("true\n")
    fleet_file(fleet, ["app"])

    def edit_and_approve(question):
        with (fleet / "app" / edited).open("a") as file:
            file.write("# edited\n")
        return approve_all(question)

    assert (await site.rollout(person=Person(edit_and_approve)).run()).outcomes == {"app": "held"}


async def test_an_apply_of_the_old_code_is_followed_and_then_waits_for_the_canary(site, fleet, crash):
    def shared(version):
        run = f"echo $(basename $PWD) {version} >> ../order; [ $(basename $PWD) = canary ] && exit; "
        main = module(fleet / "shared", run=run + blocked_until(site.gate)) / "main.tf"
        main.write_text(main.read_text().replace("  input =", f'  triggers_replace = "{version}"\n  input ='))

    for name in ("canary", "app"):
        (fleet / name).mkdir()
        (fleet / name / "main.tf").write_text('module "m" { source = "../shared" }\n')
    fleet_file(fleet, ["canary", "app"], rollout={"waves": [1], "check": ["sh", "-c", "echo check >> order"]})
    shared("v1")
    crash(lambda: site.is_blocked("app"))
    shared("v2")
    site.gate.touch()

    assert (await site.rollout().run()).report.status == "succeeded"
    assert (fleet / "order").read_text().splitlines() == [
        *("canary v1", "check", "app v1"),
        *("canary v2", "check", "app v2"),
    ]


async def test_cancel_and_resume_look_past_a_later_drift(site):
    site.applying("app")
    site.remote("other")
    applying = site.rollout(1, select=["app"])
    running = applying.start()
    await eventually(lambda: site.is_blocked("app"))
    drift = {"operation": "drift", "select": ["other"], "auto_approve": False, "allow_deletes": False}
    await site.rollout(2, **drift).run()
    assert find_meant(Home(site.home), None, "cancel", to_cancel).id == applying.journal.id

    site.simulator.hold("other", "planning")
    second = site.rollout(3, **drift)
    also_running = second.start()
    await eventually(lambda: second.journal.exists)
    with pytest.raises(BadInput, match=f"(?s){second.journal.id}.*{applying.journal.id}"):
        find_meant(Home(site.home), None, "cancel", to_cancel)

    for rollout, task in ((applying, running), (second, also_running)):
        rollout.stop.cancel("asked")
        await task
    await site.rollout(4, **drift | {"select": ["app"]}).run()
    assert find_meant(Home(site.home), None, "resume", to_resume).id == applying.journal.id


@pytest.mark.extended
async def test_a_revert_and_applied_in_undo_a_rollout_and_history_shows_both(site, fleet, planwave):
    module(fleet / "app")
    module(fleet / "untouched")
    fleet_file(fleet, ["app", "untouched"])
    two_branches(fleet)
    await site.rollout(1).run()
    git(fleet, "checkout", "other")
    change = await site.rollout(2).run()
    git(fleet, "revert", "--no-edit", "HEAD")

    undo = planwave("apply", "--applied-in", change.journal.id, "--auto-approve", "--json")

    assert (undo.code, undo.outcomes) == (0, {"app": "applied"}), undo
    history = planwave("history", "app", "--json").json["history"]
    assert [entry["commit"] for entry in history] == git(fleet, "log", "--format=%H").split()
    assert {(entry["outcome"], entry["approval"], entry["dirty"]) for entry in history} == {("applied", "auto", False)}
    assert history[0]["started_by"] == undo.rows["app"]["started_by"] is not None
    assert history[0]["commit"][:12] in planwave("history", "app").stdout
