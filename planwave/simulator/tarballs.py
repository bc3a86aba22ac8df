"""The gzipped tar files that configuration versions hold."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Mapping


def pack(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content := text.encode())
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)


def unpack(archive: bytes) -> dict[str, str]:
    """Each file's text, and "-> TARGET" for a link. Empty if it is no such archive."""
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            return {member.name.removeprefix("./"): _text(tar, member) for member in tar if not member.isdir()}
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return {}


def _text(tar: tarfile.TarFile, member: tarfile.TarInfo) -> str:
    content = tar.extractfile(member) if member.isfile() else None
    return content.read().decode(errors="replace") if content else f"-> {member.linkname}"
