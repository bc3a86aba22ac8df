"""Reads a workspace's state, with no engine call where a saved plan or an apply's log already holds it."""

import mmap
from pathlib import Path
from typing import Any

from planwave.engine_output.values import load_exactly, output_from
from planwave.errors import RunEnded
from planwave.plan.states import NO_STATE, StateContents, contents_of
from planwave.states.contents import state_in_plan
from planwave.states.local_outputs import outputs_in_state
from planwave.tofu.state.named_workspace import others_if_missing
from planwave.tofu.target import Target
from planwave.vocabulary import Output, Outputs


def outputs_in_saved_plan(plan_file: Path) -> Outputs | None:
    """The outputs as they were before the plan; None if the file is encrypted, or not what we expect."""
    return outputs_in_state(state_in_plan(plan_file, is_refreshed=False))


def outputs_printed_by_apply(log_file: Path) -> Outputs | None:
    """With their types and all digits; sensitive ones are withheld. None if the log does not have them."""
    try:
        with log_file.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            if (found := log.rfind(b',"type":"outputs"}\n')) < 0:
                return None
            entries = load_exactly(log[log.rfind(b"\n", 0, found) + 1 : log.find(b"\n", found)])["outputs"]
        return {
            name: Output(None, True, withheld=True) if entry["sensitive"] else output_from(entry)
            for name, entry in entries.items()
        }
    except (OSError, LookupError, ValueError, TypeError):
        return None


def outputs_in_answer(answer: bytes) -> Outputs | None:
    """From what `output -json` printed; None if that is not what we expect."""
    try:
        return _outputs(load_exactly(document_in(answer)))
    except (LookupError, ValueError, TypeError, AttributeError):
        return None


async def read_outputs(target: Target) -> Outputs:
    arguments = ["output", "-json", "-no-color", *target.variable_arguments("output")]
    return _outputs(await _capture_json(target, "output", arguments))


async def holds_resources(target: Target, command_name: str = "state") -> bool:
    """To ask again on one target, give another name that begins with "state"."""
    state = await _capture_json(target, command_name, ["state", "pull", *target.variable_arguments("state pull")])
    return any(item.get("mode") == "managed" and item.get("instances") for item in state.get("resources") or ())


async def pull_contents(target: Target) -> StateContents:
    state = await _capture_json(target, "state", ["state", "pull", *target.variable_arguments("state pull")])
    return contents_of(state) if state else NO_STATE


def document_in(output: bytes) -> bytes:
    """Without the warnings that may come before or after it. It is one line, or ends at a line of one brace."""
    rest = output[max(0, (b"\n" + output).find(b"\n{")) :]
    if rest.startswith(b"{\n"):
        return b"".join(rest.partition(b"\n}")[:2])
    return rest.partition(b"\n")[0]


async def _capture_json(target: Target, name: str, arguments: list[str]) -> dict[str, Any]:
    if await others_if_missing(target, name) is not None:
        return {}
    text = await target.capture(name, arguments)
    if name.startswith("state") and not text.strip():  # there is no state at all
        return {}
    try:
        document: dict[str, Any] = load_exactly(document_in(text))
    except ValueError as error:
        raise RunEnded(f"The engine's answer to `{name}` is not JSON.", retryable=True) from error
    return document


def _outputs(entries: dict[str, Any]) -> Outputs:
    return {name: output_from(entry) for name, entry in entries.items()}
