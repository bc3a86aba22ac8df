"""For each entry of a fleet, the state that its last apply or destroy used."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from planwave.fleet_file.home import Home
from planwave.record.clones import Clone
from planwave.record.documents import DamagedRecord, LastState, LastUse, NameRecord
from planwave.record.migration import open_record
from planwave.record.store import Unusable
from planwave.system.checkout_paths import in_working_tree
from planwave.system.files import file_name_for
from planwave.workspace import Workspace


class LastStates:
    """One fleet's. A damaged document counts as none here: it stops the workspace when its lease is taken."""

    def __init__(self, home: Home, fleet: Path) -> None:
        self._record = open_record(home)
        self._clone = Clone.of(fleet, home)
        self._fleet = self._clone.name_of_fleet(fleet)

    def of(self, workspace: Workspace) -> LastState | None:
        with _unless_damaged():
            if use := self._use_in(self._record.named(workspace.name)):
                return self._read(workspace.name, use)
        # Its state may have been applied under another name, or from another fleet.
        name, folder, identity = workspace.name, workspace.folder, workspace.identity
        if folder and (last := self._read(name, LastUse(key=workspace.key, folder=str(folder)))):
            return last
        if folder and self._record.exists(f"had-state/{file_name_for(identity)}.json"):  # all that a migration knew
            return LastState(
                workspace=name, folder=folder, identity=identity, state=workspace.state or identity, serial=1
            )
        return None

    def under_other_names(self, folder: Path | None, names_in_use: set[str]) -> list[LastState]:
        """Those of the folder's entries that have left the fleet, perhaps by a new name."""
        names = self._names_by_folder.get(self._hidden(folder), set()) - names_in_use
        uses = {name: self._use_in(self._record.named(name)) for name in sorted(names)}
        return [last for name, use in uses.items() if use and use.folder and (last := self._read(name, use))]

    def put(self, workspace: Workspace, last: LastState) -> None:
        hidden = {"identity": self._clone.hide(last.identity), "state": self._clone.hide(last.state), "folder": None}
        self._record.set(workspace.key, last_state=last.model_copy(update=hidden))
        use = LastUse(key=self._record.with_host(workspace.key), folder=self._hidden(workspace.folder))
        self._record.change_name(workspace.name, lambda named: named.last.update({self._fleet: use}))

    def retire(self, last: LastState) -> None:
        """Another entry has taken its place."""

        def leave_folder(named: NameRecord) -> None:
            if use := self._use_in(named):
                named.last[self._fleet] = LastUse(key=use.key, folder=None)

        self._record.change_name(last.workspace, leave_folder)

    def _use_in(self, named: NameRecord) -> LastUse | None:
        """In a shared record, a clone with no origin may be of any repository."""
        if self._fleet in named.last or not self._record.is_shared:
            return named.last.get(self._fleet)
        path = self._fleet.rpartition("//")[2]
        parts = ((*fleet.rpartition("//"), use) for fleet, use in named.last.items())
        return next((use for label, _, other, use in parts if other == path and self._clone.may_be(label)), None)

    def _hidden(self, folder: Path | None) -> str | None:
        return self._clone.hide(str(in_working_tree(folder))) if folder else None

    def _read(self, name: str, use: LastUse) -> LastState | None:
        last = None
        with _unless_damaged():
            last = self._record.workspace(use.key).last_state
        if last is None:
            return None
        show = self._clone.show
        last.workspace, last.folder = name, Path(show(use.folder)) if use.folder else None
        last.identity, last.state = show(last.identity), show(last.state)
        return last

    @cached_property
    def _names_by_folder(self) -> dict[str | None, set[str]]:
        names: dict[str | None, set[str]] = {}
        for named in self._record.read_many(self._record.paths("names/"), NameRecord).values():
            if isinstance(named, NameRecord) and (use := self._use_in(named)):
                names.setdefault(use.folder, set()).add(named.name)
        return names


def _unless_damaged() -> suppress:
    """Or out of reach from the start, as for `validate`. A store that fails later must not pass for an empty one."""
    return suppress(DamagedRecord, Unusable)
