"""What a newcomer is told about a slip."""

import pytest

from flows.cli.app import run
from tests.support.modules import fleet_file, module


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("apply -auto-approve", "two dashes: --auto-approve. `planwave apply --help` lists the flags."),
        ("plan -target=a.b", "two dashes: --target."),
        ("plan -var a=b", "two dashes: --var."),
        ("plan network app", "Too many arguments: app."),
        ("aply", "`planwave --help` lists the commands."),
        ("plan --concurrency 0", "--concurrency: must be"),
        ("list --all", "pass --organization"),
        ("status --all --report all.html", "Drop --all"),
    ],
)
def test_a_slip_on_the_command_line(fleet, monkeypatch, capsys, arguments, advice):
    monkeypatch.chdir(fleet)
    assert run(arguments.split()) == 3
    assert advice in capsys.readouterr().err


def test_validate_names_a_syntax_error_once(fleet, capsys):
    (fleet / "main.tf").write_text("{")
    assert run(["validate", str(fleet)]) == 3
    assert capsys.readouterr().err.count("main.tf") == 1


@pytest.mark.parametrize("command", ["validate", "apply --auto-approve"])
def test_a_misspelt_variable_stops_a_rollout_before_it_starts(fleet, capsys, command):
    module(fleet / "app", extra='variable "replicas" { default = 1 }')
    fleet_file(fleet, [{"path": "app", "vars": {"replica": 5}}])
    assert run([*command.split(), str(fleet)]) == 3
    assert "did you mean 'replicas'?" in capsys.readouterr().err
    assert not (fleet / "app" / "terraform.tfstate").exists()
