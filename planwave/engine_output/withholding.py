"""What one command's log must leave out, because it may quote a secret that the redactor cannot know."""

import re
from pathlib import PurePath

from planwave.plan.values import INSTANCE_KEY
from planwave.vocabulary import SENSITIVE, Frozen

_ANY_KEY = re.compile(rf"{INSTANCE_KEY.pattern}|\[(\d+|\*)\]")
_ID = re.compile(r"(?<= )\[(\w+)=.*\]$", re.DOTALL)


def without_keys(address: str) -> str:
    return _ANY_KEY.sub("", address)


class Withholding(Frozen):
    """Resources and modules are named by their addresses without instance keys."""

    lines: set[tuple[str, int, int]] = set()  # the details of errors here: a file's name, the first line and the last
    provisioners: set[str] = set()  # the commands and output of these resources' provisioners
    keys: set[str] = set()  # the instance keys of these resources and modules
    ids: set[str] = set()
    later: dict[str, list[str]] = {}  # by whole address, the attributes to learn from the state after the apply
    is_blind: bool = False  # nothing is known of where the secrets go

    def covers_line(self, file: str, line: int) -> bool:
        return self.is_blind or any(name == PurePath(file).name and a <= line <= b for name, a, b in self.lines)

    def covers_provisioner(self, address: str | None) -> bool:
        return self.is_blind or without_keys(address or "") in self.provisioners

    def masked(self, text: str, address: str) -> str:
        """For a text about that resource."""

        def key(match: re.Match[str]) -> str:
            is_secret = self.is_blind or without_keys(address[: match.start()]) in self.keys
            return f'["{SENSITIVE}"]' if is_secret else match[0]

        text = text.replace(address, INSTANCE_KEY.sub(key, address))
        return _ID.sub(rf"[\1={SENSITIVE}]", text) if self.is_blind or without_keys(address) in self.ids else text
