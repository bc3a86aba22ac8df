"""The ways things go wrong, each with a message meant for a person."""

from pathlib import Path

from planwave.vocabulary import Outcome


class PlanwaveError(Exception):
    """Shown as it is, without a traceback."""


class BadInput(PlanwaveError):
    """Nothing was started. Each problem names its cause and its fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class RecordError(PlanwaveError):
    """The journal cannot be written or read: a full disk, a damaged file."""


def cannot_write(path: Path, error: OSError) -> RecordError:
    return RecordError(f"Cannot write {path}: {error.strerror}. Make room or fix the permissions, then try again.")


class TransientError(PlanwaveError):
    """The same call may well work in a moment. It says nothing about the run."""


class RunEnded(PlanwaveError):
    """A run is over, or cannot go on, without having succeeded."""

    def __init__(self, reason: str, *, outcome: Outcome = Outcome.FAILED, retryable: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.outcome = outcome
        self.retryable = retryable
