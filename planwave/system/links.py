"""A private copy of some folders, made of links, in which a program can be given other files than the real ones."""

import os
import shutil
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path

from planwave.system.files import make_private_folder, real_path, write_private


def copy_of(path: Path, scratch: Path) -> Path:
    """The whole path is kept, so that `..` leads to the same files."""
    return scratch / path.relative_to(path.anchor)


def shadow_folder(folder: Path, files: Mapping[Path, bytes], scratch: Path) -> Path:
    """The folder's copy, in a tree that has these files in place of the real ones. All paths are real."""
    shutil.rmtree(scratch, ignore_errors=True)
    link_entries({folder, *folder.parents, *(above for file in files for above in file.parents)}, scratch, files.keys())
    for file, content in files.items():
        write_private(copy_of(file, scratch), content)
    return copy_of(folder, scratch)


def link_entries(folders: Set[Path], scratch: Path, left_out: Set[Path] = frozenset()) -> None:
    """Makes each folder's copy, with a link to each of its other entries. `folders` include those above them."""
    for folder in folders:
        make_private_folder(copy_of(folder, scratch))
        entries: set[Path] = set()
        with suppress(OSError):  # one that cannot be listed may still be passed through
            entries = set(folder.iterdir())
        for entry in entries - folders - left_out:
            copy_of(entry, scratch).symlink_to(entry)


def replace_with_link(path: Path, target: Path) -> None:
    """In one step, as a program may be reading it. A path that leads there already stays."""
    if real_path(path) != real_path(target):
        draft = make_private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}"
        draft.symlink_to(target)
        draft.replace(path)
