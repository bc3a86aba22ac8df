import pytest

from planwave.options import Options, Overrides
from planwave.prepare.settings import setting_conflicts

VARIABLE, VERSION = {"set_var": {"size": "large"}}, {"set_terraform_version": "1.9.8"}


@pytest.mark.parametrize(
    ("flags", "overrides", "words"),
    [
        ({"operation": "destroy"}, VARIABLE, "`destroy`"),
        ({"operation": "drift"}, VERSION, "`drift`"),
        ({"no_wait": True}, VERSION, "--no-wait"),
        ({"changed": True}, VARIABLE, "--changed"),
        ({"since": "main"}, VERSION, "--since"),
        ({"refresh_only": True}, VARIABLE, "--refresh-only"),
        ({"target": ["aws_instance.web"]}, VARIABLE, "--target"),
        *(({}, {"set_terraform_version": text}, "exact version") for text in ("", "latest", "~> 1.9.0", "1.9")),
        ({}, {"set_var": {"a b": "x"}}, "name"),
        ({}, {"set_var": {"big": "x" * 300_000}}, "256 KB"),
        ({}, VARIABLE | {"var": {"size": "small"}}, "--var has it too"),
        ({}, {"set_var": {"db_password": "correct-horse"}}, "secret"),
    ],
)
def test_what_cannot_work_is_refused(flags, overrides, words):
    (problem,) = setting_conflicts(Options(**({"operation": "apply"} | flags)), Overrides(**overrides))
    assert words in problem and "correct-horse" not in problem


def test_what_can_work_is_not():
    assert setting_conflicts(Options(operation="apply", waves="1,100%"), Overrides(**VARIABLE, **VERSION)) == []
    assert setting_conflicts(Options(operation="apply", refresh_only=True), Overrides(**VERSION)) == []
    assert setting_conflicts(Options(operation="destroy", no_wait=True), Overrides()) == []
