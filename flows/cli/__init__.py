"""The command line. A command imports what it needs when it runs, so that `--help` and `status` stay quick."""

import sys
from typing import NoReturn

from flows.cli.app import run


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))
