"""Words a command line that could not be parsed."""

import shlex
from collections.abc import Sequence

from cyclopts import CycloptsError, UnknownOptionError, UnusedCliTokensError


def explain(error: CycloptsError, arguments: Sequence[str]) -> str:
    command = " ".join(("planwave", *(error.command_chain or ())))
    listed = "flags" if error.command_chain else "commands"
    return f"{_cause(error, arguments)} `{command} --help` lists the {listed}."


def _cause(error: CycloptsError, arguments: Sequence[str]) -> str:
    if isinstance(error, UnusedCliTokensError):
        return (
            f"Too many arguments: {shlex.join(error.unused_tokens or ())}. Put a glob or a name with spaces in quotes, "
            "and repeat a flag for each of its values."
        )
    if isinstance(error, UnknownOptionError):
        known = {name for argument in error.argument_collection for name in argument.names}
        # Terraform's flags have one dash.
        if meant := [word for word in (f"-{word.partition('=')[0]}" for word in arguments) if word in known]:
            return f"Unknown option: {meant[0][1:]}. Write it with two dashes: {meant[0]}."
    return str(error)
