"""An engine that runs in a private checkout reaches a local state through a link to the real file."""

import os
from pathlib import Path

from planwave.errors import RunEnded
from planwave.specs.unit import CACHE_FOLDER, REAL_FOLDER
from planwave.states.unit_cache import files_beneath
from planwave.system.checkout_paths import commit_of, in_working_tree
from planwave.system.files import real_path
from planwave.system.links import replace_with_link
from planwave.tofu.state.rescue import local_state_of
from planwave.tofu.target import Target


def link_real_state(target: Target, *, will_write: bool) -> None:
    """Just before a plan or an apply, when the engine's own record says which file it will use.

    The link must never dangle: the engine would take the file for one of its own making, and remove the link.
    """
    if commit_of(target.spec.path) is None or (state := local_state_of(target)) is None:
        return
    if (real := _real_file(real_path(state), target.spec.path, will_write=will_write)) is None:
        return
    if will_write and not real.exists():
        real.parent.mkdir(parents=True, exist_ok=True)
        real.touch(0o600)  # an empty file is no state
    if commit_of(here := real_path(state.parent) / state.name) is None:
        return
    if not real.exists():
        here.unlink(missing_ok=True)  # the commit may hold an old state
        return
    replace_with_link(here, real)
    if will_write and real.stat().st_size:
        (backup := Path(f"{real}.backup")).touch(0o600)
        replace_with_link(Path(f"{here}.backup"), backup)


def _real_file(state: Path, working_folder: Path, *, will_write: bool) -> Path | None:
    """None for the plan of a unit that has no state in its cache yet."""
    cache = next((each for each in state.parents if each.name == CACHE_FOLDER and commit_of(each)), None)
    if cache is None:
        return in_working_tree(state)
    if not (cache / REAL_FOLDER).is_symlink():
        if not (will_write or any(file.suffix == ".tfstate" for file in files_beneath(in_working_tree(cache)))):
            return None
        raise RunEnded(
            "Its state lies in Terragrunt's cache, and the working tree's cache does not show where. Give the unit a "
            "`remote_state`, or run `terragrunt init` in its folder."
        )
    return real_path((cache / REAL_FOLDER).readlink() / os.path.relpath(state, working_folder))
