"""The command line. A command imports what it needs when it runs, so that `--help` and `status` stay quick."""

import gc
import sys
from typing import NoReturn

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # At Python's 700, importing Prefect walks the same objects over and over.


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from flows.cli.app import run_as_process

    code = run_as_process()
    gc.freeze()  # Exit handlers still run, but the interpreter does not search the heap for garbage on its way out.
    sys.exit(code)
