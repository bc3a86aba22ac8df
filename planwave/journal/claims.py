"""One rollout at a time per workspace, and the memory of a run whose end nobody saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planwave.errors import RecordError
from planwave.files import file_name_for
from planwave.journal.locks import locked
from planwave.journal.records import Document, read_document, write_document
from planwave.journal.rollouts import Journal
from planwave.model import Frozen


class Claimant(Frozen):
    rollout_id: str
    workspace: str


class Claim(Document):
    holder: Claimant | None = None
    unsettled: Claimant | None = None  # may have left a run behind; nothing starts until its end is known


class Claims:
    """Keyed by a workspace's identity, so two names for one state share a claim."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "claims"

    def try_take(self, identity: str, me: Claimant) -> Claim:
        """The claim as it then stands: ours, unless a living rollout holds it."""
        with self._editing(identity) as claim:
            if not self._is_held_by_another(claim, me.rollout_id):
                claim.holder, claim.unsettled = me, claim.unsettled or claim.holder
            return claim

    def settle(self, identity: str) -> None:
        with self._editing(identity) as claim:
            claim.unsettled = None

    def give_back(self, identity: str, me: Claimant, *, run_is_open: bool) -> None:
        with self._editing(identity) as claim:
            if claim.holder == me:
                claim.holder, claim.unsettled = None, claim.unsettled or (me if run_is_open else None)
            if claim.unsettled == me and not run_is_open:
                claim.unsettled = None

    def release(self, identity: str) -> bool:
        """Forget what the workspace's last run left behind. Returns whether there was anything."""
        path = self._path(identity)
        with locked(self._folder / "lock"):
            try:
                claim = read_document(path, Claim)
            except RecordError:
                claim = Claim()
            if claim and claim.holder and self._is_held_by_another(claim, ""):
                raise RecordError(f"Rollout {claim.holder.rollout_id} is working on it. Let it finish, or cancel it.")
            path.unlink(missing_ok=True)
        return claim is not None

    def claimants(self) -> set[Claimant]:
        claims = filter(None, (read_document(path, Claim) for path in self._folder.glob("*.json")))
        return {claimant for claim in claims for claimant in (claim.holder, claim.unsettled) if claimant}

    def _is_held_by_another(self, claim: Claim, rollout_id: str) -> bool:
        holder = claim.holder
        return bool(holder and holder.rollout_id != rollout_id and Journal(self._home, holder.rollout_id).is_alive)

    def _path(self, identity: str) -> Path:
        return self._folder / f"{file_name_for(identity)}.json"

    @contextmanager
    def _editing(self, identity: str) -> Iterator[Claim]:
        path = self._path(identity)
        with locked(self._folder / "lock"):
            before = read_document(path, Claim) or Claim()
            claim = before.model_copy()
            yield claim
            if not (claim.holder or claim.unsettled):
                path.unlink(missing_ok=True)
            elif claim != before:
                write_document(path, claim)
