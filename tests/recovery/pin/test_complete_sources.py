"""With real OpenTofu and git: fetched code, scripts, programs, credentials and states count as the code does."""

import hashlib
import json
import os
import shutil

import pytest

from planwave.options import Options
from planwave.prepare import load, prepare
from tests.planwave.prepare.test_review import Jobs
from tests.planwave.tofu.state_server import BACKEND
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all, git


def two_waves(fleet, check, *, dev=None, prod=None, **entry):
    """Both in the folder `app`, unless they are given their own."""
    entries = [{"name": n, "path": p or "app", "workspace": n, **entry} for n, p in (("dev", dev), ("prod", prod))]
    fleet_file(fleet, entries, rollout={"waves": [{"select": ["dev"]}], "check": ["sh", "-c", check]})


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)


async def selected(fleet, **flags):
    async with prepare(load(Options(operation="plan", fleet=fleet, **flags))) as ready:
        return {entry.name for entry in ready.spec.entries}


@pytest.fixture
def library(tmp_path):
    """`main` has v1, which is also tagged, and `next` has v2."""
    folder = module(tmp_path / "library", extra='output "v" { value = "v1" }')
    commit_all(folder)
    git(folder, "tag", "v1.0.0")
    git(folder, "checkout", "-b", "next")
    commit_all(module(folder, value="v2", extra='output "v" { value = "v2" }'))
    git(folder, "checkout", "main")
    return folder


def calling(folder, library, ref):
    calls = (f'module "{name}" {{ source = "git::file://{library}?ref={ref}" }}\n' for name in "mn")
    return module(folder, extra="".join(calls) + 'output "v" { value = module.m.v }')


@pytest.mark.extended
async def test_a_branch_that_moves_during_the_soak_holds_production_until_the_canary_has_run_it(site, fleet, library):
    calling(fleet / "app", library, "main")
    two_waves(fleet, f"git -C {library} merge -q --ff-only next")

    first = await site.rollout().run()
    assert first.outcomes == {"dev": "applied", "prod": "held"}
    assert f"?ref=main is at {git(library, 'rev-parse', 'next')[:12]}" in first.rows["prod"].reason

    resumed = await site.rollout().run()
    assert {name: row.outputs["v"] for name, row in resumed.rows.items()} == {"dev": "v2", "prod": "v2"}


async def test_what_may_have_moved_is_selected_and_fetched_again(site, fleet, library):
    calling(fleet / "branch", library, "main")
    calling(fleet / "tag", library, "v1.0.0")
    fleet_file(fleet, ["branch", "tag"])
    (fleet / ".gitignore").write_text("*.tfstate*\n")
    commit_all(fleet)
    await site.rollout(1).run()
    git(library, "merge", "--ff-only", "next")

    assert await selected(fleet, since="HEAD") == {"branch"}
    again = await site.rollout(2, changed=True).run()
    assert (again.outcomes, again.rows["branch"].outputs["v"]) == ({"branch": "applied"}, "v2")


@pytest.mark.extended
async def test_a_provider_that_is_released_during_the_soak_holds_production(site, fleet, mirror, tmp_path, monkeypatch):
    providers = shutil.copytree(mirror.parent / "providers", tmp_path / "providers", copy_function=os.symlink)
    (tmp_path / "rc").write_text(mirror.read_text().replace(str(mirror.parent), str(tmp_path)))
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "rc"))
    monkeypatch.setenv("TF_PLUGIN_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("dev", "prod"):
        module(fleet / name, extra='resource "random_pet" "name" {}')
    copies = (f"cp -Rn {each} {each.with_name('99.0.0')}" for each in providers.glob("*/*/random/*"))
    two_waves(fleet, f"test -e released || {{ {'; '.join(copies)}; touch released; }}", dev="dev", prod="prod")
    commit_all(fleet)
    assert await selected(fleet, since="HEAD") == {"dev", "prod"}

    first = await site.rollout(1).run()
    assert (first.outcomes["prod"], "random is at 99.0.0" in first.rows["prod"].reason) == ("held", True)
    assert (await site.rollout(2).run()).outcomes["prod"] == "held"
    assert (await site.rollout(3, upgrade=True).run()).outcomes["prod"] == "applied"


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("cp policy.json /elsewhere/policy.json", "app/policy.json"),
        ("zip out.zip main.tf", "app/main.tf"),
        ("pip install -r requirements.txt", "app/requirements.txt"),
        ("cp ../shared/policy.json /elsewhere/", "shared/policy.json"),
    ],
)
async def test_a_command_never_excuses_an_edit(site, fleet, tmp_path, command, edited):
    # A person saves the file while the canary's provisioner runs.
    (editor := tmp_path / "editor").write_text(f"echo '# more' >> {fleet / edited}")
    module(fleet / "app", run=f"false && {command}; cat {editor} | sh")
    (fleet / "shared").mkdir()
    (fleet / edited).touch()
    two_waves(fleet, "true")

    row = (await site.rollout().run()).rows["prod"]
    assert (row.outcome, f"began: {edited};" in (row.reason or "")) == ("held", True)


@pytest.mark.extended
async def test_a_hold_gives_the_line_that_declares_a_generated_file(site, fleet):
    module(fleet / "app", run="echo $$ > built.txt")
    (fleet / "app/built.txt").touch()
    two_waves(fleet, "true")
    assert (await site.rollout(1).run()).rows["prod"].reason.endswith('generates: ["app/built.txt"]')

    two_waves(fleet, "true", generates=["app/built.txt"])
    assert (await site.rollout(2, replace=["terraform_data.main"]).run()).outcomes["prod"] == "applied"


