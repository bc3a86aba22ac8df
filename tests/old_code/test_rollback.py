"""`rollback` and `on_failure: rollback`, on a real engine and on the simulator."""

import json

import pytest

from planwave.errors import BadInput
from planwave.prepare.rollback import last_wave_first
from planwave.record.history import history_of
from planwave.record.rollbacks import rolled_back
from planwave.record.rollouts import Journal
from planwave.simulator import Script
from planwave.specs.undoing import Undoing
from planwave.workspace import Workspace
from tests.old_code.conftest import IGNORED, Repository, module, value_in
from tests.old_code.test_at import ONE, uploaded
from tests.support.repositories import git

READER = 'variable "given" {}\noutput "value" { value = var.given }\n'
FAILS = (
    'resource "terraform_data" "bad" {\n depends_on = [terraform_data.main]\n'
    + ' provisioner "local-exec" { command = "false" }\n}'
)


def in_waves(**rollout):
    entries = [{"path": "app", "name": name, "workspace": name, "tags": [name]} for name in ("dev", "prod")]
    return {"rollout": {"waves": [{"tags": ["dev"]}, {"tags": ["prod"]}], **rollout}, "workspaces": entries}


def values(repository):
    return [repository.value(f"app/terraform.tfstate.d/{name}") for name in ("dev", "prod")]


def test_the_last_wave_goes_first_and_takes_its_upstreams_along():
    waves = {"network": 1, "dev": 1, "staging": 2, "database": 3, "prod": 3}
    after = dict.fromkeys(waves, ()) | {"dev": ["network"], "prod": ["network", "database"]}

    found = last_wave_first(
        [Workspace(name, "", "", undoing=Undoing(None, wave)) for name, wave in waves.items()], after
    )

    assert list(found.numbers().items()) == [("network", 1), ("database", 1), ("prod", 1), ("staging", 2), ("dev", 3)]


async def test_each_workspace_returns_to_its_own_commit_with_that_commits_entry(repository):
    def fleet(size):
        entries = [{"path": "net"}, {"path": "app", "inputs": {"given": "net.value"}}]
        return {"workspaces": [*entries, {"path": "other", "vars": {"given": size}}]}

    files = {"net/main.tf": module("one"), "app/main.tf": READER, "other/main.tf": READER}
    first = repository.commit(files | {"planwave.yaml": fleet("small")})
    await repository.run()
    second = repository.commit({"planwave.yaml": fleet("medium")})
    await repository.run(select=["other"])
    bad = repository.commit({"planwave.yaml": fleet("large"), "net/main.tf": module("two")})
    await repository.run()
    undone, before = repository.journal, repository.as_git_sees_it()

    assert await repository.roll_back() == dict.fromkeys(["net", "app", "other"], "applied")

    assert [repository.value(name) for name in repository.rows] == ["one", "one", "medium"]
    assert [row.commit for row in repository.rows.values()] == [first, first, second]
    assert repository.report.rollback_of == undone.id
    assert [each.commit for each in rolled_back(undone.store.applies("net"))] == [bad]
    latest = history_of(undone.home, "net")[1][0]
    assert (latest.rollback_of, latest.bypass) == (undone.id, None)
    assert (repository.as_git_sees_it(), repository.checkouts()) == (before, [])
    assert await repository.roll_back(select=["net"]) == {"net": "no_changes"}  # and does not ship `bad` again


@pytest.mark.extended
async def test_it_passes_a_soak_and_a_failing_check_and_undoes_a_partial_apply(repository):
    repository.commit({"planwave.yaml": in_waves(), "app/main.tf": module("one")})
    await repository.run()
    repository.commit({"app/main.tf": module("two", FAILS.replace('"false"', '"test ${terraform.workspace} = dev"'))})
    assert await repository.run() == {"dev": "applied", "prod": "failed"}
    undone = repository.journal.id
    repository.commit({"planwave.yaml": in_waves(soak="24h", check=["false"])})

    assert await repository.roll_back(allow_deletes=True) == {"prod": "applied", "dev": "applied"}

    assert values(repository) == ["one", "one"]
    assert repository.rows["prod"].timeline[-1].end <= repository.rows["dev"].timeline[0].start
    with pytest.raises(BadInput, match=f"{undone} was rolled back"):
        await repository.run(resumed=undone)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("newer", "said"),
    [
        (
            'resource "terraform_data" "new" {}\nmoved {\n from = terraform_data.old\n to = terraform_data.new\n}',
            "moved {\n  from = terraform_data.new\n  to = terraform_data.old\n}",
        ),
        (
            'resource "terraform_data" "old" {}\n'
            'resource "terraform_data" "kept" {\n lifecycle { prevent_destroy = true }\n}',
            "the plan would delete terraform_data.kept",
        ),
        (
            "removed {\n from = terraform_data.old\n lifecycle { destroy = false }\n}",
            "the plan would create terraform_data.old again",
        ),
    ],
    ids=["moved", "prevent_destroy", "removed"],
)
async def test_the_guard_holds_what_old_code_would_do_to_a_living_resource(repository, newer, said):
    repository.commit({"planwave.yaml": ONE, "app/main.tf": 'resource "terraform_data" "old" {}'})
    await repository.run()
    repository.commit({"app/main.tf": newer})
    assert await repository.run() == {"app": "applied"}
    state = (repository.root / "app/terraform.tfstate").read_text()

    assert await repository.roll_back() == {"app": "held"}

    assert said in repository.rows["app"].reason
    assert (repository.root / "app/terraform.tfstate").read_text() == state
    assert await repository.roll_back(allow_deletes=True) == {"app": "applied"}


