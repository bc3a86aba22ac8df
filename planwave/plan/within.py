"""Whether a plan lies within a preview. No I/O.

A preview keeps a pattern in place of each value: null where the value is not known, a hash where it is, and a list or
an object of patterns in between. A secret gets only check digits, as in a plan's digest.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from planwave.plan import Action
from planwave.plan.diff import KeyPath, Marked, changed_keys
from planwave.plan.foresight import PreviewedChange
from planwave.plan.reader import Document, Entry, entries_in
from planwave.plan.spelling import spelled
from planwave.plan.values import path_text
from planwave.secrets.hashes import check_digits
from planwave.secrets.redaction import Redactor

_SECRET = "secret:"
_UPDATE, _NO_OP = ("update",), ("no-op",)
_Attributes = dict[str, Marked]


@dataclass(frozen=True)
class _Hashes:
    lineage: str  # of the state, which the readers of a report lack
    place: str = ""  # so that equal values do not show as such

    def of(self, value: Any, *, is_secret: bool) -> str:
        # The place would give each copy of a secret digits of its own, and together they would confirm a guess.
        if is_secret:
            return _SECRET + check_digits(spelled(value), self.lineage)
        material = spelled([self.lineage, self.place, value]).encode(errors="backslashreplace")
        return hashlib.sha256(material).hexdigest()[:20]

    def find(self, value: Any, among: Collection[str]) -> str | None:
        if (plain := self.of(value, is_secret=False)) in among:
            return plain
        has_secrets = any(each.startswith(_SECRET) for each in among)
        return digits if has_secrets and (digits := self.of(value, is_secret=True)) in among else None


def previewed_changes(document: Document, redactor: Redactor, lineage: str) -> dict[str, PreviewedChange]:
    """The redactor must know the plan's secrets."""
    changes = {}
    for entry in _entries(document):
        name, (before, after) = _name(entry), _attributes(entry)
        # What an update leaves as it is may differ from one refresh to the next.
        kept = _changed(entry) if entry.steps == _UPDATE else before.keys() | after.keys()
        before_patterns, after_patterns = (
            {key: _pattern(side[key], _Hashes(lineage, name + key), redactor) for key in sorted(side.keys() & kept)}
            for side in (before, after)
        )
        changes[_Hashes(lineage).of(name, is_secret=redactor.finds(name))] = PreviewedChange(
            steps=entry.steps[:1] if entry.change.action is Action.INVOKE else entry.steps,
            origin=_pattern(_origin(entry), _Hashes(lineage, name), redactor),
            before=before_patterns,
            after=after_patterns,
        )
    return changes


def beyond(document: Document, changes: dict[str, PreviewedChange], lineage: str) -> Iterator[str]:
    """What the plan does that the preview did not show, for a person and not masked yet. A change may have vanished."""
    for entry in _entries(document):
        address, found = entry.change.address, _Hashes(lineage).find(_name(entry), changes)
        if found is None:
            attributes = f" ({', '.join(entry.change.attributes)})" if entry.change.attributes else ""
            yield f"it would {entry.change.action} {address}{attributes}, which the preview left alone"
        else:
            yield from (f"{address}: {each}" for each in _differences(entry, changes[found], lineage))


def previewed_read(name: str, values: Mapping[str, Marked], redactor: Redactor, lineage: str) -> dict[str, str]:
    """Of an attribute that goes into a value that is not known. `values` are by the address of each instance."""
    return {
        _Hashes(lineage).of(instance, is_secret=redactor.finds(instance)): _Hashes(lineage, name).of(
            each.value, is_secret=each.has_sensitive or redactor.finds(each.value)
        )
        for instance, each in values.items()
    }


def is_read_again(name: str, values: Mapping[str, Marked], previewed: Mapping[str, str], lineage: str) -> bool:
    found = {_Hashes(lineage).find(instance, previewed): each.value for instance, each in values.items()}
    return all(key in found and _Hashes(lineage, name).find(found[key], [each]) for key, each in previewed.items())


def _differences(entry: Entry, previewed: PreviewedChange, lineage: str) -> Iterator[str]:
    name, (before, after) = _name(entry), _attributes(entry)
    is_weaker = (entry.steps == _UPDATE and len(previewed.steps) == 2) or entry.steps == _NO_OP
    has_own_steps = not entry.change.is_output and entry.change.action is not Action.INVOKE
    if has_own_steps and entry.steps != previewed.steps and not is_weaker:
        yield f"it would {' and '.join(entry.steps)}, and the preview would {' and '.join(previewed.steps)}"
        return
    if _misfit(previewed.origin, _origin(entry), _Hashes(lineage, name)) is not None:
        yield "it is moved or imported otherwise than in the preview"
    if entry.steps == _NO_OP:
        return
    changed = _changed(entry) if entry.steps == _UPDATE else before.keys() | after.keys()
    # A replacement plans every attribute afresh, and the update that it has become keeps most of them.
    planned = changed if is_weaker else changed | previewed.after.keys()
    for patterns, side, keys, wording in (
        (previewed.before, before, changed | previewed.before.keys(), "has changed since the preview"),
        (previewed.after, after, planned, "differs from the preview"),
    ):
        for key in sorted(keys):
            hashes = _Hashes(lineage, name + key)
            pattern = patterns.get(key, hashes.of(None, is_secret=False))
            if (path := _misfit(pattern, side.get(key, Marked()), hashes)) is not None:
                yield f"{path_text((key, *path))} {wording}"


