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


def test_a_rollout_warns_first_of_undeclared_variables_but_not_of_defaults(planwave, fleet):
    module(fleet / "app", extra='variable "region" { default = "us" }')
    mistyped = {"regoin": "eu"} | {f"spare_{index}": 1 for index in range(6)}
    fleet_file(fleet, [{"path": "app", "vars": mistyped}], defaults={"vars": {"owner": "platform"}})
    result = planwave("plan", "--quiet")
    assert result.code == 0, result
    first, *_, last = result.stderr.splitlines()[:6]
    assert first.startswith("Warning: app: the variable 'regoin'") and first.endswith("did you mean 'region'?")
    assert "2 more" in last and "owner" not in result.stderr
