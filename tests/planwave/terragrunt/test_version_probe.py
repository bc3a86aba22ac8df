"""Terragrunt's check of the `tofu` on PATH starts no engine, and nobody else can tell."""

import os
import shlex
import subprocess

import pytest

from planwave.terragrunt.version_probe import sparing_version_probe
from tests.support.modules import fleet_file
from tests.support.units import hook, rolled, terragrunt_binary, unit


def wrap(tofu, folder, first=""):
    folder.mkdir(exist_ok=True)
    (wrapper := folder / "tofu").write_text(f'#!/bin/sh\n{first}\nexec {shlex.quote(str(tofu))} "$@"\n')
    wrapper.chmod(0o700)
    return wrapper


def test_terragrunts_check_no_longer_reaches_the_engine(tofu, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    calls = tmp_path / "engine-calls"
    engine = wrap(tofu, tmp_path / "bin", f'echo "$*" >> {shlex.quote(str(calls))}')
    plain = {**os.environ, "PATH": f"{engine.parent}{os.pathsep}{os.environ['PATH']}"}

    def calls_in(env):
        calls.write_text("")
        subprocess.run([terragrunt_binary(), "--version"], env=env, check=True, capture_output=True)
        return calls.read_text().split()

    assert calls_in(plain) == ["-version"]
    assert calls_in(sparing_version_probe(plain, engine)) == []
    assert sparing_version_probe(plain, tofu) == plain


@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_hook_gets_the_engines_own_answer(fleet, live, tofu, tmp_path, is_wrapped):
    on_path = wrap(tofu, tmp_path / "bin") if is_wrapped else tofu
    answer = tmp_path / "answer"
    asks = hook("before", ["plan"], f"(command -v tofu; cd /; tofu -version) > {shlex.quote(str(answer))}")
    unit(live / "up", "../../modules/base", terraform=asks)
    fleet_file(fleet, [{"terragrunt": "live/up"}])

    assert set((await rolled(fleet, "plan")).outcomes.values()) == {"planned"}

    program, _, version = answer.read_text().partition("\n")
    assert (program == str(on_path)) is is_wrapped
    assert version == subprocess.check_output([tofu, "-version"], cwd="/", text=True)