def _entries(document: Document) -> Iterator[Entry]:
    return (entry for entry in entries_in(document) if entry.change.action is not Action.READ)


def _name(entry: Entry) -> str:
    """Several events may invoke one action, and one address may have several deposed objects."""
    trigger = entry.steps[1:] if entry.change.action is Action.INVOKE else ()
    return " ".join([entry.change.address, entry.deposed, *trigger])


def _origin(entry: Entry) -> Marked:
    """The id of a password is the password."""
    return Marked([entry.moved_from, entry.importing], entry.importing is not None and entry.before.has_sensitive)


def _attributes(entry: Entry) -> tuple[_Attributes, _Attributes]:
    """Before and after, without those that are not set."""

    def of(side: Marked) -> _Attributes:
        parts = {"value": side} if entry.change.is_output else {str(key): side[key] for key in side.keys}
        return {key: part for key, part in parts.items() if part.value is not None or part.has_unknown}

    return ({}, {}) if entry.change.action is Action.FORGET else (of(entry.before), of(entry.after))


def _changed(entry: Entry) -> set[str]:
    return {"value"} if entry.change.is_output else set(map(str, changed_keys(entry.before, entry.after)))


def _pattern(part: Marked, hashes: _Hashes, redactor: Redactor) -> JsonValue:
    if part.unknown is True:
        return None
    is_secret = part.has_sensitive or redactor.finds(part.value)
    if not (part.has_unknown or (is_secret and part.keys and part.sensitive is not True)):
        return hashes.of(part.value, is_secret=is_secret)
    if isinstance(part.value, list):
        return [_pattern(part[key], hashes, redactor) for key in part.keys]
    return {
        hashes.of(key, is_secret=part.sensitive is True or redactor.finds(key)): _pattern(part[key], hashes, redactor)
        for key in part.keys
    }


def _misfit(pattern: JsonValue, part: Marked, hashes: _Hashes) -> KeyPath | None:
    """The first place that the pattern does not allow; None if there is none."""
    if pattern is None:
        return None
    if isinstance(pattern, str):
        return None if not part.has_unknown and hashes.find(part.value, [pattern]) else ()
    if part.unknown is True or type(part.value) is not type(pattern):
        return ()
    if isinstance(pattern, list):
        return _misfit_in_list(pattern, part, hashes)
    assert isinstance(pattern, dict)
    unmatched = dict(pattern)
    for key in part.keys:
        if (found := hashes.find(key, unmatched)) is None:
            return (key,)
        if (path := _misfit(unmatched.pop(found), part[key], hashes)) is not None:
            return (key, *path)
    return () if unmatched else None


def _misfit_in_list(patterns: list[JsonValue], part: Marked, hashes: _Hashes) -> KeyPath | None:
    if len(patterns) != len(part.value):
        return ()
    paths = (_misfit(pattern, part[index], hashes) for index, pattern in enumerate(patterns))
    first = next(((index, *path) for index, path in enumerate(paths) if path is not None), None)
    if first and _has_gap(patterns) and _may_be_a_set(part.value):
        elements = [part[index] for index in part.keys]
        if _pair_off(patterns, elements, lambda pattern, element: _misfit(pattern, element, hashes) is None):
            return None
    return first


def _has_gap(pattern: JsonValue) -> bool:
    if isinstance(pattern, dict | list):
        return any(map(_has_gap, pattern.values() if isinstance(pattern, dict) else pattern))
    return pattern is None


def _may_be_a_set(elements: list[Any]) -> bool:
    """A plan does not say which lists are sets. It sorts a set, so an element moves once its value is known.

    A true list cannot pass for one: all that goes into an attribute with a gap is bound, and with it the order.
    """
    plain = [each for each in elements if isinstance(each, str | int | float)]
    return len({isinstance(each, str) for each in plain}) <= 1 and plain == sorted(plain)


def _pair_off(
    patterns: Sequence[JsonValue], elements: Sequence[Marked], fits: Callable[[JsonValue, Marked], bool]
) -> bool:
    """Whether each pattern can have an element of its own."""
    choices = [[at for at, element in enumerate(elements) if fits(pattern, element)] for pattern in patterns]
    owners: dict[int, int] = {}

    def place(pattern: int, tried: set[int]) -> bool:
        for at in sorted(choices[pattern], key=owners.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in owners or place(owners[at], tried):
                    owners[at] = pattern
                    return True
        return False

    return all(place(pattern, set()) for pattern in range(len(patterns)))
