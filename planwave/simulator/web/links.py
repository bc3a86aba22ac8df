"""The simulator's two origins, and the signed URLs that point at the second."""

import hmac
import secrets

from planwave.simulator.state import Refused


class Links:
    def __init__(self) -> None:
        # Names that never resolve, for in-process use; serving replaces them.
        self.api = "https://hcp.simulator.invalid"
        self.archive = "https://archive.simulator.invalid"
        self._key = secrets.token_bytes(16)

    def sign(self, kind: str, subject: str, expires: float) -> str:
        claim = f"{kind}.{subject}.{int(expires) + 1}"
        return f"{self.archive}/v1/object/{claim}.{self._signature(claim)}"

    def verify(self, ticket: str, now: float) -> tuple[str, str]:
        """The kind and subject that were signed."""
        claim, _, signature = ticket.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(claim).encode()):
            raise Refused(404)
        kind, subject, expires = claim.split(".")
        if now > int(expires):
            raise Refused(403, "The link has expired")
        return kind, subject

    def _signature(self, claim: str) -> str:
        return hmac.digest(self._key, claim.encode(), "sha256")[:16].hex()
