"""Gathers what is wrong with the input, so that it is all reported at once."""

from collections.abc import Iterable

from planwave.errors import BadInput
from planwave.fleet_file.limits import MAX_PROBLEMS_SHOWN
from planwave.wording.suggestions import did_you_mean


class Problems:
    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def add(self, message: str) -> None:
        self._messages[message] = None

    def add_unknown(self, message: str, word: str, valid: Iterable[str], *, otherwise: str = "") -> None:
        """Ends the message with the nearest valid word. That search is slow, so only messages to be shown get it."""
        advice = (len(self._messages) < MAX_PROBLEMS_SHOWN and did_you_mean(word, valid)) or otherwise
        self.add(f"{message}; {advice}" if advice else message)

    def raise_any(self) -> None:
        messages = list(self._messages)
        if (hidden := len(messages) - MAX_PROBLEMS_SHOWN) > 0:
            messages[MAX_PROBLEMS_SHOWN:] = [f"... and {hidden} more"]
        if messages:
            raise BadInput(*messages)
