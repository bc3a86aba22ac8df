"""Packs archives, and keeps them for as long as the rollout lasts."""

import gzip
import hashlib
import io
import os
import stat
import tarfile
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from planwave.hcp.upload.contents import ArchiveItem, Contents, ItemKind, unreadable
from planwave.hcp.upload.ignore_rules import FILE_NAME
from planwave.hcp.upload.layout import CannotUpload

MAX_BYTES = 256 * 2**20  # of an archive's files together, before compression


@dataclass(frozen=True)
class PackedArchive:
    start: int  # in the store
    size: int
    hashes: Mapping[PurePosixPath, str]  # of each file's content, as it was packed


class ArchiveStore:
    """One file without a name, so that no kill leaves code or variable files behind. For one thread at a time."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def pack(self, contents: Contents) -> PackedArchive:
        """The same files give the same bytes."""
        check_size(contents)
        packed, hashes = io.BytesIO(), {}
        with (
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
        ):
            for name, item in contents.items.items():
                try:
                    header = _header(name, item)
                    content = item.origin.read_bytes() if item.kind is ItemKind.FILE else b""
                except OSError as error:
                    raise unreadable(error) from None
                header.size, hashes[name] = len(content), hashlib.sha256(content).hexdigest()
                tar.addfile(header, io.BytesIO(content))
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)
            start = self._file.tell()
            size = self._file.write(packed.getbuffer())
            self._file.flush()
        except OSError as error:
            raise CannotUpload(f"the archive cannot be kept: {error.strerror}. Make room, or set TMPDIR") from None
        return PackedArchive(start, size, hashes)

    def read(self, archive: PackedArchive) -> bytes:
        assert self._file is not None, "nothing has been packed"
        return os.pread(self._file.fileno(), archive.size, archive.start)

    def close(self) -> None:
        if file := self._file:
            self._file = None
            file.close()


def check_size(contents: Contents) -> None:
    sizes = Counter[str]()
    try:
        for name, item in contents.items.items():
            sizes[name.parts[0]] += item.origin.stat().st_size if item.kind is ItemKind.FILE else 0
    except OSError as error:
        raise unreadable(error) from None
    if sizes.total() > MAX_BYTES:
        largest = ", ".join(f"{name} ({size // 2**20:,} MiB)" for name, size in sizes.most_common(3))
        raise CannotUpload(
            f"{contents.top} holds more than {MAX_BYTES // 2**20} MiB, most of it in {largest}. "
            f"Add what runs do not need to {contents.top / FILE_NAME}"
        )


def _header(name: PurePosixPath, item: ArchiveItem) -> tarfile.TarInfo:
    header, status = tarfile.TarInfo(str(name)), item.origin.lstat()
    header.type = {ItemKind.FOLDER: tarfile.DIRTYPE, ItemKind.LINK: tarfile.SYMTYPE}.get(item.kind, tarfile.REGTYPE)
    header.mode, header.linkname = stat.S_IMODE(status.st_mode) & 0o777, item.target
    # A folder's time changes with files that are left out, such as our own records.
    header.mtime = 0 if item.kind is ItemKind.FOLDER else max(0, int(status.st_mtime))
    return header
