"""Evaluates a stack file, and has Terragrunt generate its units afresh.

Generating in place would delete and rewrite files under a running rollout, and can replace a unit's whole folder,
state and all. So Terragrunt generates in a scratch folder, and only the differences are brought over.
"""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.hcl.evaluator import Evaluator
from planwave.hcl.templates import escape_templates
from planwave.hcl.values import from_json
from planwave.specs.unit import STACK_FILE, STACK_FOLDER, VALUES_FILE
from planwave.system.files import make_private_folder
from planwave.system.links import copy_of, link_entries
from planwave.terragrunt.config.files import members, parse_body
from planwave.terragrunt.config.rendering import documents_in
from planwave.terragrunt.listing.asking import Terragrunt
from planwave.terragrunt.listing.stack_files import FreshFile, FreshFolder, read_fresh

# Values come as JSON texts, since `render` rounds large numbers.
_QUESTION = """
locals {
  stack = read_terragrunt_config(%s)
  parts = [for kind in ["unit", "stack"] : [for each in try(local.stack[kind], {}) : {
    source = each.source
    path   = each.path
    beside = try(each.no_dot_terragrunt_stack, false)
    values = try({ for key, value in each.values : key => jsonencode(value) }, null)
  }]]
}
"""


@dataclass(frozen=True)
class Component:
    """A `unit` or a `stack` block."""

    folder: Path
    source: str = field(repr=False)
    template: Path | None  # None if it is remote
    values: Mapping[str, str] | None = field(repr=False)  # each as JSON


async def components_of(stack: Path, terragrunt: Terragrunt, origin: Path | None = None) -> list[Component]:
    """`origin` is the template that the stack itself was generated from."""
    with tempfile.TemporaryDirectory() as scratch:
        question = Path(scratch, "terragrunt.hcl")
        question.write_text(
            _QUESTION % escape_templates(json.dumps(str(stack / STACK_FILE), ensure_ascii=False)), "utf-8"
        )
        reply = await terragrunt.ask(stack, "render", "--json", "--config", str(question))
    if reply.code or not (documents := list(documents_in(reply.out))):
        ours = re.compile(rf'{re.escape(str(question))}\S* (Error in function call; Call to function "\w+" failed: )?')
        reply = replace(reply, err=[ours.sub("", line) for line in reply.err])
        raise await terragrunt.refusal(f"{stack / STACK_FILE}: Terragrunt cannot evaluate it", reply)
    return [
        Component(
            folder=Path(os.path.normpath(stack / ("" if each["beside"] else STACK_FOLDER) / each["path"])),
            source=each["source"],
            template=_template(each["source"], stack, origin or stack),
            values=each["values"],
        )
        for of_a_kind in documents[-1]["locals"]["parts"]
        for each in of_a_kind
    ]


async def generate(stack: Path, components: Collection[Component], terragrunt: Terragrunt) -> dict[Path, FreshFolder]:
    """What each component's folder should hold. Writes nothing in the tree, and leaves nested stacks to the caller."""
    with tempfile.TemporaryDirectory(prefix="planwave-stack-") as folder:
        scratch = os.path.realpath(folder)
        copy = await asyncio.to_thread(_mirror, stack, components, scratch)
        alone = ("--no-filters-file", "--filter", ". | type=stack")
        reply = await terragrunt.ask(copy, "stack", "generate", *alone, units=len(components))
        if reply.code:
            why = terragrunt.why(reply).replace(scratch, "")
            raise BadInput(f"{stack / STACK_FILE}: Terragrunt cannot generate it: {why}")
        return {each.folder: await asyncio.to_thread(_fresh, each, stack, scratch) for each in components}


def _mirror(stack: Path, components: Collection[Component], scratch: str) -> Path:
    """The stack's whole path under `scratch`, with links to all that lies along it. No link leads to a component."""
    targets = {stack / STACK_FILE, stack / STACK_FOLDER, *(each.folder for each in components)}
    along = {parent for target in targets for parent in target.parents if targets.isdisjoint(parent.parents)} - targets
    link_entries(along, Path(scratch), targets | {stack})
    copy = make_private_folder(copy_of(stack, Path(scratch)))
    shutil.copyfile(stack / STACK_FILE, copy / STACK_FILE)
    return copy


def _fresh(component: Component, stack: Path, scratch: str) -> FreshFolder:
    folder = Path(f"{scratch}{component.folder}")
    if not folder.is_dir():
        raise BadInput(f"{stack / STACK_FILE}: a `path` differs from one evaluation to the next. Write a fixed one.")
    fresh = read_fresh(folder, scratch)
    # A value may be computed from the folder's path, so those count that were evaluated in the real one.
    if component.values is not None and isinstance(file := fresh.get(VALUES_FILE), FreshFile):
        written = {key: Evaluator().evaluate(value) for key, value in members(parse_body(file.content))}
        if written != {key: from_json(json.loads(text)) for key, text in component.values.items()}:
            lines = "".join(f"{key} = {escape_templates(text)}\n" for key, text in component.values.items())
            fresh[VALUES_FILE] = FreshFile(f"# Generated from {STACK_FILE}. Do not edit.\n{lines}".encode(), file.mode)
    return fresh


def _template(source: str, *starts: Path) -> Path | None:
    paths = (os.path.realpath(start / source.removeprefix("file://").replace("\0", "")) for start in starts)
    return next(map(Path, filter(os.path.isdir, paths)), None)
