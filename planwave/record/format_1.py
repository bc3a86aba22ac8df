"""Converts the documents that the first two releases wrote. Nothing else knows their layout."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from planwave.model.report import CheckResult
from planwave.record.clones import Clone
from planwave.record.documents import FORMAT, Apply, LastState, LastUse, Marks, Stored, Success, WorkspaceRecord
from planwave.record.leases import Holder, LeaseRecord
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry, Header, RunRecord, applies_of
from planwave.record.rollout_files import RolloutFiles
from planwave.secrets.hashes import keyed_hash, with_key
from planwave.system.files import file_name_for
from planwave.vocabulary import Operation, Outcome

_HASH = rb'(?<=[":])[0-9a-f]{64}(?=[":])'
_HASH_IN_ATTEMPT = rb'(?:(?<="fingerprint":")|(?<="read":"))[0-9a-f]{64}'
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)

Run = tuple[Header, Entry, RunRecord]


def without_plain_hashes(path: Path) -> bytes:
    """Those would confirm a guess at a secret. Once keyed, they can still be compared."""
    content = path.read_bytes()
    if path.name == "pin.json":
        return re.sub(_HASH, lambda plain: keyed_hash(plain[0].decode()).encode(), content)
    if path.parent.name == "output-marks":  # they took what was cut from a secret for plain
        return re.sub(_HASH, b"", content)
    pattern = _HASH if path.parent.name == "successes" else _HASH_IN_ATTEMPT
    return re.sub(pattern, lambda plain: with_key(plain[0].decode()).encode(), content)


def _load(path: Path) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(without_plain_hashes(path))
    return document | {"format": FORMAT if document.get("format", 1) == 1 else 0}


class Conversion:
    """A computed backend and a unit get their folder for a key. Their names lead to it once they have a better one."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._home = record.home.folder
        self._default = Clone.around(record.home)
        self._clones: dict[str, Clone] = {}  # by rollout
        self._keys: dict[str, str] = {}  # by the name that an identity gave to its files
        self._runs: defaultdict[tuple[Path, str], list[Run]] = defaultdict(list)  # by fleet and name, oldest first
        self._with_last_state: set[str] = set()  # keys, under all that their entries have had

    def run(self) -> None:
        for path in sorted(self._home.glob("rollouts/*/rollout.json"), key=_start_of):
            self._rollout(path.parent)
        for path in self._home.glob("rollouts/*/flags-lost"):
            self._record.write(RolloutFiles(self._record, path.parent.name).path("flags-lost"), Stored())
        self._last_states()
        self._claims()
        for path in sorted(self._home.glob("checks/*/canaries/*.json")):
            with suppress(*_MALFORMED):  # then no check has passed either, and the engine is asked
                self._owed_check(_load(path))
        self._hints()

    def _key(self, identity: str, clone: Clone) -> str:
        return self._keys.setdefault(file_name_for(identity), self._record.with_host(clone.key_of(identity)))

    def _note_name(self, name: str, identity: str, folder: Path | str | None, clone: Clone) -> str:
        key = self._key(identity, clone)
        self._record.note_name(name, key, clone.name_of(folder) if folder else None)
        return key

    @contextmanager
    def _or_damaged(self, path: str) -> Iterator[None]:
        """What could not be read must go on blocking, and not pass for nothing."""
        try:
            yield
        except _MALFORMED:
            self._record.write(path, Stored.model_construct(format=0))

    def _rollout(self, folder: Path) -> None:
        files, header = RolloutFiles(self._record, folder.name), None
        with self._or_damaged(files.header_path):
            old = _load(path := folder / "rollout.json")
            self._clones[files.id] = clone = files.note_clone(Path(old["fleet"]))
            for entry in old["workspaces"]:
                entry["key"] = clone.key_of(entry["identity"])
                self._note_name(entry["name"], entry["identity"], entry.get("folder"), clone)
            header = Header.model_validate(old)
            files.write_header(header, datetime.fromtimestamp(path.stat().st_mtime, UTC))
        if (folder / "pin.json").exists():
            with self._or_damaged(files.path("pin")):
                self._pin(files, _load(folder / "pin.json"))
        for entry in header.workspaces if header else ():
            with self._or_damaged(files.record_path(entry.name)):
                if header and (run := self._run(files, entry)) and header.operation.applies:
                    self._runs[header.fleet, entry.name].append((header, entry, run))
                    for apply in applies_of(header, run, files.clone):
                        self._record.note_apply(entry.key, apply)
        if header:
            keys = {entry.name: entry.key for entry in header.workspaces}
            for check in header.checks:
                for name in keys.keys() & check.workspaces if check.passed else ():
                    self._note_check_passed(keys[name], check)

    def _note_check_passed(self, key: str, check: CheckResult) -> None:
        """It vouches for the last apply that ended before it began."""

        def mark(workspace: WorkspaceRecord) -> None:
            for place, apply in reversed(list(enumerate(workspace.applies))):
                if apply.has_succeeded and apply.at and apply.at <= check.started_at:
                    checked_at = apply.checked_at or check.finished_at or datetime.now(UTC)
                    workspace.applies[place] = apply.model_copy(update={"checked_at": checked_at})
                    return
                if apply.may_have_changed:
                    return

        self._record.change(key, mark)

    def _pin(self, files: RolloutFiles, old: dict[str, Any]) -> None:
        clone, paths = files.clone, [path.encode().decode("unicode_escape") for path, _ in old.get("files", ())]
        hidden = [clone.hide(path).encode("unicode_escape").decode() for path in paths]
        for each in old.get("workspaces", {}).values():
            each["settings"].pop("Terragrunt configuration", None)  # it was hashed in another way, so would never match
        pin = {
            "is_converted": True,
            "files": [(path, digest) for path, (_, digest) in zip(hidden, old.get("files", ()), strict=True)],
            "workspaces": {clone.hide(name): each for name, each in old.get("workspaces", {}).items()},
        }
        self._record.write(files.path("pin"), Stored.model_validate(pin))

    def _run(self, files: RolloutFiles, entry: Entry) -> RunRecord | None:
        folder, run = files.files(entry.name).folder, None
        with suppress(FileNotFoundError):
            run = RunRecord.model_validate(_load(folder / "record.json"))
        with suppress(FileNotFoundError, *_MALFORMED):
            progress = RunRecord.model_validate(_load(folder / "progress.json"))
            run = progress if progress.revision > (run.revision if run else 0) else run
        if run:
            files.write_record(run, durable=True)
        return run

    def _last_states(self) -> None:
        """The first release kept none, so they are pieced together from its rollouts."""
        found = [(fleet, last) for (fleet, _), runs in self._runs.items() if (last := _last_state_of(runs))]
        kept = []
        for path in self._home.glob("states/*.json"):
            with suppress(*_MALFORMED):
                old = _load(path)
                kept.append((Path(os.path.normpath(self._home / old["fleet"])), LastState.model_validate(old)))
        for fleet, last in found + sorted(kept, key=lambda each: str(each[1].written_at)):
            self._last_state(fleet, last)

    def _last_state(self, fleet: Path, last: LastState) -> None:
        clone = Clone.of(fleet, self._record.home)
        key = self._note_name(last.workspace, last.identity, last.folder, clone)
        use = LastUse(key=key, folder=clone.hide(str(last.folder)) if last.folder else None)
        last.folder, last.identity, last.state = None, clone.hide(last.identity), clone.hide(last.state)
        self._record.set(key, last_state=last)
        self._with_last_state.update(self._record.named(last.workspace).folders)
        self._record.change_name(last.workspace, lambda named: named.last.update({clone.name_of_fleet(fleet): use}))

    def _claims(self) -> None:
        for path in set(self._home.glob("claims/*.json")) - {self._home / "claims" / "format-2.json"}:
            with self._or_damaged(self._record.path_of("leases", self._keys.get(path.stem, path.stem))):
                old = _load(path)
                lease = LeaseRecord(key=self._key(old["identity"], self._default))
                for role in ("holder", "unsettled"):
                    if who := old.get(role):
                        clone = self._clones.get(who["rollout_id"], self._default)
                        self._note_name(who["workspace"], old["identity"], who.get("folder"), clone)
                        setattr(lease, role, Holder(id=who["rollout_id"], workspace=who["workspace"]))
                self._record.write(self._record.path_of("leases", lease.key), lease)

    def _owed_check(self, old: dict[str, Any]) -> None:
        """It makes the workspace's last apply that of an unchecked canary. `prune` may have removed that apply."""
        if old["passed"]:
            return
        key = self._key(old["identity"], self._clones.get(old["rollout_id"], self._default))
        apply = self._record.hints(key).last_run or Apply(
            workspace=old["name"],
            rollout_id=old["rollout_id"],
            turn=0,
            operation=old["operation"],
            at=old["ended_at"] or old["began_at"],
            outcome=old["ended_at"] and (Outcome.FAILED if old["outputs"] is None else Outcome.APPLIED),
            may_have_changed=True,
        )
        self._record.note_apply(key, apply.model_copy(update={"canary_wave": old["wave"], "checked_at": None}))

    def _hints(self) -> None:
        """Their files do not say whose they are, so one that no other document names is left to the copy."""
        for folder in ("successes", "edges", "output-marks"):
            for path in self._home.glob(f"{folder}/*.json"):
                if key := self._keys.get(path.stem):
                    with suppress(*_MALFORMED):
                        self._record.set(key, **_hint(folder, _load(path)))
        # Outputs prove that there was a state, though not that it had resources.
        for path in self._home.glob("successes/*.json"):
            with suppress(*_MALFORMED):
                if _load(path).get("outputs") and self._keys.get(path.stem) not in self._with_last_state:
                    self._record.write(f"had-state/{path.name}", Stored())


