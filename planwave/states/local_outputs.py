"""The outputs in a local state file, which cost no engine call and cannot be out of date."""

from contextlib import suppress
from pathlib import Path

from planwave.engine_output.values import load_exactly, output_from
from planwave.plan.states import NOT_A_STATE
from planwave.states.names import local_file_of
from planwave.vocabulary import Outputs


def local_state(identity: str) -> bytes:
    """Empty unless that state is a file that can be read."""
    with suppress(OSError):
        if (file := local_file_of(identity)) and Path(file).is_file():
            return Path(file).read_bytes()
    return b""


def outputs_in_state(content: bytes) -> Outputs | None:
    """None if it is encrypted, or not what we expect."""
    with suppress(*NOT_A_STATE):
        state = load_exactly(content)
        if state["version"] == 4 and "encrypted_data" not in state:
            return {name: output_from(entry) for name, entry in state["outputs"].items()}
    return None
