"""Which API a command uses, and what it says when that one cannot be used."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from flows import server
from flows.server import Server, configured_api_url, tune_client
from flows.server.api import client_pointed_at
from flows.server.discovery import Address, find_published, published
from planwave.errors import BadInput
from planwave.system.files import cache_folder

WEAKEST_FIRST = [
    ("home/profiles.toml", 'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{}"'),
    ("pyproject.toml", '[tool.prefect]\napi.url = "{}"'),
    ("prefect.toml", '[api]\nurl = "{}"'),
    (".env", "export PREFECT_API_URL='{}'"),
]


@pytest.fixture
def nothing_configured(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield Address(f"{origin}/api", origin, "user:password")


def test_the_url_is_found_where_prefect_itself_finds_it(nothing_configured, monkeypatch):
    from prefect.settings import Settings

    assert configured_api_url() is Settings().api.url is None
    for number, (name, text) in enumerate(WEAKEST_FIRST):
        url = f"http://127.0.0.1:1/{number}"
        Path(name).write_text(text.format(url))
        assert configured_api_url() == Settings().api.url == url
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/environment")
    assert configured_api_url() == Settings().api.url == "http://127.0.0.1:1/environment"


def test_the_profile_can_be_chosen_in_the_environment(nothing_configured, monkeypatch):
    Path("home/profiles.toml").write_text('active = "a"\n[profiles.a]\n[profiles.b]\nPREFECT_API_URL = "b"')
    assert configured_api_url() is None
    monkeypatch.setenv("PREFECT_PROFILE", "b")
    assert configured_api_url() == "b"


def test_a_broken_settings_file_is_named(nothing_configured):
    Path("prefect.toml").write_text("[api")
    with pytest.raises(BadInput, match=r"prefect\.toml, which cannot be read"):
        configured_api_url()


def test_tuning_leaves_the_users_own_settings_alone(nothing_configured, monkeypatch):
    monkeypatch.setenv("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", "90")
    monkeypatch.delenv("PREFECT_LOGGING_TO_API_BATCH_INTERVAL")
    monkeypatch.delenv("PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS")
    Path("prefect.toml").write_text("[logging.to_api]\nbatch_interval = 3")
    tune_client()
    assert os.environ["PREFECT_FLOWS_HEARTBEAT_FREQUENCY"] == "90"
    assert "PREFECT_LOGGING_TO_API_BATCH_INTERVAL" not in os.environ
    assert os.environ["PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS"] == "false"


def test_a_configured_api_beats_a_running_serve_which_beats_a_private_server(nothing_configured, listening):
    with published(listening):
        with server.prefect_api() as api:
            assert (api.source, api.url, api.ui_url) == ("serve", listening.api_url, listening.ui_url)
            assert os.environ["PREFECT_API_AUTH_STRING"] == listening.auth
        os.environ["PREFECT_API_URL"] = "http://127.0.0.1:1/api"
        with server.prefect_api() as api:
            assert (api.source, api.url) == ("configured", "http://127.0.0.1:1/api")


def test_a_record_is_ignored_without_its_owner_or_without_its_server(nothing_configured, listening):
    with published(listening):
        [record] = cache_folder().rglob("*.json")
        assert record.stat().st_mode & 0o077 == 0
        left_behind = record.read_bytes()
    record.write_bytes(left_behind)
    assert find_published() is None
    with published(Address(f"{os.environ['TFE_ADDRESS']}/api")):
        assert find_published() is None


def test_choosing_does_not_import_prefect():
    script = """
import sys
from flows.server import prefect_api, tune_client
tune_client()
with prefect_api() as api:
    print(api.source, "prefect" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "private False\n"


async def test_an_unreachable_api_is_named_without_its_credentials():
    closed = f"{os.environ['TFE_ADDRESS']}/api"
    with client_pointed_at(Address(closed.replace("//", "//me:hunter2@"))), server.prefect_api() as api:
        with pytest.raises(BadInput, match="check PREFECT_API_URL") as raised:
            await api.ready()
        assert closed in str(raised.value)
        assert "hunter2" not in str(raised.value)


@pytest.mark.extended
async def test_a_published_server_is_used_by_other_commands_for_as_long_as_it_runs():
    with Server(auth="me:secret", publish=True, settings={"PREFECT_SERVER_UI_ENABLED": "false"}) as serving:
        assert find_published() is None
        await serving.ready()
        with server.prefect_api() as api:
            await api.ready()
            assert (api.source, api.ui_url) == ("serve", serving.address.ui_url)
        for address, complaint in [
            (Address(serving.api_url, auth="me:wrong"), "refused the credentials"),
            (Address(serving.api_url.removesuffix("/api")), "ends in /api"),
        ]:
            with client_pointed_at(address), server.prefect_api() as api, pytest.raises(BadInput, match=complaint):
                await api.ready()
    assert find_published() is None


def test_listening_beyond_loopback_needs_a_password():
    with pytest.raises(BadInput, match="PREFECT_SERVER_API_AUTH_STRING"), Server("0.0.0.0"):
        pass


def test_a_port_in_use_is_bad_input(listening):
    port = int(listening.api_url.removesuffix("/api").rpartition(":")[2])
    with pytest.raises(BadInput, match=f"port {port}: .*in use"), Server(port=port):
        pass
