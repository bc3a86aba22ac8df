"""What this backend keeps in the journal about an attempt, so that another process can carry on."""

import time

from planwave.hcp.api.status import RunAction
from planwave.model.backend import Run

_SECONDS_BEFORE_DISCARDING_AGAIN = 30


class AttemptNotes:
    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def create_sent_at(self) -> float | None:
        """Set while a request to create the run may have taken effect."""
        return self._time("create_sent_at")

    def sending_create(self) -> None:
        self._run.remember(create_sent_at=time.time())

    def create_had_no_effect(self) -> None:
        if self.create_sent_at is not None:
            self._run.remember(create_sent_at=None)

    @property
    def nothing_to_destroy(self) -> bool:
        return self._run.notes.get("nothing_to_destroy") is True

    def found_nothing_to_destroy(self) -> None:
        self._run.remember(nothing_to_destroy=True)

    @property
    def confirm_sent(self) -> bool:
        return self._run.notes.get("confirm") is not None

    @property
    def confirm_accepted(self) -> bool:
        return self._run.notes.get("confirm") == "accepted"

    @property
    def confirm_sent_at(self) -> float | None:
        return self._time("confirm_sent_at")

    def sending_confirm(self) -> None:
        self._run.remember(confirm="sent", confirm_sent_at=time.time())

    def confirm_was_accepted(self) -> None:
        self._run.remember(confirm="accepted")

    @property
    def is_adopted(self) -> bool:
        """The run was waiting when the rollout began, and is somebody else's."""
        return self._run.notes.get("adopted") is True

    def adopting(self) -> None:
        self._run.remember(adopted=True)

    @property
    def triggers_to_come(self) -> bool:
        """Our applies upstream should have queued a run here that has not been seen yet."""
        return self._run.notes.get("triggers_to_come") is True

    def expect_triggers(self, expected: bool) -> None:
        if expected != self.triggers_to_come:
            self._run.remember(triggers_to_come=expected)

    @property
    def actions(self) -> dict[str, float]:
        """When we asked for each way of stopping the run."""
        return {action: at for action in RunAction if (at := self._time(f"{action}_at")) is not None}

    @property
    def actions_not_to_repeat(self) -> list[str]:
        """A discard that had no effect can be sent again. A second cancel might cut an apply short."""
        long_ago = time.time() - _SECONDS_BEFORE_DISCARDING_AGAIN
        return [action for action, at in self.actions.items() if action != RunAction.DISCARD or at > long_ago]

    def took(self, action: RunAction) -> None:
        self._run.remember(**{f"{action}_at": time.time()})

    def _time(self, name: str) -> float | None:
        return float(at) if isinstance(at := self._run.notes.get(name), int | float) else None
