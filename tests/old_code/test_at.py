"""`--at`: a commit's code, on the real state."""

import json

import pytest

from planwave.errors import BadInput
from planwave.system.checkout import check_out
from tests.old_code.conftest import Repository, module, value_in
from tests.recovery import crashing
from tests.support.modules import blocked_until
from tests.support.repositories import commit_all, git
from tests.support.units import LOCAL_STATES, dependency, terragrunt_binary
from tests.support.waiting import wait_until

READER = """
data "terraform_remote_state" "net" {
  backend = "local"
  config  = { path = "../net/terraform.tfstate" }
}
output "value" { value = "${terraform.workspace} reads ${data.terraform_remote_state.net.outputs.value}" }
"""
ONE = {"workspaces": [{"path": "app"}]}


async def test_old_code_reaches_every_kind_of_local_state_and_leaves_the_repository_alone(repository):
    outside = 'terraform {\n backend "local" { path = "../../../states/far.json" }\n}'
    fleet = {"workspaces": [{"path": "net"}, {"path": "app", "workspace": "eu"}, {"path": "far"}]}
    files = {"planwave.yaml": fleet, "net/main.tf": module("one"), "app/main.tf": READER}
    first = repository.commit(files | {"far/main.tf": module("one", outside)})
    repository.commit({"net/main.tf": module("two"), "far/main.tf": module("two", outside)})
    repository.write({"net/main.tf": module("edited"), "net/new.tf": "# not committed yet"})
    named, far = "app/terraform.tfstate.d/eu", repository.top.parent / "states/far.json"
    before = repository.as_git_sees_it()

    assert await repository.run(at="HEAD") == dict.fromkeys(["net", "app", "far"], "applied")
    assert (repository.value("net"), repository.value(named), value_in(far)) == ("two", "eu reads two", "two")

    assert await repository.run(at="HEAD~1", bypass="older") == dict.fromkeys(["net", "app", "far"], "applied")
    assert (repository.value("net"), repository.value(named), value_in(far)) == ("one", "eu reads one", "one")
    assert (repository.rows["net"].changes.add, repository.rows["net"].changes.change) == (0, 1)
    assert {(row.commit, row.dirty) for row in repository.rows.values()} == {(first, False)}
    assert repository.rows["net"].state == f"local:{repository.root}/net/terraform.tfstate"
    assert (repository.as_git_sees_it(), repository.checkouts()) == (before, [])


@pytest.mark.extended
async def test_a_committed_state_is_never_restored_and_a_review_covers_another_checkout(repository, tmp_path):
    repository.commit({"planwave.yaml": ONE, "app/main.tf": module("one"), "../.gitignore": ""})
    await repository.run()
    with_state = repository.commit({})
    repository.commit({"app/main.tf": module("two")})
    await repository.run()

    assert await repository.run("plan", at=with_state) == {"app": "planned"}
    (review := tmp_path / "review.json").write_text(repository.report.model_dump_json(by_alias=True))
    flags = {"approve_from": review, "auto_approve": False, "bypass": "older"}
    assert await repository.run(at=with_state, **flags) == {"app": "applied"}
    assert json.loads((repository.root / "app/terraform.tfstate").read_text())["serial"] >= 3


@pytest.mark.extended
@pytest.mark.parametrize(
    "root",
    [
        pytest.param(LOCAL_STATES, id="beside the units"),
        pytest.param("", id="in the cache", marks=pytest.mark.extended),
    ],
)
async def test_units_keep_their_local_states(repository, root):
    unit = 'include "root" { path = find_in_parent_folders("root.hcl") }\nterraform { source = "../../module" }\n'
    code = 'variable "given" {}\nresource "terraform_data" "main" {}\noutput "value" { value = var.given }\n'
    files = {
        "planwave.yaml": {"terragrunt": {"binary": str(terragrunt_binary())}, "workspaces": [{"terragrunt": "live/*"}]},
        "module/main.tf": code,
        "live/root.hcl": root,
        "live/app/terragrunt.hcl": unit + dependency("net") + "inputs = { given = dependency.net.outputs.value }",
    }
    repository.commit(files | {"live/net/terragrunt.hcl": unit + 'inputs = { given = "one" }'})
    assert await repository.run(at="HEAD") == {"live/net": "applied", "live/app": "applied"}, repository.rows
    repository.commit({"live/net/terragrunt.hcl": unit + 'inputs = { given = "two" }'})

    assert await repository.run(at="HEAD") == {"live/net": "applied", "live/app": "applied"}, repository.rows
    assert [row.changes.add for row in repository.rows.values()] == [0, 0]
    assert await repository.run("plan") == {"live/net": "no_changes", "live/app": "no_changes"}


async def test_an_upload_is_of_the_commit(repository, simulator):
    simulator.add_workspace("app")
    simulator.add_workspace("other")
    fleet = {"hcp": {"organization": "acme"}, "workspaces": [{"hcp": "app", "upload": "app"}, {"hcp": "other"}]}
    first = repository.commit({"planwave.yaml": fleet, "app/main.tf": module("one")})
    repository.commit({"app/main.tf": module("two")})

    with pytest.raises(BadInput, match=r"other: its code is not in this repository.*--exclude other"):
        await repository.run(at=first)
    assert await repository.run(at=first, exclude=["other"]) == {"app": "applied"}
    assert uploaded(simulator, "app") == module("one")
    assert repository.rows["app"].commit == first


def uploaded(simulator, name):
    return simulator.run(name).configuration.files["main.tf"]


