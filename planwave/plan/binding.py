"""A binding is a set of named hashes of what a review covers beside the plan's digest. Reports publish it."""

import hashlib
import re
from functools import lru_cache

STATE = "state"
LINEAGE = "lineage"
PORTABLE_DIGEST = "plan"  # the digest without this clone's folders, if the plan names any
UPLOADED_CODE = "uploaded code"  # also a setting of the workspace's sources

_MAY_HOLD_A_SECRET = re.compile(rb"pass|secret|token|key|credential|auth|@", re.IGNORECASE)


@lru_cache(maxsize=256)
def published_hash(material: bytes) -> str:
    """Slow to compute where it could otherwise serve to test guesses at a secret."""
    if _MAY_HOLD_A_SECRET.search(material):
        return hashlib.scrypt(material, salt=b"planwave binding", n=2**14, r=8, p=1, dklen=16).hex()
    return hashlib.sha256(material).hexdigest()[:32]
