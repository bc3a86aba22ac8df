"""What the syntax of Terragrunt files shows, with nothing evaluated."""

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression, parts_of
from planwave.hcl.json_syntax import expression_of, load_document
from planwave.hcl.syntax import Block, parse_file
from planwave.model.sources import hash_of
from planwave.modules.config_file import read_content
from planwave.modules.fingerprint import hash_file
from planwave.specs.unit import CONFIG_FILES

Steps = tuple[str | None, ...]  # of a reference; None for one that is computed


def config_file_in(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_FILES if os.path.isfile(folder / name)), None)  # noqa: PTH113


def digest_of_files(files: Iterable[Path]) -> str:
    return hash_of([hash_file(file) for file in files])


def body_of(file: Path) -> Expression | None:
    """The whole file as one object, in which blocks nest by kind and label as in JSON. None if it cannot be parsed."""
    content = read_content(file)
    return None if content is None else parse_body(content, is_json=file.suffix == ".json")


def members(expression: Expression | None) -> Iterator[tuple[str, Expression]]:
    for key, value in expression.items if isinstance(expression, forms.ObjectOf) else ():
        if isinstance(key, forms.Constant):
            yield str(key.value), value


def at(expression: Expression | None, *path: str) -> Iterator[Expression]:
    """What lies under those keys. `*` is any key."""
    if expression and not path:
        yield expression
    for key, value in members(expression) if path else ():
        if path[0] in (key, "*"):
            yield from at(value, *path[1:])


def in_files(files: Iterable[Path], *path: str) -> list[Expression]:
    return [found for file in files for found in at(body_of(file), *path)]


def dependency_uses(files: Iterable[Path], *path: str) -> set[Steps]:
    """The steps that follow `dependency` in each reference to one. A file that cannot be parsed may use anything."""
    return {steps for file in files for steps in _uses_in(read_content(file), file.suffix == ".json", path)}


@functools.lru_cache(maxsize=16384)
def _uses_in(content: bytes | None, is_json: bool, path: tuple[str, ...]) -> frozenset[Steps]:
    if content is None or (body := parse_body(content, is_json=is_json)) is None:
        return frozenset([()])
    found: set[Steps] = set()
    pending: list[object] = list(at(body, *path))
    while pending:
        item, steps = pending.pop(), list[str | None]()
        while isinstance(item, forms.Index | forms.Splat):
            key = item.key if isinstance(item, forms.Index) else item.each
            steps.insert(0, str(key.value) if isinstance(key, forms.Constant) else None)
            pending.append(key)
            item = item.collection
        steps.insert(0, item.name if isinstance(item, forms.Name) else None)
        if "dependency" in steps:
            found.add(tuple(steps[steps.index("dependency") + 1 :]))
        pending += parts_of(item)
    return frozenset(found)


def outputs_read(files: Iterable[Path], dependency: str) -> frozenset[str] | None:
    """None if the files use the outputs as a whole, or choose among them by an expression."""
    names = set()
    for steps in dependency_uses(files):
        label, attribute, output = (*steps, None, None, None)[:3]
        if label in (None, dependency) and attribute in (None, "outputs"):
            if output is None:
                return None
            names.add(output)
    return frozenset(names)


def unsupported_feature(config_files: Iterable[Path]) -> str | None:
    if in_files(config_files, "engine"):
        return "`engine` blocks are not supported, as planwave starts the engine itself"
    return None


def configurations_among(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.name.endswith((".hcl", ".hcl.json"))]


@functools.lru_cache(maxsize=4096)
def parse_body(content: bytes, *, is_json: bool = False) -> Expression | None:
    try:
        text = content.decode("utf-8-sig")
        return expression_of(load_document(text)) if is_json else _as_object(parse_file(text))
    except (ValueError, RecursionError):
        return None


def _as_object(block: Block) -> forms.ObjectOf:
    items = [(forms.Constant(name), attribute.expression) for name, attribute in block.attributes.items()]
    for inner in block.blocks:
        value = _as_object(inner)
        for label in reversed(inner.labels):
            value = forms.ObjectOf(((forms.Constant(label), value),))
        items.append((forms.Constant(inner.kind), value))
    return forms.ObjectOf(tuple(items))
