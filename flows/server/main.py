"""The server's own process: `python main.py private|full SOCKET_FD CACHE_FOLDER`. It stops when stdin closes.

All that the server assumes of Prefect's internals is here, and tests/flows/server/test_main.py watches it.
Prefect is imported inside functions, so that stdin is watched during the seconds which that takes.
"""

import asyncio
import fcntl
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

STOP_LIMIT = 50
EVENT_QUEUE_SIZE = 500_000
PRIVATE_FLUSH_SECONDS = 3
LOCKED_PATIENCE, LOCKED_PAUSE = 40, 0.02  # Prefect's client waits 60 s for an answer.


class ParentWatch:
    """The parent holds the other end of stdin, so it closes even when the parent is killed."""

    def __init__(self) -> None:
        self.cut = threading.Event()
        self.serving = False
        self.must_finish = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        os.read(0, 1)
        self.cut.set()
        with self.must_finish:
            if self.serving:
                time.sleep(STOP_LIMIT)
            os._exit(1)


async def migrate_if_needed(folder: Path, parent: ParentWatch) -> None:
    """Alembic is slow even with nothing to do, so remember which revision this version of Prefect migrates to."""
    import prefect
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    note = folder / f"revision-{prefect.__version__}-{database.dialect.name}"
    with (folder / "migration.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if note.exists() and note.read_text() == await _revision():
            return
        with parent.must_finish:
            await database.create_db()
            note.write_text(await _revision() or "")


async def _revision() -> str | None:
    import sqlalchemy
    from prefect.server.database import provide_database_interface

    engine = await provide_database_interface().engine()
    try:
        async with engine.connect() as connection:
            return str(await connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version")))
    except sqlalchemy.exc.DBAPIError:
        return None


def widen_event_queues() -> list["asyncio.Queue[Any]"]:
    """Task runs reach the database as events, through queues that drop the 10,001st. No setting changes that."""
    from prefect.server.utilities.messaging import memory

    queues: list[asyncio.Queue[Any]] = []

    class LargeQueueSubscription(memory.Subscription):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._queue = asyncio.Queue(EVENT_QUEUE_SIZE)
            queues.append(self._queue)

    memory.Subscription = LargeQueueSubscription  # type: ignore[misc]
    return queues


def storing_task_runs_when_counted(app: "ASGIApp") -> "ASGIApp":
    """Small batches are costly, and only a command that ends waits for them. Its count ends the recorder's pause."""
    from prefect.server.services import task_run_recorder

    counted = asyncio.Event()

    async def pause(_: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PRIVATE_FLUSH_SECONDS):
                await counted.wait()
        counted.clear()

    async def noting_counts(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope.get("path") == "/api/task_runs/count":
            counted.set()
        await app(scope, receive, send)

    vars(task_run_recorder)["asyncio"] = SimpleNamespace(**vars(asyncio) | {"sleep": pause})
    return noting_counts


def app_with_routes_on_demand() -> "ASGIApp":
    """Building all routes is over a quarter of the server's start, and a command calls about ten of the 200.

    Routes that could match the same request are built together, and so keep their order.
    """
    from prefect.server.utilities.server import PrefectRouter

    unbuilt: defaultdict[tuple[str, str, int], list[Callable[[], None]]] = defaultdict(list)
    build = PrefectRouter.add_api_route

    def group(method: str, path: str) -> tuple[str, str, int]:
        parts = path.strip("/").split("/")
        return method, parts[0], len(parts)

    def put_off(self: PrefectRouter, path: str, endpoint: Callable[..., Any], **kwargs: Any) -> None:
        for method in kwargs["methods"]:
            route = partial(build, self, path, endpoint, **kwargs | {"methods": [method]})
            unbuilt[group(method, self.prefix + path)].append(route)

    PrefectRouter.add_api_route = put_off  # type: ignore[method-assign]
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True)

    async def on_demand(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] == "http":
            for route in unbuilt.pop(group(scope["method"], scope["path"].removeprefix("/api")), ()):
                route()
        await app(scope, receive, send)

    return on_demand


def make_app(private: bool) -> "ASGIApp":
    from prefect.settings import Settings

    # Prefect takes a fifth of a second to hash its settings, as the key for a cache of apps. This process makes one.
    Settings.hash_key = lambda self: ""  # type: ignore[method-assign]
    if private:
        from prefect.logging import configuration

        # Only its errors are ever read, and Python prints those without this tenth of a second.
        configuration.setup_logging = lambda incremental=None: {}
        return storing_task_runs_when_counted(app_with_routes_on_demand())
    from prefect.server.api.server import create_app

    return create_app()


class RetryWhenLocked:
    """SQLite refuses at once a transaction that read before another one wrote, however long its busy timeout.

    Prefect then rolls back, answers 503 and raises the error again. Its own client would repeat the request, but
    its UI and scripts would not.
    """

    def __init__(self, app: "ASGIApp") -> None:
        self._app = app
        self._retrying = asyncio.Lock()  # one at a time, or the repeats would refuse each other

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received: list[Message] = []
        deadline = time.monotonic() + LOCKED_PATIENCE
        if await self._attempt(scope, _replaying(received, receive), send):
            return None
        async with self._retrying:
            while time.monotonic() < deadline:
                await asyncio.sleep(LOCKED_PAUSE)
                if await self._attempt(scope, _replaying(received, receive), send):
                    return None
        return await self._app(scope, _replaying(received, receive), send)

    async def _attempt(self, scope: "Scope", receive: "Receive", send: "Send") -> bool:
        refusal: list[Message] = []

        async def unless_refused(message: "Message") -> None:
            if refusal or message.get("status") == 503:
                refusal.append(message)
            else:
                await send(message)

        try:
            await self._app(dict(scope), receive, unless_refused)
        except Exception as error:
            if refusal and "database is locked" in str(getattr(error, "orig", "")):
                refusal.clear()
                return False
            raise
        finally:
            for message in refusal:
                await send(message)
        return True


def _replaying(received: list["Message"], receive: "Receive") -> "Receive":
    again = list(received)

    async def replay() -> "Message":
        if again:
            return again.pop(0)
        received.append(await receive())
        return received[-1]

    return replay


async def serve(private: bool, listener: socket.socket, folder: Path, parent: ParentWatch) -> None:
    import uvicorn
    from prefect.settings import PREFECT_SERVER_DATABASE_MIGRATE_ON_START, temporary_settings

    if PREFECT_SERVER_DATABASE_MIGRATE_ON_START.value():
        await migrate_if_needed(folder, parent)
    queues = widen_event_queues()
    with temporary_settings({PREFECT_SERVER_DATABASE_MIGRATE_ON_START: False}):
        config = uvicorn.Config(
            RetryWhenLocked(make_app(private)),
            lifespan="on",
            log_level="warning",
            access_log=False,
            # A flow that starts many tasks at once is slow to answer pings and to reuse connections.
            ws_ping_interval=None,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        if private:
            server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
        gc.freeze()
        gc.enable()
        parent.serving = True

        async def stop_when_cut() -> None:
            while not parent.cut.is_set() or any(queue.qsize() for queue in queues):
                await asyncio.sleep(0.02)
            if private and server.started and not server.server_state.tasks:
                # No request is open, so the command need not sit out uvicorn's two pauses.
                await server.lifespan.shutdown()
                os._exit(0)
            server.should_exit = True

        stopper = asyncio.create_task(stop_when_cut())
        await server.serve([listener])
        stopper.cancel()
    # Everything is stored. Taking the interpreter apart would only keep the parent waiting.
    os._exit(0 if server.started else 1)


def main(kind: str, socket_fd: str, folder: str) -> None:
    gc.disable()  # Start-up builds millions of objects and frees few.
    parent = ParentWatch()
    if kind == "private":
        # A cancelled CI job signals every process. Without its server, the command would spend its grace on retries.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        asyncio.run(serve(kind == "private", socket.socket(fileno=int(socket_fd)), Path(folder), parent))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # The database driver's threads would keep the process alive.


if __name__ == "__main__":
    main(*sys.argv[1:])
