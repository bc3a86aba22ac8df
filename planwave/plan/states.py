"""What a plan tells of the state that it was made from, and of the other states that it has read."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from planwave.errors import RunEnded
from planwave.vocabulary import Frozen

NOT_A_STATE = (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class StateContents:
    resources: int | None = None  # managed instances; None if we cannot tell, as under encryption
    lineage: str | None = None  # stays with a state for life, wherever it is copied
    serial: int = 0  # rises with each write
    modified_at: float | None = None  # of a local file


NO_STATE = StateContents(resources=0)


class StateRead(Frozen):
    data_source: str  # without instance keys
    place: str | None = None  # None if even the plan does not tell
    server: dict[str, str] = {}
    outputs: tuple[str, ...] | None = None  # those that the code takes; None if it may take any


class StateReads(Frozen):
    reads: tuple[StateRead, ...] = ()
    is_complete: bool = False  # the plan succeeded, and could be read
    lacks_a_state: bool = False  # it failed on a state that does not exist, at an address that is not known


class PlanFailed(RunEnded):
    """It may have failed only because it read a state too early."""

    def __init__(self, reason: str, reads: StateReads, *, retryable: bool) -> None:
        super().__init__(reason, retryable=retryable)
        self.reads = reads


def contents_of_file(path: Path) -> StateContents:
    try:
        if not path.exists():
            return NO_STATE
        if not path.is_file():
            return StateContents()
        if not (text := path.read_bytes().strip()):  # a migration leaves an empty file behind
            return NO_STATE
        return replace(contents_of(json.loads(text)), modified_at=path.stat().st_mtime)
    except NOT_A_STATE:
        return StateContents()


def contents_of(state: Any) -> StateContents:
    serial, resources = int(state.get("serial") or 0), None
    if state.get("version") == 4 and "encrypted_data" not in state:
        managed = (item for item in state.get("resources") or () if item.get("mode") == "managed")
        resources = sum(len(item.get("instances") or ()) for item in managed)
    return StateContents(resources, str(state["lineage"]) if serial and state.get("lineage") else None, serial)
