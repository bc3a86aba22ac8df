"""What goes into an archive, found without packing it."""

import os
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath

from planwave.hcp.upload.ignore_rules import FILE_NAME, IgnoreRules
from planwave.hcp.upload.layout import CannotUpload
from planwave.hcp.upload.withheld import is_withheld

MAX_ITEMS = 200_000
_MOST_LINKS = 40  # on the way to one file, as in Linux


class ItemKind(Enum):
    FOLDER = auto()
    FILE = auto()
    LINK = auto()


@dataclass(frozen=True, slots=True)
class ArchiveItem:
    kind: ItemKind
    origin: Path  # on this machine; for a link that leads out of the archive, its target
    target: str = ""  # of a link, from the folder that it is in


class Contents:
    """Raises `CannotUpload`. Names count from the top."""

    def __init__(self, top: Path, confined_to: Path | None = None) -> None:
        self.top = top
        self.items: dict[PurePosixPath, ArchiveItem] = {}
        self.withheld: list[PurePosixPath] = []
        self._confined_to = confined_to
        self._rules = IgnoreRules(top)
        try:
            self._add_all_in(top, PurePosixPath(), (top,), PurePosixPath())
        except OSError as error:
            raise unreadable(error) from None

    def follow(self, name: PurePosixPath) -> PurePosixPath | None:
        """Where the name leads once the archive is unpacked; None if that is outside it."""
        here, pending, links = PurePosixPath(), list(reversed(name.parts)), 0
        while pending and links <= _MOST_LINKS:
            if (part := pending.pop()) == "..":
                if not here.parts:
                    return None
                here = here.parent
            elif (item := self.items.get(here / part)) and item.kind is ItemKind.LINK:
                pending += reversed(PurePosixPath(item.target).parts)
                links += 1
            else:
                here /= part
        return None if pending else here

    def _add_all_in(self, folder: Path, prefix: PurePosixPath, entered: tuple[Path, ...], link: PurePosixPath) -> None:
        """`entered` are the top and the folders that links have led to, and `link` is the last of those links."""
        for path in sorted(folder.iterdir()):
            name = prefix / path.name
            # Behind a link, the CLI matches paths as they count from the link.
            spellings = {str(name), str(name.relative_to(link))}
            is_ignored = any(map(self._rules.exclude, spellings))
            is_folder = path.is_dir() and not path.is_symlink()
            if (is_ignored and not is_folder) or (is_folder and any(map(self._rules.exclude_all_in, spellings))):
                continue
            if is_withheld(path):
                self.withheld.append(name)
            elif is_folder:
                if not (is_ignored or any(self._rules.exclude(f"{each}/") for each in spellings)):
                    self._add(name, ArchiveItem(ItemKind.FOLDER, path))
                self._add_all_in(path, name, entered, link)
            elif path.is_symlink():
                self._add_link(path, name, entered)
            elif path.is_file():
                self._add(name, ArchiveItem(ItemKind.FILE, path))

    def _add_link(self, path: Path, name: PurePosixPath, entered: tuple[Path, ...]) -> None:
        target, real = Path(os.path.normpath(path.parent / path.readlink())), Path(os.path.realpath(path))
        if target.is_relative_to(self.top):
            self._add(name, ArchiveItem(ItemKind.LINK, path, os.path.relpath(target, self.top / name.parent)))
            return
        if real.is_dir() and self._rules.exclude_all_in(str(name)):
            return
        advice = f"Remove it, or add it to {self.top / FILE_NAME}"
        if self._confined_to and not real.is_relative_to(self._confined_to):
            raise CannotUpload(f"the link {path} leads out of the served folder, {self._confined_to}. {advice}")
        if not real.exists():
            raise CannotUpload(f"the link {path} leads nowhere. {advice}")
        if any(each.is_relative_to(real) for each in (*entered, path)):
            raise CannotUpload(f"the link {path} leads to a folder that holds it. {advice}")
        if real.is_dir():
            self._add_all_in(real, name, (*entered, real), name)
        elif real.is_file():
            self._add(name, ArchiveItem(ItemKind.FILE, real))

    def _add(self, name: PurePosixPath, item: ArchiveItem) -> None:
        self.items[name] = item
        if len(self.items) > MAX_ITEMS:
            raise CannotUpload(
                f"{self.top} holds more than {MAX_ITEMS:,} files and folders. Add what runs do not need to "
                f"{self.top / FILE_NAME}"
            )


def unreadable(error: OSError) -> CannotUpload:
    return CannotUpload(f"{error.filename} cannot be read: {error.strerror}. Fix that, or add it to {FILE_NAME}")
