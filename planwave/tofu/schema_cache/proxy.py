"""Answers the engine's requests for a schema from files, and passes every other call, unread, to a provider.

The engine opens one connection for each process that it would have started, such as one for each alias. Each gets a
process of its own, since a provider keeps the region and the credentials with which it was last configured.
A large one takes longer to start than to plan, so a process that has only validated may go to the next connection.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from planwave.tofu.schema_cache.names import IDENTITIES, SCHEMA, SCHEMA_METHODS
from planwave.tofu.schema_cache.provider import NO_LIMITS, Launch, Provider, socket_address

_CACHED = dict.fromkeys(SCHEMA_METHODS.values(), SCHEMA) | {IDENTITIES: IDENTITIES}
_VALIDATIONS = ("Validate", "PrepareProviderConfig")
_SERVER = (*NO_LIMITS, ("grpc.http2.max_ping_strikes", 0))
_IDLE_SECONDS = 2
_CHUNK = 2**18
_numbers = itertools.count()
_ANOTHER_ENGINE = (
    "Error: A program that this plan runs has started an engine, which cannot have this plan's providers. "
    "Write `tofu: {schema_cache: false}` in the entry."
)


@dataclass(frozen=True)
class Served:
    launch: Launch
    listener: socket.socket
    answers: Path
    connections: list["_Connection"] = field(default_factory=list)


class _Connection(grpc.GenericRpcHandler):
    def __init__(self, served: Served, endings: dict[Provider, asyncio.Task[None] | None]) -> None:
        self._served, self._endings = served, endings
        self._provider: Provider | None = None
        self._is_configured = False
        self._has_only_validated = True
        self._open_calls = 0
        self._timer: asyncio.TimerHandle | None = None
        served.connections.append(self)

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
            spares = (each.give_up_provider() for each in self._served.connections)
            self._provider = next(filter(None, spares), None) or Provider(self._served.launch)
            self._endings[self._provider] = None
        self._has_only_validated &= name.startswith(_VALIDATIONS)
        self._is_configured |= name.startswith("Configure")
        self._open_calls += 1
        if self._timer:
            self._timer.cancel()
        try:
            return await self._provider.call(method, request)
        except grpc.aio.AioRpcError as error:
            self._has_only_validated = False
            await context.abort(error.code(), error.details() or "")
        except OSError as error:
            self._has_only_validated = False
            await context.abort(grpc.StatusCode.UNKNOWN, str(error) or "the provider did not start in time")
        finally:
            self._open_calls -= 1
            if not (self._open_calls or self._is_configured):
                self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._end_provider)

    def give_up_provider(self) -> Provider | None:
        if not (provider := self._provider) or provider.crash or self._open_calls or not self._has_only_validated:
            return None
        self._provider = None
        return provider

    def _end_provider(self) -> None:
        """The engine never closes a connection. Until it is configured a process holds nothing, and another will do."""
        if self._provider:
            self._endings[self._provider] = self._endings[self._provider] or asyncio.create_task(self._provider.end())
            self._provider = None


async def serve(providers: list[Served], engine: int) -> int:
    """Until that process ends. Returns its status once no provider is left."""
    endings: dict[Provider, asyncio.Task[None] | None] = {}
    servers: list[object] = []  # or they would be collected
    was_asked_by_another = False

    async def accept(served: Served, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal was_asked_by_another
        if _is_from_another(writer, engine):
            was_asked_by_another = True
            writer.close()
            return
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
    if was_asked_by_another:  # that program may have passed over its engine's failure
        print(_ANOTHER_ENGINE, file=sys.stderr, flush=True)
        return 1
    return code


def _is_from_another(connection: asyncio.StreamWriter, engine: int) -> bool:
    """All that the engine starts inherits our address. Only Linux is asked, and a sandbox may name us or nobody."""
    if sys.platform != "linux":
        return False
    peer = connection.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return struct.unpack("3i", peer)[0] not in (engine, os.getpid(), 0)


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
