"""The ground that every test stands on: loopback only, none of the user's files, and the real tools."""

import asyncio
import gc
import os
import shutil
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import certifi
import pytest
from hypothesis import HealthCheck, settings

from flows.server import Server
from flows.server.default_settings import CLIENT_SETTINGS
from flows.server.internals import flush_client
from tests.support import engines  # Notes where the user's cache is, so engines are downloaded only once.
from tests.support.cli import Planwave
from tests.support.command_forks import CommandForks
from tests.support.prefect_api import with_a_database
from tests.support.team import bucket, team  # noqa: F401 (fixtures)

INHERITED = ("TF_", "TFE_", "TOFU_", "TG_", "TERRAGRUNT_", "PREFECT_", "PLANWAVE_")
KEPT = "PLANWAVE_TEST_"
MEMORY, ROOM = Path("/dev/shm"), 8 * 2**30
# Fixtures in tests/flows with servers of their own. All tests that use one run in the same process, so it starts once.
GROUPS = ("served", "pool")

settings.register_profile(
    "planwave", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("planwave")


def pytest_configure(config):
    """Runs before test modules are imported, which matters: Prefect reads its settings on import."""
    _keep_temporary_files_in_memory()
    if config.getoption("dist", "no") != "no" and not hasattr(config, "workerinput"):
        return  # The xdist controller runs no test, and its workers must see where the user's cache is.
    _let_children_hear_signals()
    gc.disable()  # until the tests are collected, which builds millions of objects and frees few
    stack = ExitStack()
    config.add_cleanup(stack.close)
    scratch = Path(tempfile.mkdtemp(prefix="planwave-tests-"))
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    # Bound and never listening: connections are refused, and nothing else can take the port.
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))

    environment = {
        name: value for name, value in os.environ.items() if name.startswith(KEPT) or not name.startswith(INHERITED)
    }
    environment |= CLIENT_SETTINGS | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "CHECKPOINT_DISABLE": "1",
        "GOGC": "400",  # The engines live for a moment, and spend a fifth of it collecting garbage.
        "PREFECT_API_SSL_CERT_FILE": str(_one_certificate(scratch)),
        "PREFECT_HOME": str(scratch / "prefect"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
        "TFE_ADDRESS": f"http://127.0.0.1:{closed.getsockname()[1]}",
        "TF_CLI_CONFIG_FILE": str(_empty_mirror(scratch)),
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "XDG_STATE_HOME": str(scratch / "state"),
    }
    stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))


def pytest_collection_modifyitems(items):
    """The races mostly wait, so they start first and are not left running alone at the end."""
    for item in items:
        for name in GROUPS:
            if name in item.fixturenames and item.nodeid.startswith("tests/flows/"):
                item.add_marker(pytest.mark.xdist_group(name))
    items.sort(key=lambda item: item.path.name != "test_races.py")


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


def _keep_temporary_files_in_memory():
    """A rollout syncs each write. In a container, this folder is often small or may hold no programs."""
    is_free = "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK)
    if is_free and shutil.disk_usage(MEMORY).free > ROOM and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = str(MEMORY)


def _one_certificate(scratch):
    """Each of Prefect's clients loads all certificates that it trusts, even for plain HTTP."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    (path := scratch / "one.pem").write_text(first + end)
    return path


def _let_children_hear_signals():
    """Under nohup or as a background job these are ignored. A child inherits that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _empty_mirror(scratch):
    """With a mirror as its only source, an engine never asks a registry for a provider."""
    (scratch / "no-providers").mkdir()
    config = scratch / "empty-mirror.tfrc"
    config.write_text(f'provider_installation {{\n  filesystem_mirror {{ path = "{scratch}/no-providers" }}\n}}\n')
    return config


@pytest.fixture(autouse=True)
def _restore_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def tofu():
    return engines.tofu_binary()


@pytest.fixture(scope="session")
def terraform():
    return engines.terraform_binary()


@pytest.fixture(scope="session")
def mirror():
    """A value for TF_CLI_CONFIG_FILE that offers real providers from a folder."""
    return engines.mirror_config()


@pytest.fixture(scope="session")
def prefect_api():
    """The URL of a real Prefect server, one for each test process. Its database is the one in PREFECT_HOME."""
    with_a_database(Path(os.environ["PREFECT_HOME"]))
    with Server(settings={"PREFECT_SERVER_UI_ENABLED": "false"}) as server:
        with ThreadPoolExecutor() as thread:  # An async test may ask for this fixture while its loop is running.
            thread.submit(asyncio.run, server.ready()).result()
        yield server.api_url
        # Events that flows left in this process's queues need the server to be there still.
        flush_client()


@pytest.fixture
def in_prefect(prefect_api, monkeypatch):
    """Points Prefect's client at the server, in this process and in its children. Gives the URL."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_api)
    with temporary_settings({PREFECT_API_URL: prefect_api}):
        yield prefect_api


@pytest.fixture
def fleet(tmp_path):
    """An empty folder for modules and a fleet file."""
    (tmp_path / "fleet").mkdir()
    return tmp_path / "fleet"


@pytest.fixture(scope="session")
def command_forks(prefect_api, tmp_path_factory):
    forks = CommandForks(tmp_path_factory.mktemp("forks"), os.environ | {"PREFECT_API_URL": prefect_api})
    yield forks
    forks.close()


@pytest.fixture
def planwave(fleet, tmp_path, tofu, prefect_api, command_forks, monkeypatch):
    """The command, run in `fleet`, with real OpenTofu on PATH and the real Prefect server as its API."""
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PREFECT_API_URL", prefect_api)
    command = Planwave(fleet, tmp_path, command_forks)
    yield command
    command.stop_all()