def _hint(folder: str, old: dict[str, Any]) -> dict[str, object]:
    if folder == "successes":
        return {"success": Success.model_validate(old)}
    if folder == "edges":
        return {"edges": WorkspaceRecord(key="", edges=old["edges"]).edges}
    return {"marks": Marks(secret=old["secret"])}


def _start_of(header: Path) -> tuple[str, float]:
    lock = header.with_name("owner.lock")
    return header.parent.name[:15], lock.stat().st_mtime if lock.exists() else 0.0


def _last_state_of(runs: list[Run]) -> LastState | None:
    last = None
    for header, entry, run in reversed(runs):
        has_run = run.row.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES) or run.partly_applied
        if not (entry.folder and has_run) or run.dropped:
            continue
        if last and last.identity != entry.identity:
            break
        last = last or LastState(
            workspace=entry.name, folder=entry.folder, identity=entry.identity, state=entry.state or entry.identity
        )
        last.has_resources = _left_resources(header, run)
        last.serial = int(bool(last.serial or run.row.outputs or run.row.outcome is Outcome.APPLIED))
        if last.has_resources is not None or run.row.changes.destroy or run.row.changes.forget:
            break
    return last


def _left_resources(header: Header, run: RunRecord) -> bool | None:
    if run.row.outcome not in (Outcome.APPLIED, Outcome.NO_CHANGES):
        return None
    if header.operation is Operation.DESTROY:
        return None if header.flags.get("target") else False
    counts = run.row.changes
    return True if counts.add or counts.change or counts.imports else None