@pytest.mark.parametrize("edited", ["bin/login.sh", "bin/accounts.sh", "tools/deploy", "policies/a.json"])
async def test_the_pin_covers_logins_programs_and_paths_that_are_not_known(site, fleet, monkeypatch, edited):
    script(fleet / "bin/login.sh", '. "$(dirname "$0")/accounts.sh"; echo {}')
    for name in ("bin/accounts.sh", "tools/deploy", "policies/a.json"):
        script(fleet / name, "true")
    monkeypatch.setenv("PATH", f"{fleet / 'tools'}{os.pathsep}{os.environ['PATH']}")
    unknown = ""
    if edited.startswith("policies"):
        unknown = 'output "p" { value = try(file(terraform_data.main.id), "") }'
    module(fleet / "app", run="deploy", extra=unknown)
    two_waves(fleet, f"echo '# more' >> {edited}", env_command=["bin/login.sh"])
    commit_all(fleet)

    row = (await site.rollout().run()).rows["prod"]
    assert (row.outcome, edited in (row.reason or "")) == ("held", True)


@pytest.mark.extended
async def test_a_review_binds_scripts_and_places_but_no_credentials(site, fleet, tmp_path, monkeypatch):
    jobs, names = Jobs(fleet, tmp_path), ("login", "helper", "region", "same")
    token = 'variable "token" { default = "" }'

    def write(version):
        script(fleet / "login.sh", f"""echo '{{"ROLE": "role-in-account-{version}"}}'""")
        script(fleet / "session.sh", """echo "{\\"SESSION\\": \\"$$$(cat token)\\"}" """)
        (fleet / "token").write_text(f"token-{version}")
        (fleet / "helper/data.txt").write_text(version)
        (fleet / "same/plan.txt").write_text(version)
        (fleet / "same/terraform.tfvars").write_text(f'token = "of-job-{version}"')
        monkeypatch.setenv("JOB_REGION", version)
        monkeypatch.setenv("JOB_ROLE", f"role-{version}")

    for name in names:
        module(fleet / name, run="true", extra=token)
    entries = [
        {"path": "login", "env_command": ["./login.sh"]},
        "helper",
        {"path": "region", "env": {"AWS_REGION": {"from_env": "JOB_REGION"}}},
        {"path": "same", "env_command": ["./session.sh"], "env": {"ROLE": {"from_env": "JOB_ROLE"}}},
    ]
    fleet_file(fleet, entries)
    (fleet / ".gitignore").write_text("token\nplan.txt\n*.tfvars\n")
    write("one")
    commit_all(fleet)
    review = await jobs.review()
    write("two")
    commit_all(fleet)

    applied = await jobs.run(approve_from=review)
    assert applied.outcomes == {"login": "held", "helper": "held", "region": "held", "same": "applied"}


async def test_outside_git_neither_the_review_nor_what_an_apply_leaves_voids_it(site, fleet):
    module(fleet / "app", run="echo applied >> applies")
    two_waves(fleet, "true")
    flags = {"auto_approve": False, "allow_deletes": False}
    planned = await site.rollout(1, operation="plan", **flags).run()
    (review := fleet / "app/review.json").write_text(planned.report.model_dump_json())
    assert (await site.rollout(2, approve_from=review, **flags).run()).outcomes == {"dev": "applied", "prod": "applied"}


@pytest.mark.extended
async def test_changed_sees_credentials_and_states(site, fleet, monkeypatch):
    states = site.state_server()
    for name in ("copied", "printed", "deleted", "by_hand", "same"):
        module(fleet / name)
    module(fleet / "remote", extra=BACKEND)
    module(fleet / "reader", inputs=["id"])
    login = ["sh", "-c", """echo "{\\"TF_VAR_x\\": \\"$JOB_VALUE\\"}" """]
    entries = [
        {"path": "copied", "env": {"VALUE": {"from_env": "JOB_VALUE"}}},
        {"path": "printed", "env_command": login},
        {"path": "same", "env_command": ["sh", "-c", """echo "{\\"SESSION\\": \\"session-$$\\"}" """]},
        {"path": "remote", "backend_config": states.config()},
        {"path": "reader", "inputs": {"id": "by_hand.id"}},
    ]
    fleet_file(fleet, ["deleted", "by_hand", *entries])
    monkeypatch.setenv("JOB_VALUE", "first-value")
    await site.rollout(1).run()
    assert await selected(fleet, changed=True) == set()
    assert (await site.rollout(3, select=["remote"]).run()).outcomes == {"remote": "no_changes"}
    assert await selected(fleet, changed=True, select=["remote"]) == set()

    monkeypatch.setenv("JOB_VALUE", "second-value")
    (fleet / "deleted/terraform.tfstate").unlink()
    state = json.loads((path := fleet / "by_hand/terraform.tfstate").read_text())
    state["outputs"]["id"]["value"] = "edited"
    path.write_text(json.dumps(state))
    states.states.clear()

    assert await selected(fleet, changed=True) == {"copied", "printed", "deleted", "by_hand", "reader", "remote"}
    assert (await site.rollout(2, changed=True, select=["reader"]).run()).outcomes == {"reader": "applied"}


async def test_no_record_or_report_confirms_a_guess_at_a_variable_file(site, fleet):
    module(fleet / "app", extra='variable "pin" { sensitive = true }')
    (fleet / "app/terraform.tfvars").write_text(text := 'pin = "4711"\n')
    fleet_file(fleet, ["app"])
    await site.rollout().run()

    stored = b"".join(path.read_bytes() for path in site.home.rglob("*") if path.is_file())
    assert hashlib.sha256(text.encode()).hexdigest()[:32].encode() not in stored
