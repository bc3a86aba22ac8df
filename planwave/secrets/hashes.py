"""Three ways to notice later that a secret has changed, without keeping what would confirm a guess at it."""

import hashlib
import hmac
import json
import os
import tempfile
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from planwave.system.files import cache_folder, make_private_folder

KEY_VARIABLE = "PLANWAVE_HASH_KEY"


def keyed_hash(value: object) -> str:
    """For the records. Their key is kept elsewhere, and under another key every value counts as changed."""
    key = _shared_key() or _own_key(*map(os.environ.get, ("XDG_STATE_HOME", "XDG_CACHE_HOME", "HOME")))
    return hmac.new(key, _as_bytes(value), "sha256").hexdigest()


def with_key(plain: str) -> str:
    """Made from a plain hash, and shorter than one, so that the two kinds cannot be mixed up."""
    return keyed_hash(plain)[:40]


def check_digits(value: object, salt: str = "") -> str:
    """For a report, which a job that shares no key must match.

    Whoever can match it can try guesses. So it is slow, and so short that one wrong guess in 65,536 fits as well.
    A `salt` that the report's readers lack, such as the state's lineage, leaves them nothing to try.
    """
    return _slow_hash(_as_bytes(value), _shared_key() + salt.encode())


def sealed(value: object, state_secret: str) -> str:
    """For the record, where any clone must match it. Only those who can read the state have `state_secret`.

    They could try guesses at a value that the state does not hold, so it is slow.
    """
    salt = b"planwave" + _shared_key() + state_secret.encode()
    return hashlib.scrypt(_as_bytes(value), salt=salt, n=2**12, r=8, p=1, dklen=16).hex()


@lru_cache(maxsize=256)
def _slow_hash(material: bytes, salt: bytes) -> str:
    return hashlib.scrypt(material, salt=b"planwave" + salt, n=2**14, r=8, p=1, dklen=2).hex()


def _as_bytes(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def _shared_key() -> bytes:
    return os.fsencode(os.environ.get(KEY_VARIABLE, ""))


@cache
def _own_key(state_home: str | None, *other_homes: str | None) -> bytes:
    """This user's on this machine, from the first folder that can hold it; or else this process's."""
    state = Path(state_home or Path.home() / ".local" / "state") / "planwave"
    for path in (folder / "hash-key" for folder in (state, cache_folder())):
        with suppress(OSError):
            if not path.exists():
                with tempfile.NamedTemporaryFile(dir=make_private_folder(path.parent), buffering=0) as draft:
                    draft.write(os.urandom(32))
                    with suppress(FileExistsError):  # unlike a rename, a link leaves another process's key in place
                        path.hardlink_to(draft.name)
            if key := path.read_bytes():
                return key
    return os.urandom(32)
