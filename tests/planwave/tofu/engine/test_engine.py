"""Choosing and installing the engine."""

import asyncio
import subprocess

import pytest

from planwave.errors import BadInput
from planwave.options import Overrides
from planwave.specs.backend_settings import EngineSettings
from planwave.specs.module import LOCK_FILE
from planwave.tofu.engine import conda_forge
from planwave.tofu.engine.program import PINNED_VERSION, EngineRelease, select_engine, with_overrides
from tests.support.engines import CACHE


async def choose_engine(settings, module=None):
    choice = select_engine(settings, module)
    return await choice.install() if isinstance(choice, EngineRelease) else choice


@pytest.fixture
def on_path(tmp_path, monkeypatch, tofu):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(CACHE.parent))

    def put(*names):
        for name in names:
            (tmp_path / name).touch(0o755)

    return put


@pytest.mark.parametrize(
    ("present", "settings", "lock_by", "chosen"),
    [
        (["tofu", "terraform"], {}, None, "tofu"),
        (["terraform"], {}, None, "terraform"),
        ([], {}, None, "pinned"),
        (["tofu", "terraform"], {}, "terraform", "terraform"),
        (["tofu", "terraform"], {}, "tofu", "tofu"),
        (["tofu", "terraform"], {"binary": "tofu"}, "terraform", "tofu"),
        (["tofu", "terraform"], {"version": f"v{PINNED_VERSION}"}, "terraform", "pinned"),
        (["tofu", "other"], {"binary": "other", "version": PINNED_VERSION}, None, "other"),
    ],
)
async def test_which_engine(on_path, tmp_path, tofu, present, settings, lock_by, chosen):
    on_path(*present)
    if lock_by:
        (tmp_path / LOCK_FILE).write_text(f'# This file is maintained automatically by "{lock_by} init".\n')
    engine = await choose_engine(EngineSettings(**settings), tmp_path)
    assert engine.path == (tofu if chosen == "pinned" else tmp_path / chosen)


async def test_a_real_terraform_lock_file_needs_terraform(tmp_path, terraform, with_providers, on_path):
    on_path("tofu")
    (tmp_path / "main.tf").write_text('resource "random_pet" "a" {}')
    subprocess.run([terraform, "init"], cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(BadInput, match="written by Terraform, but there is no `terraform`"):
        await choose_engine(EngineSettings(), tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"), [({"binary": "nope"}, "not an executable"), ({"version": "../x"}, "not a version")]
)
async def test_bad_settings(on_path, settings, message):
    with pytest.raises(BadInput, match=message):
        await choose_engine(EngineSettings(**settings))


def test_a_version_flag_beats_the_files_binary():
    settings = with_overrides(EngineSettings(binary="terraform"), Overrides(tofu_version="1.9.1"))
    assert (settings.binary, settings.version) == (None, "1.9.1")


async def test_a_failed_install_is_a_clear_error_and_then_many_callers_install_once(tmp_path, monkeypatch, caplog):
    installs = []

    async def install(spec, prefix, downloads):
        installs.append(spec)
        prefix.mkdir()
        await asyncio.sleep(0)
        if len(installs) == 1:
            raise OSError("connection lost")

    monkeypatch.setattr(conda_forge, "_install", install)
    with pytest.raises(BadInput, match=r"Could not install thing 1\.0 from conda-forge: connection lost"):
        await conda_forge.install_package("thing", "1.0", tmp_path)
    assert (
        len(set(await asyncio.gather(*(conda_forge.install_package("thing", "1.0", tmp_path) for _ in range(4))))) == 1
    )
    assert len(installs) == caplog.text.count("Installing thing 1.0") == 2


def test_the_installed_engine_is_the_pinned_version(tofu):
    assert f"OpenTofu v{PINNED_VERSION}" in subprocess.check_output([tofu, "version"], text=True)
