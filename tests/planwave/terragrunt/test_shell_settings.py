"""Whole rollouts: what the shell or a unit says is honoured, or nothing starts."""

import pytest

from planwave.errors import BadInput
from tests.support.modules import fleet_file, module
from tests.support.units import rolled, unit


async def test_a_var_file_in_the_shell_is_refused_though_nothing_else_has_changed(fleet, tofu, monkeypatch):
    module(fleet / "app")
    fleet_file(fleet, ["app"], tofu={"binary": str(tofu)})
    await rolled(fleet)
    monkeypatch.setenv("TF_CLI_ARGS_plan", "-var-file=prod.tfvars")
    for changed in (False, True):
        with pytest.raises(BadInput, match=r"var_files: \[app/prod.tfvars\]"):
            await rolled(fleet, changed=changed)


@pytest.mark.extended
async def test_a_unit_takes_ordinary_habits_and_refuses_the_rest(fleet, live, monkeypatch):
    source = module(fleet / "modules" / "plain")
    unit(live / "net", source)
    habits = {"TG_NON_INTERACTIVE": "true", "TG_TF_PATH": "tofu", "TG_LOG_LEVEL": "debug", "TG_FORMAT": "text"}
    for name, value in (habits | {"TF_CLI_ARGS": "-no-color -parallelism=2", "TF_WORKSPACE": "default"}).items():
        monkeypatch.setenv(name, value)
    assert (await rolled(fleet)).outcomes == {"live/net": "applied"}

    for name, value, line in [("TF_WORKSPACE", "staging", "workspace: staging"), ("TG_TF_PATH", "sh", "binary: sh")]:
        with monkeypatch.context() as shell:
            shell.setenv(name, value)
            with pytest.raises(BadInput, match=line):
                await rolled(fleet, "destroy")
    extra = 'extra_arguments "x" {\ncommands = ["plan", "apply"]\narguments = ["-destroy"]\n}\n'
    unit(live / "net", source, terraform=extra)
    with pytest.raises(BadInput, match="`extra_arguments` has -destroy"):
        await rolled(fleet)
