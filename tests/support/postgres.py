"""A real PostgreSQL server, with a port and a data folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.waiting import wait_until


def programs():
    """The folder that holds initdb. Skips the test, or fails it under PLANWAVE_TEST_REQUIRE_ALL, if there is none."""
    candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    if initdb := next(filter(None, candidates), None):
        return Path(initdb).resolve().parent
    reason = "PostgreSQL is not installed: no initdb on PATH or under /usr/lib/postgresql"
    if os.environ.get("PLANWAVE_TEST_REQUIRE_ALL") == "1":
        pytest.fail(reason)
    return pytest.skip(reason)


@contextmanager
def postgres():
    """Gives a URL for PREFECT_SERVER_DATABASE_CONNECTION_URL."""
    folder = programs()
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="planwave-postgres-") as scratch:
        if user:
            shutil.chown(scratch, "nobody")
        data, log = Path(scratch) / "data", Path(scratch) / "log"
        initdb = [
            folder / "initdb",
            "--no-sync",
            "--auth=trust",
            "--username=prefect",
            "--locale=C",
            "-E",
            "UTF8",
            data,
        ]
        subprocess.run(initdb, cwd=scratch, check=True, capture_output=True, **user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        with log.open("wb") as output:
            command = [folder / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
            server = subprocess.Popen(command, cwd=scratch, stdout=output, stderr=output, **user)

        def is_ready():
            assert server.poll() is None, log.read_text()
            return "ready to accept connections" in log.read_text()

        try:
            wait_until(is_ready, "PostgreSQL to start")
            yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
