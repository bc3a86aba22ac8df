"""Follows secrets through the code of a root module and of all that it calls, without evaluating any of it."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from planwave.hcl.expressions import Constant, Expression, FunctionCall, dotted_name
from planwave.hcl.json_syntax import AnyBlock, parse_code
from planwave.hcl.traces import NONE, UNSEEN, Form, Step, Trace, Tracer, Traces, at, entry_of, under
from planwave.modules.config_file import configuration_files, read_content
from planwave.modules.fetched import module_records

Lines = tuple[str, int, int]  # a file's name without its folder, the first line and the last

_MOST_PASSES = 1000
_STATE = "data.terraform_remote_state."


@dataclass(frozen=True)
class Body:
    kind: str
    labels: tuple[str, ...]
    lines: Lines
    arguments: Mapping[str, Expression]
    blocks: tuple["Body", ...] = ()

    @property
    def marks_its_value(self) -> bool:
        flags = (self.arguments.get(flag, Constant(False)) for flag in ("sensitive", "ephemeral"))
        return any(flag not in (Constant(False), Constant("false")) for flag in flags)


@dataclass
class SecretFlow:
    """Each name is an address without instance keys, such as `module.db.var.url` or `output.host`."""

    traces: dict[str, Traces] = field(default_factory=dict)  # for a resource, those in one instance's arguments
    keys: dict[str, Traces] = field(default_factory=dict)  # in the instance keys of a resource or a module
    provisioners: dict[str, Traces] = field(default_factory=dict)
    quotable: dict[Lines, bool] = field(default_factory=dict)  # code that has a secret altered: does a plan show it?
    literals: set[str] = field(default_factory=set)
    is_blind: bool = False  # some code could not be read, so a secret may be anywhere


def follow_secrets(
    root: Path, data_dir: Path, sources: Mapping[str, Traces], secret_outputs: set[str], *, knows_plan: bool = False
) -> SecretFlow:
    """After `init`. A secret begins at a source, at a mark in the code, or at such an output of any state that is read.

    Once a plan's values are learned, what a resource holds can be searched for again, however it was made.
    """
    try:
        follower = _Follower(dict(modules_in(root, data_dir)), sources, secret_outputs, knows_plan)
        return follower.run()
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return SecretFlow(is_blind=True)


def follow_unforeseen(root: Path, data_dir: Path, foreseen: Collection[str]) -> SecretFlow:
    """From the outputs of any state but the foreseen data sources'. No search can find a value that nobody knows."""
    unknown = under("outputs", [Trace((), Form.ALTERED)])
    try:
        modules = dict(modules_in(root, data_dir))
        reads = {prefix + name for prefix, named in modules.items() for name in named if name.startswith(_STATE)}
        sources = dict.fromkeys(reads.difference(foreseen), unknown)
        return _Follower(modules, sources, set(), knows_plan=False).run() if sources else SecretFlow()
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return SecretFlow(is_blind=True)


def follow_into_inputs(config_file: Path, sources: Mapping[str, Traces], secret_outputs: set[str]) -> SecretFlow:
    """Through a Terragrunt file, to `output.inputs`. A source may be an environment variable, such as `env.TOKEN`."""
    try:
        content = read_content(config_file)
        named = {".".join([each.kind, *each.labels]): each for each in _bodies_in(content, config_file.name)}
        inputs = parse_code(content or b"", is_json=False).attributes.get("inputs")
        value = inputs.expression if inputs else Constant(None)
        named["output.inputs"] = Body("output", ("inputs",), ("", 0, 0), {"value": value})
        return _Follower({"": named}, sources, secret_outputs, knows_plan=False).run()
    except (ValueError, LookupError, RecursionError):
        return SecretFlow(is_blind=True)


