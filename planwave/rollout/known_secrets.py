"""Which unmarked outputs repeat a secret, as far as earlier runs and readings have settled it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

from planwave.model.graph import reachable
from planwave.record.documents import Marks
from planwave.record.record import Record
from planwave.rollout.changed import hash_outputs, source_map
from planwave.vocabulary import Outputs
from planwave.workspace import Workspace


class KnownSecrets:
    def __init__(self, record: Record, workspaces: Mapping[str, Workspace]) -> None:
        self._record = record
        self._marks: dict[str, Marks | None] = {}
        self._workspaces = workspaces
        self._sources = source_map(workspaces)

    def record(self, name: str, outputs: Outputs) -> None:
        """The outputs have been compared with every secret that their workspace reads."""
        marks = Marks(
            secret=sorted(key for key, output in outputs.items() if output.sensitive),
            plain=hash_outputs({key: output for key, output in outputs.items() if not output.sensitive}),
            secrets_above=self._secrets_above(name),
        )
        if (outputs or self._marks_of(name)) and marks != self._marks_of(name):
            self._marks[name] = marks
            self._record.set_hints(self._workspaces[name].key, marks=marks)

    def has_judged(self, name: str) -> bool:
        return self._marks_of(name) is not None

    def marked(self, name: str, outputs: Outputs) -> Outputs:
        workspace, marks = self._workspaces[name], self._marks_of(name)
        # A service's workspace that reads nothing of ours has only the service's marks, which may change without us.
        secret = marks.secret if marks and (workspace.folder or self._sources[name]) else ()
        return {key: replace(output, sensitive=True) if key in secret else output for key, output in outputs.items()}

    def in_doubt(self, name: str, outputs: Outputs) -> set[str]:
        """The unmarked ones that only the workspace's upstreams can clear."""
        if not self._sources[name]:
            return set()
        marks = self._marks_of(name)
        plain = marks.plain if marks and marks.secrets_above == self._secrets_above(name) else {}
        hashes = hash_outputs({key: output for key, output in outputs.items() if not output.sensitive})
        return {key for key, value in hashes.items() if plain.get(key) != value}

    def _marks_of(self, name: str) -> Marks | None:
        if name not in self._marks:
            self._marks[name] = self._record.hints(self._workspaces[name].key).marks
        return self._marks[name]

    def _secrets_above(self, name: str) -> str:
        above = sorted(reachable(self._sources, self._sources[name]))
        secrets = [(each, marks.secret) for each in above if (marks := self._marks_of(each)) and marks.secret]
        return hashlib.sha256(json.dumps([sorted(self._sources[name]), secrets]).encode()).hexdigest()
