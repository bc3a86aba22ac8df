"""Units in real rollouts: what Terragrunt adds to a run, and what planwave keeps for itself."""

import asyncio
import json
import subprocess

import pytest

from flows.cli.journal import release
from tests.planwave.tofu.state_server import state_server
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.units import FleetRollout, by_hand, dependency, hook, rolled, unit
from tests.support.waiting import eventually

BASE, READER = "../../modules//base", "../../modules//reader"
READS_NET = dependency("net") + "inputs = { up = dependency.net.outputs.id }"


def lines(path):
    return path.read_text().split() if path.exists() else []


def output(fleet, name, key):
    return json.loads((fleet / "states" / f"{name}.tfstate").read_text())["outputs"][key]["value"]


@pytest.mark.extended
async def test_an_unchanged_unit_takes_one_process_and_changed_knows_its_files(fleet, live, calls):
    (live / "size.txt").write_text("1")
    (live / "shared.hcl").write_text('locals { name = "a" }')
    unit(live / "net", BASE)
    mixed = 'inputs = merge({ up = file("../size.txt") }, { other = dependency.net.outputs.tags })'
    unit(live / "app", READER, dependency("net") + mixed)
    unit(live / "db", READER, 'inputs = { up = read_terragrunt_config("../shared.hcl").locals.name }')
    await rolled(fleet)
    calls()

    assert set((await rolled(fleet)).outcomes.values()) == {"no_changes"}
    assert calls() == ["find live", "render live", "render live", "run app", "run db", "run net"]
    assert (await rolled(fleet, changed=True)).outcomes == {}

    for file, text, expected in (
        (live / "size.txt", "2", {"live/app"}),
        (live / "shared.hcl", 'locals { name = "b" }', {"live/db"}),
        (fleet / "modules" / "reader" / "template.txt", "new", {"live/app", "live/db"}),
        (live / "root.hcl", (live / "root.hcl").read_text() + "\n", {"live/net", "live/app", "live/db"}),
    ):
        before = file.read_text() if file.exists() else None
        file.write_text(text)
        assert set((await rolled(fleet, "plan", changed=True)).outcomes) == expected
        file.unlink() if before is None else file.write_text(before)


