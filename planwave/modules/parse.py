"""The parse operation, off the event loop."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planwave.model.backend import LogStream
from planwave.modules.module_reader import parse as parse_now
from planwave.specs.module import ParsedModule
from planwave.vocabulary import LogLine

# One thread: more would only compete for the interpreter, and parse the same files side by side.
_PARSER = ThreadPoolExecutor(1, thread_name_prefix="parse")


async def parse(folder: Path, log: LogStream | None = None) -> ParsedModule:
    """Read a module's variables, outputs, backend and remote-state references. Needs no engine and no init."""
    module = await asyncio.get_running_loop().run_in_executor(_PARSER, parse_now, folder)
    if log:
        found = f"Found {len(module.variables)} variables and {len(module.outputs)} outputs."
        log([*(LogLine(problem, logging.WARNING) for problem in module.problems), LogLine(found)])
    return module
