"""For each entry of a fleet, the state that its last apply or destroy used."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from planwave.errors import RecordError
from planwave.record.clones import Clone
from planwave.record.documents import LastState, LastUse, NameRecord
from planwave.record.migration import open_record
from planwave.system.checkout_paths import in_working_tree
from planwave.system.files import file_name_for
from planwave.workspace import Workspace


class LastStates:
    """One fleet's. A damaged document counts as none here: it stops the workspace when its lease is taken."""

    def __init__(self, home: Path, fleet: Path) -> None:
        self._record = open_record(home)
        self._clone = Clone.of(fleet, home)
        self._fleet = self._clone.name_of_fleet(fleet)

    def of(self, workspace: Workspace) -> LastState | None:
        with suppress(RecordError):
            if use := self._record.named(workspace.name).last.get(self._fleet):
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
        uses = {name: self._record.named(name).last[self._fleet] for name in sorted(names)}
        return [last for name, use in uses.items() if use.folder and (last := self._read(name, use))]

    def put(self, workspace: Workspace, last: LastState) -> None:
        hidden = {"identity": self._clone.hide(last.identity), "state": self._clone.hide(last.state), "folder": None}
        self._record.set(workspace.key, last_state=last.model_copy(update=hidden))
        use = LastUse(key=self._record.with_host(workspace.key), folder=self._hidden(workspace.folder))
        self._record.change_name(workspace.name, lambda named: named.last.update({self._fleet: use}))

    def retire(self, last: LastState) -> None:
        """Another entry has taken its place."""

        def leave_folder(named: NameRecord) -> None:
            named.last[self._fleet] = LastUse(key=named.last[self._fleet].key, folder=None)

        self._record.change_name(last.workspace, leave_folder)

    def _hidden(self, folder: Path | None) -> str | None:
        return self._clone.hide(str(in_working_tree(folder))) if folder else None

    def _read(self, name: str, use: LastUse) -> LastState | None:
        if (last := self._record.hints(use.key).last_state) is None:
            return None
        show = self._clone.show
        last.workspace, last.folder = name, Path(show(use.folder)) if use.folder else None
        last.identity, last.state = show(last.identity), show(last.state)
        return last

    @cached_property
    def _names_by_folder(self) -> dict[str | None, set[str]]:
        names: dict[str | None, set[str]] = {}
        for path in self._record.paths("names/"):
            with suppress(RecordError):
                if (named := self._record.read(path, NameRecord)) and (use := named.last.get(self._fleet)):
                    names.setdefault(use.folder, set()).add(named.name)
        return names
