"""A workspace's ordinary way through the backend, with real engines."""

import asyncio
import dataclasses
import json
import logging
import stat
import subprocess
import sys
import zipfile

import pytest

from planwave.errors import RecordError, RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.options import Options, Overrides
from planwave.plan import Action
from planwave.vocabulary import Operation, Output, Phase
from planwave.workspace import OutputRef
from tests.planwave.tofu.bench import GATED, SIMPLE
from tests.planwave.tofu.state_server import BACKEND
from tests.support.waiting import eventually

RANDOM = 'resource "random_pet" "a" {}\n'


async def test_engine_calls_are_as_few_as_can_be(either):
    workspace = either.workspace()
    first = either.run(workspace)
    plan = await either.apply(first)
    assert await either.backend.outputs(first, reveal=True) == {"text": Output("hello")}
    await either.backend.close(first)
    assert either.take_calls() == ["init", "plan", "show", "apply"]
    assert (plan.counts.add, plan.outputs["text"].after) == (1, Output("hello"))
    assert first.phases == [Phase.PREPARING, Phase.PLANNING, Phase.APPLYING]
    assert (set(first.timings), set(first.resource_times)) == ({"parse", "init"}, {"terraform_data.a"})

    either.backend = either.new_backend()
    second = either.run(workspace)
    assert await either.backend.preflight([workspace], Options(operation=Operation.APPLY)) == []
    assert not (await either.plan(second)).has_changes
    assert await either.backend.outputs(second, reveal=True) == {"text": Output("hello")}
    assert either.take_calls() == ["plan"]
    assert str(either.binary) in either.backend.describe()


async def test_a_closed_runs_outputs_are_not_kept(bench):
    workspace = bench.workspace()
    await bench.apply(first := bench.run(workspace))
    await bench.backend.close(first)
    await bench.apply(bench.run(workspace, text_vars={"text": "new"}))
    assert await bench.backend.outputs(first, reveal=False) == {"text": Output("new")}


async def test_outputs_after_a_plan_are_those_of_the_state_and_destroy_empties_it(either):
    workspace = either.workspace()
    assert await either.backend.outputs(either.run(workspace), reveal=True) == {}
    assert await either.backend.is_empty(either.run(workspace))
    await either.apply(either.run(workspace))
    edited = either.run(workspace, Operation.PLAN, text_vars={"text": "new"})
    assert (await either.plan(edited)).outputs["text"].after == Output("new")
    assert await either.backend.outputs(edited, reveal=False) == {"text": Output("hello")}
    with pytest.raises(RunEnded, match="cannot be applied"):
        await either.backend.confirm(edited)
    assert not await either.backend.is_empty(either.run(workspace))
    assert (await either.apply(either.run(workspace, Operation.DESTROY))).counts.destroy == 1
    assert await either.backend.is_empty(either.run(workspace))


async def test_every_step_can_be_repeated_by_a_new_backend(bench):
    run = bench.run(bench.workspace())
    for step in ("create", "await_plan", "confirm", "await_apply", "close"):
        await asyncio.gather(*(getattr(bench.new_backend(), step)(run) for _ in range(2)))
    await bench.new_backend().confirm(run)
    assert await bench.new_backend().stop(run, StopLevel.KILL) is ApplyStatus.APPLIED
    assert bench.take_calls() == ["init", "plan", "show", "apply"]
    assert run.log.count("Apply complete!") == 1


async def test_lines_arrive_while_the_apply_is_blocked(bench):
    run = await bench.start_gated()
    applying = asyncio.create_task(bench.backend.await_apply(run))
    await eventually(lambda: "(local-exec): waiting-now" in run.log)
    assert not applying.done()
    (run.workspace.spec.path / "go").touch()
    await applying


async def test_stray_text_is_passed_on_and_changes_nothing(bench, tofu):
    bench.use(tofu, before='[ "$1" = show ] || printf "plain \\377 words\\n"; echo "Error: bad CLI config" >&2')
    run = bench.run(bench.workspace())
    await bench.apply(run)
    levels = {line.text: line.level for line in run.lines}
    assert (levels["plain \ufffd words"], levels["Error: bad CLI config"]) == (logging.INFO, logging.ERROR)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ('variable "region" {}', 'No value for required variable.*"region"'),
        ('resource "terraform_data" "a" {', "^Unclosed configuration block.*main.tf line 1"),
        ('output "a" { value = var.nope }', "Reference to undeclared input variable"),
    ],
)
async def test_errors_in_the_configuration_are_not_retried(either, code, reason):
    with pytest.raises(RunEnded, match=reason) as failure:
        await either.plan(either.run(either.workspace(code, name="odd-name")))
    assert not failure.value.retryable
    assert "odd-name" not in failure.value.reason


