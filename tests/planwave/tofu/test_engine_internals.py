"""The two files of the engine's that planwave handles itself. A failure means that an engine changed its format."""

import json
import os
import subprocess

import pytest

from planwave.tofu.state.reading import outputs_in_saved_plan
from planwave.vocabulary import Operation, Output
from tests.planwave.tofu.bench import SIMPLE

SECRET = 'output "key" {\n  value = "k"\n  sensitive = true\n}'


def engine(bench, folder, *arguments, **env):
    subprocess.run([bench.binary, *arguments], cwd=folder, env=os.environ | env, check=True, capture_output=True)


def test_a_saved_plan_holds_the_outputs_from_before_it(either):
    """Elsewhere a change would go unseen, since planwave then asks the engine, which is only slower."""
    folder = either.workspace(SIMPLE + SECRET).spec.path
    engine(either, folder, "apply", "-auto-approve")
    engine(either, folder, "plan", "-var=text=new", "-out=saved")
    assert outputs_in_saved_plan(folder / "saved") == {"text": Output("hello"), "key": Output("k", True)}


@pytest.mark.parametrize("name", ["tofu", "terraform"])
async def test_init_accepts_the_backend_record_and_would_write_the_same(bench, name, request, tmp_path):
    workspace = bench.workspace('terraform {\n  backend "local" { path = "own.tfstate" }\n}' + SIMPLE)
    written = tmp_path / "written"
    bench.use(request.getfixturevalue(name), before=f'[ "$1" = init ] && cp "$TF_DATA_DIR/terraform.tfstate" {written}')
    assert (await bench.plan(bench.run(workspace, Operation.PLAN))).counts.add == 1
    assert not any("-reconfigure" in line for line in bench.command_lines)

    engine(bench, workspace.spec.path, "init", TF_DATA_DIR=str(tmp_path / "data"))
    ours, theirs = (json.loads(path.read_text()) for path in (written, tmp_path / "data/terraform.tfstate"))
    assert ours["version"] == theirs["version"]
    assert ours["backend"] == theirs["backend"] | {"hash": 0}
