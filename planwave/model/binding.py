"""A binding is a set of named hashes of what a review covers beside the plan's digest. Reports publish it."""

import json
import re

from planwave.model.sources import hash_of
from planwave.secrets.hashes import check_digits

STATE = "state"
LINEAGE = "lineage"
CODE = "code"
PORTABLE_DIGEST = "plan"  # the digest without this clone's folders, if the plan names any
VARIABLES = "variables"
VARIABLES_OF_PREVIEW = "variables or inputs"  # with each pending one's source in place of its value
GENERATED_CODE = "generated code"
REMOTE_OUTPUTS = "remote outputs"  # those that go into a value that the plan does not know
UPLOADED_CODE = "uploaded code"  # also a setting of the workspace's sources

_MAY_HOLD_A_SECRET = re.compile(r"pass|secret|token|key|credential|auth|@", re.IGNORECASE)


def public_hash(value: object) -> str:
    """Of what holds no secret."""
    return hash_of(value)[:32]


def settings_hash(value: object) -> str:
    """Of values from which the known secrets are gone, but which may hold one that nothing marks."""
    return check_digits(value) if _MAY_HOLD_A_SECRET.search(json.dumps(value)) else public_hash(value)
