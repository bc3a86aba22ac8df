"""One process of a provider, started and ended as the engine would."""

import asyncio
import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from urllib.parse import quote

import grpc

from planwave.tofu.schema_cache.names import IDENTITIES, SCHEMA, SCHEMA_METHODS

NO_LIMITS = (("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1))
_CHANNEL = (*NO_LIMITS, ("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0))
_HANDSHAKE = {
    # The protocol's public constant, by which a provider knows that no person has started it.
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "6,5",
}
_GREETING = re.compile(rb"1\|([56])\|unix\|([^|]+)\|grpc\b")
_PANIC = re.compile(rb"^(panic|fatal error): ", re.MULTILINE)
_TO_START, _TO_END = 60, 2  # seconds, as the engine allows
_CHUNK, _TRACE_LINES = 2**16, 100


@dataclass(frozen=True)
class Launch:
    program: Path
    cwd: Path
    env: Mapping[str, str]
    sockets: Path


def socket_address(path: Path | bytes) -> str:
    """gRPC reads it as a URL, and a CI job's temporary folder may have a name such as `feature%2Fa`."""
    return f"unix:{quote(os.fsencode(path))}"


class Provider:
    def __init__(self, launch: Launch) -> None:
        self.protocol = 0
        self.crash = b""  # its stack trace
        self._launch = launch
        self._process: asyncio.subprocess.Process | None = None
        self._channel: grpc.aio.Channel | None = None
        self._readers: list[asyncio.Task[None]] = []
        self._started = asyncio.create_task(self._start())

    async def call(self, method: str, request: bytes) -> bytes:
        """Raises `OSError` if it did not start, or `AioRpcError`."""
        channel = await asyncio.shield(self._started)
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        return await send(request)

    async def greeted(self) -> int:
        await asyncio.shield(self._started)
        return self.protocol

    async def end(self) -> None:
        with contextlib.suppress(OSError, grpc.RpcError):
            async with asyncio.timeout(_TO_END):
                await self.call("/plugin.GRPCController/Shutdown", b"")
        if self._channel:
            await self._channel.close()
        if self._process:
            # Its last words are in when its pipes close, unless a child of its own holds them open.
            await asyncio.wait(self._readers, timeout=_TO_END)
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                try:
                    await asyncio.wait_for(self._process.wait(), _TO_END)
                finally:
                    self._process.kill()

    async def _start(self) -> grpc.aio.Channel:
        launch = self._launch
        # Unless told otherwise, the SDKs write a trace of every call, for the engine to drop.
        kind = launch.program.name.removeprefix("terraform-provider-").partition("_")[0].upper().replace("-", "_")
        quiet = dict.fromkeys(("TF_LOG_SDK", f"TF_LOG_PROVIDER_{kind}"), "off")
        env = {**launch.env, **quiet, **_HANDSHAKE, "PLUGIN_UNIX_SOCKET_DIR": str(launch.sockets)}
        self._process = process = await asyncio.create_subprocess_exec(
            launch.program, cwd=launch.cwd, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        assert process.stdout and process.stderr
        self._readers.append(asyncio.create_task(self._watch(process.stderr)))
        if not (greeting := _GREETING.match(await asyncio.wait_for(process.stdout.readline(), _TO_START))):
            raise OSError(f"{launch.program.name} did not start as a provider")
        self.protocol = int(greeting[1])
        self._channel = grpc.aio.insecure_channel(socket_address(greeting[2]), _CHANNEL)
        self._readers += map(asyncio.create_task, (self._watch(process.stdout), _drop_printed_text(self._channel)))
        return self._channel

    async def _watch(self, pipe: asyncio.StreamReader) -> None:
        """Its log is dropped, as the engine drops it without TF_LOG."""
        last_line = b""
        while chunk := await pipe.read(_CHUNK):
            if self.crash:
                self.crash = (self.crash + chunk)[:_CHUNK]
            elif (b"panic: " in (text := last_line + chunk) or b"fatal error: " in text) and (
                at := _PANIC.search(text)
            ):
                self.crash = text[at.start() :]
            else:
                last_line = text.rpartition(b"\n")[2][:_CHUNK]

    def crash_report(self) -> str:
        trace = "\n".join(self.crash.decode(errors="replace").splitlines()[:_TRACE_LINES])
        name = self._launch.program.name
        return f"\nStack trace from the {name} plugin:\n\n{trace}\n\nError: The {name} plugin crashed!\n"


async def _drop_printed_text(channel: grpc.aio.Channel) -> None:
    """A provider that prints would block once nobody takes the text."""
    stream: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream("/plugin.GRPCStdio/StreamStdio")
    with contextlib.suppress(grpc.RpcError):
        async for _ in stream(b""):
            pass


async def fetch_schema(launch: Launch, into: Path) -> int:
    """Writes its two answers as they are, and returns its protocol."""
    provider = Provider(launch)
    try:
        protocol = await provider.greeted()
        service = f"/tfplugin{protocol}.Provider"
        (into / SCHEMA).write_bytes(await provider.call(f"{service}/{SCHEMA_METHODS[protocol]}", b""))
        try:
            (into / IDENTITIES).write_bytes(await provider.call(f"{service}/{IDENTITIES}", b""))
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
            (into / IDENTITIES).touch()  # which is what the engine makes of an older provider's refusal
        return protocol
    finally:
        await provider.end()
