"""The five operations on their own, as functions and as tasks, and the block."""

import asyncio

import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from pydantic import SecretStr

from blocks.opentofu import OpenTofu
from planwave.errors import RunEnded
from planwave.options import Overrides
from planwave.tofu import operations
from planwave.vocabulary import Output
from tasks import opentofu as tasks
from tests.planwave.tofu.bench import GATED
from tests.support.waiting import eventually

STEPS = ("parse", "init", "plan", "apply", "graph")
LINKED = """
resource "terraform_data" "a" {}
resource "terraform_data" "alone" {}
locals { id = terraform_data.a.id }
module "child" {
  source = "./child"
  id     = local.id
}
resource "terraform_data" "c" { input = module.child.id }
"""
CHILD = """
variable "id" {}
resource "terraform_data" "b" { input = var.id }
output "id" { value = terraform_data.b.id }
"""


async def test_each_operation_has_its_own_result_log_and_timing(bench):
    workspace = bench.workspace()
    logs = {name: [] for name in ("parse", "init", "plan", "apply")}
    assert list((await operations.parse(workspace.spec.path, logs["parse"].extend)).variables) == ["text"]
    async with bench.backend.open(workspace) as target:
        with pytest.raises(RunEnded, match="no saved plan"):
            await operations.apply(target, logs["apply"].extend)
        assert (await operations.init(target, logs["init"].extend)).ran
        assert not (await operations.init(target)).ran
        planned = await operations.plan(target, logs["plan"].extend)
        assert (await operations.graph(target, from_plan=True)).nodes == ("terraform_data.a",)
        applied = await operations.apply(target, logs["apply"].extend)
    assert (planned.plan.counts.add, applied.counts.add, applied.outputs) == (1, 1, {"text": Output("hello")})
    assert min(planned.seconds, applied.seconds, applied.resource_seconds["terraform_data.a"]) > 0
    words = {"parse": "Found 1", "init": "initialized", "plan": "Plan: 1 to add", "apply": "Apply complete"}
    for name, lines in logs.items():
        assert [other for other, word in words.items() if any(word in line.text for line in lines)] == [name]
    assert not list((bench.home / "scratch").iterdir())


async def test_leaving_a_target_interrupts_its_apply_and_waits(bench):
    workspace = bench.workspace(GATED)

    async def work():
        async with bench.backend.open(workspace) as target:
            await operations.init(target)
            await operations.plan(target)
            await operations.apply(target)

    working = asyncio.create_task(work())
    await eventually((workspace.spec.path / "applies").exists)
    working.cancel()
    await asyncio.wait([working])
    assert '"tainted"' in (workspace.spec.path / "terraform.tfstate").read_text()


async def test_the_graph_joins_resources_and_is_drawn_once(either):
    workspace = either.workspace(LINKED)
    (workspace.spec.path / "child").mkdir()
    (workspace.spec.path / "child/main.tf").write_text(CHILD)
    graph = await either.backend.resource_graph(workspace)
    a, b, c = "terraform_data.a", "module.child.terraform_data.b", "terraform_data.c"
    assert set(graph.nodes) == {a, b, c, "terraform_data.alone"}
    assert set(graph.edges) == {(b, a), (c, b)}
    assert await either.new_backend().resource_graph(workspace) == graph
    assert either.take_calls() == ["init", "graph"]
    (workspace.spec.path / "child/more.tf").write_text('resource "terraform_data" "d" {}')
    assert len((await either.backend.resource_graph(workspace)).nodes) == 5


async def test_the_tasks_run_with_a_saved_block(bench, in_prefect):
    code = 'resource "terraform_data" "a" {\n  provisioner "local-exec" { command = "echo $KEY | tee key" }\n}'
    workspace = bench.workspace(code)
    await OpenTofu(binary="missing", env={"KEY": SecretStr("from-the-block")}).save("operations", overwrite=True)

    @flow
    async def alone():
        block = await OpenTofu.aload("operations")
        await tasks.parse(workspace.spec.path)
        async with block.backend(bench.home, Overrides(binary=str(bench.binary))).open(workspace) as target:
            for step in (tasks.init, tasks.plan, tasks.apply, tasks.graph):
                await step(target)

    flow_run = (await alone(return_state=True)).state_details.flow_run_id
    assert (workspace.spec.path / "key").read_text() == "from-the-block\n"
    only_ours = FlowRunFilter(id={"any_": [flow_run]})

    async with get_client() as client:

        async def recorded():
            names = {run.id: run.name for run in await client.read_task_runs(flow_run_filter=only_ours)}
            logs = await client.read_logs(LogFilter(flow_run_id={"any_": [flow_run]}))
            owners = [names.get(log.task_run_id) for log in logs if "(local-exec): (sensitive)" in log.message]
            return set(names.values()) == {f"{step} app" for step in STEPS} and owners == ["apply app"]

        await eventually(recorded, "five task runs, and the masked line under the apply")


async def test_the_server_does_not_show_the_blocks_environment(in_prefect):
    await OpenTofu(env={"KEY": "from-the-block"}).save("hidden", overwrite=True)
    edited = await OpenTofu.aload("hidden")
    edited.env["OTHER"] = SecretStr("added-later")
    await edited.save("hidden", overwrite=True)
    async with get_client() as client:
        shown = await client.read_block_document_by_name("hidden", "planwave-opentofu", include_secrets=False)
    assert shown.data["env"] == {"KEY": "********", "OTHER": "********"}
    loaded = await OpenTofu.aload("hidden")
    assert loaded.env == {"KEY": SecretStr("from-the-block"), "OTHER": SecretStr("added-later")}
