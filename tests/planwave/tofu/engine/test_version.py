"""Learning which engine a program is."""

import os

import pytest

from planwave.errors import BadInput
from planwave.options import Options
from planwave.system.commands import run_command
from planwave.tofu.engine.program import EngineProgram
from planwave.tofu.engine.version import identify, read_version
from tests.support.engines import engine_binary


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("OpenTofu v1.12.0-beta1\non linux_amd64", ("tofu", (1, 12, 0))),
        ("Installing Terraform v9.9.9\nTerraform v1.5.7\n+ provider x v3.0.0", ("terraform", (1, 5, 7))),
        ("git version 2.43.0", None),
    ],
)
def test_read_version(answer, read):
    assert read_version(answer) == read


async def test_a_binary_is_asked_once_whatever_its_name_and_again_when_it_is_replaced(tmp_path, monkeypatch, tofu):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    start, started = run_command, []
    monkeypatch.setattr("planwave.tofu.engine.version.run_command", lambda *a, **k: started.append(a) or start(*a, **k))
    link, titles = tmp_path / "terraform", []
    for binary in (tofu, tofu, engine_binary("terraform-1.5.7"), engine_binary("terraform-1.5.7")):
        link.unlink(missing_ok=True)
        link.symlink_to(binary)
        titles.append((await identify(EngineProgram(link, "as configured"), tmp_path, os.environ)).title)
    assert titles == ["OpenTofu 1.11.5"] * 2 + ["Terraform 1.5.7"] * 2
    assert len(started) == 2


async def test_a_shim_is_another_engine_in_each_folder_and_environment_and_on_another_day(bench, tofu):
    old = engine_binary("terraform-1.5.7")
    bench.use(tofu, before=f'[ -e .old ] || [ -n "$OLD" ] && exec {old} "$@"')
    plain, pinned = bench.workspace(), bench.workspace(name="pinned")
    (pinned.spec.path / ".old").touch()

    async def engine_of(workspace):
        async with bench.backend.open(workspace) as target:
            return target.engine.name

    by_env = bench.workspace(name="by-env", folder="app", env={"OLD": "1"})
    assert [await engine_of(each) for each in (plain, pinned, by_env)] == ["tofu", "terraform", "terraform"]
    (pinned.spec.path / ".old").unlink()
    bench.backend = bench.new_backend()
    assert await engine_of(pinned) == "tofu"


async def test_a_program_that_is_no_engine_is_refused_before_anything_starts(bench, tofu):
    bench.use(tofu, before="echo 'no version is set' >&2; exit 1")
    (problem,) = await bench.backend.preflight([bench.workspace()], Options(operation="plan"))
    assert "names neither OpenTofu nor Terraform" in problem and "It said: no version is set." in problem


async def test_a_file_that_cannot_be_run_is_refused(tmp_path):
    (tmp_path / "tofu").touch(0o755)
    with pytest.raises(BadInput, match=r"Cannot run .*Exec format error"):
        await identify(EngineProgram(tmp_path / "tofu", "as configured"), tmp_path, os.environ)