@pytest.mark.extended
async def test_a_killed_rollout_resumes_on_its_commit_and_then_leaves_no_checkout(repository, tmp_path):
    gate, started = tmp_path / "gate", tmp_path / "started"
    wait = json.dumps(f"echo once >> {started}; {blocked_until(gate)}")
    slow = f'resource "terraform_data" "slow" {{\n provisioner "local-exec" {{ command = {wait} }}\n}}'
    fleet = {"workspaces": [{"path": "net"}, {"path": "app", "depends_on": ["net"]}]}
    repository.commit({"planwave.yaml": fleet, "net/main.tf": module("one", slow), "app/main.tf": module("one")})
    process = crashing.start(repository.root, at="main")
    try:
        wait_until(started.exists, "the apply")
        process.kill()
        process.wait()
        repository.commit({"app/main.tf": module("two")})
        await repository.run("plan", select=["app"])
        assert len(repository.checkouts()) == 1  # the engine is at work in it
    finally:
        process.kill()
        gate.touch()

    assert await repository.run(resumed="20260101-100001-abcdef", at="main") == {"net": "applied", "app": "applied"}
    assert (repository.value("net"), repository.value("app"), started.read_text()) == ("one", "one", "once\n")
    assert repository.checkouts() == []


@pytest.mark.parametrize(
    ("committed", "today", "message"),
    [
        ({}, {"app/terraform.tfvars": ""}, "app reads infra/app/terraform.tfvars, which git does not hold"),
        ({".gitignore": "*_override.tf"}, {"app/my_override.tf": ""}, "app reads infra/app/my_override.tf"),
        ({"app/a.tf": 'locals { a = try(file("a.txt"), "") }'}, {"app/a.txt": ""}, "app reads infra/app/a.txt"),
        ({"app/a.tf": 'locals { a = file("../../../a.txt") }'}, {"../../a.txt": ""}, "a.txt, which git does not hold"),
        (
            {},
            {"app/b.tf": 'terraform {\n backend "local" { path = "moved.tfstate" }\n}'},
            "that commit keeps its state at local:.*/infra/app/terraform.tfstate, but today it is at",
        ),
        (
            {"planwave.yaml": {"workspaces": [{"path": "app", "var_files": ["a.tfvars"]}]}},
            {"a.tfvars": ""},
            r"At commit \w+: (?!.*checkouts).*var file 'a.tfvars' does not exist",
        ),
    ],
)
async def test_a_commit_that_is_not_all_of_the_code_is_refused(repository, committed, today, message):
    repository.commit({"planwave.yaml": ONE, "app/main.tf": module("one")} | committed)
    repository.write(today)

    with pytest.raises(BadInput, match=message):
        await repository.run(at="HEAD")
    assert (repository.journal.exists, repository.checkouts()) == (False, [])


async def test_a_commit_must_be_in_the_clone_and_for_a_deployment_in_its_history(repository, tmp_path):
    first = repository.commit({"planwave.yaml": ONE, "app/main.tf": module("one")})
    repository.commit({})
    git(tmp_path, "clone", "--depth=1", repository.top.as_uri(), "shallow")
    git(repository.top, "checkout", "--detach", first)

    with pytest.raises(BadInput, match="git knows no commit '--help'"):
        await repository.run(at="--help")
    with pytest.raises(BadInput, match=r"shallow clone.*git fetch --unshallow"):
        await Repository(tmp_path / "shallow").run(at=first)
    with pytest.raises(BadInput, match="only an ancestor of its own commit"):
        await repository.run(at="main", within=repository.root)
    assert await repository.run("plan", at="HEAD", within=repository.root) == {"app": "planned"}


def test_a_checkout_has_submodules_filtered_and_export_ignored_files_and_links_of_its_own(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    (inner / "main.tf").write_text("one")
    commit_all(inner)
    (top := tmp_path / "top").mkdir()
    commit_all(top)
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", inner, "shared")
    for side in ("clean", "smudge"):
        git(top, "config", f"filter.turn.{side}", "tr a-z n-za-m")
    (top / ".gitattributes").write_text("coded filter=turn export-ignore\n")
    (top / "coded").write_text("plain")
    (top / "link").symlink_to(top / "coded")
    first = commit_all(top)
    git(top, "rm", "shared", "coded")
    commit_all(top)
    git(top, "sparse-checkout", "set", "--no-cone", "/nothing")

    check_out(top, first, copy := tmp_path / "copy")

    assert [(copy / name).read_text() for name in ("shared/main.tf", "coded", "link")] == ["one", "plain", "plain"]
    assert git(copy, "rev-parse", "HEAD", "--show-toplevel").split() == [first, str(copy)]


@pytest.mark.extended
async def test_the_waves_and_the_check_are_todays(repository):
    entries = [{"path": "app", "name": name, "workspace": name} for name in ("dev", "prod")]
    first = repository.commit({"planwave.yaml": {"workspaces": entries}, "app/main.tf": module("one")})
    rollout = {"waves": [{"tags": ["dev"]}, {"tags": ["prod"]}], "check": ["test", "-e", "healthy"]}
    tagged = [entry | {"tags": [entry["name"]]} for entry in entries]
    repository.commit({"planwave.yaml": {"rollout": rollout, "workspaces": tagged}, "app/main.tf": module("two")})

    assert await repository.run(at=first) == {"dev": "applied", "prod": "skipped"}
    assert await repository.run(at=first, select=["prod"]) != {"prod": "applied"}
    repository.write({"healthy": ""})
    assert await repository.run(at=first, tag=["prod"]) == {"prod": "applied"}
