"""Terraform ignores `.tofu` files, so planwave must not act on what only they say."""

import pytest

from planwave.errors import RunEnded
from planwave.options import Options
from tests.planwave.tofu.bench import SIMPLE

PLAN = Options(operation="plan")


@pytest.mark.parametrize(
    ("name", "code", "what"),
    [
        ("state.tofu", 'terraform {\n backend "local" { path = "other.tfstate" }\n}', "backend"),
        ("main.tofu", SIMPLE.replace('default = "hello"', "type = list(string)"), "variables"),
        ("more.tofu.json", '{"output": {"more": {"value": 1}}}', "outputs"),
    ],
)
async def test_a_file_that_matters_is_refused_for_terraform_alone(bench, terraform, name, code, what):
    workspace = bench.workspace()
    (workspace.spec.path / name).write_text(code)
    assert await bench.backend.preflight([workspace], PLAN) == []
    bench.use(terraform)
    [problem] = await bench.backend.preflight([workspace], PLAN)
    assert f"change the module's {what}." in problem
    with pytest.raises(RunEnded, match="Terraform ignores"):
        await bench.plan(bench.run(workspace))
    assert not bench.take_calls()


async def test_a_module_written_for_both_engines_runs(bench, terraform):
    bench.use(terraform)
    workspace = bench.workspace()
    (workspace.spec.path / "main.tofu").write_text(SIMPLE + 'terraform { required_version = ">= 1.8" }')
    assert await bench.backend.preflight([workspace], PLAN) == []
    assert (await bench.plan(bench.run(workspace))).counts.add == 1
