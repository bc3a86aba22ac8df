"""Judges the states that an apply has left. It shares nothing with planwave's own comparison.

Each object that has changed must be in the reviewed plan, start from where it stood then, and have every value that
this plan knew. And it must have the very values that the reviewed code, variables and data give with the new ids.
"""

import json
from collections import Counter

from tests.differential.chains.cases import Bag

_STEPS = {"create": {"create"}, "delete": {"delete"}, "update": {"update", "replace"}, "replace": {"replace"}}


def read_state(file):
    """Its objects by address, and its outputs as `output.NAME`."""
    state, found = json.loads(file.read_text()) if file.exists() else {}, {}
    for resource in state.get("resources", ()):
        for instance in resource["instances"] if resource["mode"] == "managed" else ():
            key = f"[{json.dumps(instance['index_key'])}]" if "index_key" in instance else ""
            address = ".".join(filter(None, [resource.get("module"), resource["type"], resource["name"] + key]))
            plain = {
                name: each["value"] if isinstance(each, dict) else each for name, each in instance["attributes"].items()
            }
            found[address] = plain | {"status": instance.get("status")}
    return found | {f"output.{name}": {"value": each["value"]} for name, each in state.get("outputs", {}).items()}


def unseen_changes(link, reviewed_plan, constants, upstream, *, at_review, before, after):
    """`upstream` is the upstream's state as reviewed applies alone would have left it."""
    planned = {each["address"]: each["change"] for each in reviewed_plan.get("resource_changes", ())}
    names = constants | {name.removeprefix("output."): each.get("value") for name, each in upstream.items()}
    names |= {"name": f"name-{constants['generation']}", "own id": after.get("terraform_data.main", {}).get("id")}
    for address in sorted(before.keys() | after.keys()):
        old, new = before.get(address), after.get(address)
        if old == new or address.startswith("output."):
            continue
        step = (
            "update"
            if old and new and old["id"] == new["id"]
            else "replace"
            if old and new
            else "create"
            if new
            else "delete"
        )
        actions = planned.get(address, {}).get("actions", ["no-op"])
        if ("replace" if len(actions) == 2 else actions[0]) not in _STEPS[step]:
            yield f"{address}: a {step}, where the review had {actions}"
        elif old != at_review.get(address):
            yield f"{address} had changed since the review"
        elif new and (missing := _leaves(planned[address]["after"]) - _leaves(new)):
            yield f"{address} lacks what the review showed: {list(missing)}"
        elif new:
            try:
                wrong = {key: each for key, each in _expected(link, address, names).items() if not _is(each, new[key])}
            except KeyError as error:
                wrong = {"input": f"no reviewed apply has given {error}"}
            yield from (f"{address}.{key} is {new[key]!r}; reviewed: {each!r}" for key, each in wrong.items())


def _expected(link, address, names):
    if address == "archive_file.main":
        contents = enumerate([*names["ids"], names["word"]])
        return {"source": Bag({"content": each, "filename": f"file-{at}"} for at, each in contents)}
    name, _, key = address.split(".")[1].partition("[")
    if (resource := link.resources.get(name)) is None:
        return {}
    value = resource.input.value(names)
    if resource.repeats:
        key = json.loads(key.removesuffix("]"))
        value = [value, names["ids"][key] if resource.repeats == "count" else names["all"][key]["id"]]
    return {"input": value, "triggers_replace": resource.trigger and resource.trigger.value(names)}


def _is(expected, found):
    if isinstance(expected, Bag):
        return len(expected) == len(found) and all(each in found for each in expected)
    if isinstance(expected, list):
        return len(expected) == len(found) and all(map(_is, expected, found))
    return expected == found


def _leaves(value, path=()):
    """Without positions, which a set does not keep. A plan has null, or nothing, for what it does not know."""
    if isinstance(value, dict):
        return sum((_leaves(each, (*path, key)) for key, each in value.items()), Counter())
    if isinstance(value, list):
        return sum((_leaves(each, path) for each in value), Counter())
    return Counter([] if value is None else [(path, value)])
