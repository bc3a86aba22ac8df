"""The `planwave exec` command that a message offers for pasting."""

import shlex
from pathlib import Path

from planwave.options import Overrides
from planwave.specs.module import ParsedModule


def exec_command(workspace: str, fleet: Path, overrides: Overrides, module: ParsedModule | None) -> str:
    """Up to the engine's arguments. It works from any folder."""
    words = ["planwave", "exec", workspace, "--fleet", str(fleet)]
    if overrides.binary:
        words += ["--binary", overrides.binary]
    if overrides.tofu_version:
        words += ["--tofu-version", overrides.tofu_version]
    # A value may be a secret, yet may choose the state. So the shell asks for it, and runs nothing without it.
    may_choose_state = module is None or module.problems or (module.backend and module.backend.computed)
    names = [name for name in overrides.var if module is None or module.problems or name in module.variables]
    variables = [f'--var {shlex.quote(name)}="${{{_shell_name(name)}?}}"' for name in names if may_choose_state]
    return " ".join([shlex.join(words), *variables, "--"])


def _shell_name(variable: str) -> str:
    return "TF_VAR_" + "".join(each if each.isascii() and each.isalnum() else "_" for each in variable)
