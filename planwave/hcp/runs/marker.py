"""The end of a run's message, by which planwave knows its own runs: creating one has no idempotency key."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from planwave.model.backend import Request
from planwave.vocabulary import Confirmer

# Separate words, because the server's search may match whole words only.
_PATTERN = re.compile(r"\[planwave rollout (\S+) attempt ([0-9]{1,9}) confirmer (\w+) until (\S+)\]\s*\Z")
# The server's limit is not documented. Were it to cut a long message, the marker would be what is lost.
MAX_MESSAGE_LENGTH = 512


@dataclass(frozen=True)
class MessageMarker:
    rollout_id: str
    attempt: int
    confirmer: Confirmer
    deadline: datetime


def message_for(request: Request) -> str:
    marker = (
        f"[planwave rollout {request.rollout_id} attempt {request.attempt} confirmer {request.confirmer} "
        f"until {request.deadline.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}]"
    )
    text = request.message or f"planwave {request.operation}"
    return f"{text[: MAX_MESSAGE_LENGTH - len(marker) - 1]} {marker}"


def may_be_remains_of(request: Request, message: str) -> bool:
    """Whether a server that drops or cuts messages could have left this of one of the rollout's."""
    start, kept = message_for(request).rpartition(" attempt ")[0], message.rstrip(".… ")
    return read_marker(message) is None and (start.startswith(kept) or kept.startswith(start))


def read_marker(message: str) -> MessageMarker | None:
    match = _PATTERN.search(message)
    if not match:
        return None
    try:
        deadline = datetime.strptime(match[4], "%Y-%m-%dT%H:%M:%S%z")
        return MessageMarker(match[1], int(match[2]), Confirmer(match[3]), deadline)
    except ValueError:
        return None
