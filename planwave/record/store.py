"""Where the record's documents are kept. The calls are those that a bucket has too."""

import hashlib
import os
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Protocol

from planwave.errors import BadInput, RecordError, cannot_write
from planwave.system.files import write_private
from planwave.system.locks import locked_blocking

Version = str
ABSENT: Version = ""


class Conflict(Exception):
    """Somebody else has written the document since it was read."""


class Unavailable(RecordError):
    """The store gave no answer that can be used. A write may have happened all the same."""


class Forbidden(RecordError):
    """The credentials lack the right."""


class Unusable(RecordError, BadInput):
    """Found before anything was started."""


class Store(Protocol):
    """Keys are paths with slashes. Each call raises `RecordError` if the store cannot be used."""

    def get(self, key: str) -> tuple[bytes, Version] | None: ...

    def put(self, key: str, data: bytes, if_version: Version | None = None, *, durable: bool = True) -> Version:
        """Whole or not at all. A write that is not `durable` may be lost, or be torn by a power cut."""

    def list(self, prefix: str, limit: int | None = None) -> list[str]:
        """The keys at any depth below a prefix that ends in a slash, sorted. It may stop after `limit` of them."""

    def age_of(self, key: str) -> float | None:
        """The seconds since its last write, by the store's clock alone. None if that cannot be told."""

    def delete(self, key: str) -> None: ...

    def name_of(self, key: str) -> str:
        """For a person to find it."""


class FolderStore:
    def __init__(self, folder: Path, *, syncs: bool = True) -> None:
        self._folder = folder
        self._syncs = syncs

    def get(self, key: str) -> tuple[bytes, Version] | None:
        try:
            data = (self._folder / key).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RecordError(f"Cannot read {self.name_of(key)}: {error.strerror}.") from None
        return data, hashlib.sha256(data).hexdigest()

    def put(self, key: str, data: bytes, if_version: Version | None = None, *, durable: bool = True) -> Version:
        with nullcontext() if if_version is None else locked_blocking(self._folder / "locks" / "store"):
            if if_version is not None and (self.get(key) or (b"", ABSENT))[1] != if_version:
                raise Conflict(key)
            self._write(key, data, durable=durable)
        return hashlib.sha256(data).hexdigest()

    def age_of(self, key: str) -> float | None:
        with suppress(OSError), tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as now:
            return os.fstat(now.fileno()).st_mtime - (self._folder / key).stat().st_mtime
        return None

    def list(self, prefix: str, limit: int | None = None) -> list[str]:
        start = len(str(self._folder)) + 1
        walk = os.walk(self._folder / prefix, onerror=_raise_unless_gone)
        return sorted(f"{folder[start:]}/{name}" for folder, _, names in walk for name in names if name[0] != ".")

    def delete(self, key: str) -> None:
        path = self._folder / key
        try:
            path.unlink()
        except FileNotFoundError:
            return
        except OSError as error:
            raise RecordError(f"Cannot remove {path}: {error.strerror}.") from None
        if key.startswith("runs/"):  # a rollout's own folder goes with its last document
            with suppress(OSError):
                path.parent.rmdir()

    def name_of(self, key: str) -> str:
        return str(self._folder / key)

    def _write(self, key: str, data: bytes, *, durable: bool) -> None:
        try:
            write_private(self._folder / key, data, durable=durable and self._syncs)
        except OSError as error:
            raise cannot_write(self._folder / key, error) from None


def _raise_unless_gone(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise RecordError(f"Cannot read {error.filename}: {error.strerror}.")
