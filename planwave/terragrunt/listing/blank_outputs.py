"""An engine that answers with blank outputs, for units whose `inputs` Terragrunt cannot render without any."""

import contextlib
import json
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from planwave.specs.unit import UnitSpec
from planwave.terragrunt.config.files import dependency_uses, in_files

_BLANK = {"type": "string", "value": ""}
_BLANK_LIST = {"type": ["list", "string"], "value": [""] * 8}


def can_answer(units: Iterable[UnitSpec], known: Mapping[Path, UnitSpec]) -> bool:
    """For a dependency with no plain `remote_state` block, Terragrunt would fetch its source and run its hooks."""
    for folder in {folder for unit in units for folder in unit.upstream_folders}:
        files = known[folder].config_files if folder in known else ()
        is_plain = in_files(files, "remote_state") and not in_files(
            files, "remote_state", "disable_dependency_optimization"
        )
        if not is_plain or dependency_uses(files, "remote_state"):
            return False
    return True


@contextlib.contextmanager
def blank_engine_flags(units: Iterable[UnitSpec]) -> Iterator[list[str]]:
    uses = dependency_uses({file for unit in units for file in unit.config_files})
    reads = [steps[2:] for steps in uses if steps[1:2] == ("outputs",) and steps[2:] and steps[2]]
    outputs: dict[str | None, object] = {name: _BLANK for name, *_ in reads}
    outputs |= {name: _BLANK_LIST for name, *rest in reads if rest and (rest[0] or "0").isdigit()}
    with tempfile.TemporaryDirectory() as folder:
        engine = Path(folder, "engine")
        engine.write_text(f"#!/bin/sh\nprintf %s {shlex.quote(json.dumps(outputs))}\n")
        engine.chmod(0o700)
        yield ["--download-dir", str(Path(folder, "downloads")), "--tf-path", str(engine)]
