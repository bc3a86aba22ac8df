"""Reads the engine's arguments as it does, and picks those of TF_CLI_ARGS that a command of planwave's gets. No I/O."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from planwave.environment.settings_table import row_of_argument, takes_value
from planwave.states.address import address_keys
from planwave.states.backends import STATE_BACKENDS
from planwave.vocabulary import Operation

CLI_ARGS = "TF_CLI_ARGS"
_BACKENDS = ("local", "remote", *STATE_BACKENDS)
ADDRESS_KEYS = frozenset(key for backend in _BACKENDS for named in (None, "x") for key in address_keys(backend, named))
ADDRESS_KEYS -= {"region"}  # of oci; the other backends need theirs passed on


@dataclass(frozen=True)
class Argument:
    flag: str  # with one dash; empty for a word that is no flag
    value: str | None = field(repr=False)

    def __str__(self) -> str:
        return self.flag if self.value is None else f"{self.flag}={self.value}".removeprefix("=")

    @property
    def backend_access(self) -> dict[str, str]:
        """A `-backend-config` pair that does not choose the state, such as a credential."""
        key, is_pair, text = (self.value or "").partition("=")
        return {key: text} if self.flag == "-backend-config" and is_pair and key.strip() not in ADDRESS_KEYS else {}


def read_arguments(words: Iterable[str]) -> Iterator[Argument]:
    words = iter(words)
    for word in words:
        if not word.startswith("-") or not word.strip("-"):
            yield Argument("", word)
            continue
        name, has_value, value = word.lstrip("-").partition("=")
        yield Argument(f"-{name}", value if has_value else next(words, "") if takes_value(f"-{name}") else None)


def arguments_in(text: str) -> list[Argument]:
    try:
        return list(read_arguments(shlex.split(text)))
    except ValueError:  # an open quote
        return [Argument("", text)]


def commands_by_hand(operation: Operation, *, refresh_only: bool = False) -> tuple[str, ...]:
    """Those that a person might issue for it, after `init`."""
    applying = ("apply", "destroy") if operation is Operation.DESTROY else ("apply",)
    return ("plan", *(applying if operation.applies else ()), *(("refresh",) if refresh_only else ()))


def variables_read_by(commands: Sequence[str]) -> list[str]:
    """In the engine's order, in which the last one wins."""
    return [*(f"{CLI_ARGS}_{command}" for command in commands), CLI_ARGS]


def passed_on(env: Mapping[str, str], command: str, by_hand: Sequence[str]) -> dict[str, str]:
    """The variable for our `command`, which does the work of those commands by hand."""
    passed = [
        str(argument)
        for name in variables_read_by(by_hand)
        for argument in arguments_in(env.get(name, ""))
        if command in (((row := row_of_argument(argument.flag)) and row.commands) or ())
        or (command == "init" and argument.backend_access)
    ]
    return {f"{CLI_ARGS}_{command}": shlex.join(passed)} if passed else {}
