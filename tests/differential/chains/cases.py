"""Seeded chains. Each value is written twice: as code for the engine, and as a function for the oracle."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

WAYS = ("inputs", "remote state", "dependency", "inputs", "remote state")  # a unit costs twice as much
ENGINES = ("tofu", "terraform")
SECRET = "hunter-two"
ENVIRONMENT_VARIABLE = "CHAIN_LABEL"


class Term(NamedTuple):
    code: str
    value: Callable[[dict], object]  # of the names that the code reads


class Bag(list):
    """A set, in any order."""


@dataclass
class Resource:
    input: Term
    trigger: Term | None = None
    repeats: str | None = None  # "count" or "for_each"
    is_in_module: bool = False
    creates_first: bool = False


@dataclass
class Link:
    name: str
    upstream: str | None
    is_json: bool
    resources: dict[str, Resource] = field(default_factory=dict)
    has_blocks: bool = False  # an archive, with a set of nested blocks


@dataclass
class Case:
    seed: int
    way: str
    engine: str
    is_applied: bool  # before the change that is reviewed
    links: list[Link]
    disturbance: str | None
    victim: Link
    kinds: set[str]

    @property
    def has_side(self):
        """A workspace that the chain reads, and that the review finds unchanged."""
        return self.disturbance == "another workspace's output"


# What an upstream gives, with the type under which a variable takes it.
OUTPUTS = {
    "id": "string",
    "name": "string",
    "ids": "list(string)",
    "all": "map(object({ id = string, port = number }))",
    "secret": "string",
}
PENDING = [
    Term("UP.id", lambda e: e["id"]),
    Term("UP.ids[1]", lambda e: e["ids"][1]),
    Term('UP.all["a"].id', lambda e: e["all"]["a"]["id"]),
    Term("upper(UP.id)", lambda e: e["id"].upper()),
]
FORESEEN = Term("UP.name", lambda e: e["name"])
# By the disturbance that changes it.
KNOWN = {
    "code": Term("local.word", lambda e: e["word"]),
    "variable": Term("var.size", lambda e: e["size"]),
    "secret variable": Term("var.password", lambda e: e["password"]),
    "data source": Term("data.terraform_remote_state.outside.outputs.zone", lambda e: e["zone"]),
    "resource that is read": Term("terraform_data.base.output", lambda e: e["base"]),
    "upstream applied otherwise": FORESEEN,
    "another workspace's output": Term("SIDE", lambda e: e["side"]),
    "environment": Term("var.labelled", lambda e: f"{e['id']}/{e['label']}"),
}
ORDERED = "[for each in data.terraform_remote_state.outside.outputs.order : {{ rule = each, id = {} }}]"
ONCE_APPLIED = ("resource that is read", "resource edited", "resource tainted", "resource deleted")
DISTURBANCES = (*KNOWN, "order", "resource added", "resource removed", *ONCE_APPLIED[1:])


def _shapes(p, k):
    """Of a pending and a known string. In the first five, the known one is hidden until the apply."""
    text = f'"${{{p.code}}}-${{{k.code}}}"'
    return {
        "template": Term(text, lambda e: f"{p.value(e)}-{k.value(e)}"),
        "document": Term(
            f"jsonencode([{p.code}, {k.code}])", lambda e: json.dumps([p.value(e), k.value(e)], separators=(",", ":"))
        ),
        "condition": Term(f'{p.code} == "" ? "none" : {k.code}', k.value),
        "sorted list": Term(f"sort([{p.code}, {k.code}])", lambda e: sorted([p.value(e), k.value(e)])),
        "map of templates": Term(
            f'tomap({{ a = {text}, b = "b" }})', lambda e: {"a": f"{p.value(e)}-{k.value(e)}", "b": "b"}
        ),
        "object": Term(f"{{ p = {p.code}, k = [{k.code}] }}", lambda e: {"p": p.value(e), "k": [k.value(e)]}),
        "set": Term(f'toset([{p.code}, {k.code}, "5"])', lambda e: Bag({p.value(e), k.value(e), "5"})),
        "set of objects": Term(
            f'toset([{{ v = {p.code}, w = 1 }}, {{ v = {k.code}, w = 2 }}, {{ v = "5", w = 3 }}])',
            lambda e: Bag([{"v": p.value(e), "w": 1}, {"v": k.value(e), "w": 2}, {"v": "5", "w": 3}]),
        ),
        "list of objects": Term(
            ORDERED.format(p.code), lambda e: [{"rule": each, "id": p.value(e)} for each in e["order"]]
        ),
        "whole outputs": Term(f"[UP.all, UP.ids, {k.code}]", lambda e: [e["all"], e["ids"], k.value(e)]),
        "secret": Term(f"{{ s = UP.secret, k = {k.code} }}", lambda e: {"s": e["secret"], "k": k.value(e)}),
    }


def _resource(chance, kinds, pending, known, shapes=None):
    terms = _shapes(pending, known)
    shape = chance.choice(shapes or list(terms))
    repeats = chance.choice([None, None, "count", "for_each"])
    made = Resource(terms[shape], None, repeats, chance.random() < 0.3, chance.random() < 0.2)
    if chance.random() < 0.4:
        made.trigger = chance.choice([*PENDING, FORESEEN])
    traits = {"module": made.is_in_module, "replacement": made.trigger, repeats: repeats}
    kinds |= {shape, *(name for name, has in traits.items() if has)}
    return made


def make_case(seed):
    """Any thirty seeds in a row have each way with each engine, from nothing and from applied."""
    chance = random.Random(seed)
    way, engine, is_applied = WAYS[seed % 5], ENGINES[seed % 2], seed % 3 == 0
    possible = [each for each in DISTURBANCES if is_applied or each not in ONCE_APPLIED]
    possible = [each for each in possible if way == "dependency" or each != "environment"]
    possible += ONCE_APPLIED * is_applied
    disturbance = chance.choice(possible) if chance.random() < 0.6 else None
    names = [f"w{number}" for number in range(chance.choice([2] * 7 + [3] if disturbance else [2] * 5 + [3] * 4 + [4]))]
    links = [Link(name, up, chance.random() < 0.35) for name, up in zip(names, [None, *names], strict=False)]
    victim = links[1] if disturbance == "upstream applied otherwise" else chance.choice(links[1:])
    kinds = {way, engine, "from applied" if is_applied else "from nothing", f"disturbance: {disturbance}"}
    ordinary = list(KNOWN.values())[:6]
    for link in links[1:]:
        kinds.add("JSON syntax" if link.is_json else "native syntax")
        if chance.random() < 0.15 and link is links[-1]:
            # It reads only what the upstream's plan knows, and puts that behind an id of its own.
            own = Term("terraform_data.main.id", lambda e: e["own id"])
            link.resources["r0"] = Resource(_shapes(own, FORESEEN)["template"])
            kinds.add("reader of known values")
        else:
            for number in range(chance.randint(1, 3)):
                link.resources[f"r{number}"] = _resource(chance, kinds, chance.choice(PENDING), chance.choice(ordinary))
            link.has_blocks = chance.random() < 0.08
            kinds |= {"nested blocks"} if link.has_blocks else set()
    if seed % 4 >= 2 and not is_applied and "reader of known values" not in kinds:
        kinds.add("id within a secret")  # it is then masked too, so real plans know more secrets than the previews did
    # Only this resource is sure to read what is disturbed, and it mostly hides that.
    if disturbance == "order":
        victim.resources["aim"] = _resource(chance, kinds, PENDING[0], FORESEEN, ["list of objects"])
    elif disturbance in KNOWN and not (disturbance == "upstream applied otherwise" and len(victim.resources) == 1):
        shapes = list(_shapes(FORESEEN, FORESEEN))[:7]
        victim.resources["aim"] = _resource(chance, kinds, PENDING[0], KNOWN[disturbance], shapes)
    return Case(seed, way, engine, is_applied, links, disturbance, victim, kinds)


def constants(generation):
    """What the code, the variables and the data sources hold when the review is made."""
    known = {"word": "word", "size": "3", "password": f"{SECRET}-too", "zone": "zone", "base": "base"}
    return known | {"order": ["allow", "deny"], "side": "side", "label": "label", "generation": generation}
