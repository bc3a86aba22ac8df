"""Terragrunt starts every call by running `tofu -version` from PATH, even when it is told which engine to use."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from planwave.files import cache_folder, file_name_for, write_private
from planwave.tofu.process import shell_for_any_variable


def sparing_version_probe(env: Mapping[str, str], engine: Path) -> Mapping[str, str]:
    """If that `tofu` is our engine, which is known to run, PATH gets a script that passes the probe without it.

    The probe throws the answer away. Any call that does not, such as a hook's, goes on to the engine.
    """
    path = env.get("PATH", "")
    if shutil.which("tofu", path=path) != str(engine):
        return env
    # The same folder for each call, since a unit's inputs may quote PATH.
    script = cache_folder().absolute() / "version-probes" / file_name_for(str(engine)) / "tofu"
    if os.pathsep in str(script):
        return env
    try:
        _ensure_script(script, engine)
    except OSError:
        return env
    return {**env, "PATH": f"{script.parent}{os.pathsep}{path}"}


def _ensure_script(script: Path, engine: Path) -> None:
    lines = (
        f"#!{shell_for_any_variable()}",
        'if [ "$*" = -version ] && [ /dev/stdout -ef /dev/null ]; then exit; fi',
        f'exec {shlex.quote(str(engine))} "$@"\n',
    )
    content = os.fsencode("\n".join(lines))
    if not (os.access(script, os.X_OK) and script.read_bytes() == content):
        write_private(script, content)
        script.chmod(0o700)