async def test_an_unreachable_backend_or_provider_is_retried(bench, states):
    config = states.config()
    states.states["/app"] = b"not a state"
    for workspace in (bench.workspace(BACKEND, backend_config=config), bench.workspace(RANDOM, name="other")):
        with pytest.raises(RunEnded, match=r"state|provider") as failure:
            await bench.plan(bench.run(workspace))
        assert failure.value.retryable


async def test_a_retry_after_a_partial_apply_plans_again(bench):
    workspace = bench.workspace(GATED.replace("while [ ! -e go ]; do sleep 0.05; done", "test -e go"))
    first = bench.run(workspace)
    with pytest.raises(RunEnded, match=r"local-exec provisioner error.*exit status 1") as failure:
        await bench.apply(first)
    assert failure.value.retryable
    assert first.tainted == ["terraform_data.second"]
    await bench.backend.close(first)
    assert await bench.backend.stop(first, StopLevel.LOOK) is ApplyStatus.PARTLY_APPLIED
    (workspace.spec.path / "go").touch()
    [change] = (await bench.apply(bench.run(workspace, attempt=2))).changes
    assert (change.address, change.action, change.tainted) == ("terraform_data.second", Action.REPLACE, True)


@pytest.mark.parametrize("backend", ["", 'terraform {\n  backend "local" {}\n}\n'], ids=["implied", "explicit"])
async def test_named_workspaces_in_one_folder_keep_their_own_states(either, backend):
    def named(name):
        return either.workspace(backend + SIMPLE, name, "app", {"text": name}, workspace=name)

    await either.apply(either.run(named("eu")))
    await asyncio.gather(*(either.apply(either.run(workspace)) for workspace in [named("us"), named("ap")]))
    for name in ("eu", "us", "ap"):
        state = json.loads((either.root / "app/terraform.tfstate.d" / name / "terraform.tfstate").read_text())
        assert state["outputs"]["text"]["value"] == name


async def test_backend_settings_choose_the_state_and_a_change_to_them_is_noticed(either, states):
    for key in ("one", "two"):
        config = states.config(key) | {"username": "u", "password": "pa${ss}-%{word}"}
        run = either.run(either.workspace(BACKEND + SIMPLE, backend_config=config))
        assert (await either.apply(run)).counts.add == 1
    assert set(states.states) == {"/one", "/two"}
    assert not any("word" in line for line in either.command_lines)


def zipped_mirror(mirror, folder):
    """Archives are unpacked into the cache, as downloads are; an unpacked mirror is only linked."""
    providers = mirror.parent / "providers"
    for program in providers.glob("*/*/random/*/*/*"):
        *address, version, platform, name = program.relative_to(providers).parts
        (place := folder.joinpath(*address)).mkdir(parents=True)
        with zipfile.ZipFile(place / f"terraform-provider-random_{version}_{platform}.zip", "w") as archive:
            archive.write(program, name)
    (config := folder / "mirror.tfrc").write_text(mirror.read_text().replace(str(providers), str(folder)))
    return config


@pytest.mark.extended
@pytest.mark.parametrize("zipped", [False, True], ids=["unpacked", "zipped"])
async def test_eight_modules_share_a_cold_provider_cache(either, mirror, zipped, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(zipped_mirror(mirror, either.root / "zips") if zipped else mirror))
    monkeypatch.setenv("XDG_CACHE_HOME", str(either.root / "cache"))
    workspaces = [either.workspace(RANDOM, name=f"m{number}") for number in range(8)]
    plans = await asyncio.gather(*(either.plan(either.run(workspace)) for workspace in workspaces))
    assert [plan.counts.add for plan in plans] == [1] * 8
    assert await asyncio.gather(*(either.plan(either.run(workspace)) for workspace in workspaces[:2])) == plans[:2]
    assert len({package.resolve() for package in either.home.glob("data/*/providers/*/*/*/*/*")}) == 1


