"""A rollout's private checkouts: each commit's files, with links to what must stay real."""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet_file.home import FILE_NAMES
from planwave.fleet_file.load import Fleet, load_fleet
from planwave.specs.module import LOCK_FILE
from planwave.specs.unit import CACHE_FOLDER
from planwave.system.checkout import check_out
from planwave.system.checkout_paths import in_working_tree
from planwave.system.files import real_path
from planwave.system.links import copy_of, link_entries, replace_with_link

_WITHOUT_STATES = (".git", ".terraform", ".planwave", CACHE_FOLDER, "node_modules", ".venv")
_VERSION_FILES = (".opentofu-version", ".terraform-version", ".terragrunt-version", ".tool-versions")


class Checkouts:
    """Its calls block. With `has_todays_engine`, lock files and version files are the working tree's."""

    def __init__(self, folder: Path, top: Path, home: Path, *, has_todays_engine: bool) -> None:
        self._folder, self.top, self._home, self._has_todays_engine = folder, top, real_path(home), has_todays_engine

    def fleet_at(self, commit: str, today: Fleet, organization: str | None, states: Iterable[Path]) -> Fleet:
        """The commit's entries and engine, and all else of today. `states` are the fleet's local ones."""
        root = self._folder / f"at-{commit}"
        try:
            if not (root / "whole").exists():  # else a killed process has left it, with an attempt open
                self._make(commit, root)
            for state in {*states, *(file for file in self._kept_real if file.suffix == ".tfstate")}:
                if state.is_relative_to(self.top) and state.exists():
                    replace_with_link(copy_of(state, root), state)
        except OSError as error:
            raise BadInput(f"Commit {commit[:12]} cannot be checked out in {root}: {error}. Check the disk.") from None
        location = copy_of(today.location, root)
        if location.name in FILE_NAMES and not location.exists():
            location = location.parent
        if not location.exists():
            raise BadInput(f"It has no {today.location}. Choose a commit that has this fleet.")
        within = today.within and copy_of(real_path(today.within), root)
        then = load_fleet(location, organization=organization, within=within)
        # Programs belong to the machine, and git seldom holds them.
        tofu = then.tofu.model_copy(update={"binary": then.tofu.binary and str(in_working_tree(then.tofu.binary))})
        of_then = {name: getattr(then, name) for name in ("root", "location", "entries", "defaults", "document")}
        return replace(today, **of_then, within=within, tofu=today.tofu if self._has_todays_engine else tofu)

    def _make(self, commit: str, root: Path) -> None:
        shutil.rmtree(root, ignore_errors=True)
        # A path that leaves the repository, such as that of a state, then leads where it always does.
        link_entries(set(self.top.parents), root, {self.top})
        check_out(self.top, commit, copy := copy_of(self.top, root))
        for file in list(self._special_files(copy)):
            is_replaced = self._has_todays_engine and in_working_tree(file.parent).is_dir()
            if (file.suffix == ".tfstate" and not file.is_symlink()) or (file.suffix != ".tfstate" and is_replaced):
                file.unlink()
        for file in self._kept_real:
            there = copy_of(file, root)
            is_wanted = self._has_todays_engine or file.name == LOCK_FILE
            is_free = not os.path.lexists(there) and there.parent.is_dir() and real_path(there).is_relative_to(copy)
            if file.suffix != ".tfstate" and is_wanted and is_free and file.is_file():
                shutil.copyfile(file, there)
        (root / "whole").touch()

    @cached_property
    def _kept_real(self) -> list[Path]:
        return list(self._special_files(self.top))

    def _special_files(self, top: Path) -> Iterator[Path]:
        """States, lock files and version files."""
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = [
                each for each in subfolders if each not in _WITHOUT_STATES and Path(folder, each) != self._home
            ]
            yield from (
                Path(folder, name)
                for name in files
                if name.endswith(".tfstate") or name in (LOCK_FILE, *_VERSION_FILES)
            )
