"""The command line. A command imports what it needs when it runs, so that `--help` and `status` stay quick."""

import gc
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from planwave.report.streams import take_over_standard_streams

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # At Python's 700, importing Prefect walks the same objects over and over.
_ALWAYS_RUN_A_FLOW = {"plan", "apply", "destroy", "drift", "rollback"}


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    take_over_standard_streams()
    with _server_for(sys.argv[1:]):
        from flows.cli.app import run_as_process

        code = run_as_process()
    gc.freeze()  # Exit handlers still run, but the interpreter does not search the heap for garbage on its way out.
    sys.exit(code)


def _server_for(arguments: list[str]) -> AbstractContextManager[None]:
    """A private server takes longer to load than the command, so it starts before the flags are even read."""
    if _ALWAYS_RUN_A_FLOW.isdisjoint(arguments[:1]) or {"--help", "-h"}.intersection(arguments):
        return nullcontext()
    from flows.server.api import booting_ahead

    return booting_ahead()
