"""Earlier releases recorded plain hashes of outputs and variables, from which a secret can be guessed."""

import re
from contextlib import suppress
from pathlib import Path

from planwave.files import write_private
from planwave.secret_hashes import keyed_hash

_PLAIN = re.compile(rb'(?<=[":])[0-9a-f]{64}(?=[":])')
_KEYED = 40  # digits, so that the two kinds differ in length


def with_key(plain: str) -> str:
    """Made from the plain hash, so that a record can be converted and still be compared."""
    return keyed_hash(plain)[:_KEYED]


def replace_plain_hashes(home: Path) -> None:
    """Once, before the first success is read or written."""
    if (done := home / "successes" / ".keyed").exists() or not done.parent.is_dir():
        return
    with suppress(OSError):
        for path in home.glob("successes/*.json"):
            write_private(path, _PLAIN.sub(lambda plain: with_key(plain[0].decode()).encode(), path.read_bytes()))
        for path in home.glob("output-marks/*.json"):
            # Not converted: they took what was cut from a secret for plain.
            head, above, rest = path.read_bytes().rpartition(b'"secrets_above"')
            write_private(path, _PLAIN.sub(b"", head) + above + rest)
        for path in home.glob("rollouts/*/pin.json"):
            if b'"is_keyed":true' not in (pin := path.read_bytes()):
                keyed = _PLAIN.sub(lambda plain: keyed_hash(plain[0].decode()).encode(), pin)
                write_private(path, keyed.replace(b"{", b'{"is_keyed":true,', 1))
        done.touch(0o600)
