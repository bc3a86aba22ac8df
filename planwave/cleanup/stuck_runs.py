"""Which unfinished runs `cleanup` may end."""

from datetime import datetime
from enum import Enum, auto

from planwave.model.backend import FoundRun
from planwave.options import CleanupOptions
from planwave.vocabulary import Confirmer, Phase


class Liveness(Enum):
    ALIVE = auto()
    DEAD = auto()  # crashed or cancelled: nobody is coming back for its runs
    FINISHED = auto()  # ended in order, and may have left runs on purpose
    UNKNOWN = auto()


def reason_to_spare(run: FoundRun, rollout: Liveness, options: CleanupOptions, now: datetime) -> str | None:
    marker = run.marker
    if marker is None and not options.any_source:
        why = "planwave did not create it" if run.has_message else "it has no message, and no record here names it"
        return f"{why}; pass --any-source"
    if rollout is Liveness.ALIVE:
        return "its rollout is still running"
    if run.confirmed and not options.include_applying:
        return "it is applying; pass --include-applying"
    if marker and rollout is not Liveness.DEAD and now < marker.deadline and _waits_for_a_person(run):
        return f"it waits for a person until {marker.deadline:%Y-%m-%d %H:%M %Z}"
    return None


def _waits_for_a_person(run: FoundRun) -> bool:
    by_hand = run.marker is not None and run.marker.confirmer in (Confirmer.PERSON, Confirmer.MANUAL)
    return run.needs_override or (by_hand and run.phase is Phase.AWAITING_APPROVAL)
