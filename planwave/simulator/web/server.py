"""Serves the application on two loopback ports, from a thread."""

import asyncio
import ipaddress
import socket
import threading

import uvicorn
from starlette.types import Receive, Scope, Send

from planwave.simulator.web.app import App, ConnectionDropped

_TICK_SECONDS = 0.05


class BackgroundServer:
    def __init__(self, app: App, host: str, port: int) -> None:
        address = _loopback(host)
        self._app = app
        self._sockets = [_listen(address, port), _listen(address, 0)]
        name = f"[{address}]" if address.version == 6 else str(address)
        app.links.api, app.links.archive = (f"http://{name}:{each.getsockname()[1]}" for each in self._sockets)
        config = uvicorn.Config(
            self._handle,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            proxy_headers=False,
            # Closing an idle connection can race with a request, which would be a fault that nobody scripted.
            timeout_keep_alive=3600,
            access_log=False,
        )
        self._uvicorn = uvicorn.Server(config)
        # The sockets already listen, so a client need not wait for the thread.
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="simulator", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()
        for each in self._sockets:
            each.close()

    async def _serve(self) -> None:
        serving = asyncio.create_task(self._uvicorn.serve(self._sockets))
        while not serving.done():
            # Runs move on even while nobody asks about them.
            with self._app.lock:
                self._app.world.advance()
            if self._uvicorn.should_exit:
                self._abort()
            await asyncio.wait([serving], timeout=_TICK_SECONDS)
        await serving

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except ConnectionDropped:
            self._abort(scope["client"])
            while (await receive())["type"] != "http.disconnect":
                pass

    def _abort(self, client: tuple[str, int] | None = None) -> None:
        """Cut one client's connection, or all of them. ASGI has no message for this."""
        for connection in list(self._uvicorn.server_state.connections):
            if client is None or connection.transport.get_extra_info("peername")[:2] == client:
                connection.transport.abort()


def _loopback(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        address = None
    if address is None or not address.is_loopback:
        raise ValueError(f"The simulator serves on loopback only, not on {host!r}. Use 127.0.0.1.")
    return address


def _listen(address: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ValueError(f"{port} is not a port. Use 1 to 65535, or 0 for any free port.")
    # asyncio turns off Nagle's algorithm only on sockets that name TCP as their protocol.
    listener = socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((str(address), port))
        listener.listen(2048)
    except OSError as error:
        listener.close()
        raise ValueError(f"Cannot listen on port {port}: {error.strerror}. Choose another, or 0 for any.") from None
    return listener
