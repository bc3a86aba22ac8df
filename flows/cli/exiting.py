"""How a command that has ended leaves its output."""

import errno
import sys

from flows.cli.engine_arguments import pack
from planwave.exit_codes import EXIT_CANCELLED, EXIT_CHANGES, EXIT_FAILED
from planwave.report.streams import stdout_error, wait_for_stderr

_STALLED_SECONDS, HURRIED_SECONDS = 10.0, 2.0


def deliver(code: int) -> int:
    """What output that was lost does to the exit code."""
    try:
        error = stdout_error()
        # Whoever closes a pipe, as `head` does, has read enough. But part of a JSON document is of no use.
        if error and (error.errno != errno.EPIPE or "--json" in pack(sys.argv[1:])):
            print(f"Error: could not write to stdout: {error.strerror}.", file=sys.stderr)
            code = EXIT_FAILED if code in (0, EXIT_CHANGES) else code
        wait_for_stderr(HURRIED_SECONDS if code == EXIT_CANCELLED else _STALLED_SECONDS)
    except KeyboardInterrupt:
        return EXIT_CANCELLED
    return code
