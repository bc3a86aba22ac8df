"""The lines of the shim's shell script that answer Terragrunt at once. Starting Python would cost as much as asking."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from planwave.files import write_private

STATE_VARIABLES = ("TF_WORKSPACE", "TF_DATA_DIR")  # with the working folder, these choose the state


@dataclass(frozen=True, repr=False)
class KnownOutputs:
    working_folder: Path
    state_env: Mapping[str, str]
    answer: str  # to `output -json`


def write_known_answers(folder: Path, version_line: str | None, outputs: Sequence[KnownOutputs]) -> Iterator[str]:
    """Yields the lines, and writes the files that they use into the shim's folder."""
    if version_line:
        yield f'if [ "$*" = -version ]; then echo {shlex.quote(version_line)}; exit; fi'
    if outputs:
        yield "cd -P . || exit"
    for number, known in enumerate(outputs):
        answer, seen = folder / f"known-{number}", folder / f"known-{number}.json"
        write_private(answer, known.answer.encode(errors="replace"))
        write_private(seen, json.dumps({"cwd": str(known.working_folder), "outputs": known.answer}).encode())
        wanted = {"*": "output -json", "PWD": str(known.working_folder), **known.state_env}
        tests = " && ".join(f'[ "${name}" = {shlex.quote(value)} ]' for name, value in wanted.items())
        # As the shim does, it notes the answer before Terragrunt gets it.
        note = shlex.join(["ln", "-sf", seen.name, str(folder / f"outputs-known-{number}.json")])
        yield f"if {tests} && {note}; then exec cat {shlex.quote(str(answer))}; fi"
