"""What `output -json` prints for a unit with a local state, for as long as the files that decide it stay the same.

Each call of Terragrunt asks again for the outputs of its dependencies, and of theirs unless they have a `remote_state`
block. The shim's shell script proves a known answer current by checksums, which starts neither Python nor the engine.
"""

import glob
import hashlib
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from planwave.engine_output.values import as_exact_json, exact_value
from planwave.modules.config_file import read_content
from planwave.modules.hand_use import BACKEND_RECORD, recorded_backend, selected_workspace
from planwave.specs.unit import UnitSpec
from planwave.states.address import address_of
from planwave.states.local_outputs import local_state, outputs_in_state
from planwave.states.names import LOCAL, local_file_of
from planwave.tofu.target import Target
from planwave.vocabulary import Outputs

_CODE = ("*.tf", "*.tf.json", "*.tofu", "*.tofu.json")
_DATA_DIR = ".terraform"
_RECORDS = (f"{_DATA_DIR}/{BACKEND_RECORD}", f"{_DATA_DIR}/environment")
# With any of these the engine might read another state, or read it in another way.
_VARIABLES = ("TF_DATA_DIR", "TF_ENCRYPTION", "TF_CLI_ARGS", "TF_CLI_ARGS_output")


@dataclass(frozen=True, repr=False)
class KnownAnswer:
    folder: Path  # in which the engine runs
    text: str
    proof: str  # a shell's command, which succeeds only where and while the engine would print that
    above: tuple[Path, ...]  # the units that Terragrunt asks about before this one


class KnownOutputs:
    """Those of the units that this process has run or read, by folder and workspace. Values live in memory only."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Path, str], KnownAnswer | None] = {}

    def note(self, folder: Path, unit: UnitSpec, target: Target) -> None:
        """Once the engine has worked with that target, so that its code and its data directory are known to agree."""
        self._answers[folder, unit.workspace or "default"] = _answer_for(unit, target)

    def above(self, unit: UnitSpec) -> list[KnownAnswer]:
        found: dict[Path, KnownAnswer] = {}
        folders = list(unit.upstream_folders)
        for folder in folders:
            if folder not in found and (answer := self._answers.get((folder, unit.workspace or "default"))):
                found[folder] = answer
                folders += answer.above
        return list(found.values())


def as_answer(outputs: Outputs) -> str:
    """As `output -json` prints them."""
    entries = {
        name: {"sensitive": output.sensitive, "type": output.type, "value": exact_value(output)}
        for name, output in outputs.items()
    }
    return as_exact_json(entries)


def _answer_for(unit: UnitSpec, target: Target) -> KnownAnswer | None:
    folder, module = target.spec.path, target.module
    location = recorded_backend(folder / _DATA_DIR)
    is_plain = module.backend is None or (location is not None and not module.backend.computed)
    if module.problems or not is_plain or target.env.get("TF_DATA_DIR"):
        return None
    selected = selected_workspace(folder / _DATA_DIR) or "default"
    workspace = target.env.get("TF_WORKSPACE") or selected
    address = address_of(location or LOCAL, workspace, target.spec)
    if address is None or (outputs := outputs_in_state(state := local_state(address.identity))) is None:
        return None
    file = str(local_file_of(address.identity))
    names = [name for each in _CODE for name in sorted(glob.glob(each, root_dir=folder), key=os.fsencode)]  # noqa: PTH207
    contents = {name: read_content(folder / name) for name in (*names, *_RECORDS)} | {file: state}
    sums = [f"{hashlib.sha256(each).hexdigest()}  {name}" for name, each in contents.items() if each is not None]
    summing = f"LC_ALL=C; sha256sum -- {' '.join(_CODE)} {shlex.join([*_RECORDS, file])} 2>/dev/null"
    tests = [
        f". -ef {shlex.quote(str(folder))}",
        f'"${{TF_WORKSPACE:-$planwave_selected}}" = {shlex.quote(workspace)}',
        '-z "{}"'.format("".join(f"${name}" for name in _VARIABLES)),
        f'"$({summing})" = ' + shlex.quote("\n".join(sums)),
    ]
    proof = f"planwave_selected={shlex.quote(selected)}; " + " && ".join(f"[ {each} ]" for each in tests)
    block = (unit.rendered and unit.rendered.document.get("remote_state")) or {}
    above = unit.upstream_folders if not block or block.get("disable_dependency_optimization") else ()
    return KnownAnswer(folder, as_answer(outputs), proof, above)
