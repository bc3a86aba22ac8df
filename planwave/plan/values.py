"""A plan's changed values as people see them: masked, and written as JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from planwave.plan.spelling import WIDE, abridged, visible

Key = str | int

UNKNOWN = "(known after apply)"
MAY_BE_REPLACED = "may be replaced"  # as a remark, it stands in for the action
INSTANCE_KEY = re.compile(r'\["(?:[^"\\]|\\.)*"\]')  # of `for_each`; that of `count` is not quoted
ANY_KEY = "[*]"
_PENDING = re.compile(rf"\(known after .+ applied\)|-/\+ .+ \({MAY_BE_REPLACED}.*")
_AS_DRIFT = {"delete": "gone", "update": "changed"}
_HEADING = re.compile(r"^([-~] .+?) \((delete|update)\)", re.MULTILINE)
_SYMBOLS = {
    "create": "+",
    "update": "~",
    "delete": "-",
    "replace": "-/+",
    "read": "<=",
    "import": "<-",
    "forget": ".",
    "move": "->",
    "invoke": ">",
}


class ValueChange(NamedTuple):
    path: tuple[Key, ...]
    before: str | None  # None if it is added
    after: str | None  # None if it is removed
    is_line: bool = False  # of a text; the path then ends in the line's number
    place: str = ""  # of an element or a line, where the change alone does not imply it

    @property
    def name(self) -> str:
        return f"{path_text(self.path[:-1])} (line {self.path[-1]})" if self.is_line else path_text(self.path)

    @property
    def line(self) -> str:
        old, new = (
            abridged(text, [other or ""], WIDE) if text and len(text) > WIDE else text
            for text, other in ((self.before, self.after), (self.after, self.before))
        )
        return value_line(self.name, old, new)


class ResourceDiff(NamedTuple):
    address: str
    action: str
    remarks: tuple[str, ...] = ()
    values: tuple[ValueChange, ...] = ()

    @property
    def heading(self) -> str:
        words = self.remarks if MAY_BE_REPLACED in self.remarks else (self.action, *self.remarks)
        return visible(f"{_SYMBOLS[self.action]} {self.address} ({', '.join(words)})")


def diff_lines(resources: Iterable[ResourceDiff]) -> Iterator[str]:
    for resource in resources:
        yield resource.heading
        yield from (f"    {value.line}" for value in resource.values)


def as_drift(diff: str) -> str:
    """Drift has happened already, so its headings must not read as a plan's."""
    return _HEADING.sub(lambda match: f"{match[1]} ({_AS_DRIFT[match[2]]})", diff)


def is_pending(text: str) -> bool:
    """Whether a preview's value, or its heading, only says that it waits for an upstream."""
    return bool(_PENDING.fullmatch(text))


def value_line(name: str, before: str | None, after: str | None) -> str:
    if before is None:
        return f"+ {name} = {after}"
    return f"- {name} = {before}" if after is None else f"~ {name} = {before} -> {after}"


def path_text(path: Iterable[Key]) -> str:
    text = ""
    for key in path:
        if isinstance(key, str) and key.replace("-", "_").isidentifier():
            text = f"{text}.{key}" if text else key
        else:
            text += f"[{json.dumps(key, ensure_ascii=False)}]"
    return visible(text) or "value"
