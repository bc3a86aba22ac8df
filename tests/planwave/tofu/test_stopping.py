"""Interrupts, kills, crashes and the safety of the state, with real processes and signals."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.states.errored_state import set_aside_errored_state
from planwave.vocabulary import Outcome
from tests.planwave.tofu.bench import GATED, SIMPLE
from tests.planwave.tofu.state_server import BACKEND
from tests.support.waiting import eventually

# Plans and confirms, and is killed just before or just after the apply's supervisor is spawned.
CRASHING = """
import asyncio, os, signal, sys
from pathlib import Path
from planwave.specs.backend_settings import EngineSettings
from planwave.local.backend import LocalBackend
from planwave.workspace import TofuSpec, Workspace
from tests.support.runs import MemoryRun

home, binary, module, directory, when = sys.argv[1:]
signal.signal(signal.SIGINT, signal.SIG_IGN)
real_spawn = os.posix_spawn

def spawn(*arguments, **options):
    if when == "after":
        real_spawn(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    backend = LocalBackend(Path(home), EngineSettings(binary=binary))
    run = MemoryRun(Workspace("app", "tofu", "state of app", TofuSpec(Path(module))), Path(directory))
    await backend.create(run)
    await backend.await_plan(run)
    os.posix_spawn = spawn
    await backend.confirm(run)

asyncio.run(main())
"""


def crash(bench, run, when):
    arguments = [bench.home, bench.binary, run.workspace.spec.path, run.directory, when]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", CRASHING, *arguments], env=env).returncode == -signal.SIGKILL


def pids(run):
    engine, supervisor = map(int, (run.directory / "commands/apply/claim").read_text().split())
    return engine, supervisor


def live_members(session):
    def is_member(process):
        try:
            return os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
        except (OSError, psutil.Error):
            return False

    return list(filter(is_member, psutil.process_iter()))


async def test_one_interrupt_saves_the_state_and_releases_the_lock(either, states):
    run = await either.start_gated(either.workspace(BACKEND + GATED, backend_config=states.config()))
    assert await either.backend.stop(run, StopLevel.DISCARD) is ApplyStatus.APPLYING
    assert states.lock
    strangers = [either.stopped(either.from_record(run), StopLevel.INTERRUPT, either.new_backend()) for _ in range(3)]
    assert set(await asyncio.gather(either.stopped(run, StopLevel.INTERRUPT), *strangers)) == {
        ApplyStatus.PARTLY_APPLIED
    }
    assert "Interrupt received" in run.log
    assert "Two interrupts" not in run.log
    assert states.lock is None
    assert {resource["name"] for resource in json.loads(states.states["/app"])["resources"]} == {"first", "second"}
    assert run.tainted == ["terraform_data.second"]
    with pytest.raises(RunEnded, match="interrupted") as failure:
        await either.backend.await_apply(run)
    assert (failure.value.outcome, failure.value.retryable) == (Outcome.CANCELLED, False)
    await eventually(lambda: not live_members(pids(run)[1]), "the provisioner's children to be swept")


async def test_the_interrupt_reaches_an_engine_beneath_a_wrapper_script(bench):
    bench.binary.write_text(bench.binary.read_text().replace("exec ", "") + "exit $?\n")
    assert await bench.stopped(await bench.start_gated(), StopLevel.INTERRUPT) is ApplyStatus.PARTLY_APPLIED


async def test_an_apply_that_is_interrupted_at_once_is_not_unknown(bench):
    run = bench.run(bench.workspace(GATED))
    await bench.plan(run)
    await bench.backend.confirm(run)
    assert await bench.stopped(run, StopLevel.INTERRUPT) in (ApplyStatus.NOT_APPLIED, ApplyStatus.PARTLY_APPLIED)


async def test_a_discarded_plan_can_never_be_applied(bench):
    run = bench.run(bench.workspace())
    assert await bench.backend.stop(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    await bench.plan(run)
    assert await bench.backend.stop(run, StopLevel.LOOK) is ApplyStatus.UNCONFIRMED
    assert await bench.new_backend().stop(bench.from_record(run), StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    with pytest.raises(RunEnded, match="discarded"):
        await bench.backend.confirm(run)
    assert "apply" not in bench.take_calls()


@pytest.mark.parametrize("step", ["init", "plan", "show"])
async def test_stop_finds_what_a_cancelled_step_started(bench, tofu, step):
    bench.use(tofu, before=f'[ "$1" = {step} ] && exec sleep 600')
    run = bench.run(bench.workspace())
    planning = asyncio.create_task(bench.plan(run))
    await eventually(lambda: any(line.startswith(step) for line in bench.command_lines))
    planning.cancel()
    assert await bench.backend.stop(run, StopLevel.LOOK) is ApplyStatus.UNCONFIRMED
    assert (
        await bench.stopped(bench.from_record(run), StopLevel.DISCARD, bench.new_backend()) is ApplyStatus.NOT_APPLIED
    )


async def test_only_kill_ends_an_apply_that_ignores_the_interrupt(bench, tofu):
    bench.use(tofu, before='[ "$1" = apply ] && trap "" INT && touch applies && exec sleep 600')
    run = await bench.start_gated()
    for _ in range(3):
        assert await bench.backend.stop(run, StopLevel.INTERRUPT) is ApplyStatus.APPLYING
    assert await bench.stopped(run, StopLevel.KILL) is ApplyStatus.UNKNOWN
    await eventually(lambda: not live_members(pids(run)[1]))


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_crash_around_the_spawn_leads_to_exactly_one_apply(bench, when):
    run = bench.run(bench.workspace(GATED))
    crash(bench, run, when)
    await bench.plan(run)
    await bench.backend.confirm(run)
    (run.workspace.spec.path / "go").touch()
    await bench.backend.await_apply(run)
    assert (run.workspace.spec.path / "applies").read_text() == "ran\n"
    assert bench.take_calls() == ["init", "plan", "show", "apply"]


async def test_the_interrupt_works_although_planwave_was_started_ignoring_it(bench, tofu):
    bench.use(tofu, before='[ "$1" = apply ] && touch applies && exec sleep 600')
    run = bench.run(bench.workspace())
    crash(bench, run, "after")
    await eventually((run.workspace.spec.path / "applies").exists)
    assert await bench.stopped(run, StopLevel.INTERRUPT) is ApplyStatus.NOT_APPLIED


@pytest.mark.parametrize("victims", ["engine", "group"])
async def test_a_killed_apply_is_unknown_and_never_started_again(bench, victims):
    run = await bench.start_gated()
    engine, supervisor = pids(run)
    os.kill(engine if victims == "engine" else -supervisor, signal.SIGKILL)
    with pytest.raises(RunEnded, match="planwave release") as failure:
        await bench.backend.await_apply(run)
    (run.workspace.spec.path / "go").touch()
    assert (failure.value.outcome, failure.value.retryable) == (Outcome.UNKNOWN, False)
    await bench.new_backend().confirm(run)
    assert await bench.backend.stop(run, StopLevel.LOOK) is ApplyStatus.UNKNOWN
    assert bench.take_calls().count("apply") == 1


async def test_an_engine_that_outlives_its_supervisor_is_still_applying(bench):
    run = await bench.start_gated()
    supervisor = pids(run)[1]
    os.kill(supervisor, signal.SIGKILL)
    await eventually(lambda: not psutil.pid_exists(supervisor))
    assert await bench.backend.stop(run, StopLevel.LOOK) is ApplyStatus.APPLYING
    (run.workspace.spec.path / "go").touch()
    assert await bench.stopped(run, StopLevel.LOOK) is ApplyStatus.UNKNOWN


async def test_a_reused_pid_is_neither_alive_nor_signalled(bench):
    run = await bench.start_gated()
    os.killpg(pids(run)[1], signal.SIGKILL)
    await bench.stopped(run, StopLevel.LOOK)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        claim = run.directory / "commands/apply/claim"
        claim.write_text(f"{stranger.pid} {stranger.pid}\n")
        os.utime(claim, (0, claim.stat().st_mtime - 3600))
        assert await bench.backend.stop(run, StopLevel.KILL) is ApplyStatus.UNKNOWN
    assert stranger.returncode == 0


async def test_an_apply_on_another_host_is_followed_but_never_signalled(bench):
    run = await bench.start_gated()
    (run.directory / "commands/apply/host").write_text("another host")
    for _ in range(2):
        assert await bench.backend.stop(run, StopLevel.KILL) is ApplyStatus.APPLYING
    assert run.log.count("another machine") == 1
    (run.workspace.spec.path / "go").touch()
    assert await bench.stopped(run, StopLevel.KILL) is ApplyStatus.APPLIED


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")  # noqa: PTH110
@pytest.mark.parametrize(("command", "apply_status"), [("true", ApplyStatus.APPLIED), ("false", ApplyStatus.UNKNOWN)])
async def test_output_lost_to_a_full_disk_gives_no_false_outcome(bench, tofu, command, apply_status):
    bench.use(tofu, before='[ "$1" = apply ] && exec >/dev/full 2>&1')
    code = f'resource "terraform_data" "a" {{\n  provisioner "local-exec" {{ command = "{command}" }}\n}}'
    run = bench.run(bench.workspace(code))
    await bench.plan(run)
    await bench.backend.confirm(run)
    assert await bench.stopped(run, StopLevel.LOOK) is apply_status


async def test_a_held_lock_names_its_holder_and_a_command_that_unlocks_it(bench, states):
    states.lock = json.dumps({"ID": "lock-1", "Who": "ci@runner", "Created": "2026-01-01T10:00:00Z"}).encode()
    run = bench.run(bench.workspace(BACKEND + SIMPLE, backend_config=states.config()))
    with pytest.raises(RunEnded, match=r"held by ci@runner since 2026-01-01.*force-unlock lock-1") as failure:
        await bench.plan(run)
    command = failure.value.reason.partition("unlock with: ")[2]
    subprocess.run(command, shell=True, input=b"yes\n", check=True, capture_output=True)
    assert states.lock is None


async def test_an_errored_state_is_kept_and_blocks_its_folder(either, states):
    workspace = either.workspace(BACKEND + SIMPLE, backend_config=states.config())
    errored = workspace.spec.path / "errored.tfstate"
    await either.plan(sibling := either.run(workspace))
    states.refuses_writes = True
    run = either.run(workspace)
    with pytest.raises(RunEnded, match=f"{errored}.*state push") as failure:
        await either.apply(run)
    assert not failure.value.retryable
    await either.backend.close(run)
    assert await either.new_backend().stop(either.from_record(run), StopLevel.LOOK) is ApplyStatus.STATE_UNSAVED
    saved = errored.read_bytes()
    assert (run.directory / "errored.tfstate").read_bytes() == saved

    states.refuses_writes = False
    for step in (either.backend.confirm(sibling), either.plan(either.run(workspace))):
        with pytest.raises(RunEnded, match="state push"):
            await step
    command = failure.value.reason.partition("push it: ")[2].partition(". Then")[0]
    subprocess.run(command, shell=True, check=True, capture_output=True)
    assert set_aside_errored_state(workspace.spec.path).read_bytes() == saved
    assert set_aside_errored_state(workspace.spec.path) is None
    assert not (await either.plan(either.run(workspace))).has_changes
