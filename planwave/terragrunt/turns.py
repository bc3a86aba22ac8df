"""The workspaces of one unit share its working folder, which each call of Terragrunt rewrites. So they take turns."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from planwave.system.files import file_name_for, write_private
from planwave.system.locks import locked
from planwave.system.process import Process, ProcessStage


@contextlib.asynccontextmanager
async def turn(home: Path, unit: Path, call: Process) -> AsyncIterator[None]:
    """It lasts for the block, and beyond it for as long as that call runs, whether or not planwave does."""
    folder = home / "data" / file_name_for(f"terragrunt:{unit}")
    note = folder / "last-call"
    async with locked(folder / "turn.lock"):
        last = Process(Path(note.read_text())) if note.exists() else call
        # A resumed attempt goes over its plan again while its own apply runs.
        while last.folder.parent != call.folder.parent and last.status().stage is ProcessStage.RUNNING:
            await asyncio.sleep(0.05)
        if last.status().stage is not ProcessStage.RUNNING:
            write_private(note, str(call.folder).encode())
        yield
