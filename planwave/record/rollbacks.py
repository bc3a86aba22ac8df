"""What the record says about rolling back: which rollout, to what, and which code has been rolled back."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.model.matching import matches
from planwave.model.setting_changes import SettingResult
from planwave.options import LAST_ROLLOUT, Selection
from planwave.record.clones import BY_FOLDER, Clone
from planwave.record.documents import Apply
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry, RunRecord
from planwave.record.rollouts import Journal, find_journal, journals
from planwave.specs.undoing import OldSetting, Undoing
from planwave.vocabulary import SENSITIVE, Operation
from planwave.workspace import Workspace


@dataclass
class Rollback:
    """Of each workspace that the rollout changed, either what to undo or why that cannot be done."""

    rollout_id: str
    entries: dict[str, Entry] = field(default_factory=dict)
    undoing: dict[str, Undoing] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)
    unchanged: set[str] = field(default_factory=set)  # whose code and settings were the same before


def rolled_back(applies: Iterable[Apply]) -> list[Apply]:
    """Of one workspace's applies, those that a rollback has set out to undo. Their code must not be promoted."""
    applies = list(applies)
    undone = {each.rollback_of for each in applies}
    return [each for each in applies if each.rollout_id in undone]


def refuse_if_rolled_back(journal: Journal, entries: Iterable[Entry]) -> None:
    """Its later waves would take the canaries' earlier success for today's."""
    for workspace in journal.store.workspaces([entry.key for entry in entries]).values():
        for apply in () if isinstance(workspace, RecordError) else workspace.applies:
            if apply.rollback_of == journal.id:
                raise BadInput(
                    f"Rollout {journal.id} was rolled back by {apply.rollout_id}, so it cannot go on. Start a new "
                    f"apply; `planwave cancel {journal.id}` ends any run that it has left."
                )


def find_rollback(home: Home, fleet: Path, rollout_id: str, selection: Selection) -> Rollback:
    journal = _last_to_apply(home, fleet, selection) if rollout_id == LAST_ROLLOUT else find_journal(home, rollout_id)
    journal.refuse_if_alive(lambda text: None)
    if journal.header().operation is Operation.DESTROY:
        raise BadInput(f"Rollout {journal.id} was a destroy, which no commit undoes. `planwave apply` creates anew.")
    if not (changed := _changed_by(journal)):
        raise BadInput(f"Rollout {journal.id} applied nothing. `planwave status --all` lists the others.")
    found = Rollback(journal.id, {entry.name: entry for entry, _ in changed})
    journal.store.each(lambda each: _add(found, journal, *each), changed)
    return found


def _last_to_apply(home: Home, fleet: Path, selection: Selection) -> Journal:
    """After a rollback, the rollout that it undid: the same command again finishes it, and ships nothing bad."""

    def is_selected(entry: Entry) -> bool:
        return matches(Workspace(entry.name, "", "", tags=entry.tags), select=selection.select, tags=selection.tag)

    wanted = Clone.of(fleet, home).name_of_fleet(fleet).rpartition("//")[2]
    for journal in journals(home):
        header = journal.header()
        is_ours = journal.clone.name_of_fleet(header.fleet).rpartition("//")[2] == wanted
        if header.operation.applies and is_ours and any(is_selected(entry) for entry, _ in _changed_by(journal)):
            return find_journal(home, header.rollback_of) if header.rollback_of else journal
    what = "a workspace with that name or tag" if selection.select or selection.tag else "anything"
    raise BadInput(f"No recorded rollout of this fleet has applied {what}. Use `planwave apply --at COMMIT`.")


def _changed_by(journal: Journal) -> list[tuple[Entry, RunRecord]]:
    with journal.reading_from(journal.fetch()):
        header = journal.header()
        runs = [(entry, journal.record(entry)) for entry in header.workspaces if header.operation.applies]
    return [(entry, run) for entry, run in runs if run.may_have_changed_in_any_turn or run.row.keeps_a_new_setting]


def _add(found: Rollback, journal: Journal, entry: Entry, run: RunRecord) -> None:
    applies, row = _applies_of(journal.store, entry), run.row
    own = [each for each in applies if each.rollout_id == journal.id]
    earlier = applies[: applies.index(own[0])] if own else []
    before = next((each for each in reversed(earlier) if each.is_settled), None)
    kept = [each for each in row.settings if each.result in (SettingResult.KEPT, SettingResult.UNSETTLED)]
    has_code_here = bool(entry.folder or any(each.sources or each.code for each in own))
    if obstacle := (_why_no_commit(before) if has_code_here else None) or _why_not_put_back(run, journal):
        found.obstacles[entry.name] = obstacle
        return
    commit = before.commit if before else None
    if not has_code_here and row.commit and commit and row.commit != commit:
        found.obstacles[entry.name] = (
            f"HCP Terraform takes its code from version control. Revert to {commit[:12]} there, and apply"
        )
        return
    if not kept and (not has_code_here or (commit == row.commit and not row.dirty)):
        found.unchanged.add(entry.name)
    since = applies[applies.index(before) + 1 :] if before else own
    forgotten, moved = _traces(journal.home, entry, since)
    settings = tuple(OldSetting(each.kind, each.name, each.old, each.old_is_hcl) for each in kept)
    found.undoing[entry.name] = Undoing(commit if has_code_here else None, row.wave, forgotten, moved, settings)


def _applies_of(record: Record, entry: Entry) -> list[Apply]:
    """Oldest first. Another fleet may have the same name, and a key by folder changes with the variables."""
    key = record.with_host(entry.key)
    alike = [each for each in record.named(entry.name).folders if each.rsplit("@", 1)[0] == key.rsplit("@", 1)[0]]
    keys = alike if key.startswith(BY_FOLDER) else [key]
    return sorted(record.applies(entry.name, keys=keys), key=lambda each: each.at or datetime.min.replace(tzinfo=UTC))


def _why_no_commit(before: Apply | None) -> str | None:
    if before is None or before.operation is Operation.DESTROY:
        return (
            "it has no earlier commit in the record, and a rollback never destroys a workspace because it is new. "
            "Use `planwave destroy` or `planwave apply --at COMMIT` for it"
        )
    if before.commit is None or before.dirty:
        return (
            f"its apply before that, in rollout {before.rollout_id}, was made from uncommitted changes. "
            "Choose a commit for it with `planwave apply --at COMMIT`"
        )
    return None


def _why_not_put_back(run: RunRecord, journal: Journal) -> str | None:
    for each in run.row.settings:
        if each.result in (SettingResult.KEPT, SettingResult.UNSETTLED):
            # That a variable was empty, or not there, is shared.
            if run.is_from_elsewhere and each.kind == "variable" and each.old:
                return (
                    f"the old value of its {each.label} is kept only on the machine of "
                    f"{journal.header().started_by or 'that rollout'}. Roll back there, or use `apply --set-var`"
                )
            if each.old == SENSITIVE:
                return f"the old value of its {each.label} looked secret, and was not kept. Set it in HCP Terraform"
    return None


def _traces(home: Home, entry: Entry, applies: Iterable[Apply]) -> tuple[tuple[str, ...], dict[str, str]]:
    forgotten, moved = list[str](), dict[str, str]()
    for rollout_id in dict.fromkeys(each.rollout_id for each in applies if each.may_have_changed):
        with suppress(RecordError):
            if run := Journal(home, rollout_id).read_record(entry.name):
                forgotten += [moved.get(address, address) for address in run.forgotten]
                moved |= {new: moved.get(old, old) for new, old in run.moved.items()}
    return tuple(forgotten), moved
