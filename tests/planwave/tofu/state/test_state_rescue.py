"""States that the backend refuses. tests/recovery/test_full_disk.py has those that the disk refuses."""

import pytest

from planwave.engine_output.engine_log import EngineLog, LineSplitter
from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.states.errored_state import set_aside_errored_state
from tests.planwave.tofu.bench import GATED, SIMPLE
from tests.planwave.tofu.state_server import BACKEND
from tests.support.samples.unsaved_states import push
from tests.support.waiting import eventually

DUMP = b'{"@level":"info","@message":"Emergency state dump","@module":"tofu.ui","state":{"p":"%s"},"type":"log"}'


async def test_two_workspaces_in_one_folder_each_keep_their_own_state(either, states):
    code = BACKEND + 'variable "me" {}' + GATED.replace("-e go", "-e go-${var.me}").replace("applies", "${var.me}")
    runs = {}
    for name in "ab":
        config = {"address": states.config(name)["address"], "retry_max": 0}
        runs[name] = either.run(either.workspace(code, name, "shared", {"me": name}, backend_config=config))
        await either.plan(runs[name])
        await either.backend.confirm(runs[name])
        await eventually((either.root / "shared" / name).exists, "the provisioner")
    states.refuses_writes = True
    for name, run in runs.items():  # nobody looks until both are over
        (either.root / "shared" / f"go-{name}").touch()
        await eventually((run.directory / "commands/apply/exit-1").exists, "the end of the apply")

    states.refuses_writes = False
    ends = [await either.backend.stop(run, StopLevel.LOOK) for run in runs.values()]
    assert ends == [ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED]  # the folder's file is b's
    for run in runs.values():
        with pytest.raises(RunEnded) as failure:
            await either.backend.await_apply(run)
        await either.backend.close(run)
        push(failure.value.reason)
    set_aside_errored_state(either.root / "shared")
    assert states.states["/a"] != states.states["/b"]
    assert [(await either.plan(either.run(run.workspace))).has_changes for run in runs.values()] == [False, False]


async def test_a_state_of_another_lineage_is_not_taken_for_this_applys(bench, states):
    workspace = bench.workspace(BACKEND + SIMPLE, backend_config=states.config())
    await bench.apply(bench.run(workspace))
    states.refuses_writes = True
    stranger = """echo '{"version": 4, "lineage": "other"}' > errored.tfstate"""
    bench.binary.write_text(bench.binary.read_text().replace("exec ", "") + f"S=$?; [ $S = 1 ] && {stranger}; exit $S")
    with pytest.raises(RunEnded, match="no whole copy was found"):
        await bench.apply(bench.run(workspace, text_vars={"text": "changed"}))


async def test_a_later_state_is_rescued_and_can_be_pushed(either, states):
    workspace = either.workspace(BACKEND + SIMPLE, backend_config=states.config())
    await either.apply(either.run(workspace))
    states.refuses_writes = True
    with pytest.raises(RunEnded, match="A whole copy") as failure:
        await either.apply(either.run(workspace, text_vars={"text": "changed"}))
    states.refuses_writes = False
    push(failure.value.reason)
    assert b"changed" in states.states["/app"]


@pytest.mark.parametrize("content", ["", '{"version": 4, "resources": [{'])
async def test_an_incomplete_errored_state_blocks_and_is_not_offered(bench, content):
    workspace = bench.workspace()
    (workspace.spec.path / "errored.tfstate").write_text(content)
    with pytest.raises(RunEnded, match="empty or incomplete") as failure:
        await bench.plan(bench.run(workspace))
    assert "state push" not in failure.value.reason
    assert set_aside_errored_state(workspace.spec.path).suffix == ".incomplete"


@pytest.mark.parametrize("chunk", [1, 64, 10_000])
@pytest.mark.parametrize("output", [DUMP % b"Zq7" + b"\n", (DUMP % b"Zq7")[:-9], DUMP % (b"Zq7" * 200) + b"\n"])
def test_a_printed_state_is_never_logged_whole_torn_or_too_long(output, chunk):
    splitter = LineSplitter(longest=200)
    lines = [line for at in range(0, len(output), chunk) for line in splitter.feed(output[at : at + chunk])]
    [logged] = EngineLog().read(lines + splitter.flush())
    assert logged.text.startswith("The engine printed a state")
