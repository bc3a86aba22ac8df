"""Conditional writes over a network, where an answer can be lost and a service can ignore the condition."""

import json
import os
from collections.abc import Callable
from contextlib import suppress

from planwave.errors import RecordError
from planwave.record.store import ABSENT, Conflict, Store, Unavailable, Unusable, Version

Found = tuple[bytes | None, Version]
Edit = Callable[[bytes | None], bytes | None]  # gives None to leave the document as it is
NOTHING: Found = (None, ABSENT)
_WRITES_KEPT, _MOST_TRIES = 16, 200


def swap(store: Store, path: str, edit: Edit, known: Found | None = None) -> Found:
    """Gives what is stored in the end. `known` spares the first read, and need not be current."""
    data, version = known or store.get(path) or NOTHING
    is_fresh, ours, has_failed = known is None, set[str](), False
    for _ in range(_MOST_TRIES):
        if (edited := edit(data)) is None:
            if is_fresh:
                return data, version
        else:
            # A document lists its latest writes, so ours is recognised even after somebody has built on it.
            ours.add(mark := os.urandom(6).hex())
            marked = json.loads(edited) | {"writes": [*_writes_of(data), mark][-_WRITES_KEPT:]}
            edited = json.dumps(marked, separators=(",", ":")).encode()
            try:
                return edited, store.put(path, edited, version)
            except Conflict:
                pass
            except Unavailable:
                if has_failed:
                    raise
                has_failed = True
        (data, version), is_fresh = store.get(path) or NOTHING, True
        if ours.intersection(_writes_of(data)):
            return data, version
    raise Unavailable(f"Cannot write {store.name_of(path)}: others keep changing it.")


def probe(store: Store) -> None:
    """Raises `Unusable` unless we may write, and a write whose condition fails is refused."""
    path = f"probes/{os.urandom(8).hex()}"

    def is_taken(data: bytes, version: Version) -> bool:
        with suppress(Conflict):
            store.put(path, data, version)
            return True
        return (store.get(path) or NOTHING)[0] == data

    try:
        first = store.put(path, b"1")
        is_sound = not is_taken(b"2", ABSENT) and is_taken(b"3", first) and not is_taken(b"4", first)
        store.delete(path)
    except Unusable:
        raise
    except RecordError as error:
        raise Unusable(f"This needs to write to the record, with conditional writes. {error}") from None
    if not is_sound:
        raise Unusable(
            f"{store.name_of('')} does not honour conditional writes, so two jobs could apply at once. "
            "Keep the record in a store that does."
        )


def _writes_of(data: bytes | None) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        return [str(each) for each in json.loads(data or b"")["writes"]]
    return []
