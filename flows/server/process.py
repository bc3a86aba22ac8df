"""Start, watch and stop a tuned Prefect server."""

import asyncio
import ipaddress
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from flows.server.default_settings import PRIVATE_SERVER_SETTINGS, SERVER_SETTINGS, unless_set_by_user
from flows.server.discovery import Address, published
from flows.server.log_file import open_log, rotate_if_large
from flows.server.user_settings import user_settings
from planwave.errors import BadInput
from planwave.system.files import cache_folder, make_private_folder

START_LIMIT = 600  # A first start migrates the database, perhaps after waiting for another command to do so.
STOP_LIMIT = 60
LOG_TAIL_BYTES = 2000
LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Server:
    """`with Server() as server:` returns at once with the port taken; `await server.ready()` waits for the API.

    The server has its own session, so Ctrl-C does not reach it, and it stops when this process ends in any way.
    Its database is Prefect's own: PREFECT_SERVER_DATABASE_CONNECTION_URL, else the file in PREFECT_HOME.

    `auth` is "user:password", by default PREFECT_SERVER_API_AUTH_STRING. A `private` server has no UI, scheduler or
    automations. With `publish`, other commands use it once it is ready. `settings` beat all other settings.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        auth: str | None = None,
        private: bool = False,
        publish: bool = False,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self._host, self._port, self._private, self._publish = host, port, private, publish
        self._auth = auth or user_settings().get("PREFECT_SERVER_API_AUTH_STRING") or None
        self._settings = dict(settings or {})
        self._was_ready = False

    @property
    def address(self) -> Address:
        host = LOOPBACK_OF_WILDCARD.get(self._host, self._host)
        origin = f"http://[{host}]:{self._port}" if ":" in host else f"http://{host}:{self._port}"
        # Without the prefix, a link opens the UI that Prefect is retiring.
        return Address(f"{origin}/api", None if self._private else f"{origin}/v2", self._auth)

    @property
    def api_url(self) -> str:
        return self.address.api_url

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log_path(self) -> Path:
        """A private server has none: it lives for one command, which shows the end of its log if it fails."""
        return cache_folder() / "prefect" / f"server-{self._port}.log"

    def __enter__(self) -> Self:
        if not self._auth and not _is_loopback(self._host):
            raise BadInput(
                f"Whoever can reach {self._host} could start runs and read secrets. "
                "Set PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD, or listen on 127.0.0.1."
            )
        with ExitStack() as stack, self._listen() as listener:
            self._port = listener.getsockname()[1]
            folder = cache_folder() / "prefect"
            try:
                make_private_folder(folder)
                self._log = stack.enter_context(
                    tempfile.TemporaryFile("a+b", dir=folder) if self._private else open_log(self.log_path)
                )
            except OSError as error:
                raise BadInput(f"Cannot write to {folder}: {error.strerror}. Set XDG_CACHE_HOME.") from None
            kind = "private" if self._private else "full"
            # By path and with -P, so that nothing in the current folder can stand in for a package.
            program = str(Path(__file__).with_name("main.py"))
            self._process = subprocess.Popen(
                [sys.executable, "-P", program, kind, str(listener.fileno()), str(folder)],
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
            stack.callback(self._stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def ready(self) -> None:
        if self._was_ready:
            return
        deadline = time.monotonic() + START_LIMIT
        while not await _is_healthy(self.address):
            if self._process.poll() is not None:
                raise self._failed("stopped while starting")
            if time.monotonic() > deadline:
                raise self._failed(f"did not answer within {START_LIMIT} s")
            await asyncio.sleep(0.05)
        self._was_ready = True
        if self._publish:
            self._stack.enter_context(published(self.address))

    async def ended(self) -> int:
        """Waits for the server to end of its own accord, which is a fault: `log_tail` says why."""
        while (status := self._process.poll()) is None:
            rotate_if_large(self.log_path)
            await asyncio.sleep(0.5)
        return status

    def is_serving(self) -> bool:
        return self._was_ready and self._process.poll() is None

    def log_tail(self) -> str:
        log = self._log.fileno()
        start = max(0, os.fstat(log).st_size - LOG_TAIL_BYTES)
        lines = os.pread(log, LOG_TAIL_BYTES, start).decode(errors="replace").splitlines()
        return without_credentials("\n".join(lines[1:] if start else lines))

    def _listen(self) -> socket.socket:
        """Bound here and handed over, so that no other process can take the port while the server boots."""
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            return socket.create_server((self._host, self._port), family=family, backlog=2048)
        except (OSError, OverflowError) as error:
            raise BadInput(
                f"Cannot listen on {self._host}, port {self._port}: {error}. Choose another host or port."
            ) from None

    def _environment(self) -> dict[str, str]:
        # By default Prefect lets a page from any site call its API, and so start a run.
        origins = {"PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.api_url.removesuffix("/api")}
        environment = os.environ | unless_set_by_user(SERVER_SETTINGS | origins)
        environment |= {"PREFECT_API_URL": self.api_url, "PREFECT_SERVER_API_BASE_PATH": "/api"}
        if self._auth:
            environment |= {"PREFECT_SERVER_API_AUTH_STRING": self._auth, "PREFECT_API_AUTH_STRING": self._auth}
        return environment | (PRIVATE_SERVER_SETTINGS if self._private else {}) | self._settings

    def _stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        # Never killed: it has its own deadline, and only outlasts ours to finish a migration, which must not be cut.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_LIMIT if self._was_ready else 1)

    def _failed(self, how: str) -> BadInput:
        return BadInput(
            f"The Prefect server {how}. If its database is damaged or belongs to a newer Prefect, set PREFECT_HOME to "
            f"another folder; or set PREFECT_API_URL to use a server of your own. Its log ends:\n{self.log_tail()}"
        )


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)\S*@", "", text)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _is_healthy(address: Address) -> bool:
    import httpx

    # The request waits in the socket's queue until the server accepts, so it is answered at the first moment.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=10) as client:
        try:
            return (await client.get(f"{address.api_url}/health")).is_success
        except httpx.TransportError:
            return False
