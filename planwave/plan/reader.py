"""Reads a JSON plan: that of `show -json`, or HCP Terraform's redacted one."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import JsonValue

from planwave.plan import Action, Change, Counts, OutputChange, Plan
from planwave.plan.diff import Marked, changed_keys, sides, value_changes
from planwave.plan.foresight import Foreseen, not_known
from planwave.plan.replaced import replaced_values
from planwave.plan.spelling import with_all_digits
from planwave.plan.values import ResourceDiff, ValueChange, diff_lines
from planwave.secrets.hashes import check_digits
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import SENSITIVE, Output

Document = Mapping[str, Any]

_REFRESH_ONLY = "Refresh only: these changes were made elsewhere. Applying records them, and changes no resource."
_SINGLE_ACTIONS = {action.value: action for action in Action}


@dataclass(frozen=True)
class Entry:
    change: Change
    before: Marked
    after: Marked
    steps: tuple[str, ...]  # the plan's own list of actions
    moved_from: str | None = None
    importing: JsonValue = None
    remarks: tuple[str, ...] = ()
    deposed: str = ""  # the key of the deposed object


def read_plan(
    document: Document,
    redactor: Redactor,
    *,
    has_changes: bool | None = None,
    refresh_only: bool = False,
    accepts_drift: bool = False,
    redacted: bool = False,
    lineage: str = "",
) -> Plan:
    """Teach the redactor the plan's secrets, then read it. Raises `ValueError` if the document is not a plan.

    Pass `has_changes` if the engine or the service has said so. A refresh-only plan's changes are its drift alone.
    One that `accepts_drift` is to be applied, so the outputs that it changes count too.
    In a `redacted` plan a sensitive value is only a stand-in. Not every such plan says so by `plan_format_version`.
    The state's `lineage` keeps those who see only the digest from trying guesses at the plan's secrets.
    """
    try:
        if not {"format_version", "plan_format_version", "resource_changes"} & document.keys():
            raise ValueError("the document is not a JSON plan")
        withheld = redacted or "plan_format_version" in document
        return _read(document, redactor, has_changes, refresh_only or accepts_drift, accepts_drift, withheld, lineage)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the JSON plan has an unexpected form ({type(error).__name__})") from error


def _read(
    document: Document,
    redactor: Redactor,
    has_changes: bool | None,
    refresh_only: bool,
    accepts_drift: bool,
    withheld: bool,
    lineage: str,
) -> Plan:
    if not withheld:
        redactor.add(list(secrets_in(document)))
    redactor.add(replaced_values(document, redactor))
    drift = [entry for entry in _resource_entries(document.get("resource_drift")) if not _only_fills_in_blanks(entry)]
    resources = drift if refresh_only else list(_resource_entries(document.get("resource_changes")))
    outputs = [] if refresh_only and not accepts_drift else list(_output_entries(document.get("output_changes")))
    invocations = [] if refresh_only else list(_invocation_entries(document))
    entries = resources + invocations + outputs
    preface = (_REFRESH_ONLY,) if accepts_drift and entries else ()
    diffs = tuple(_describe(entry, redactor) for entry in entries)
    return Plan(
        has_changes=bool(entries) or (bool(has_changes) and not refresh_only),
        counts=_count(resources),
        changes=tuple(entry.change for entry in entries),
        drift=tuple(entry.change for entry in drift),
        moves={entry.change.address: entry.moved_from for entry in resources if entry.moved_from},
        outputs={
            entry.change.address.removeprefix("output."): _output_change(entry, withheld, redactor) for entry in outputs
        },
        digest=_digest(entries, redactor, lineage),
        diff=(*preface, *diff_lines(diffs)),
        resource_diffs=tuple(map(_in_the_state_only, diffs)) if preface else diffs,
    )


def entries_in(document: Document) -> list[Entry]:
    """All that applying the plan would do."""
    resources, outputs = document.get("resource_changes"), document.get("output_changes")
    return [*_resource_entries(resources), *_invocation_entries(document), *_output_entries(outputs)]


def secrets_in(document: Document) -> Iterator[JsonValue]:
    """Every value that an unredacted plan marks as sensitive."""
    declared = ((document.get("configuration") or {}).get("root_module") or {}).get("variables") or {}
    for name, variable in (document.get("variables") or {}).items():
        if declared.get(name, {}).get("sensitive"):
            yield variable.get("value")
    resources = [*(document.get("resource_changes") or ()), *(document.get("resource_drift") or ())]
    for change in [*(resource["change"] for resource in resources), *(document.get("output_changes") or {}).values()]:
        for side in sides(change):
            yield from side.secrets()
    for entry in _invocation_entries(document):
        yield from entry.after.secrets()
    # Data sources that were read during the plan appear only here.
    for resource in prior_resources(document):
        yield from Marked(resource.get("values"), resource.get("sensitive_values")).secrets()


def prior_resources(document: Document) -> Iterator[Document]:
    modules = [((document.get("prior_state") or {}).get("values") or {}).get("root_module") or {}]
    for module in modules:
        modules += module.get("child_modules") or ()
        yield from module.get("resources") or ()


def _action(steps: Sequence[str]) -> Action | None:
    if list(steps) in (["no-op"], ["open"]):
        return None
    if sorted(steps) == ["create", "forget"]:
        return Action.CREATE
    # Actions that we do not know may destroy something, so the guard must see them.
    return _SINGLE_ACTIONS.get(steps[0], Action.REPLACE) if len(steps) == 1 else Action.REPLACE


def _resource_entries(resources: Sequence[Document] | None) -> Iterator[Entry]:
    for resource in resources or ():
        body, address = resource["change"], resource["address"]
        moved_from = resource.get("previous_address") if resource.get("previous_address") != address else None
        importing = body.get("importing")
        action = _action(body["actions"])
        if action is None:
            action = Action.IMPORT if importing is not None else Action.MOVE if moved_from else None
        if action is None or (action is Action.DELETE and resource.get("mode") == "data"):
            continue
        before, after = sides(body)
        compared = action in (Action.UPDATE, Action.REPLACE)
        tainted = resource.get("action_reason") == "replace_because_tainted"
        forced_by = sorted({str(path[0]) for path in body.get("replace_paths") or () if path})
        remarks = [
            tainted and "tainted",
            list(body["actions"]) == ["create", "delete"] and "created first",
            action is Action.CREATE and "forget" in body["actions"] and "the old one is forgotten",
            moved_from and f"from {moved_from}",
            importing is not None and action is not Action.IMPORT and "imported",
            forced_by and f"forced by {', '.join(forced_by)}",
        ]
        deposed = resource.get("deposed") or ""
        change = Change(
            address=f"{address} (deposed)" if deposed else address,
            action=action,
            attributes=tuple(sorted(map(str, changed_keys(before, after)))) if compared else (),
            tainted=tainted,
            imported=importing is not None,
            moved=bool(moved_from),
        )
        said = tuple(remark for remark in remarks if isinstance(remark, str))
        yield Entry(change, before, after, tuple(body["actions"]), moved_from, importing, said, deposed)


def _invocation_entries(document: Document) -> Iterator[Entry]:
    for invocation in document.get("action_invocations") or ():
        trigger = invocation.get("lifecycle_action_trigger") or {}
        event, resource = trigger.get("action_trigger_event"), trigger.get("triggering_resource_address")
        settings = Marked(*(invocation.get(f"config_{part}") for part in ("values", "sensitive", "unknown")))
        yield Entry(
            Change(address=invocation["address"], action=Action.INVOKE),
            Marked(),
            settings,
            steps=(Action.INVOKE, json.dumps(trigger, sort_keys=True)),
            remarks=(f"on {event} of {resource}",) if trigger else (),
        )


def _only_fills_in_blanks(entry: Entry) -> bool:
    """Providers turn an unset `tags` into `{}` on the first refresh. That would be drift for ever, with no cure."""
    before, after = entry.before.value, entry.after.value
    return entry.change.action is Action.UPDATE and before != after and _is_blank_filled(before, after)


def _is_blank_filled(before: object, after: object) -> bool:
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return all(_is_blank_filled(before[key], after[key]) for key in before)
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return all(map(_is_blank_filled, before, after))
    return before == after or (before is None and after in ("", [], {}))


def _output_entries(outputs: Mapping[str, dict[str, Any]] | None) -> Iterator[Entry]:
    for name, body in sorted((outputs or {}).items()):
        if action := _action(body["actions"]):
            yield Entry(Change(address=f"output.{name}", action=action), *sides(body), tuple(body["actions"]))


def _output_change(entry: Entry, withheld: bool, redactor: Redactor) -> OutputChange:
    after = entry.after
    if entry.change.action is Action.DELETE:
        return OutputChange(is_removed=True)
    if after.has_unknown:
        # Nothing of a secret is kept: no reader could follow where a part of it goes.
        is_secret = any(side.has_sensitive or redactor.finds(side.value) for side in (entry.before, after))
        outline = not_known(sensitive=True) if is_secret else Foreseen(Output(after.value), after.unknown)
        return OutputChange(outline=outline)
    if withheld and after.has_sensitive:
        return OutputChange(Output(None, sensitive=True, withheld=True))
    return OutputChange(Output(after.value, after.has_sensitive))


def _count(entries: Sequence[Entry]) -> Counts:
    actions = Counter(entry.change.action for entry in entries)
    return Counts.model_validate(
        {
            "add": actions[Action.CREATE] + actions[Action.REPLACE],
            "change": actions[Action.UPDATE],
            "destroy": actions[Action.DELETE] + actions[Action.REPLACE],
            "import": sum(entry.importing is not None for entry in entries),
            "forget": sum("forget" in entry.steps for entry in entries),
        }
    )


def _values(entry: Entry) -> JsonValue:
    """What a reviewer agreed to. Attributes that stay as they are may differ from one refresh to the next."""
    before, after = entry.before, entry.after
    if entry.change.action in (Action.MOVE, Action.FORGET):
        return None
    if entry.change.action is Action.UPDATE and not entry.change.is_output:
        return {key: [before[key].value, after[key].value, after[key].unknown] for key in entry.change.attributes}
    return [before.value, after.value, after.unknown]


def _digest(entries: Sequence[Entry], redactor: Redactor, lineage: str) -> str:
    """It is published, so only its last digits depend on secrets."""
    material = _material(entries)
    public = _material([replace(each, before=_public(each.before), after=_public(each.after)) for each in entries])
    digest = hashlib.sha256((public := redactor(public)).encode()).hexdigest()[:32]
    return digest if public == material else digest[:28] + check_digits(material, lineage)


def _material(entries: Sequence[Entry]) -> str:
    rows = ([each.change.address, each.steps, each.moved_from, each.importing, _values(each)] for each in entries)
    return "\n".join(sorted(json.dumps(with_all_digits(row), sort_keys=True) for row in rows))


def _public(side: Marked) -> Marked:
    if side.sensitive is True:
        return replace(side, value=SENSITIVE)
    if not (side.has_sensitive and isinstance(side.value, dict | list)):
        return side
    parts = {key: _public(side[key]).value for key in side.keys}
    return replace(side, value=parts if isinstance(side.value, dict) else list(parts.values()))


def _describe(entry: Entry, redactor: Redactor) -> ResourceDiff:
    change, values = entry.change, list[ValueChange]()
    if entry.importing:
        # The id of a password is the password.
        is_secret = entry.before.has_sensitive or entry.after.has_sensitive
        source = [ValueChange(("import",), None, SENSITIVE)]
        values += source if is_secret else value_changes(Marked(), Marked(entry.importing), redactor, ("import",))
    if change.action not in (Action.MOVE, Action.IMPORT, Action.FORGET):
        values += value_changes(entry.before, entry.after, redactor)
    return ResourceDiff(
        redactor(change.address), change.action.value, tuple(map(redactor, entry.remarks)), tuple(values)
    )


def _in_the_state_only(diff: ResourceDiff) -> ResourceDiff:
    """A merged diff has no preface to say so."""
    return diff._replace(remarks=(*diff.remarks, "in the state only"))
