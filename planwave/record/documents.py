"""The documents about a workspace, which outlive the rollouts that wrote them."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from planwave.errors import RecordError
from planwave.model.report import RunSummary
from planwave.model.sources import hash_of
from planwave.vocabulary import Frozen, Operation, Outcome
from planwave.workspace import Edge

FORMAT = 2
Hashes = dict[str, str]  # by output
_WHAT_RAN = {"lease_number", "commit", "dirty", "sources", "code", "modules", "may_have_changed", "canary_wave"}


class Stored(BaseModel):
    # What a later release has added must survive when this one rewrites the document.
    model_config = ConfigDict(defer_build=True, extra="allow")

    format: int = Field(default=FORMAT, ge=FORMAT, le=FORMAT)
    revision: int = 0  # rises with each write, so that no two versions have the same bytes


class Success(Frozen):
    """What `--changed` compares with."""

    fingerprint: str | None  # keyed, like the other hashes here
    read: dict[str, Hashes] = Field(default_factory=dict)  # by upstream
    outputs: Hashes | None = None
    seconds: float = 0.0  # how long it took
    fetched: dict[str, str] | None = None  # see `Sources`
    conditions: str | None = None  # see `KnowsConditions`
    seal: str | None = None  # of its sources, its conditions and what it read, for a machine with another key


def hide_lineage(lineage: str) -> str:
    """A state's lineage salts the hashes of its secrets, so the record must not give it away."""
    return lineage if lineage.startswith("sha256:") else f"sha256:{hash_of(['lineage', lineage])[:32]}"


class Marks(Frozen):
    """Which outputs were found to be secret, so that a later reading need not ask again."""

    secret: list[str] = Field(default_factory=list)  # names alone
    plain: Hashes = Field(default_factory=dict)  # the verdict holds for this value only
    secrets_above: str = ""  # a hash of the names of all secret outputs upstream, as they were known then


class LastState(BaseModel):
    """The state that the last apply or destroy used, and whether that held resources."""

    model_config = ConfigDict(defer_build=True)

    workspace: str
    folder: Path | None = None
    identity: str  # for a computed backend, of the address that the engine worked out
    state: str  # as a person reads it
    has_resources: bool | None = None  # None if that is not known
    lineage: Annotated[str, AfterValidator(hide_lineage)] | None = None
    serial: int = 0  # at least this; with the lineage, it tells an emptied state from a replaced one
    written_at: datetime | None = None  # None if it was pieced together from other records


class Apply(RunSummary):
    """One turn of a workspace in an apply or a destroy. It has no outcome from its confirmation until its end."""

    model_config = ConfigDict(extra="allow")

    workspace: str
    rollout_id: str
    turn: int  # `resume` gives a workspace another
    operation: Operation
    started_by: str | None = None
    sources: str | None = None  # see `Sources.digest`
    code: dict[str, str] | None = None  # what it ran: see `CodeReader`
    modules: str | None = None  # see `digest_of_modules`
    lease_number: int = 0  # of the team's lease under which it was planned, if any
    is_partial: bool = False  # with --target or --refresh-only, so the state need not match the commit
    may_have_changed: bool = False  # the state, wholly or in part
    is_changed_by_hand: bool = False  # since, by `exec`
    rollback_of: str | None = None  # in a rollback, the rollout whose apply it was to undo
    canary_wave: int | None = None  # its wave, if it changed something and a later wave was to follow
    checked_at: datetime | None = None  # when the soak and the check after it had passed
    check_failed_at: datetime | None = None
    checked_with: str | None = None  # a hash of that soak and check

    @property
    def has_succeeded(self) -> bool:
        return self.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES)

    @property
    def is_settled(self) -> bool:
        """It left the whole state as its code, or a destroy, would have it."""
        return self.has_succeeded and not self.is_partial


def turn_of(apply: Apply) -> tuple[str, str, int]:
    return apply.rollout_id, apply.workspace, apply.turn


def _rank_of(apply: Apply) -> tuple[int, int]:
    """Within one turn. Two machines may each have begun an attempt of one number."""
    return apply.lease_number, apply.attempts


class WorkspaceRecord(Stored):
    key: str
    success: Success | None = None  # cleared before each apply
    last_state: LastState | None = None  # written before an apply and again after it
    edges: tuple[Edge, ...] = ()  # that only a plan has shown
    marks: Marks | None = None
    applies: list[Apply] = Field(default_factory=list)  # the latest, oldest first
    pages: int = 0  # of earlier ones
    carried: list[Apply] = Field(default_factory=list)  # from those pages, the `Period.outline` of what it then ran

    @property
    def in_view(self) -> list[Apply]:
        """Enough to tell since when it runs what it runs, and whether that has passed."""
        return [*self.carried, *self.applies]

    @property
    def last_run(self) -> Apply | None:
        """The latest that changed the state, may have, or found that it matched the code."""
        ran = (each for each in reversed(self.applies) if each.may_have_changed or each.outcome is Outcome.NO_CHANGES)
        return next(ran, None)

    @property
    def last_lease_number(self) -> int:
        return max((each.lease_number for each in self.applies), default=0)

    def add(self, apply: Apply) -> None:
        """In the order of the leases, as a job that slept or was cut off is heard of after those that followed it."""
        known = next((each for each in self.applies if turn_of(each) == turn_of(apply)), None)
        if known and not apply.lease_number:  # news from a job that has begun no attempt
            apply = apply.model_copy(update={"lease_number": known.lease_number})
        if known and _rank_of(known) > _rank_of(apply):
            return
        is_new_attempt = known is None or _rank_of(known) < _rank_of(apply)
        # Of an attempt that got as far as an apply, the first news has no outcome.
        if known and known.may_have_changed and is_new_attempt and apply.outcome and not apply.outcome.is_success:
            apply, is_new_attempt = apply.model_copy(update=known.model_dump(include=_WHAT_RAN)), False
        if not is_new_attempt:
            self.applies = [apply if each is known else each for each in self.applies]
        else:
            others = [each for each in self.applies if each is not known]
            later = (place for place, each in enumerate(others) if each.lease_number > apply.lease_number > 0)
            others.insert(next(later, len(others)), apply)
            self.applies = others


class HistoryPage(Stored):
    applies: list[Apply]


class LastUse(Frozen):
    key: str
    folder: str | None  # None for a service's workspace, and once a renamed entry has taken its place


class NameRecord(Stored):
    """The way from a workspace's name to its records, also after its state has moved."""

    name: str
    folders: dict[str, str | None] = Field(default_factory=dict)  # by each key that it has had, its module's
    last: dict[str, LastUse] = Field(default_factory=dict)  # by fleet, where its last apply or destroy went


class DamagedRecord(RecordError):
    """The document is there, and says nothing that this release can read."""


ModelT = TypeVar("ModelT", bound=BaseModel)


def parse(content: bytes, kind: type[ModelT], name: str) -> ModelT:
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise DamagedRecord(_explain_unreadable(name, content)) from None


def _explain_unreadable(name: str, content: bytes) -> str:
    try:
        if (found := json.loads(content)["format"]) > FORMAT:
            return f"{name} has format {found}, from a newer planwave. Upgrade planwave to read it."
    except (ValueError, LookupError, TypeError):
        pass
    return (
        f"{name} is damaged, and planwave will not guess what it said. Restore it from a backup; or check the "
        "workspace by hand, then run `planwave release` on it."
    )
