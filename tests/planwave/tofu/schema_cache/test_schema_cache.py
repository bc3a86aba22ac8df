"""With the real engines. The cache is forced on for providers that are too small to gain from it."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from benchmarks.schema_campaign import SMALL_PROVIDERS, Campaign, cache_for_any_provider
from planwave.errors import RunEnded
from planwave.fleet.sources.local_settings import local_spec
from planwave.fleet_file.load import load_fleet
from planwave.fleet_file.problems import Problems
from planwave.model.backend import StopLevel
from planwave.modules import provider_packages
from planwave.modules.provider_cache import read_lock_file
from planwave.modules.provider_packages import SMALLEST_PACKAGE, Package
from planwave.system.files import cache_folder
from planwave.system.process import Process
from planwave.tofu.operations import init
from planwave.tofu.schema_cache import commands, needs, schemas
from planwave.tofu.schema_cache.names import SCHEMA
from planwave.tofu.schema_cache.needs import is_allowed
from planwave.vocabulary import Operation
from tests.planwave.tofu.schema_cache.fake_provider import field
from tests.planwave.tofu.state_server import BACKEND
from tests.support.engines import RELEASES, engine_binary, mirror_config
from tests.support.marks import extended, first_then_extended
from tests.support.modules import fleet_file
from tests.support.units import LOCAL_STATES, dependency, rolled, terragrunt_binary, unit
from tests.support.waiting import eventually

PET = 'resource "random_pet" "a" {}\n'
FAKE = 'terraform {\n  required_providers {\n    fake = { source = "example.com/acme/fake" }\n  }\n}\n'
PROBE = FAKE + 'data "fake_probe" "a" {}\noutput "a" { value = data.fake_probe.a.seen }\n'
ALIASES = """
provider "fake" { region = "north" }
provider "fake" {
  alias  = "b"
  region = "south"
}
data "fake_probe" "b" { provider = fake.b }
output "b" { value = data.fake_probe.b.seen }
"""


def without_wrapper(bench, engine):
    bench.binary = engine
    bench.backend = bench.new_backend()
    return bench


@pytest.fixture
def cached(bench, tofu, with_providers, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with cache_for_any_provider():
        yield without_wrapper(bench, tofu)


@pytest.fixture(params=first_then_extended("tofu", "terraform"))
def either(request, cached):
    return without_wrapper(cached, request.getfixturevalue(request.param))


@pytest.fixture
def fake(either, tmp_path, monkeypatch):
    """Offers the fake provider, and returns its program."""
    platform = next(mirror_config().parent.glob("providers/*/*/*/*/*")).name
    program = tmp_path / "mirror/example.com/acme/fake/1.0.0" / platform / "terraform-provider-fake"
    program.parent.mkdir(parents=True)
    program.write_text(
        f"#!/bin/sh\nexec {shlex.join([sys.executable, str(Path(__file__).with_name('fake_provider.py'))])}\n"
    )
    program.chmod(0o755)
    mirror = f'provider_installation {{\n  filesystem_mirror {{ path = "{tmp_path}/mirror" }}\n}}\n'
    (tmp_path / "cli.tfrc").write_text(mirror)
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "cli.tfrc"))
    monkeypatch.setenv("TF_DISABLE_PLUGIN_TLS", "1")
    monkeypatch.setenv("FAKE_TOKEN", "shared")
    return program


def served(run):
    return sorted(path.parent.name for path in run.directory.glob("commands/*/sweep"))


def at_work(run):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(run.workspace.spec.path)]


async def test_each_alias_and_workspace_has_a_provider_of_its_own(either, fake):
    runs = [either.run(either.workspace(PROBE + ALIASES, name, env={"FAKE_TOKEN": name})) for name in ("one", "two")]
    for run, plan in zip(runs, await asyncio.gather(*map(either.plan, runs)), strict=True):
        assert served(run) == ["plan", "show"] and not at_work(run)
        for output, region in (("a", "north"), ("b", "south")):
            seen = json.loads(plan.outputs[output].after.value)
            assert len(seen["settings"]) == 1 and region in seen["settings"][0]
            assert (seen["cwd"], seen["env"]["FAKE_TOKEN"]) == (str(run.workspace.spec.path), run.workspace.name)
            assert not seen["env"].keys() & {"GRPC_VERBOSITY", "TF_REATTACH_PROVIDERS"}
        assert len({json.loads(plan.outputs[output].after.value)["pid"] for output in "ab"}) == 2
    assert len(list(cache_folder().glob("schemas/*.json"))) == 1


@pytest.mark.extended
async def test_the_provider_that_validates_also_plans(either, fake, tmp_path):
    (starts := tmp_path / "starts").mkdir()
    await either.plan(either.run(either.workspace(PROBE, env={"FAKE_STARTS": str(starts)})))
    assert len(list(starts.iterdir())) == 2  # the other gave the schema


async def test_a_plan_from_another_folder_has_its_providers_work_there(either, fake, tmp_path):
    workspace, plan_file = either.workspace(PROBE), tmp_path / "saved"
    async with either.backend.open(workspace) as target:
        await init(target)
        shadow = shutil.copytree(workspace.spec.path, tmp_path / "shadow")
        command = await target.start("plan", [f"-chdir={shadow}", "plan", f"-out={plan_file}"])
        assert (await command.follow()).code == 0 and (command.folder / "sweep").exists()
        shown = json.loads(await target.capture("show", ["show", "-json", str(plan_file)]))
    assert json.loads(shown["output_changes"]["a"]["after"])["cwd"] == str(shadow)


@pytest.mark.extended
async def test_a_schema_that_depends_on_a_variable_is_not_given_to_a_workspace_without_it(either, fake, monkeypatch):
    await either.plan(either.run(either.workspace(PROBE)))
    monkeypatch.delenv("FAKE_TOKEN")
    with pytest.raises(RunEnded, match=r"Missing required|Invalid provider configuration"):
        await either.plan(either.run(either.workspace(PROBE)))


async def test_a_crash_fails_the_plan_and_its_trace_is_logged(either, fake):
    run = either.run(either.workspace(PROBE, env={"FAKE_READ": "crash"}))
    with pytest.raises(RunEnded, match="Plugin did not respond"):
        await either.plan(run)
    assert served(run) == ["plan"]
    assert "panic: out of luck" in run.log and "The terraform-provider-fake plugin crashed!" in run.log


@pytest.mark.parametrize("how", ["interrupt", "kill the proxy", *extended(["kill the engine", "kill all"])])
async def test_no_provider_outlives_its_plan(either, fake, how):
    run = either.run(either.workspace(PROBE, env={"FAKE_READ": "wait", "GOGC": "77"}))
    await either.backend.create(run)
    await eventually((run.workspace.spec.path / "reading").exists)
    proxy = psutil.Process(int((run.directory / "commands/plan/claim").read_text().split()[0]))
    (engine,) = (each for each in proxy.children() if each.name() == either.binary.name)
    (reattached,) = json.loads(engine.environ()["TF_REATTACH_PROVIDERS"]).values()
    sockets = Path(reattached["Addr"]["String"]).parent
    assert sockets.stat().st_mode & 0o777 == 0o700 and engine.environ()["GOGC"] == "77"
    if how == "interrupt":
        await either.stopped(either.from_record(run), StopLevel.DISCARD, either.new_backend())
        assert (run.workspace.spec.path / "stopped").exists()
    elif how == "kill all":
        os.killpg(os.getsid(proxy.pid), signal.SIGKILL)
    else:
        (proxy if how == "kill the proxy" else engine).kill()
    with pytest.raises(RunEnded):
        await either.backend.await_plan(run)
    await eventually(lambda: not at_work(run), "the providers to end", timeout=30)
    assert how in ("kill the proxy", "kill all") or not sockets.exists()
    shutil.rmtree(sockets, ignore_errors=True)


async def test_what_a_data_source_leaves_running_is_there_for_the_apply(either, fake):
    await either.plan(run := either.run(either.workspace(PROBE, env={"FAKE_READ": "tunnel"})))
    left = {each.name(): each for each in at_work(run)}
    assert served(run) == ["plan", "show"] and list(left) == ["sleep"]
    left["sleep"].kill()


async def test_a_temporary_folder_is_not_read_as_a_url(either, fake):
    with tempfile.TemporaryDirectory(prefix="feature%2Fa #1?", dir="/tmp") as folder:
        await either.plan(run := either.run(either.workspace(PROBE, env={"TMPDIR": folder})))
    assert served(run) == ["plan", "show"]


async def test_a_changed_provider_is_refused_although_its_size_and_time_are_the_same(either, fake):
    workspace = either.workspace(PROBE)
    await either.plan(either.run(workspace))
    before = fake.stat()
    fake.write_text(fake.read_text().replace("exec ", "exec\t"))
    os.utime(fake, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(RunEnded, match="checksum"):
        await either.plan(run := either.run(workspace))
    assert not served(run)


async def test_a_provider_that_wants_to_be_asked_for_its_schema_is_left_to_the_engine(either, fake):
    assert (await either.plan(run := either.run(either.workspace(PROBE, env={"FAKE_IS_OLD": "1"})))).has_changes
    assert not served(run)


@pytest.mark.extended
@pytest.mark.parametrize("is_remote", [True, False])
async def test_a_type_that_only_the_state_has_is_destroyed_by_a_stock_apply(either, states, is_remote):
    backend, spec = (BACKEND, {"backend_config": states.config()}) if is_remote else ("", {"workspace": "blue"})
    await either.apply(either.run(either.workspace(backend + PET + 'resource "random_uuid" "b" {}', **spec)))
    plan = await either.apply(run := either.run(either.workspace(backend + PET, **spec)))
    assert [change.address for change in plan.changes] == ["random_uuid.b"]
    assert served(run) == ["plan", "show"]


@pytest.mark.extended
async def test_a_type_that_the_state_gains_before_the_plan_has_its_lock_costs_no_attempt(either, monkeypatch):
    await either.apply(either.run(either.workspace(PET + 'resource "random_uuid" "b" {}')))
    earlier, local_state = [b""], needs.local_state
    monkeypatch.setattr(needs, "local_state", lambda *where: earlier.pop() if earlier else local_state(*where))
    plan = await either.plan(run := either.run(either.workspace(PET)))
    assert [change.address for change in plan.changes] == ["random_uuid.b"]
    assert served(run) == ["plan", "plan-again", "show"]


@pytest.mark.extended
async def test_units_are_planned_with_the_cache_and_applied_without(cached, tofu, tmp_path, monkeypatch):
    ran, sweep = [], Process.sweep_afterwards
    monkeypatch.setattr(Process, "sweep_afterwards", lambda self: ran.append(self.folder.name) or sweep(self))
    live = tmp_path / "live"
    up = cached.workspace(PET + 'output "id" { value = random_pet.a.id }', "up").spec.path
    down = cached.workspace('variable "up" {}\nresource "random_pet" "a" { prefix = var.up }', "down").spec.path
    live.mkdir()
    (live / "root.hcl").write_text(LOCAL_STATES)
    unit(live / "up", up)
    unit(live / "down", down, dependency("up") + "inputs = { up = dependency.up.outputs.id }")
    entries = [{"terragrunt": "up"}, {"terragrunt": "down"}]
    fleet_file(live, entries, tofu={"binary": str(tofu)}, terragrunt={"binary": str(terragrunt_binary())})
    assert (await rolled(live)).outcomes == {"up": "applied", "down": "applied"}
    assert ran == ["plan", "show"] * 2
    (down / "main.tf").write_text('variable "up" {}\nresource "random_uuid" "b" {}')
    assert (await rolled(live, "plan")).outcomes == {"up": "no_changes", "down": "planned"}
    assert ran[4:] == ["plan", "plan", "show"]


@pytest.mark.parametrize("release", first_then_extended(*RELEASES))
async def test_a_fresh_clone_shares_the_verified_provider_and_keeps_its_lock(cached, release, monkeypatch):
    bench, hashed, h1 = without_wrapper(cached, engine_binary(release)), [], provider_packages._h1
    monkeypatch.setattr(provider_packages, "_h1", lambda top, names: hashed.append(top) or h1(top, names))
    first = bench.workspace(PET, "first")
    for _ in range(2):  # Terraform fills the provider cache only once there is a lock file
        shutil.rmtree(bench.home / "data", ignore_errors=True)
        async with bench.backend.open(first) as target:
            await init(target)
    second = bench.workspace(PET + 'resource "local_file" "a" {\n  filename = "a"\n  content = ""\n}', "second")
    shutil.copy(first.spec.path / ".terraform.lock.hcl", second.spec.path)
    assert (await bench.apply(run := bench.run(second))).counts.add == 2
    assert "hashicorp/local" in run.log and "hashicorp/random" not in run.log
    assert read_lock_file(first.spec.path).partition("provider")[2] in read_lock_file(second.spec.path)
    assert len(hashed) == len(set(hashed)) == 2 and served(run) == ["plan", "show"]


async def test_a_locked_version_that_the_code_rules_out_is_refused(either):
    await either.plan(either.run(either.workspace(PET)))
    required = 'terraform {\n  required_providers {\n    random = { version = "< 3.0" }\n  }\n}\n'
    with pytest.raises(RunEnded, match="does not match configured version constraint"):
        await either.plan(either.run(either.workspace(required + PET)))


@pytest.mark.parametrize(
    ("code", "allows"),
    [
        ('terraform {\n required_providers {\n aws = "~> 6.1"\n}\n}', True),
        ('terraform {\n required_providers {\n aws = "~> 5"\n}\n}', False),
        ('terraform {\n required_providers {\n a = { source = "HashiCorp/AWS", version = "5.0.0" }\n}\n}', False),
        ('terraform {\n required_providers {\n aws = { source = "acme/other", version = "1.0" }\n}\n}', True),
        ('terraform {\n required_providers {\n aws = ">= 6.0.0-beta1"\n}\n}', False),
        ('provider "aws" { version = "< 6" }', False),
        ("resource {", False),
    ],
)
def test_a_version_is_allowed_only_beyond_doubt(tmp_path, code, allows):
    (tmp_path / "main.tf").write_text(code + "\n")
    package = Package("example.com/hashicorp/aws", "6.46.0", "", tmp_path)
    assert is_allowed(package, [tmp_path], tofu_files=True) is allows


@pytest.mark.extended
@pytest.mark.parametrize("why", ["switched off", "small", "wrapper", "TF_LOG", "dev_overrides", "no room"])
async def test_the_stock_path_runs_with_no_word(cached, tofu, tmp_path, monkeypatch, why):
    workspace = cached.workspace(PET, env={"TF_LOG_PROVIDER": "error"} if why == "TF_LOG" else {})
    if why == "switched off":
        fleet_file(tmp_path, [{"path": "app"}], tofu={"schema_cache": False})
        fleet = load_fleet(tmp_path)
        workspace = replace(workspace, spec=local_spec(tmp_path / "app", fleet, 0, fleet.entries[0], Problems()))
    elif why == "small":
        provider_packages.SMALLEST_PACKAGE = SMALLEST_PACKAGE  # the fixture puts it back
    elif why == "wrapper":
        cached.use(tofu)
    elif why == "dev_overrides":
        (tmp_path / "cli.tfrc").write_text(mirror_config().read_text().replace("{\n", "{\n  dev_overrides {}\n", 1))
        monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "cli.tfrc"))
    elif why == "no room":
        cache_folder().mkdir(parents=True)
        (cache_folder() / "schemas").touch()
    assert (await cached.plan(run := cached.run(workspace, Operation.PLAN))).counts.add == 1
    assert not served(run) and "schema" not in run.log.replace(str(tmp_path), "")


@pytest.mark.extended
async def test_an_engine_that_a_data_source_runs_has_providers_of_its_own(either, fake, tmp_path, monkeypatch):
    both = f'{{\nfilesystem_mirror {{ path = "{mirror_config().parent}/providers" }}\n'
    (tmp_path / "cli.tfrc").write_text((tmp_path / "cli.tfrc").read_text().replace("{\n", both, 1))
    verified = commands.installed_packages
    monkeypatch.setattr(commands, "installed_packages", lambda *each: [p for p in verified(*each) if p.program == fake])
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "main.tf").write_text(PROBE)
    engine = f"FAKE_TOKEN=inner TF_DATA_DIR=.terraform {either.binary} -chdir={tmp_path}/inner"
    script = f"{engine} init >&2 && {engine} apply -auto-approve >&2 && {engine} output -raw a"
    arguments = json.dumps(["-c", f"{script} || true"])
    nested = f'data "local_command" "b" {{\ncommand = "sh"\narguments = {arguments}\n}}\n'
    workspace = either.workspace(PROBE + nested + 'output "b" { value = data.local_command.b.stdout }\n')

    plan = await either.plan(run := either.run(workspace))
    assert json.loads(plan.outputs["b"].after.value)["env"]["FAKE_TOKEN"] == "inner" and served(run) == ["show"]

    monkeypatch.setattr(commands, "_RUN_PROGRAMS", set())  # as for a provider that we do not know
    with pytest.raises(RunEnded, match="schema_cache: false"):
        await either.plan(either.run(workspace))


async def test_a_plan_that_runs_programs_hands_them_no_proxy(cached, monkeypatch):
    monkeypatch.setattr(commands, "_RUN_PROGRAMS", {"random_pet"})
    assert (await cached.plan(run := cached.run(cached.workspace(PET)))).counts.add == 1
    assert served(run) == ["show"]


async def test_a_damaged_schema_is_fetched_again(cached):
    await cached.plan(cached.run(workspace := cached.workspace(PET)))
    max(cache_folder().glob("schemas/*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    assert (await cached.plan(run := cached.run(workspace))).counts.add == 1
    assert served(run) == ["plan", "show"]


async def test_fetching_a_schema_removes_those_of_an_earlier_month(cached):
    (folder := cache_folder() / "schemas").mkdir(parents=True)
    for name, days in (("old", 31), ("recent", 29)):
        (folder / name).touch()
        os.utime(folder / name, (then := time.time() - days * 86400, then))
    await cached.plan(run := cached.run(cached.workspace(PET)))
    assert served(run) == ["plan", "show"] and (folder / "recent").exists() and not (folder / "old").exists()


def test_a_schema_is_kept_once_in_whatever_order_a_provider_lists_it():
    entries = [field(number, field(1, name) + field(2, b"x")) for number in (2, 3, 7) for name in (b"a", b"b")]
    assert schemas.in_order(SCHEMA, b"".join(reversed(entries))) == b"".join(entries)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(8))
async def test_a_seed_of_the_campaign(cached, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror_config(SMALL_PROVIDERS)))
    assert await Campaign(tmp_path).try_seed(seed) is None
