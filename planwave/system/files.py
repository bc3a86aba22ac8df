"""Private files, written so that a crash leaves the old version or the new one."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

USE_UTF8 = "Use a UTF-8 locale such as LC_ALL=C.UTF-8, or set PYTHONUTF8=1."


def make_private_folder(path: Path) -> Path:
    """Like `mkdir -p`, with mode 0700 for every folder that it creates."""
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Mode 0600, by an atomic rename. `durable` also survives a power cut."""
    draft = make_private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)


def read_or_empty(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=4096)
def file_name_for(name: str) -> str:
    """Readable, safe as one part of a path, and distinct for distinct names even where case is ignored."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[-60:]
    return f"{readable or 'x'}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"


def locale_can_spell(text: str) -> bool:
    """Whether it can be a path, or be in a process's environment."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True


def real_path(path: str | Path) -> Path:
    """Unlike `Path.resolve`, it does not raise at a loop of links."""
    return Path(os.path.realpath(path))


def cache_folder() -> Path:
    """The user's cache, shared by all fleets: engines and providers."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "planwave"
