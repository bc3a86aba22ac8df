"""Choose the Prefect API that this command talks to."""

import asyncio
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal
from urllib.parse import urlsplit
from uuid import UUID

from flows.server.discovery import Address, find_published
from flows.server.drain import wait_for_task_runs
from flows.server.internals import flush_client, is_prefect_loaded
from flows.server.process import Server, without_credentials
from flows.server.user_settings import configured_api_url
from planwave.errors import BadInput

ANSWER_LIMIT = 10

Source = Literal["configured", "serve", "private"]

_booting: list[Server] = []  # from `booting_ahead`, until `prefect_api` takes it


class Api:
    def __init__(self, source: Source, address: Address, server: Server | None = None) -> None:
        self.source = source
        self.url = address.api_url
        self.ui_url = address.ui_url
        """None for a private server. For a configured API, known once `ready` has returned."""
        self._server = server
        self._expected: dict[str, int] = {}

    async def ready(self) -> None:
        if self._server:
            await self._server.ready()
            return
        from prefect.settings import get_current_settings

        if problem := await _problem_with_current_api():
            fix = (
                "Restart `planwave serve`, or stop it."
                if self.source == "serve"
                else "Check that it is running, and check PREFECT_API_URL with its PREFECT_API_KEY or "
                "PREFECT_API_AUTH_STRING (`prefect config view` shows where they are set). "
                "With no URL set, planwave starts a server of its own."
            )
            raise BadInput(without_credentials(f"The Prefect API at {self.url.partition('?')[0]} {problem}. {fix}"))
        self.ui_url = without_credentials(get_current_settings().ui_url or "") or None

    def expect(self, flow_run_id: UUID | str, task_runs: int) -> None:
        """A private server is kept until it has recorded this many task runs of that flow run as finished."""
        self._expected[str(flow_run_id)] = task_runs

    def _drain(self) -> None:
        if not (self._server and self._server.is_serving()):
            return
        flush_client()
        if missing := wait_for_task_runs(self._server.address, self._expected):
            print(
                f"Prefect's history lacks the end of {missing} task run(s). `planwave status` has the whole record.",
                file=sys.stderr,
            )


@contextmanager
def prefect_api() -> Iterator[Api]:
    """The API that the user configured, else that of a running `planwave serve`, else a private server.

    Returns at once. A private server uses Prefect's own database, so it has the blocks that were saved with plain
    Prefect or through `planwave serve`, and its runs show in either's UI later.
    """
    if url := configured_api_url():
        yield Api("configured", Address(url))
    elif address := find_published():
        with client_pointed_at(address):
            yield Api("serve", address)
    else:
        with ExitStack() as stack:
            server = stack.push(_booting.pop()) if _booting else stack.enter_context(_private_server())
            stack.enter_context(client_pointed_at(server.address))
            api = Api("private", server.address, server)
            stack.callback(api._drain)
            yield api


@contextmanager
def booting_ahead() -> Iterator[None]:
    """Starts the private server that `prefect_api` would, for it to take over. That also reports what is in the way."""
    with ExitStack() as stack:
        stack.callback(_booting.clear)
        with suppress(BadInput):
            if not (configured_api_url() or find_published()):
                _booting.append(stack.enter_context(_private_server()))
        yield


def _private_server() -> Server:
    return Server(auth=f"planwave:{secrets.token_urlsafe(32)}", private=True)


@contextmanager
def client_pointed_at(address: Address) -> Iterator[None]:
    """Makes Prefect's client use a server on this machine, in this process and in its children."""
    settings = {"PREFECT_API_URL": address.api_url, "PREFECT_UI_URL": address.ui_url or ""}
    if address.auth:
        settings["PREFECT_API_AUTH_STRING"] = address.auth
    with ExitStack() as stack:
        for name, value in (settings | _proxy_exemption(address)).items():
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        if is_prefect_loaded():
            import prefect.settings

            updates = {getattr(prefect.settings, name): value for name, value in settings.items()}
            stack.enter_context(prefect.settings.temporary_settings(updates))
        yield


def _proxy_exemption(address: Address) -> dict[str, str]:
    """A proxy could not reach this machine's loopback, and must not see the server's password."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt == "*" or not any(name.lower().endswith("_proxy") for name in os.environ):
        return {}
    hosts = ",".join(filter(None, [exempt, urlsplit(address.api_url).hostname]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


async def _problem_with_current_api() -> str | None:
    """Asks through Prefect's client, for its TLS and header settings, and for something that needs the credentials."""
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}):
            client = get_client()
            async with asyncio.timeout(ANSWER_LIMIT), client:
                await client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (401, 403):
            return f"refused the credentials (HTTP {status})"
        return f"answered HTTP {status} (a server's URL ends in /api)"
    except (TimeoutError, httpx.TimeoutException):
        return f"did not answer within {ANSWER_LIMIT} s"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, RuntimeError) as error:
        return f"cannot be used: {str(error).rstrip('.') or type(error).__name__}"
    except ValueError:
        return "did not answer as a Prefect API does (a server's URL ends in /api)"
    return None
