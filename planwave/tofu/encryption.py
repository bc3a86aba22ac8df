"""Variables for an engine that needs them to decrypt a saved plan, yet refuses variable files in its apply."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from planwave.modules.config_file import code_files, read_content
from planwave.specs.module import ParsedModule
from planwave.tofu.engine.features import evaluates_variables_in_init, takes_var_files
from planwave.tofu.engine.program import Engine
from planwave.tofu.settings.variables import Variables, as_flag_texts

_ENCRYPTION = re.compile(rb'\bencryption\s*\{|"encryption"\s*:')
_LONGEST_VALUE = 16 * 1024  # no key is longer, and an environment's size is limited


def uses_encryption(module: ParsedModule, env: Mapping[str, str]) -> bool:
    files = code_files(module.path)
    return "TF_ENCRYPTION" in env or any(_ENCRYPTION.search(read_content(path) or b"") for path in files)


def encryption_environment(
    engine: Engine, module: ParsedModule, variables: Variables, var_files: Sequence[Path], env: Mapping[str, str]
) -> dict[str, str]:
    """Only with encryption, because provisioners inherit the environment."""
    release = engine.name, engine.version
    if takes_var_files(*release, "apply") or not evaluates_variables_in_init(*release):
        return {}
    if not uses_encryption(module, env):
        return {}
    texts = as_flag_texts(module, variables, var_files)
    return {f"TF_VAR_{name}": text for name, text in texts.items() if len(text) <= _LONGEST_VALUE and "\0" not in text}