@pytest.mark.extended
async def test_a_remote_source_with_generated_code_hooks_arguments_and_a_provider(fleet, live, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    repository = fleet.parent / "repository"
    module(repository / "app", inputs=["size"], extra='resource "random_pet" "name" {}')
    for arguments in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm one", "tag v1.0.0"):
        subprocess.run(["git", *arguments.split()], cwd=repository, check=True)
    (live / "root.hcl").write_text("")
    (live / "sizes.tfvars").write_text("size = 3")
    extra = (
        'extra_arguments "files" {\ncommands = ["plan", "apply"]\n'
        'required_var_files = ["${get_terragrunt_dir()}/../sizes.tfvars"]\n}\n'
        'extra_arguments "out" {\ncommands = ["plan"]\narguments = ["-out", "own.tfplan"]\n}\n'
    )
    hooks = hook("before", ["apply"], "echo before-apply") + hook(
        "after", ["plan"], "test -s own.tfplan && echo saw-plan"
    )
    contents = json.dumps('output "size" { value = var.size }')
    generate = f'generate "size" {{\npath = "size.tf"\nif_exists = "overwrite"\ncontents = {contents}\n}}'
    body = f"{generate}\ninputs = {{ size = 1 }}"
    app = unit(live / "app", f"git::file://{repository}//app?ref=v1.0.0", body, terraform=extra + hooks)

    done = await rolled(fleet)

    assert done.outcomes == {"live/app": "applied"}, done.log("live/app")
    log = done.log("live/app")
    assert log.index("saw-plan") < log.index("before-apply") < log.index("Apply complete")
    assert done.rows["live/app"].state.startswith(f"local:{app}/.terragrunt-cache/")
    assert by_hand(app, "--", "output", "-raw", "size").stdout.strip() == "3"
    assert by_hand(app, "--", "plan", "-detailed-exitcode").returncode == 0
    assert (await rolled(fleet, changed=True)).outcomes == {}
    assert (await rolled(fleet, "drift")).outcomes == {"live/app": "no_changes"}


async def test_modules_and_units_feed_each_other(fleet, live):
    def reading(state):
        config = f'backend = "local"\nconfig = {{ path = "{state}" }}'
        got = 'output "got" { value = data.terraform_remote_state.up.outputs.id }'
        return f'data "terraform_remote_state" "up" {{\n{config}\n}}\n{got}'

    module(fleet / "first")
    module(fleet / "modules" / "base", extra=reading(fleet / "first" / "terraform.tfstate"))
    unit(live / "net", BASE)
    module(fleet / "middle", value="middle", extra=reading(fleet / "states" / "net.tfstate"))
    unit(live / "app", READER, 'inputs = { up = "overridden" }')
    module(fleet / "last", inputs=["up"], extra='output "got" { value = var.up }')
    entries = [
        {"path": "last", "inputs": {"up": "live/app.got"}},
        {"terragrunt": "live/app", "inputs": {"up": "middle.id"}},
        *("middle", {"terragrunt": "live/net"}, "first"),
    ]
    fleet_file(fleet, entries)

    done = await rolled(fleet)

    assert list(done.outcomes.items()) == [
        (name, "applied") for name in ("first", "live/net", "middle", "live/app", "last")
    ]
    values = {
        name: json.loads((fleet / name / "terraform.tfstate").read_text())["outputs"]
        for name in ("first", "middle", "last")
    }
    assert output(fleet, "net", "got") == values["first"]["id"]["value"]
    assert values["middle"]["got"]["value"] == output(fleet, "net", "id")
    assert values["last"]["got"]["value"] == values["middle"]["id"]["value"]


async def test_sensitive_outputs_and_inputs_are_masked_wherever_they_are_printed(fleet, live):
    secrets = ("from-upstream-1234", "from-inputs-5678")
    module(fleet / "modules" / "base", extra=f'output "key" {{\nvalue = "{secrets[0]}"\nsensitive = true\n}}')
    echo = "echo seen $TF_VAR_up $TF_VAR_word"
    module(fleet / "modules" / "reader", inputs=["up"], run=echo, extra='variable "word" { sensitive = true }')
    assert by_hand(unit(live / "net", BASE), "--", "apply", "-auto-approve").returncode == 0
    inputs = f'inputs = merge({{ word = "{secrets[1]}" }}, {{ up = dependency.net.outputs.key }})'
    unit(live / "app", READER, dependency("net") + inputs, terraform=hook("before", ["init", "plan", "apply"], echo))
    fleet_file(fleet, [{"terragrunt": "live/app"}])

    done = await rolled(fleet)

    assert done.outcomes == {"live/app": "applied"}
    assert done.log("live/app").count("seen (sensitive) (sensitive)") >= 4
    kept = b"".join(path.read_bytes() for path in (fleet / ".planwave").rglob("*") if path.is_file())
    assert not any(secret.encode() in kept for secret in secrets)


@pytest.mark.extended
async def test_terragrunt_can_neither_hide_nor_repeat_a_failure(fleet, live):
    applies = fleet / "applies"
    module(fleet / "modules" / "failing", run=f"echo ran >> {applies}; false")
    retry = 'retry "all" {\nretryable_errors = [".*"]\nmax_attempts = 3\nsleep_interval_sec = 0\n}'
    errors = f'errors {{\nignore "all" {{ ignorable_errors = [".*"] }}\n{retry}\n}}'
    unit(live / "ignoring", "../../modules//failing", errors)
    unit(live / "before", BASE, terraform=hook("before", ["apply"], "exit 3"))
    unit(live / "after", BASE, terraform=hook("after", ["apply"], "exit 3"))
    unit(live / "checked", BASE, terraform=hook("after", ["plan"], "exit 3"))
    unit(live / "not-run", BASE, 'exclude {\nif = true\nno_run = true\nactions = ["plan"]\n}')

    done = await rolled(fleet)

    assert set(done.outcomes.values()) == {"failed"} and len(done.outcomes) == 5
    assert lines(applies) == ["ran"]
    assert "The apply succeeded, but" in done.rows["live/after"].reason
    assert "exclude" in done.rows["live/not-run"].reason
    assert {path.stem for path in (fleet / "states").glob("*.tfstate")} == {"ignoring", "after"}


@pytest.mark.extended
async def test_prevent_destroy_and_the_shell_cannot_be_got_round(fleet, live, monkeypatch):
    unit(live / "net", BASE, "prevent_destroy = true")
    monkeypatch.setenv("TG_ALL", "true")
    assert (await rolled(fleet)).outcomes == {"live/net": "applied"}

    refused = await rolled(fleet, "destroy")

    assert refused.outcomes == {"live/net": "failed"} and "prevent_destroy" in refused.rows["live/net"].reason


@pytest.mark.extended
async def test_a_destroy_runs_the_hooks_for_destroy_and_not_those_for_apply(fleet, live):
    guard = hook("before", ["destroy"], f"echo destroy >> {fleet}/hooks; test -e {fleet}/backup")
    unit(live / "net", BASE, terraform=guard + hook("after", ["apply"], f"echo apply >> {fleet}/hooks"))
    await rolled(fleet)

    assert (await rolled(fleet, "destroy")).outcomes == {"live/net": "failed"}
    assert output(fleet, "net", "id")
    (fleet / "backup").touch()
    assert (await rolled(fleet, "destroy")).outcomes == {"live/net": "applied"}

    assert lines(fleet / "hooks") == ["apply", "destroy", "destroy"]
    assert json.loads((fleet / "states" / "net.tfstate").read_text())["resources"] == []


@pytest.mark.extended
@pytest.mark.parametrize("where", ["engine", "hook"])
async def test_a_cancel_sends_one_interrupt_to_what_is_running(fleet, live, where):
    wait, after = blocked_until(fleet / "gate", say="now-$((1+1))"), fleet / "after"
    module(fleet / "modules" / "base", run=wait if where == "engine" else None)
    hooks = hook("after", ["apply"], f"echo ran > {after}", "run_on_error = true")
    unit(live / "net", BASE, terraform=hooks if where == "engine" else hook("before", ["apply"], wait))
    rollout = FleetRollout(fleet)
    running = asyncio.create_task(rollout.run())
    await eventually(lambda: "now-2" in rollout.log("live/net"), "a live log line")

    rollout.hooks.stop.cancel("asked")
    await running

    assert rollout.outcomes == {"live/net": "cancelled"}
    log = rollout.log("live/net")
    assert log.count("Interrupted ") == 1 and "Two interrupts" not in log
    if where == "engine":
        assert "Interrupt received" in log and lines(after) == ["ran"]
        assert "tainted" in (fleet / "states" / "net.tfstate").read_text()
    else:
        assert not (fleet / "states" / "net.tfstate").exists()


@pytest.mark.extended
async def test_an_errored_state_in_the_cache_blocks_the_unit_until_it_is_pushed_and_released(fleet, live):
    with state_server() as server:
        generate = '{ path = "backend.tf", if_exists = "overwrite" }'
        (live / "root.hcl").write_text(
            f'remote_state {{\nbackend = "http"\ngenerate = {generate}\nconfig = {json.dumps(server.config())}\n}}'
        )
        net = unit(live / "net", BASE)
        server.refuses_writes = True
        failed = await rolled(fleet)
        server.refuses_writes = False
        (errored,) = net.glob(".terragrunt-cache/**/errored.tfstate")
        assert failed.outcomes == {"live/net": "failed"} and str(errored) in failed.rows["live/net"].reason

        blocked = await rolled(fleet)
        assert blocked.outcomes == {"live/net": "failed"} and str(errored) in blocked.rows["live/net"].reason
        command = failed.rows["live/net"].reason.partition("push it: ")[2].partition(". Then")[0]
        subprocess.run(command, shell=True, check=True)
        await asyncio.to_thread(release, "live/net", fleet, as_json=False)

        assert not errored.exists()
        assert (await rolled(fleet)).outcomes == {"live/net": "no_changes"}


@pytest.mark.extended
async def test_a_state_that_has_moved_is_never_applied_to_unasked(fleet, live, mirror, monkeypatch):
    """With a provider in place Terragrunt does not initialise again, and would go on with the former state."""
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    module(fleet / "modules" / "base", extra='terraform {\nbackend "local" {}\n}\nresource "random_pet" "name" {}')
    config = 'remote_state {\nbackend = "local"\nconfig = { path = "%s/states/${get_env("STAGE")}.tfstate" }\n}'
    (live / "root.hcl").write_text(config % fleet)
    net = unit(live / "net", BASE)
    monkeypatch.setenv("STAGE", "dev")
    assert (await rolled(fleet)).outcomes == {"live/net": "applied"}

    monkeypatch.setenv("STAGE", "prod")
    stale = await rolled(fleet)
    assert stale.outcomes == {"live/net": "failed"} and "-reconfigure" in stale.rows["live/net"].reason

    assert by_hand(net, "--", "init", "-reconfigure").returncode == 0
    assert (await rolled(fleet)).outcomes == {"live/net": "held"}


@pytest.mark.extended
async def test_an_init_that_terragrunt_does_not_see_to_be_due_is_made(fleet, live, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    module(fleet / "modules" / "base", extra='resource "random_pet" "name" {}')
    unit(live / "net", BASE)
    await rolled(fleet)
    resource = json.dumps('resource "local_file" "made" {\nfilename = "made"\ncontent = ""\n}')
    with (live / "root.hcl").open("a") as file:
        file.write(f'generate "more" {{\npath = "more.tf"\nif_exists = "overwrite"\ncontents = {resource}\n}}')

    done = await rolled(fleet)

    assert done.outcomes == {"live/net": "applied"} and "Inconsistent dependency lock file" in done.log("live/net")


async def test_upgrade_has_terragrunt_initialise_anew(fleet, live):
    execute = 'concat(["echo", "saw"], get_terraform_cli_args())'
    unit(live / "net", BASE, terraform=f'before_hook "say" {{\ncommands = ["init"]\nexecute = {execute}\n}}\n')

    done = await rolled(fleet, "plan", upgrade=True)

    assert done.outcomes == {"live/net": "planned"} and "saw init -upgrade" in done.log("live/net")
