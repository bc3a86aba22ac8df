"""Finds the files that a commit's code reads and git does not hold. A checkout lacks them, or has today's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from planwave.checks.rules.edits import is_declared
from planwave.model.sources import Sources
from planwave.modules.config_file import configuration_files, read_content
from planwave.modules.sources import is_loaded
from planwave.specs.module import LOCK_FILE
from planwave.system import git
from planwave.system.checkout_paths import commit_of, in_checkout_of, in_working_tree
from planwave.system.files import real_path

_LISTS_FILES = re.compile(rb"\bfileset\s*\(|\bsource_dir\b")


def files_outside_git(folder: Path, then: Sources, today: Sources, top: Path, tracked: frozenset[str]) -> list[str]:
    """`folder` and `then` are the workspace's in the checkout, and `today` are its sources in the working tree."""
    found = {*_reached_from_outside(then, top), *_left_out(folder, then, today, top, tracked)}
    return sorted(os.path.relpath(file, top) if file.is_relative_to(top) else str(file) for file in found)


def _reached_from_outside(then: Sources, top: Path) -> Iterator[Path]:
    """The machine's own files, such as credentials and programs at absolute paths, are the same for any commit."""
    for path in then.read:
        if commit_of(real := real_path(path)):
            continue
        is_the_machines = path in then.private or not (commit_of(path) or configuration_files([real.name]))
        if real.is_relative_to(top) or not is_the_machines:
            yield real


def _left_out(folder: Path, then: Sources, today: Sources, top: Path, tracked: frozenset[str]) -> Iterator[Path]:
    """New code that is not committed yet is rightly left out, and so is what only that code reads."""
    missing = [
        file
        for file in map(Path, today.read - tracked)
        if file.is_relative_to(top) and file.name != LOCK_FILE and file.exists()
        if not (in_checkout_of(folder, file).exists() or is_declared(str(file), today.writes))
        if str(real_path(file)) not in tracked
    ]
    if not missing:
        return
    ignored = git.ignored_among(map(str, missing))
    code = b"\n".join(read_content(Path(path)) or b"" for path in then.read)
    for file in missing:
        if configuration_files([file.name]):
            is_read = str(file) in ignored
        else:
            is_read = is_loaded(file, in_working_tree(folder)) or os.fsencode(file.name) in code
            is_read = is_read or (str(file) in ignored and _LISTS_FILES.search(code) is not None)
        if is_read:
            yield file