def modules_in(root: Path, data_dir: Path) -> Iterator[tuple[str, dict[str, Body]]]:
    """Each with its prefix in addresses, and its blocks by name."""
    folders = {key: root / each["Dir"] for key, each in module_records(data_dir).items()} | {"": root}
    pending: list[tuple[str, ...]] = [()]
    for calls in pending:
        named = bodies_by_name(folders[".".join(calls)])
        pending += [(*calls, body.labels[0]) for body in named.values() if body.kind == "module"]
        yield "".join(f"module.{call}." for call in calls), named


def bodies_by_name(folder: Path) -> dict[str, Body]:
    named = dict[str, Body]()
    for file in configuration_files(os.listdir(folder)):  # noqa: PTH208 (names are wanted)
        for body in _bodies_in(read_content(folder / file), file):
            name = ".".join([{"variable": "var"}.get(body.kind, body.kind), *body.labels]).removeprefix("resource.")
            if body.kind not in ("variable", "local", "output", "module", "resource", "data", "ephemeral"):
                name += f".{len(named)}"
            first = named.get(name, replace(body, blocks=()))  # an override file merges with it
            named[name] = replace(
                first, arguments={**first.arguments, **body.arguments}, blocks=first.blocks + body.blocks
            )
    return named


@lru_cache(maxsize=1024)
def _bodies_in(content: bytes | None, file: str) -> tuple[Body, ...]:
    if content is None:
        raise ValueError("it cannot be read")
    bodies = []
    for block in parse_code(content, is_json=file.endswith(".json")).blocks:
        if block.kind == "locals":
            values = block.attributes.items()
            bodies += [Body("local", (name,), (file, *each.lines), {"value": each.expression}) for name, each in values]
        elif block.kind != "terraform":
            bodies.append(_from_block(block, file))
    return tuple(bodies)


def _from_block(block: AnyBlock, file: str) -> Body:
    arguments = {name: each.expression for name, each in block.attributes.items() if name != "ignore_changes"}
    blocks = tuple(_from_block(inner, file) for inner in block.blocks)
    return Body(block.kind, block.labels, (file, *block.lines), arguments, blocks)


