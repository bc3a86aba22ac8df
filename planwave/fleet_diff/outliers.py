"""What few workspaces do and the others do not."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.comparison import differences
from planwave.fleet_diff.merge import NULL, MergedResource, MergedValue, ShapeDiff, kind_of
from planwave.fleet_diff.patterns import readable
from planwave.fleet_diff.variants import Items, Spread, Variant, only_waits
from planwave.plan.spelling import NARROW, abridged, from_difference
from planwave.plan.values import MAY_BE_REPLACED, UNKNOWN
from planwave.wording.text import count, some

_FIRST_OF_EACH = 4  # so that one workspace with a hundred differences does not push out another's only one
_NOT_IN = "not in "
_BLOCK = re.compile(r"[\w.-]+\[\d+\]\.")
_EMPTY = ('= ""', "= []", "= {}")
_BLANKS = (*_EMPTY, "= false", f"= {UNKNOWN}")

_Written = Sequence[tuple[str, tuple[str, ...]]]  # the names of odd or pending values, each with its workspaces


class Outlier(NamedTuple):
    names: tuple[str, ...]
    address: str  # empty if the text names it
    text: str
    others: str  # what the rest do
    is_minor: bool = False  # it concerns an old value, or a blank
    telling: str = ""  # the end of the text, from where its value first differs

    @property
    def line(self) -> str:
        return f"{some(self.names)}: {self.finding}  ({self.others})"

    @property
    def finding(self) -> str:
        return ": ".join(filter(None, (self.address, self.text)))


def in_values(diff: ShapeDiff) -> Iterator[Outlier]:
    for resource in diff.resources:
        for variant in _odd(resource.heading):
            yield Outlier(variant.names, "", spell(variant), _others(resource.heading, variant))
        yield from in_resource_values(resource)


def in_resource_values(resource: MergedResource) -> Iterator[Outlier]:
    varying = [value for value in resource.values if value.varies]
    written = [
        (value.name, variant.names)
        for value in varying
        for variant in value.after.variants
        if variant.items and (variant.is_outlier or only_waits(variant.items))
    ]
    return _by_block(outlier for value in varying for outlier in _in_value(resource, value, written))


def in_rare_shape(plans: Mapping[str, WorkspaceChanges], common: Sequence[ShapeDiff]) -> Iterator[Outlier]:
    """How these plans differ from those of the common shape that they are most like."""
    first = next(iter(plans.values()))
    usual = min(common, key=lambda diff: (len(list(differences(first, diff))), -len(diff.names)))
    kinds = {resource.kind for resource in usual.resources}
    holders: dict[tuple[str, str, str], list[str]] = {}
    for name, plan in plans.items():
        # Of a plan that has nothing in common with the others, it would be idle to list all that it does not do.
        is_related = not kinds.isdisjoint(map(kind_of, plan.resources))
        # That the id of a resource which only this plan creates is not known yet adds nothing to its heading.
        new = {each.address for each in plan.resources if each.action == "create" and kind_of(each) not in kinds}
        listed = (
            each
            for each in differences(plan, usual)
            if not (each.is_unlisted or each.is_pending or (each.address in new and each.text.endswith(f"= {UNKNOWN}")))
        )
        found = [(each.address, each.text, each.telling) for each in listed if is_related or not each.is_omission]
        for difference in dict.fromkeys(found or [("", "has a shape of its own", "")]):
            holders.setdefault(difference, []).append(name)
    others = f"unlike {count(len(usual.names), 'other')}"
    for (address, text, telling), names in holders.items():
        yield Outlier(tuple(names), address, text, others, text.endswith(_BLANKS), telling)


def by_importance(outliers: Iterable[Outlier]) -> tuple[Outlier, ...]:
    seen: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for outlier in sorted(outliers, key=lambda each: (each.is_minor, len(each.names), each.names)):
        ranked.append((seen[outlier.names] // _FIRST_OF_EACH, outlier))
        seen[outlier.names] += 1
    return tuple(outlier for _, outlier in sorted(ranked, key=lambda pair: pair[0]))


def _by_block(outliers: Iterable[Outlier]) -> Iterator[Outlier]:
    """The settings of a block that no other workspace has share a line, without the empty ones."""
    groups: dict[object, list[Outlier]] = {}
    for outlier in outliers:
        block = _BLOCK.match(outlier.text) if outlier.others.startswith(_NOT_IN) else None
        groups.setdefault((outlier.names, block[0]) if block else outlier, []).append(outlier)
    for alike in groups.values():
        telling = [outlier for outlier in alike if not outlier.text.endswith(_EMPTY)] or alike
        if len(telling) == 1 or not (block := _BLOCK.match(alike[0].text)):
            yield from telling
            continue
        settings = ", ".join(outlier.text.removeprefix(block[0]) for outlier in telling)
        yield telling[0]._replace(text=f"{block[0][:-1]} = {{ {settings} }}", telling="")


def _in_value(resource: MergedResource, value: MergedValue, written: _Written) -> Iterator[Outlier]:
    address, name, flagged = _address(resource), readable(value.name), set[str]()
    verb = "set" if resource.kind[0] == "create" else "change"
    for variant in _odd(value.after):
        flagged.update(variant.names)
        usual, telling = value.after.variants[-1], ""
        if not variant.items and _has_another_form(value, variant, written):
            continue
        if variant.items == (NULL,):
            text = f"removes {name}"
        elif value.is_collection and set(variant.items) < set(usual.items) and not value.after.all_differ:
            text = f"does not add {spell(usual, variant)} to {name}"
        else:
            shown = spell(variant, usual, value.before)
            text = f"{name} = {shown}" if variant.items else f"does not {verb} {name}"
            telling = from_difference(shown, spell(usual, variant, value.before)) if variant.items else ""
        is_blank = text.endswith(_BLANKS) and not usual.items  # false where the others have true is no blank
        yield Outlier(variant.names, address, text, _others(value.after, variant, value.before), is_blank, telling)
    for variant in _odd(value.before):
        if names := tuple(each for each in variant.names if each not in flagged):
            was = spell(variant, usual := value.before.variants[-1])
            text = f"removes {was} from {name}" if value.is_collection else f"{name} was {was}"
            telling = text[text.index(was) + len(was) - len(from_difference(was, spell(usual, variant))) :]
            yield Outlier(names, address, text, _others(value.before, variant), not value.is_collection, telling)


def _has_another_form(value: MergedValue, lacking: Variant, written: _Written) -> bool:
    """A list with elements is not also flagged for lacking `[]`, nor a plain text for lacking each part of JSON."""

    def is_within(inner: str, outer: str) -> bool:
        return inner.startswith((f"{outer}.", f"{outer}[", f"{outer} ("))

    return any(
        set(lacking.names) <= set(names) and (is_within(name, value.name) or is_within(value.name, name))
        for name, names in written
    )


def _odd(spread: Spread) -> list[Variant]:
    return [variant for variant in spread.variants if variant.is_outlier]


def _address(resource: MergedResource) -> str:
    if resource.heading.variants:
        return resource.kind[1]
    heading = readable(resource.heading.common[0]).replace(f" ({MAY_BE_REPLACED}", " (replace")
    return heading.partition(" ")[2].rpartition(f" ({resource.kind[0]}")[0]


def _others(spread: Spread, odd: Variant, before: Spread | None = None) -> str:
    usual = spread.variants[-1]
    if len(usual.names) == 1:
        rest = [set(variant.items) for variant in spread.variants if not variant.is_outlier]
        if lacks := [item for item in usual.items if item not in odd.items and all(item in each for each in rest)]:
            return f"the others have {spell(Variant(tuple(lacks), ()), odd)}"
        if len(odd.items) == len(usual.items) > 0:
            return f"the others have values such as {spell(usual, odd)}"
        return f"each of the others has {len(usual.items)} of its own" if usual.items else "no other has it"
    others = count(len(usual.names), "other")
    return f"{others}: {spell(usual, odd, before)}" if usual.items else f"{_NOT_IN}{others}"


def spell(variant: Variant, other: Variant | None = None, before: Spread | None = None) -> str:
    """Cut down to where it differs from the other, and from the old value."""

    def besides(items: Items, known: Items) -> str:
        return readable(", ".join([item for item in items if item not in known] or items))

    theirs = other.items if other else ()
    text, usual = besides(variant.items, theirs) or "nothing", besides(theirs, variant.items)
    if text.split() == usual.split():  # a browser shows a run of spaces as one
        text, usual = (re.sub("(?<= ) ", r"\\u0020", each) for each in (text, usual))
    old = readable(", ".join(before.common)) if before and before.common != (NULL,) else ""
    return abridged(text, (usual, old), NARROW)
