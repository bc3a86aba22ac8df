"""A private copy of some folders, made of links, in which a program can be given other files than the real ones."""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from planwave.system.files import make_private_folder


def copy_of(path: Path, scratch: Path) -> Path:
    """The whole path is kept, so that `..` leads to the same files."""
    return scratch / path.relative_to(path.anchor)


def link_entries(folders: Set[Path], scratch: Path, left_out: Set[Path] = frozenset()) -> None:
    """Makes each folder's copy, with a link to each of its other entries. `folders` include those above them."""
    for folder in folders:
        make_private_folder(copy_of(folder, scratch))
        entries: set[Path] = set()
        with suppress(OSError):  # one that cannot be listed may still be passed through
            entries = set(folder.iterdir())
        for entry in entries - folders - left_out:
            copy_of(entry, scratch).symlink_to(entry)
