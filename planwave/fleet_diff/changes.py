"""One workspace's masked changes, as the journal keeps them."""

import json
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from planwave.fleet_diff.patterns import Label
from planwave.plan.values import Key, ResourceDiff, ValueChange
from planwave.secrets.redaction import Redactor


class WorkspaceChanges(NamedTuple):
    labels: tuple[Label, ...]
    resources: tuple[ResourceDiff, ...]

    def encode(self) -> bytes:
        return json.dumps({"format": 1, "labels": self.labels, "resources": self.resources}).encode()


ReadChanges = Callable[[str], WorkspaceChanges | None]  # by a workspace's name


def read_changes(path: Path) -> WorkspaceChanges | None:
    """None if it is missing, as in the records of an earlier release, damaged, or of a later format."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != 1:
            return None
        resources = tuple(
            ResourceDiff(address, action, tuple(remarks), tuple([_value(tuple(at), *rest) for at, *rest in values]))
            for address, action, remarks, values in document["resources"]
        )
        return WorkspaceChanges(tuple((sys.intern(name), value) for name, value in document["labels"]), resources)
    except (OSError, ValueError, LookupError, TypeError):
        return None


@lru_cache(maxsize=8192)
def _value(path: tuple[Key, ...], before: str | None, after: str | None, is_line: bool, place: str = "") -> ValueChange:
    """Most values are the same in every plan, and are then in memory once."""
    return ValueChange(path, before, after, is_line, place)


def masked(resource: ResourceDiff, redactor: Redactor) -> ResourceDiff:
    if not redactor:
        return resource
    mask = lru_cache(maxsize=None)(redactor)
    values = tuple(
        value._replace(
            path=tuple(mask(key) if isinstance(key, str) else key for key in value.path),
            before=value.before and mask(value.before),
            after=value.after and mask(value.after),
        )
        for value in resource.values
    )
    return ResourceDiff(mask(resource.address), resource.action, tuple(map(mask, resource.remarks)), values)
