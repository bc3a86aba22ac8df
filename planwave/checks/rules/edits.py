"""Which differences from the pin are edits, and what a hold says of them."""

import fnmatch
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from planwave.wording.text import some

_CONFIGURATION = re.compile(r".*\.((tf|tofu)(\.json)?|hcl)", re.DOTALL)
_NAMED = 5


@dataclass(frozen=True)
class FileChange:
    """A file that is not as it was when the code was pinned."""

    is_new: bool = False
    is_read: bool = True  # the code is known to read it
    is_declared: bool = False  # by `generates`, or by the configuration with its exact path
    is_tracked: bool = False
    is_ignored: bool = False  # by git


def is_edit(change: FileChange) -> bool:
    """When it changed, and who was running then, makes no difference."""
    return not (change.is_declared or is_left_over(change))


def is_left_over(change: FileChange) -> bool:
    return not change.is_read and (change.is_ignored or (change.is_new and not change.is_tracked))


def is_configuration(path: str) -> bool:
    return bool(_CONFIGURATION.fullmatch(path))


def is_declared(path: str, writes: Iterable[str]) -> bool:
    parts = tuple(path.split("/"))
    return any(_matches(parts, tuple(pattern.split("/"))) for pattern in writes)


@lru_cache(maxsize=4096)
def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """A pattern for a folder covers all that is in it."""
    if not (parts and pattern):
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def reason_for_edits(edits: list[str]) -> str:
    """`edits` are paths from the fleet's folder, and settings, which begin with "its"."""
    reason = (
        f"the code has changed since the rollout began: {some(edits, _NAMED)}; undo that, or resume to roll out the "
        "new code from the first wave, or pass --allow-code-change"
    )
    if files := [each for each in edits if not (each.startswith("its ") or is_configuration(each))]:
        reason += f"\nIf a run wrote that, add this to the entry: generates: {json.dumps(files[:_NAMED])}"
    return reason


def differing(pinned: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(key for key in pinned.keys() | now.keys() if pinned.get(key) != now.get(key))
