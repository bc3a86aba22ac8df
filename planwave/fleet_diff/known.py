"""Judges plans against the workspaces that have none: by their variables, and by what was last applied to them.

The rule is the one for plans, in `variants`. Only the values that it is given are more.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.merge import is_collection, merge, sides_by_name
from planwave.fleet_diff.outliers import Outlier, spell
from planwave.fleet_diff.patterns import Labels
from planwave.fleet_diff.variants import Items, Variant, spread_of
from planwave.grouping import grouped
from planwave.model.report import Row
from planwave.plan.values import INSTANCE_KEY, UNKNOWN, is_pending
from planwave.wording.text import count

_Plans = Mapping[str, WorkspaceChanges]
_Place = tuple[str, str]  # an address, and an attribute
_SETTING = ("create", "update", "replace")
_BY_ACCIDENT = len("false")  # a value this short may equal a variable that it has nothing to do with


def against_variables(plans: _Plans, variables: _Plans) -> Iterator[Outlier]:
    """`variables` has those of one module's workspaces, each as the values of one resource.

    A variable may be a secret, so only the plan's own, masked, value is quoted.
    """
    for variable in merge(variables).resources[0].values:
        odd = [variant for variant in variable.after.variants if variant.is_outlier]
        rest = len(variables) - sum(len(variant.names) for variant in odd)
        for name, items in ((name, each.items) for each in odd for name in each.names if name in plans):
            for address, attribute, written in _written(plans[name]):
                is_named_alike = _last_word(attribute) == _last_word(variable.name)
                if same := tuple(i for i in written if i in items and (is_named_alike or len(i) > _BY_ACCIDENT)):
                    text = f"{attribute} = {spell(Variant(same, ()))}"
                    yield Outlier((name,), address, text, f"unlike the variables of {count(rest, 'other')}")


def against_applied(plans: _Plans, applied: Mapping[str, Sequence[WorkspaceChanges]]) -> Iterator[Outlier]:
    """`applied` has the plans that have made each other workspace what it is, oldest first."""
    labels = {name: Labels(plan.labels) for name, plan in plans.items()}
    labels |= {name: Labels(history[-1].labels) for name, history in applied.items()}
    running = grouped(
        (place, (name, items))
        for name, history in applied.items()
        for place, items in _values_after(history, labels[name]).items()
    )
    writing = grouped(
        ((_portable(address, labels[name]), attribute), (name, address, items))
        for name, plan in plans.items()
        for address, attribute, items in _written(plan)
    )
    for place, writers in writing.items():
        if len(peers := running.get(place, [])) <= len(writers):
            continue
        values = dict(peers) | {name: items for name, _, items in writers}
        variants = spread_of(list(values), list(values.values()), [labels[name] for name in values]).variants
        odd = {name: each for each in variants if each.is_outlier for name in each.names}
        for name, address, _ in (each for each in writers if each[0] in odd):
            usual = variants[-1]
            is_shared = len(usual.names) > 1
            # A plan has only the elements that it adds to a list.
            is_comparable = is_shared or len(odd[name].whole) == len(usual.whole)
            if is_comparable and not set(odd[name].whole) <= set(usual.whole):
                who = f"{count(len(usual.names), 'other')} run" if is_shared else "the others run values such as"
                others = f"{who} {spell(usual, odd[name])} now"
                yield Outlier((name,), address, f"{place[1]} = {spell(odd[name], usual)}", others)


def encode_outliers(outliers: Iterable[Outlier], rows: Iterable[Row]) -> bytes:
    """Each is about one workspace, and holds for its present plan."""
    digests = {row.name: row.digest for row in rows}
    found = [(*each.names, digests[each.names[0]], each.address, each.text, each.others) for each in outliers]
    return json.dumps(found).encode()


def read_outliers(path: Path, rows: Iterable[Row]) -> list[Outlier]:
    plans = {(row.name, row.digest) for row in rows if row.shape}
    try:
        stored = json.loads(path.read_bytes())
        alike = grouped((tuple(texts), name) for name, digest, *texts in stored if (name, digest) in plans)
        return [Outlier(tuple(names), address, text, others) for (address, text, others), names in alike.items()]
    except (OSError, ValueError, TypeError):
        return []


def _written(plan: WorkspaceChanges) -> Iterator[tuple[str, str, Items]]:
    for resource in (each for each in plan.resources if each.action in _SETTING):
        for attribute, sides in sides_by_name(resource.values).items():
            if sides.after and UNKNOWN not in sides.after and not any(map(is_pending, sides.after)):
                yield resource.address, attribute, sides.after


def _values_after(history: Sequence[WorkspaceChanges], labels: Labels) -> dict[_Place, Items]:
    """A list is known only if the history goes back to the creation of its resource."""
    resources: dict[str, dict[str, Items]] = {}
    created = set()
    for resource in (each for plan in history for each in plan.resources):
        address = _portable(resource.address, labels)
        if resource.action in ("create", "delete", "forget"):
            resources[address] = {}
            created.add(address)
        values = resources.setdefault(address, {})
        for attribute, (before, after) in sides_by_name(resource.values if resource.action in _SETTING else ()).items():
            if not is_collection(attribute):
                values[attribute] = after
            elif address in created:
                values[attribute] = (*(item for item in values.get(attribute, ()) if item not in before), *after)
    return {
        (address, attribute): items
        for address, values in resources.items()
        for attribute, items in values.items()
        if UNKNOWN not in items
    }


def _portable(address: str, labels: Labels) -> str:
    return INSTANCE_KEY.sub(lambda key: labels.likely_pattern(key[0]), address)


def _last_word(attribute: str) -> str:
    return attribute.rpartition(".")[2].removesuffix("[]")
