"""A supervised process together with the reading of its output."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from planwave.engine_output.engine_log import Diagnostic, EngineLog, LineSplitter
from planwave.model.backend import LogStream
from planwave.system.process import Process, ProcessStage, ProcessStatus
from planwave.tofu.running import disk_space
from planwave.vocabulary import LogLine

_CHUNK = 64 * 1024
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.25


class _Tail:
    def __init__(self, path: Path, stream: LogStream) -> None:
        self.log = EngineLog()
        self._path, self.stream = path, stream
        self._splitter = LineSplitter()
        self._offset = 0

    def catch_up(self, *, final: bool) -> Iterator[None]:
        """Yields after each chunk. Stops at today's size, as a stray child may write on for ever."""
        try:
            size = self._path.stat().st_size
            while self._offset < size and (chunk := self._read()):
                self._emit(self._splitter.feed(chunk))
                yield
        except FileNotFoundError:
            return
        if final:
            self._emit(self._splitter.flush())

    def _read(self) -> bytes:
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            chunk = file.read(_CHUNK)
        self._offset += len(chunk)
        return chunk

    def _emit(self, lines: list[str]) -> None:
        if readable := self.log.read(lines):
            self.stream(readable)


class Command(Process):
    def __init__(self, folder: Path, out: LogStream | None, err: LogStream) -> None:
        """Without `out`, standard output is data: nothing of it is logged."""
        super().__init__(folder)
        self._out = _Tail(folder / "out", out) if out else None
        self._err = _Tail(folder / "err", err)
        self.log = self._out.log if self._out else EngineLog()
        self._held_err: list[LogLine] = []
        self._reserved = 0

    def hold_free_text(self) -> None:
        """From now on, keep in `held` what may quote a secret that is not known yet."""
        if self.log.held is None:
            self.log.held = []
            self._err.stream = self._held_err.extend

    @property
    def held(self) -> list[LogLine]:
        return (self.log.held or []) + self._held_err

    def reserve_output(self, size: int) -> None:
        """Keep room on the disk for that much more output, for as long as this object follows the command."""
        disk_space.reserve(self.folder / "out", size)
        self._reserved = size

    @property
    def was_interrupted(self) -> bool:
        """By us or, as far as its output has been read, by anybody else."""
        return self.log.was_interrupted or super().was_interrupted

    @property
    def is_cut_short(self) -> bool:
        """Its output is gone, or ends in the middle of a line, as on a full disk."""
        with contextlib.suppress(OSError), (self.folder / "out").open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"
        return not (self.folder / "out").exists()

    @property
    def errors(self) -> list[Diagnostic]:
        """Why it failed, from the best source that has anything."""
        last_text = self._err.log.last_text or self.log.last_text
        plain = self.log.plain_errors + self._err.log.plain_errors
        return self.log.errors or plain or ([Diagnostic(last_text)] if last_text else [])

    async def look(self) -> ProcessStatus:
        """Log what is new. If the command is over, that is everything."""
        return (await self._look())[0]

    async def follow(self) -> ProcessStatus:
        """Log until it is over. That is its exit, not the end of a pipe which a child may hold open."""
        pause = _SHORTEST_PAUSE
        while True:
            status, wrote = await self._look()
            if status.stage is not ProcessStage.RUNNING:
                return status
            pause = _SHORTEST_PAUSE if wrote else min(pause * 1.3, _LONGEST_PAUSE)
            await self.pause(pause)

    async def _look(self) -> tuple[ProcessStatus, bool]:
        status, wrote = self.status(), False
        for tail in filter(None, (self._out, self._err)):
            for _ in tail.catch_up(final=status.stage in (ProcessStage.EXITED, ProcessStage.VANISHED)):
                wrote = True
                await asyncio.sleep(0)
        if wrote and self._reserved and status.stage is ProcessStage.RUNNING:
            with contextlib.suppress(OSError):  # the disk is full, and what was reserved before is now of use
                self.reserve_output(self._reserved)
        return status, wrote
