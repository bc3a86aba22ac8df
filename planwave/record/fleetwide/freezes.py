"""The freezes. They share one document, so one request says whether an apply may start."""

from collections.abc import Collection
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from planwave.errors import RecordError
from planwave.model.matching import is_in_project, matches
from planwave.record.documents import DamagedRecord, Stored
from planwave.record.record import Record
from planwave.vocabulary import Frozen
from planwave.wording.durations import format_moment
from planwave.workspace import Workspace

FREEZES_PATH = "freezes.json"


class FreezeNotice(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow")

    reason: str
    by: str
    at: AwareDatetime
    until: AwareDatetime | None = None

    def __str__(self) -> str:
        end = f" until {format_moment(self.until)}" if self.until else ""
        return f"frozen by {self.by} on {format_moment(self.at)}{end}: {self.reason}"


class Scope(Frozen):
    """What a freeze was asked to hold. With no field set, the whole fleet."""

    select: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    project: str | None = None

    def covers(self, workspace: Workspace) -> bool:
        return matches(workspace, select=self.select, tags=self.tags) and is_in_project(workspace, self.project)


WHOLE_FLEET = Scope()


class Freeze(BaseModel):
    """Holds a workspace by its state and by its name, as either may change."""

    model_config = ConfigDict(defer_build=True, extra="allow")

    notice: FreezeNotice
    fleet: str
    keys: dict[str, str]  # by name
    all_but: list[str] | None = None  # if it also holds what comes into its scope later: the names left out
    scope: Scope = WHOLE_FLEET


class FreezeList(Stored):
    freezes: list[Freeze] = Field(default_factory=list)


class Freezes:
    """As one fleet sees them. Each call asks the store."""

    def __init__(self, record: Record, fleet: str) -> None:
        self.record = record
        self._fleet = fleet

    def of(self, workspaces: Collection[Workspace]) -> dict[str, list[FreezeNotice]]:
        """By name, for those that are frozen now."""
        try:
            stored = self.record.read(FREEZES_PATH, FreezeList) or FreezeList()
        except DamagedRecord as error:
            raise _explained(error) from None
        found: dict[str, list[FreezeNotice]] = {}
        for freeze in filter(_is_in_force, stored.freezes):
            for workspace in self._held_by(freeze, workspaces):
                found.setdefault(workspace.name, []).append(freeze.notice)
        return found

    def add(
        self,
        notice: FreezeNotice,
        workspaces: Collection[Workspace],
        all_but: list[str] | None,
        scope: Scope = WHOLE_FLEET,
    ) -> None:
        keys = {each.name: self.record.with_host(each.key) for each in workspaces}
        freeze = Freeze(notice=notice, fleet=self._fleet, keys=keys, all_but=all_but, scope=scope)

        def add(stored: FreezeList) -> None:
            stored.freezes = [*(each for each in stored.freezes if _is_in_force(each) and each != freeze), freeze]

        try:
            self.record.update(FREEZES_PATH, FreezeList(), add)
        except DamagedRecord as error:
            raise _explained(error) from None

    def end(self, workspaces: Collection[Workspace], scope: Scope | None, fleet: Collection[Workspace] = ()) -> bool:
        """`scope` is given if these are all of it. Returns whether it has set a damaged document aside."""
        names, keys = {each.name for each in workspaces}, {self.record.with_host(each.key) for each in workspaces}

        def end(stored: FreezeList) -> None:
            for freeze in stored.freezes:
                is_ours = self._is_ours(freeze)
                ended = {name for name, key in freeze.keys.items() if key in keys} | (names if is_ours else set())
                freeze.keys = {name: key for name, key in freeze.keys.items() if name not in ended}
                if freeze.all_but is not None:
                    freeze.all_but = sorted({*freeze.all_but, *ended})
                is_spent = freeze.scope != WHOLE_FLEET and not (freeze.keys or self._held_by(freeze, fleet))
                if is_ours and (is_spent or scope in (WHOLE_FLEET, freeze.scope)):
                    freeze.keys, freeze.all_but = {}, None
            stored.freezes = list(filter(_is_in_force, stored.freezes))

        was_damaged = scope == WHOLE_FLEET and self.record.set_aside_if_damaged(FREEZES_PATH, FreezeList)
        self.record.update(FREEZES_PATH, FreezeList(), end)
        return was_damaged

    def _is_ours(self, freeze: Freeze) -> bool:
        """A clone with no origin does not know its repository's name."""
        (one, _, path), (other, _, own_path) = freeze.fleet.rpartition("//"), self._fleet.rpartition("//")
        return path == own_path and (one == other or not (one and other))

    def _held_by(self, freeze: Freeze, workspaces: Collection[Workspace]) -> list[Workspace]:
        keys, spared = set(freeze.keys.values()), set(freeze.all_but or ())

        def is_named(each: Workspace) -> bool:
            is_in_scope = freeze.all_but is not None and each.name not in spared and freeze.scope.covers(each)
            return each.name in freeze.keys or is_in_scope

        is_ours = self._is_ours(freeze)
        return [each for each in workspaces if self.record.with_host(each.key) in keys or (is_ours and is_named(each))]


def _is_in_force(freeze: Freeze) -> bool:
    until = freeze.notice.until
    return bool(freeze.keys or freeze.all_but is not None) and (until is None or datetime.now(UTC) < until)


def _explained(error: DamagedRecord) -> RecordError:
    """The usual advice is about one workspace."""
    found, is_damaged, _ = str(error).partition(" is damaged")
    advice = "Restore it; or run `planwave unfreeze` with no selection, then freeze again what must stay frozen."
    return RecordError(f"{found} is damaged, so any workspace may be frozen. {advice}") if is_damaged else error
