"""Reads errors that an engine printed for people, as it does for a command without `-json`. No I/O."""

import re

from planwave.engine_output.engine_log import Diagnostic

_HEADING = re.compile(r"^(Error|Warning): (.*)$", re.MULTILINE)
_PLACE = re.compile(r"^  on (.+ line [0-9]+)", re.MULTILINE)


def read_plain_errors(text: str) -> list[Diagnostic]:
    """Indented lines are left out: they quote the source, which in a variable file may be a secret."""
    parts = _HEADING.split(text)[1:]
    errors = []
    for severity, summary, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if severity == "Error":
            place = _PLACE.search(body)
            kept = [line for line in body.splitlines() if line.strip() and not (place and line.startswith(" "))]
            errors.append(Diagnostic(summary, "\n".join(kept), place[1] if place else None))
    return errors