async def test_init_is_repeated_once_when_the_plan_asks_for_it(bench, with_providers):
    workspace = bench.workspace(RANDOM)
    await bench.plan(bench.run(workspace))
    for package in bench.home.glob("data/*/providers/*/*/*/*/*"):
        package.unlink()
    bench.take_calls()
    assert (await bench.apply(bench.run(workspace))).counts.add == 1
    assert bench.take_calls() == ["plan", "init", "plan", "show", "apply"]


async def test_drift_is_found_and_an_unapplied_edit_is_not_drift(bench, with_providers):
    code = 'resource "local_file" "a" {\n  filename = "a.txt"\n  content = "a"\n}\n'
    await bench.apply(bench.run(bench.workspace(code)))
    workspace = bench.workspace(code + SIMPLE)
    assert not (await bench.plan(bench.run(workspace, Operation.DRIFT))).has_changes
    (workspace.spec.path / "a.txt").write_text("edited")
    plan = await bench.plan(bench.run(workspace, Operation.DRIFT))
    assert [change.address for change in plan.changes] == ["local_file.a"]
    assert plan.changes == plan.drift


async def test_targets_and_replacements(bench):
    workspace = bench.workspace(SIMPLE + 'resource "terraform_data" "b" {}', parallelism=2, lock_timeout=1.5)
    assert (await bench.apply(bench.run(workspace, targets=("terraform_data.b",)))).counts.add == 1
    plan = await bench.plan(bench.run(workspace, replacements=("terraform_data.b",)))
    assert [change.address for change in plan.changes if change.deletes] == ["terraform_data.b"]


async def test_files_are_private_and_close_removes_them(bench):
    run = bench.run(bench.workspace(vars={"text": "a-private-value"}))
    await bench.apply(run)
    for path in (run.directory, *run.directory.rglob("*.tf*"), *bench.home.glob("data/*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    await bench.backend.close(run)
    assert not list(run.directory.rglob("*.tfplan"))
    assert not any(b"a-private-value" in path.read_bytes() for path in run.directory.rglob("*") if path.is_file())


async def test_a_directory_that_cannot_be_written_is_a_clear_error(bench):
    run = bench.run(bench.workspace())
    run.directory.parent.mkdir(parents=True)
    run.directory.write_text("in the way")
    with pytest.raises(RecordError, match="Cannot use the run's files"):
        await bench.backend.create(run)
    run.directory.unlink()


async def test_preflight_names_each_problem_and_starts_nothing(bench):
    workspace = bench.workspace(
        inputs={"txet": OutputRef("net", "id")}, var_files=(bench.root / "no.tfvars",), env={"TF_WORKSPACE": "x"}
    )
    backend = bench.new_backend(overrides=Overrides(var={"text": "fine", "nobodys": "x"}))
    problems = await backend.preflight([workspace], Options(operation=Operation.APPLY, no_wait=True))
    expected = ["--no-wait needs HCP", "no.tfvars does not exist", "Did you mean 'text'", "TF_WORKSPACE", "'nobodys'"]
    assert [part in problem for part, problem in zip(expected, problems, strict=True)] == [True] * 5
    assert bench.take_calls() == []


async def fingerprint(workspace, backend):
    return (await backend.sources(workspace)).digest(workspace.code_folder)


async def test_the_fingerprint_follows_files_and_settings(bench):
    (var_file := bench.root / "a.tfvars").write_text('text = "a"')
    workspace = bench.workspace(var_files=(var_file,))
    seen = [await fingerprint(workspace, bench.backend)]
    await bench.apply(bench.run(workspace))
    assert await fingerprint(workspace, bench.backend) == seen[0]
    seen.append(await fingerprint(dataclasses.replace(workspace, vars={"text": "b"}), bench.backend))
    seen.append(await fingerprint(workspace, bench.new_backend(overrides=Overrides(var={"text": "c"}))))
    var_file.write_text('text = "d"')
    seen.append(await fingerprint(workspace, bench.backend))
    (workspace.spec.path / "more.tf").write_text("locals {}")
    seen.append(await fingerprint(workspace, bench.backend))
    assert len(set(seen)) == 5


def test_importing_the_backend_loads_nothing_heavy():
    code = "import sys, planwave.local.backend; sys.exit(bool({'rattler', 'hcl2', 'prefect'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
