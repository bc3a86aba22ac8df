"""The engine accepts a comment that an editor saved in a code page."""

from planwave.modules.module_reader import parse, variable_defaults
from planwave.tofu.settings.variables import Variables, sensitive_values


def test_such_a_comment_hides_no_variable_and_no_secret(tmp_path):
    (tmp_path / "main.tf").write_bytes(b'# caf\xe9\nvariable "pw" {\n sensitive = true\n default = "one"\n}\n')
    (tmp_path / "terraform.tfvars").write_bytes(b'/* \xfcber */\r\npw = "two"\r\n')
    module = parse(tmp_path)
    assert (module.problems, variable_defaults(tmp_path)) == ((), {"pw": "one"})
    assert "two" in sensitive_values(module, Variables(), {}, [])