class _Follower:
    """Traces each block again whenever something that it refers to has changed."""

    def __init__(
        self, modules: dict[str, dict[str, Body]], sources: Mapping[str, Traces], outputs: set[str], knows_plan: bool
    ) -> None:
        self._modules, self._sources, self._knows_plan = modules, sources, knows_plan
        self._in_states = under("outputs", NONE.union(*(under(name, [Trace()]) for name in outputs)))
        self._flow = SecretFlow()
        self._readers: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._due = {(prefix, name) for prefix, named in modules.items() for name in named}

    def run(self) -> SecretFlow:
        for _ in range(_MOST_PASSES):
            if not self._due:
                return self._flow
            due, self._due = sorted(self._due), set()
            for prefix, name in due:
                self._follow(prefix, name)
        raise ValueError("it does not settle")

    def _set(self, name: str, traces: Traces) -> None:
        if self._flow.traces.get(name, NONE) != traces:
            self._due |= self._readers[name]
        self._flow.traces[name] = traces

    def _lookup(self, prefix: str, reader: str, names: tuple[str, ...]) -> tuple[Traces, int]:
        def read(name: str) -> Traces:
            self._readers[name].add((prefix, reader))
            return self._flow.traces.get(name, NONE)

        taken = 1 if names[0] == "self" else 3 if names[0] in ("data", "ephemeral") else 2
        name = reader if names[0] == "self" else ".".join(names[:taken])
        body, address = self._modules[prefix].get(name), prefix + name
        traces = self._sources.get(address, NONE)
        if body is None or body.kind in ("variable", "local"):
            return traces | read(address), taken
        if body.kind == "module":
            outputs = [each.labels[0] for each in self._modules[f"{address}."].values() if each.kind == "output"]
            traces = NONE.union(*(under(output, read(f"{address}.output.{output}")) for output in outputs))
        else:
            traces |= self._attributes(body, read(address))
        if names[0] == "self" or not body.arguments.keys() & {"count", "for_each"}:
            return traces, taken
        if "count" in body.arguments:
            return under(Step.ITEM, traces), taken
        return under(Step.VALUE, traces) | under(Step.KEY, read(f"{address}[]")), taken

    def _attributes(self, body: Body, arguments: Traces) -> Traces:
        if body.kind == "ephemeral":
            return frozenset([UNSEEN])
        if self._knows_plan:
            arguments = frozenset(each._replace(form=min(each.form, Form.EMBEDDED)) for each in arguments)
        if body.labels[0] == "terraform_data":  # its copy loses the mark
            return arguments | under("output", (each._replace(is_marked=False) for each in at("input", arguments)))
        reads_state = body.kind == "dependency" or body.labels[0] == "terraform_remote_state"
        return arguments | (self._in_states if reads_state else NONE)

    def _follow(self, prefix: str, name: str) -> None:
        body, address, flow = self._modules[prefix][name], prefix + name, self._flow
        trace = Tracer(partial(self._lookup, prefix, name), literals=flow.literals)
        each = entry_of(trace(body.arguments.get("for_each")))
        trace = trace.knowing({"each": each})
        flow.keys[address] = at("key", each)
        self._set(f"{address}[]", flow.keys[address])

        def part(block: Body, follow: Callable[[Tracer], object], *, is_in_plan: bool = False) -> Traces:
            follow(inner := replace(trace, seen=trace.seen if block is body else set()))
            if any(each.form is Form.ALTERED and not each.is_marked for each in inner.seen):
                flow.quotable[block.lines] = is_in_plan and flow.quotable.get(block.lines, True)
            return frozenset(inner.seen)

        if body.kind in ("local", "output"):
            part(body, lambda tracer: self._set(address, tracer(_marked(body, body.arguments.get("value")))))
        elif body.kind == "variable" and not prefix:
            self._set(address, frozenset([Trace((), Form.WHOLE, True)] if body.marks_its_value else []))
        elif body.kind == "module":
            part(body, partial(self._pass_arguments, body, f"{address}."))
        elif body.kind != "variable":
            shown = replace(body, blocks=tuple(each for each in body.blocks if not _is_beside_the_value(each)))
            is_in_plan = body.kind in ("resource", "data")
            part(body, lambda tracer: self._set(address, _in_body(shown, tracer)), is_in_plan=is_in_plan)
        flow.provisioners[address] = NONE
        for block in filter(_is_beside_the_value, body.blocks):
            seen = part(block, partial(_in_body, block))
            if block.kind in ("provisioner", "connection"):
                flow.provisioners[address] |= seen

    def _pass_arguments(self, call: Body, child: str, trace: Tracer) -> None:
        for name, declared in self._modules[child].items():
            if declared.kind == "variable":
                given = call.arguments.get(declared.labels[0], declared.arguments.get("default"))
                self._set(child + name, trace(_marked(declared, given)))


def _is_beside_the_value(block: Body) -> bool:
    return block.kind in ("provisioner", "connection", "lifecycle", "precondition", "validation")


def _marked(body: Body, value: Expression | None) -> Expression | None:
    return FunctionCall("sensitive", (value,)) if value and body.marks_its_value else value


def _in_body(body: Body, trace: Tracer) -> Traces:
    traces = NONE.union(*(under(name, trace(value)) for name, value in body.arguments.items()))
    for block in body.blocks:
        if block.kind != "dynamic":
            traces |= under(block.kind, under(Step.ITEM, _in_body(block, trace)))
            continue
        iterator = block.arguments.get("iterator", Constant(block.labels[0]))
        name = str(iterator.value) if isinstance(iterator, Constant) else dotted_name(iterator) or ""
        inner = trace.knowing({name: entry_of(trace(block.arguments.get("for_each")))})
        traces |= under(block.labels[0], under(Step.ITEM, NONE.union(*(_in_body(e, inner) for e in block.blocks))))
    return frozenset(each for each in traces if each.path[0] not in ("for_each", "count", "depends_on"))
