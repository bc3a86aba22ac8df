"""Answers the engine's requests for a schema from files, and passes every other call, unread, to a provider.

The engine opens one connection for each process that it would have started, such as one for each alias. Each gets a
process of its own, since a provider keeps the region and the credentials with which it was last configured.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from planwave.tofu.schema_cache.names import IDENTITIES, SCHEMA, SCHEMA_METHODS
from planwave.tofu.schema_cache.provider import NO_LIMITS, Launch, Provider, socket_address

_CACHED = dict.fromkeys(SCHEMA_METHODS.values(), SCHEMA) | {IDENTITIES: IDENTITIES}
_SERVER = (*NO_LIMITS, ("grpc.http2.max_ping_strikes", 0))
_IDLE_SECONDS = 2
_CHUNK = 2**18
_numbers = itertools.count()


@dataclass(frozen=True)
class Served:
    launch: Launch
    listener: socket.socket
    answers: Path


class _Connection(grpc.GenericRpcHandler):
    def __init__(self, served: Served, endings: dict[Provider, asyncio.Task[None] | None]) -> None:
        self._served, self._endings = served, endings
        self._provider: Provider | None = None
        self._is_configured = False
        self._open_calls = 0
        self._timer: asyncio.TimerHandle | None = None

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        """Only an apply or a query makes a call that streams."""
        if not details.method.startswith("/tfplugin"):
            return None
        return grpc.unary_unary_rpc_method_handler(functools.partial(self._answer, details.method))

    async def _answer(self, method: str, request: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        name = method.rpartition("/")[2]
        if name in _CACHED:
            return (self._served.answers / _CACHED[name]).read_bytes()
        if self._provider is None:
            if name.startswith("Stop"):
                return b""
            self._provider = Provider(self._served.launch)
            self._endings[self._provider] = None
        self._is_configured |= name.startswith("Configure")
        self._open_calls += 1
        if self._timer:
            self._timer.cancel()
        try:
            return await self._provider.call(method, request)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details() or "")
        except OSError as error:
            await context.abort(grpc.StatusCode.UNKNOWN, str(error) or "the provider did not start in time")
        finally:
            self._open_calls -= 1
            if not (self._open_calls or self._is_configured):
                self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._end_provider)

    def _end_provider(self) -> None:
        """The engine never closes a connection. Until it is configured a process holds nothing, and another will do."""
        if self._provider:
            self._endings[self._provider] = self._endings[self._provider] or asyncio.create_task(self._provider.end())
            self._provider = None


async def serve(providers: list[Served], engine: int) -> int:
    """Until that process ends. Returns its status once no provider is left."""
    endings: dict[Provider, asyncio.Task[None] | None] = {}
    servers: list[object] = []  # or they would be collected

    async def accept(served: Served, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # gRPC cannot tell the clients of a Unix socket apart, so each connection is relayed to a server of its own.
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if first := await reader.read(_CHUNK):
                path = served.launch.sockets / f"c{next(_numbers)}"
                servers.append(server := grpc.aio.server(handlers=[_Connection(served, endings)], options=_SERVER))
                server.add_insecure_port(socket_address(path))
                await server.start()
                answers, requests = await asyncio.open_unix_connection(path)
                requests.write(first)
                await asyncio.gather(_relay(reader, requests), _relay(answers, writer))

    for each in providers:
        servers.append(await asyncio.start_unix_server(functools.partial(accept, each), sock=each.listener))
    code = os.waitstatus_to_exitcode((await asyncio.to_thread(os.waitpid, engine, 0))[1])
    await asyncio.gather(*(ending or provider.end() for provider, ending in endings.items()))
    for provider in endings:
        if provider.crash and code:
            print(provider.crash_report(), file=sys.stderr, flush=True)
    return code


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
