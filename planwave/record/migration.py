"""Opens the record, and first brings one of format 1 up to date. A kill at any point loses nothing.

The old documents are only read until the whole new record has been put in place by one rename.
"""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from planwave.errors import BadInput, cannot_write
from planwave.fleet_file.home import Home
from planwave.record.record import Record
from planwave.record.store import FolderStore
from planwave.system.files import sync, write_private
from planwave.system.locks import is_held, locked_blocking

COPY = "format-1"
_OLD_FOLDERS = ("successes", "states", "edges", "output-marks", "checks")
_OLD_DOCUMENTS = (
    *(f"{folder}/**/*.json" for folder in _OLD_FOLDERS),
    "claims/*.json",
    *(f"rollouts/*/{name}" for name in ("rollout.json", "pin.json", "flags-lost", "cancel.json", "owner.lock")),
    *(f"rollouts/*/workspaces/*/{name}" for name in ("record.json", "progress.json")),
)
_NOTICE = b'{"format": 2, "note": "These records need a newer planwave. Leave this file: it keeps older ones out."}\n'
_LEASE_NOTICE = "claims/format-2.json"
_LAST_NOTICE = "rollouts/format-2/rollout.json"  # written last, so it also says that all is done


def open_record(home: Home, *, to_write: bool = False) -> Record:
    """Creates nothing and asks no bucket, unless `to_write`: then a record that cannot be written is refused."""
    return reach_record(home, to_write=True) if to_write else _record_of(home)


def reach_record(home: Home, *, to_write: bool = False) -> Record:
    """For the start of a command. Raises `Unusable`. Brings a shared record up to date with this machine, if it may."""
    record = _record_of(home, to_write=to_write)
    if record.is_shared:
        from planwave.record.shared.arrivals import arrive

        arrive(record, to_write=to_write)
    return record


def _record_of(home: Home, *, to_write: bool = False) -> Record:
    open_work_folder(home.folder, to_write=to_write)
    if home.record is None:
        return Record(home)
    from planwave.record.shared.record import SharedRecord

    return SharedRecord(home, home.record)


def open_work_folder(home: Path, *, to_write: bool = False) -> None:
    if not os.path.exists(home / _LAST_NOTICE) and (to_write or _old_documents(home)):  # noqa: PTH110
        with locked_blocking(home / "migration.lock"):
            try:
                if not (home / _LAST_NOTICE).exists():
                    _migrate(home)
            except OSError as error:
                raise cannot_write(Path(error.filename or home), error) from None
    if to_write and not (home / ".gitignore").exists():
        with suppress(OSError):
            write_private(home / ".gitignore", b"*\n")


def _migrate(home: Path) -> None:
    _refuse_while_in_use(home)
    if (home / "record").exists() and (home / "claims" / "lock").is_file() and _old_documents(home):
        raise BadInput(
            f"An earlier release has used {home} since its records were converted. To go on from what that release "
            f"recorded, move {home / 'record'} away."
        )
    _keep_older_releases_out(home)
    _refuse_while_in_use(home)  # one that began meanwhile
    if not (home / "host").exists():
        write_private(home / "host", socket.gethostname().encode(), durable=True)
    if documents := _old_documents(home):
        from planwave.record.format_1 import Conversion, without_plain_hashes

        if not (home / "record").exists():
            shutil.rmtree(draft := home / "record.draft", ignore_errors=True)
            draft.mkdir(mode=0o700)
            Conversion(Record(Home(home), FolderStore(draft, syncs=False))).run()
            for path in (*draft.rglob("*"), draft):
                sync(path)
            draft.replace(home / "record")
            sync(home)
        for path in documents:
            write_private(home / COPY / path.relative_to(home), without_plain_hashes(path), durable=True)
            path.unlink()
    for folder in _OLD_FOLDERS:
        shutil.rmtree(home / folder, ignore_errors=True)
    write_private(home / _LAST_NOTICE, _NOTICE, durable=True)


def _old_documents(home: Path) -> list[Path]:
    found = [path for pattern in _OLD_DOCUMENTS for path in sorted(home.glob(pattern))]
    return [path for path in found if path not in (home / _LEASE_NOTICE, home / _LAST_NOTICE)]


def _refuse_while_in_use(home: Path) -> None:
    users = [f"rollout {lock.parent.name}" for lock in home.glob("rollouts/*/owner.lock") if is_held(lock)]
    users += ["`planwave exec`" for lock in home.glob("exec-locks/*") if is_held(lock)]
    if users:
        raise BadInput(
            f"The records in {home} must be converted to a new format, but an earlier release's {users[0]} is still "
            "using them. Let it finish, or stop it with that release, and run this again."
        )


def _keep_older_releases_out(home: Path) -> None:
    """They would not see our leases. Each takes one of these two locks before it touches a workspace."""
    write_private(home / _LEASE_NOTICE, _NOTICE, durable=True)
    if (lock := home / "claims" / "lock").is_file():
        lock.unlink()
    write_private(lock / "format-2.json", _NOTICE, durable=True)
    with suppress(NotADirectoryError, FileNotFoundError):
        shutil.rmtree(home / "exec-locks")
    write_private(home / "exec-locks", _NOTICE, durable=True)
