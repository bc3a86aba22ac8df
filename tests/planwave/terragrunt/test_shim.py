"""Which of Terragrunt's own engine calls pass over a large provider that has been verified."""

import json
import os
import subprocess
import sys

import pytest

from planwave.modules.provider_packages import REATTACH, SMALLEST_PACKAGE, _h1
from planwave.terragrunt import shim

ADDRESS, PROGRAM = "registry.example/acme/big", "terraform-provider-big"


@pytest.mark.parametrize(
    ("arguments", "platform", "is_spared"),
    [
        ("init", "linux_amd64", True),
        ("output -json", "linux_amd64", True),
        ("init -upgrade", "linux_amd64", False),
        ("apply", "linux_amd64", False),
        ("output -json", None, False),
    ],
)
def test_only_a_call_that_starts_no_provider_is_spared(tmp_path, arguments, platform, is_spared):
    package = tmp_path / ".terraform" / "providers" / ADDRESS / "1.0.0" / "linux_amd64"
    package.mkdir(parents=True)
    (package / PROGRAM).touch(0o700)
    os.truncate(package / PROGRAM, SMALLEST_PACKAGE)
    lock = f'provider "{ADDRESS}" {{\nversion = "1.0.0"\nhashes = ["{_h1(package, [PROGRAM])}"]\n}}\n'
    (tmp_path / ".terraform.lock.hcl").write_text(lock)
    engine = tmp_path / "engine"
    engine.write_text(f'#!/bin/sh\necho "${REATTACH} $GOGC"\n')
    engine.chmod(0o700)
    settings = dict.fromkeys(("is_terraform", "marker", "command", "rehearsal")) | {"workspaces": {}, "inherited": {}}
    settings |= {"engine": str(engine), "platform": platform, "shares_providers": True, "tuned": {"GOGC": "lazy"}}
    (tmp_path / "settings.json").write_text(json.dumps(settings))

    command = [sys.executable, "-P", "-S", shim.__file__, tmp_path, *arguments.split()]
    printed = subprocess.check_output(command, cwd=tmp_path, env={"HOME": str(tmp_path), "GOGC": "lazy"}, text=True)

    assert (ADDRESS in printed) == is_spared
    assert not printed.endswith("lazy\n")  # that was for Terragrunt alone
    assert not any(REATTACH in note.read_text() for note in tmp_path.glob("init-*.json"))
