"""Which engine commands get a lazier collector."""

import pytest

from planwave.tofu.engine.program import Engine
from planwave.tofu.schema_cache import commands


@pytest.mark.parametrize(
    ("command", "env", "state", "expected"),
    [
        ("plan", {}, b"{}", "400"),
        ("plan", {"GOGC": "77"}, b"{}", "77"),
        ("plan", {"GOMEMLIMIT": "1GiB"}, b"{}", None),
        pytest.param("plan", {}, b" " * 2**21, None, id="a large state"),
        ("plan", {}, b'{"encrypted_data": ""}', None),
        ("apply", {}, b"{}", None),
    ],
)
async def test_a_plan_without_large_providers_is_tuned_if_its_state_is_small(
    tmp_path, monkeypatch, command, env, state, expected
):
    monkeypatch.setattr(commands, "_SPARE_MEMORY", 0)
    monkeypatch.setattr(commands, "platform_of", lambda engine: "linux_amd64")
    (tmp_path / "terraform.tfstate").write_bytes(state)
    call = commands.Call(Engine(tmp_path / "tofu", "", "tofu", (1, 11, 5)), [command], tmp_path, env)

    argv, given = await commands.quickest(call, None, tmp_path, None)

    assert (argv, given.get("GOGC")) == (call.argv, expected)