@pytest.mark.extended
async def test_it_uses_todays_engine_and_lock_file_which_can_read_the_state(repository, tofu, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    code = 'resource "random_id" "main" { byte_length = 1 }'
    repository.commit({"planwave.yaml": ONE, "app/main.tf": module("one", code)})
    await repository.run("plan")
    lock = (repository.root / "app/.terraform.lock.hcl").read_text()
    # The first commit's engine and provider are in use, and then gone, as if they were too old for the state.
    (old_engine := repository.top.parent / "old-tofu").symlink_to(tofu)
    old = {"planwave.yaml": {"workspaces": [{"path": "app", "tofu": {"binary": str(old_engine)}}]}}
    repository.commit(old | {"app/.terraform.lock.hcl": lock.replace("3.9.0", "3.0.0")})
    git(repository.top, "update-index", "--assume-unchanged", "infra/app/.terraform.lock.hcl")
    repository.write({"app/.terraform.lock.hcl": lock})
    await repository.run()
    git(repository.top, "update-index", "--no-assume-unchanged", "infra/app/.terraform.lock.hcl")
    old_engine.unlink()
    repository.commit({"planwave.yaml": ONE, "app/main.tf": module("two", code)})
    await repository.run()
    file = repository.root / "app/terraform.tfstate"
    state = json.loads(file.read_text()) | {"terraform_version": "1.99.0"}
    file.write_text(raised := json.dumps(state).replace('"schema_version": 0', '"schema_version": 9', 1))

    assert await repository.roll_back() == {"app": "failed"}  # no provider can go back, and no old state is restored
    assert "newer provider" in repository.rows["app"].reason
    assert file.read_text() == raised

    file.write_text(json.dumps(state))
    assert await repository.roll_back() == {"app": "applied"}
    assert repository.value("app") == "one"


@pytest.mark.extended
async def test_a_workspace_without_a_clean_earlier_commit_is_refused(repository):
    repository.commit({"planwave.yaml": {"workspaces": [{"discover": "*"}]}, "app/main.tf": module("one")})
    with pytest.raises(BadInput, match="No recorded rollout of this fleet has applied anything"):
        await repository.roll_back()
    repository.commit({"edited/main.tf": module("one")})
    await repository.run(select=["app"])
    repository.write({"edited/main.tf": module("by hand")})
    await repository.run(select=["edited"])
    repository.commit({f"{name}/main.tf": module("two") for name in ("app", "edited", "new")})
    await repository.run()

    with pytest.raises(BadInput) as refusal:
        await repository.roll_back()

    edited, new = refusal.value.problems
    assert "uncommitted changes" in edited
    assert "never destroys a workspace because it is new" in new
    assert await repository.roll_back(exclude=["edited", "new"]) == {"app": "applied"}
    assert [repository.value(name) for name in ("app", "edited", "new")] == ["one", "two", "two"]


@pytest.mark.extended
async def test_another_clone_rolls_back_and_a_shallow_one_says_what_to_fetch(repository, team, tmp_path):
    state = tmp_path / "app.tfstate"
    backend = f'terraform {{\n backend "local" {{ path = "{state}" }}\n}}\n'
    first = team.push({"planwave.yaml": json.dumps(ONE), "app/main.tf": module("one", backend), ".gitignore": IGNORED})
    with team.clone("ana").active() as ana:
        await Repository(ana.folder, "").run()
        team.push({"app/main.tf": module("two", backend)})
        ana.pull()
        await Repository(ana.folder, "").run()
    ana.remove()
    with team.clone("ben").active() as ben:
        (ben.folder / ".planwave/host").write_text("ana")  # a local state is its machine's
        git(ben.folder, "fetch", "--depth=1", team.origin.as_uri())
        git(ben.folder, "reflog", "expire", "--expire=now", "--all")
        git(ben.folder, "gc", "--prune=now")
        with pytest.raises(BadInput, match=rf"lacks commit {first[:12]}.*git fetch --unshallow"):
            await Repository(ben.folder, "").roll_back()
        git(ben.folder, "fetch", "--unshallow", team.origin.as_uri())

        assert await Repository(ben.folder, "").roll_back() == {"app": "applied"}

    assert value_in(state) == "one"


async def test_an_upload_variables_and_the_version_are_put_back(repository, simulator):
    for name in ("app", "other"):
        simulator.add_workspace(name, Script(converges=False)).terraform_version = "1.9.0"
        simulator.set_variable(name, "size", "small")
    fleet = {"hcp": {"organization": "acme"}, "workspaces": [{"hcp": "app", "upload": "app"}, {"hcp": "other"}]}
    repository.commit({"planwave.yaml": fleet, "app/main.tf": module("one")})
    await repository.run()
    with pytest.raises(BadInput, match="other cannot be rolled back: its code is kept by HCP Terraform"):
        await repository.roll_back()
    repository.commit({"app/main.tf": module("two")})
    await repository.run(overrides={"set_var": {"size": "large", "added": "yes"}, "set_terraform_version": "1.9.8"})

    assert await repository.roll_back() == {"app": "applied", "other": "applied"}

    assert uploaded(simulator, "app") == module("one")
    for name in ("app", "other"):
        assert (simulator.variables(name), simulator.workspace(name).terraform_version) == ({"size": "small"}, "1.9.0")
        assert simulator.run(name).terraform_version == "1.9.0"


@pytest.mark.extended
async def test_another_clone_takes_away_an_added_variable_but_knows_no_old_value(repository, team, simulator):
    for name in ("had-none", "had-one"):
        simulator.add_workspace(name, Script(converges=False))
    simulator.set_variable("had-one", "size", "small")
    fleet = {"hcp": {"organization": "acme"}, "workspaces": [{"hcp": "had-none"}, {"hcp": "had-one"}]}
    team.push({"planwave.yaml": json.dumps(fleet)})
    with team.clone("ana").active() as ana:
        await Repository(ana.folder, "").run(overrides={"set_var": {"size": "large"}})

    with team.clone("ben").active() as ben:
        with pytest.raises(BadInput, match="had-one cannot be rolled back: the old value of its variable size"):
            await Repository(ben.folder, "").roll_back()
        assert await Repository(ben.folder, "").roll_back(exclude=["had-one"]) == {"had-none": "applied"}

    assert [simulator.variables(name) for name in ("had-none", "had-one")] == [{}, {"size": "large"}]


@pytest.mark.extended
async def test_code_that_was_rolled_back_needs_its_canary_again(repository):
    repository.commit({"planwave.yaml": in_waves(), "app/main.tf": module("one")})
    await repository.run()
    bad = repository.commit({"app/main.tf": module("two")})
    await repository.run(select=["dev"])
    await repository.roll_back()

    assert await repository.run(at=bad, select=["prod"]) == {"prod": "held"}


@pytest.mark.extended
async def test_the_failure_budget_rolls_back_all_but_the_new_and_a_held_plan_does_not(repository):
    def fleet(*names):
        entries = [{"path": name} for name in names]
        return {"rollout": {"on_failure": "rollback", "max_failures": 0, "concurrency": 1}, "workspaces": entries}

    extra = 'resource "terraform_data" "extra" {}'
    repository.commit({"planwave.yaml": fleet("app"), "app/main.tf": module("one", extra)})
    await repository.run()
    repository.commit({"app/main.tf": module("two")})
    assert await repository.run() == {"app": "held"}
    assert "roll" not in repository.report.reason

    files = {"new/main.tf": module("one"), "app/main.tf": module("two", f"{extra}\n{FAILS}")}
    repository.commit(
        files
        | {
            "planwave.yaml": fleet("new", "app")
            | {"workspaces": [{"path": "new"}, {"path": "app", "depends_on": ["new"]}]}
        }
    )
    assert await repository.run() == {"new": "applied", "app": "failed"}

    result = repository.journal.report().rollback
    assert (result.status, result.workspaces) == ("failed", {"app": "held"})  # it would delete the tainted resource
    assert "new cannot be rolled back" in repository.report.warnings[0]
    assert Journal(repository.journal.home, result.rollout_id).report().rollback is None


@pytest.mark.extended
def test_a_failed_check_rolls_the_canary_back_and_the_command_does_so_again(planwave, fleet):
    repository = Repository(fleet, "")
    repository.write({"planwave.yaml": in_waves(check=["test", "!", "-e", "broken"], on_failure="rollback")})
    repository.commit({"app/main.tf": module("one"), ".gitignore": IGNORED})
    planwave("apply", "--auto-approve")
    repository.commit({"app/main.tf": module("two"), "broken": ""})

    stopped = planwave("apply", "--auto-approve", "--json")

    assert stopped.code == 1, stopped
    report = stopped.json
    assert [row["outcome"] for row in report["workspaces"]] == ["applied", "skipped"]
    assert (report["rollback"]["status"], report["rollback"]["workspaces"]) == ("succeeded", {"dev": "applied"})
    assert values(repository) == ["one", "one"]
    again = planwave("rollback", "--auto-approve", "--json").json
    assert (again["rollback_of"], again["workspaces"][0]["outcome"]) == (report["rollout_id"], "no_changes")
