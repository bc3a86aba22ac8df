"""The whole copy of a state that a run's apply could not save."""

from pathlib import Path

from planwave.backend import Run
from planwave.tofu.state_rescue import StateRescue


def kept_state_of(run: Run) -> Path | None:
    return StateRescue.of(run.directory).copy
