"""The values in a JSON plan, and how a change to them reads."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, islice, zip_longest
from typing import Any

from pydantic import JsonValue

from planwave.plan.spelling import abridged, parse_number, spelled, visible
from planwave.plan.values import UNKNOWN, Key, ValueChange
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import SENSITIVE

_LONGEST_KEPT = 32_768  # of one value; views show less, but compare what is kept across workspaces
_MOST_PARTS = 1000  # of one string; with more it is shown as one value
_DEEPEST_JSON = 40
_REFORMATTED = "(the same JSON, written differently)"


@dataclass(frozen=True, repr=False)
class _Null:
    """A null that is there. An attribute that is null is merely unset."""

    text: str

    def __repr__(self) -> str:
        return self.text


_NULL, _JSON_NULL = _Null("(null)"), _Null("(JSON null)")
_Pair = tuple[int | None, int | None]  # an old position and a new one

KeyPath = tuple[Key, ...]


@dataclass(frozen=True)
class Marked:
    """A value with the plan's two masks. A mask is true, or has the value's own structure."""

    value: Any = None
    sensitive: Any = False
    unknown: Any = False

    def __getitem__(self, key: Key) -> "Marked":
        return Marked(_part(self.value, key), _mask_part(self.sensitive, key), _mask_part(self.unknown, key))

    @property
    def keys(self) -> list[Key]:
        """An unknown part has a key in its mask alone."""
        if isinstance(self.value, list):
            return list(range(len(self.value)))
        return sorted({key for part in (self.value, self.unknown) if isinstance(part, dict) for key in part})

    @property
    def has_unknown(self) -> bool:
        return _any_marked(self.unknown)

    @property
    def has_sensitive(self) -> bool:
        return _any_marked(self.sensitive)

    def secrets(self) -> Iterator[JsonValue]:
        if self.sensitive is True:
            yield self.value
        elif self.has_sensitive:
            for key in self.keys:
                yield from self[key].secrets()

    def differs_from(self, before: "Marked") -> bool:
        if self.has_unknown or self.has_sensitive != before.has_sensitive:
            return True
        # Python holds that [1] == [True].
        return bool(self.value != before.value) or _as_json(self.value) != _as_json(before.value)


def sides(change: dict[str, Any]) -> tuple[Marked, Marked]:
    """Before and after."""
    return (
        Marked(change.get("before"), change.get("before_sensitive")),
        Marked(change.get("after"), change.get("after_sensitive"), change.get("after_unknown")),
    )


def changed_keys(before: Marked, after: Marked) -> list[Key]:
    return [key for key in dict.fromkeys(before.keys + after.keys) if after[key].differs_from(before[key])]


def value_changes(before: Marked, after: Marked, redactor: Redactor, path: KeyPath = ()) -> Iterator[ValueChange]:
    """One for each innermost value that differs."""
    # If either side is a secret, the other probably is one too.
    hidden = before.has_sensitive or after.has_sensitive
    parts: list[ValueChange] = []
    if not (before.sensitive is True or after.sensitive is True) and _can_descend(before, after):
        parts = list(_inside_collections(before, after, redactor, path))
        if not (parts or path):  # a resource with no attribute set
            return
    elif not (hidden or after.has_unknown):
        parts = _inside_strings(before.value, after.value, redactor, path)
    if parts:
        yield from parts
        if after.value in ("", [], {}) and not after.has_unknown:  # which is not the same as being removed
            yield ValueChange(path, None, spelled(after.value))
        return
    old = None if before.value is None else _show(before, hidden, redactor)
    new = None if after.value is None and not after.has_unknown else _show(after, hidden, redactor)
    if old or new:
        yield _change(path, old, new)


def _change(path: KeyPath, old: str | None, new: str | None) -> ValueChange:
    def kept(text: str | None, other: str | None) -> str | None:
        return abridged(text, [other or ""], _LONGEST_KEPT) if text and len(text) > _LONGEST_KEPT else text

    return ValueChange(path, kept(old, new), kept(new, old))


def _inside_collections(before: Marked, after: Marked, redactor: Redactor, path: KeyPath) -> Iterator[ValueChange]:
    is_list = isinstance(before.value, list) or isinstance(after.value, list)
    # Matching elements up would tell which secrets are equal.
    if not is_list or before.has_sensitive or after.has_sensitive:
        for key in dict.fromkeys(before.keys + after.keys):
            old, new = before[key], after[key]
            if old.value is None and new.value is None and (is_list or None not in (before.value, after.value)):
                old, new = _present(before, key), _present(after, key)
            if new.differs_from(old):
                yield from value_changes(old, new, redactor, (*path, redactor(key) if type(key) is str else key))
        return
    was, now = ([spelled([side[key].value, side[key].has_unknown]) for key in side.keys] for side in (before, after))
    pairs = _unmatched(was, now)
    # A plan sorts a set, and does not say which lists are sets.
    is_implied = _is_sorted(after.value) if _is_sorted(before.value) else _is_edited_in_place(was, now, pairs)
    for (old_at, new_at), place in zip(pairs, _places(was, now, pairs, is_implied, "at {}", 0), strict=True):
        at = (*path, (old_at if new_at is None else new_at) or 0)
        for change in value_changes(_present(before, old_at), _present(after, new_at), redactor, at):
            yield change._replace(place=place) if change.path == at else change


def _present(side: Marked, key: Key | None) -> Marked:
    if key is None:
        return Marked()
    is_there = key in (range(len(side.value)) if isinstance(side.value, list) else side.value or ())
    return Marked(_NULL) if is_there and side[key].value is None and not side[key].has_unknown else side[key]


def _unmatched(old: Sequence[str], new: Sequence[str]) -> list[_Pair]:
    """The positions that differ. An inserted element leaves those after it unchanged."""
    return [
        (was, now)
        for verdict, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if verdict != "equal"
        for was, now in zip_longest(range(old_start, old_end), range(new_start, new_end))
        if was is None or now is None or old[was] != new[now]  # in a long list, it overlooks what is frequent
    ]


def _is_sorted(elements: Any) -> bool:
    kinds = set(map(type, elements or ()))
    return bool(kinds) and (kinds == {str} or kinds <= {int, float}) and elements == sorted(elements)


def _is_edited_in_place(old: Sequence[str], new: Sequence[str], pairs: Sequence[_Pair]) -> bool:
    """Whether each added element takes the place of the next removed one, and any further ones come last."""
    added, edited, done = [new[now] for _, now in reversed(pairs) if now is not None], list[str](), 0
    for removed in (old[was] for was, _ in pairs if was is not None):
        at = old.index(removed, done)
        edited += [*old[done:at], added.pop()] if added else old[done:at]
        done = at + 1
    return [*edited, *old[done:], *reversed(added)] == list(new)


def _places(
    old: Sequence[str], new: Sequence[str], pairs: Sequence[_Pair], is_implied: bool, wording: str, first: int
) -> Iterator[str]:
    """A merged diff has no positions, which vary by workspace, unless what is removed and added does not imply them."""
    is_implied = is_implied or sum(was is not None for was, _ in pairs) == len(old)
    remaining = set(new)
    for was, now in pairs:
        if is_implied or (now is None and old[was or 0] not in remaining):
            yield ""
        else:
            yield "last" if now == len(new) - 1 else wording.format(((was if now is None else now) or 0) + first)


def _inside_strings(old: object, new: object, redactor: Redactor, path: KeyPath) -> list[ValueChange]:
    """The changes within JSON documents or texts of several lines; none if they must be shown whole."""
    if not (isinstance(old, str | None) and isinstance(new, str | None)):
        return []
    texts = [text for text in (old, new) if text]
    documents = [_parsed(text) for text in texts]
    is_json = bool(texts) and None not in documents
    # A secret may span several parts, and would not be recognised in any one of them.
    if not (is_json or any("\n" in text.rstrip("\n") for text in texts)) or redactor.finds([old, new]):
        return []
    if not is_json:
        changes = _line_changes(old, new, path)
    elif old and new and spelled(documents[0]) == spelled(documents[1]):
        return [ValueChange(path, "(JSON)", _REFORMATTED)]
    else:
        before, after = Marked(documents[0] if old else None), Marked(documents[-1] if new else None)
        changes = value_changes(before, after, redactor, path)
    parts = list(islice(changes, _MOST_PARTS + 1))
    return parts if len(parts) <= _MOST_PARTS else []


def _parsed(text: str) -> Any:
    def refusing_repeats(pairs: list[tuple[str, JsonValue]]) -> JsonValue:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("one of the two values would be hidden")
        return dict(pairs)

    if not text.lstrip().startswith(("{", "[")) or _nesting(text) > _DEEPEST_JSON:
        return None
    try:
        # NaN is no JSON, and `int` refuses it.
        document = json.loads(text, object_pairs_hook=refusing_repeats, parse_float=parse_number, parse_constant=int)
        return _with_visible_nulls(document) or None
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _with_visible_nulls(value: JsonValue) -> Any:
    if isinstance(value, dict):
        return {key: _with_visible_nulls(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_visible_nulls(part) for part in value]
    return _JSON_NULL if value is None else value


def _nesting(text: str) -> int:
    return max(accumulate(1 if bracket in "{[" else -1 for bracket in re.findall(r"[][{}]", text)))


def _line_changes(old: str | None, new: str | None, path: KeyPath) -> Iterator[ValueChange]:
    before, after = ([visible(spelled(line)) for line in text.split("\n")] if text else [] for text in (old, new))
    if all(lines[-1] == '""' for lines in (before, after) if lines):
        before, after = before[:-1], after[:-1]
    elif not before:
        yield ValueChange(path, None, "(no line end after the last line)")
    pairs = _unmatched(before, after)
    places = _places(before, after, pairs, _is_edited_in_place(before, after, pairs), "line {}", 1)
    for (was, now), place in zip(pairs, places, strict=True):
        at = (*path, ((was if now is None else now) or 0) + 1)
        change = _change(at, None if was is None else before[was], None if now is None else after[now])
        yield change._replace(is_line=True, place=place)


def _can_descend(before: Marked, after: Marked) -> bool:
    kinds = {type(side.value) for side in (before, after) if side.value is not None}
    return after.unknown is not True and kinds in ({dict}, {list}) and bool(before.keys or after.keys)


def _show(side: Marked, hidden: bool, redactor: Redactor) -> str:
    if side.unknown is True:
        return UNKNOWN
    if hidden:
        return SENSITIVE
    # Redact first: a secret that is cut or escaped might not be recognised.
    text = visible(redactor(spelled(side.value)))
    return f"{text} and more {UNKNOWN}" if side.has_unknown else text


def _as_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=repr)


def _part(value: Any, key: Key) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    return value[key] if isinstance(value, list) and isinstance(key, int) and key < len(value) else None


def _mask_part(mask: Any, key: Key) -> Any:
    return mask is True or _part(mask, key)


def _any_marked(mask: Any) -> bool:
    if isinstance(mask, dict | list):
        return any(map(_any_marked, mask.values() if isinstance(mask, dict) else mask))
    return mask is True
