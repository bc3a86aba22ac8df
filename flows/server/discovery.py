"""How a running `planwave serve` tells other commands on this machine where its server is."""

import fcntl
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from planwave.system.files import cache_folder, write_private
from planwave.system.locks import is_held


@dataclass(frozen=True)
class Address:
    api_url: str
    ui_url: str | None = None
    auth: str | None = field(default=None, repr=False)


@contextmanager
def published(address: Address) -> Iterator[None]:
    """The record counts only while its lock is held, so one that a killed process left behind misleads nobody."""
    path = _folder() / f"{os.getpid()}-{urlsplit(address.api_url).port}.json"
    write_private(path, json.dumps(asdict(address)).encode())
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find_published() -> Address | None:
    for path in sorted(_folder().glob("*.json")):
        with suppress(OSError, ValueError, TypeError):
            if is_held(path):
                address = Address(**json.loads(path.read_bytes()))
                url = urlsplit(address.api_url)
                socket.create_connection((url.hostname, url.port or 80), timeout=2).close()
                return address
    return None


def _folder() -> Path:
    # A home folder may be shared between machines, and a loopback address is not.
    return cache_folder() / "prefect" / "serving" / socket.gethostname()
