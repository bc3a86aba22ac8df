"""Whether a commit is older than the one that a workspace runs, or may run."""

import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from planwave.checks.rules.edits import is_configuration
from planwave.errors import RecordError
from planwave.model.sources import Sources
from planwave.record.documents import Stored
from planwave.record.record import Record
from planwave.system import ancestry

_MOST_ANCESTORS, _DIGITS = 100, 12


class AppliedCommit(Stored):
    """For a clone that lacks the commit."""

    committed_at: int | None = None
    ancestors: tuple[str, ...] = ()  # the nearest, shortened


class Commits:
    """Asks git and the record once for each commit. Its calls block, and may come from several threads."""

    def __init__(self, record: Record, fleet: Path) -> None:
        self.record = record
        self._fleet = os.path.realpath(fleet)
        self._asking = threading.Lock()
        self._note, self._is_older = cache(self._write), cache(self._compare)
        self._upstream_tip, self._default_tip = cache(ancestry.upstream_tip), cache(ancestry.default_tip)
        self._missing, self._has_led_to = cache(self._missing_changes), cache(_is_ancestor_in_full_history)
        self._known, self._precedes = cache(self._read), cache(self._leads_to)

    def note(self, top: Path, commit: str) -> None:
        with self._asking:
            self._note(top, commit)

    def is_older(self, top: Path, commit: str, applied: str) -> bool:
        with self._asking:
            return commit != applied and self._is_older(top, commit, applied)

    def is_ancestor(self, top: Path, commit: str, other: str) -> bool:
        with self._asking:
            return commit != other and self._precedes(top, commit, other)

    def newer_upstream(self, top: Path, commit: str, sources: Sources) -> str | None:
        """The upstream branch's commit, if the clone lacks changes of it to these sources."""
        with self._asking:
            tip, changed = self._missing(top, commit)
        files = {*map(os.path.realpath, sources.files), self._fleet} if changed else set()
        folders = {Path(path).parent for path in files if is_configuration(path)}
        is_added = any(is_configuration(path) and Path(path).parent in folders for path in changed)
        return tip if changed & files or is_added or (changed and sources.gaps) else None

    def is_restored_by(self, top: Path, applied: str, tip: str, sources: Sources) -> bool:
        """Whether the upstream branch has gone on from what was applied, and yet has the same sources."""
        with self._asking:
            is_related = self._has_led_to(top, applied, tip)
        return is_related and not self.newer_upstream(top, applied, sources)

    def _write(self, top: Path, commit: str) -> None:
        ancestors = tuple(each[:_DIGITS] for each in ancestry.ancestors(top, commit, _MOST_ANCESTORS))
        committed_at = ancestry.committed_at(top, commit)

        def fill(stored: AppliedCommit) -> None:
            stored.committed_at, stored.ancestors = committed_at, max(stored.ancestors, ancestors, key=len)

        with suppress(RecordError):
            self.record.update(_path_of(commit), AppliedCommit(), fill)

    def _compare(self, top: Path, commit: str, applied: str) -> bool:
        """A squash, a rebase and an amendment do not descend from what was applied, but each is made after it."""
        if ancestry.is_ancestor(top, applied, commit):
            return False
        if self._precedes(top, commit, applied):
            return True
        ours = ancestry.committed_at(top, commit)
        theirs = self._known(applied).committed_at or ancestry.committed_at(top, applied)
        if ours and theirs and ours < theirs:
            return True
        # A later commit on a branch that left the default one before that was applied.
        if (tip := self._default_tip(top)) is None:
            return False
        _deepen_unless_related(top, commit, tip)
        if ancestry.is_shallow(top) or ancestry.is_ancestor(top, applied, commit):
            return False
        return ancestry.is_ancestor(top, applied, tip)

    def _leads_to(self, top: Path, commit: str, other: str) -> bool:
        return commit[:_DIGITS] in self._known(other).ancestors or ancestry.is_ancestor(top, commit, other)

    def _read(self, commit: str) -> AppliedCommit:
        with suppress(RecordError):
            return self.record.read(_path_of(commit), AppliedCommit) or AppliedCommit()
        return AppliedCommit()

    def _missing_changes(self, top: Path, commit: str) -> tuple[str | None, set[str]]:
        """With no branch to follow, a clone is behind if the default one has gone on from its commit."""
        tip = self._upstream_tip(top)
        if tip is None and (default := self._default_tip(top)) and ancestry.is_ancestor(top, commit, default):
            tip = default
        return tip, ancestry.changed_since(top, commit, tip) if tip else set()


def _deepen_unless_related(top: Path, older: str, newer: str) -> None:
    if ancestry.is_shallow(top) and not ancestry.is_ancestor(top, older, newer):
        ancestry.deepen(top)


def _is_ancestor_in_full_history(top: Path, older: str, newer: str) -> bool:
    _deepen_unless_related(top, older, newer)
    return ancestry.is_ancestor(top, older, newer)


def _path_of(commit: str) -> str:
    return f"commits/{commit}.json"
