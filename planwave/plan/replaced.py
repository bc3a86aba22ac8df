"""A value that a secret replaces was probably that secret before its rotation, and nothing marks it any more."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import JsonValue

from planwave.secrets.redaction import Redactor


def changes_in(document: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Each with its address, and whether it is drift."""
    for part in ("resource_changes", "resource_drift"):
        yield from ((each["address"], each["change"], part == "resource_drift") for each in document.get(part) or ())
    yield from ((f"output.{name}", each, False) for name, each in (document.get("output_changes") or {}).items())


def replaced_values(document: Mapping[str, Any], redactor: Redactor) -> list[JsonValue]:
    """The redactor must know the plan's own secrets. Drift is looked at both ways, as either side may be the older."""
    found: list[JsonValue] = []
    for _, change, is_drift in changes_in(document) if redactor else ():
        before, after = change.get("before"), change.get("after")
        if before is not None and after is not None:
            found += [*_replaced(before, after, redactor), *(_replaced(after, before, redactor) if is_drift else ())]
    return found


def lines_in(value: JsonValue) -> Iterator[str]:
    return (line for text in leaves_in(value) for line in text.splitlines())


def leaves_in(value: JsonValue) -> Iterator[str]:
    """Every string and number in it."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves_in(part)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _replaced(old: JsonValue, new: JsonValue, redactor: Redactor) -> Iterator[str]:
    if old == new or not (secrets := redactor.found_in(new)):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            yield from _replaced(old[key], new[key], redactor)
        gone, added = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
        yield from _replaced([old[key] for key in gone], [new[key] for key in added], redactor)
        yield from _replaced([*gone], [*added], redactor)
    elif secrets - redactor.found_in(old):
        # The elements of a list may have moved, so any that is gone may be the one.
        yield from set(lines_in(old)) - set(lines_in(new))
