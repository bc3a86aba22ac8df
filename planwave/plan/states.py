"""What a plan tells of the state that it was made from, and of the other states that it has read."""

from dataclasses import dataclass

from planwave.errors import RunEnded
from planwave.model import Frozen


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
