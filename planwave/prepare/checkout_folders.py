"""The life of a rollout's private checkouts, in the work folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.record.migration import open_work_folder
from planwave.record.rollouts import Journal
from planwave.system.checkout_paths import FOLDER
from planwave.system.files import real_path
from planwave.system.locks import lock_unless_held, locked_blocking, try_lock

_IN_USE = "in-use"


@contextmanager
def checkout_folder(home: Home, name: str | None = None) -> Iterator[Path]:
    """`resume` gives the name that its rollout had, since a saved plan and the pin go by paths.

    Afterwards, call `remove_unused_checkouts`.
    """
    open_work_folder(home.folder, to_write=True)  # which keeps the work folder out of git
    folder = real_path(home.folder) / FOLDER / (name or os.urandom(4).hex())
    with _alone(home):
        if (descriptor := lock_unless_held(folder / _IN_USE)) is None:
            raise BadInput("Another process is at work in this rollout. `planwave status` shows it.")
    try:
        yield folder
    finally:
        os.close(descriptor)


def remove_unused_checkouts(home: Home) -> None:
    """One whose process was killed stays while an attempt is open, as an engine may still be at work in it."""
    if not (folders := [each for each in (home / FOLDER).glob("*") if each.is_dir()]):
        return
    with suppress(RecordError, OSError), _alone(home):
        wanted = _with_open_attempts(home)
        for folder in folders:
            if folder.name not in wanted and folder.is_dir():
                with (folder / _IN_USE).open("ab") as lock:
                    if try_lock(lock.fileno()):
                        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            (home / FOLDER).rmdir()


def _with_open_attempts(home: Home) -> set[str | None]:
    """An attempt's `inputs` are there from before its first command until it is closed."""
    ids = {path.parents[3].name for path in home.folder.glob("rollouts/*/workspaces/*/run-*/inputs")}
    journals = (Journal(home, each) for each in ids)
    return {entry.checkout for journal in journals if journal.exists for entry in journal.header().workspaces}


@contextmanager
def _alone(home: Home) -> Iterator[None]:
    with locked_blocking(home / "data" / "folders.lock"):
        yield
