"""What in a unit's configuration makes `terragrunt apply` hand the engine other things than `terragrunt plan`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from planwave.hcl import expressions as forms
from planwave.specs.unit import (
    AUTOINCLUDE_FILE,
    HOOKS,
    RenderedUnit,
    UnitSpec,
)
from planwave.terragrunt.config.arguments import extra_flags, extra_variables
from planwave.terragrunt.config.files import body_of, configurations_among, in_files, members
from planwave.vocabulary import Operation

Block = Mapping[str, Any]

_FUNCTIONS = ("get_terraform_command", "get_terraform_cli_args")
_ARGUMENT_LISTS = ("commands", "arguments", "required_var_files", "optional_var_files")
# These decide what is in a plan. The others only say how a command goes about it.
_DECIDING = ("-var", "-target", "-exclude", "-replace", "-refresh", "-state=", "-destroy")


def command_for(operation: Operation) -> str:
    """What a person would give Terragrunt. A `plan` shows what an apply would do."""
    return {Operation.DESTROY: "destroy", Operation.DRIFT: "plan"}.get(operation, "apply")


def decides_plan(flag: str) -> bool:
    return flag.startswith(_DECIDING)


@dataclass(frozen=True, repr=False)
class CommandUse:
    """Where a unit's files ask Terragrunt which command it runs."""

    files: tuple[Path, ...]
    locals: frozenset[str] = frozenset()  # that depend on the answer, in whichever file

    @classmethod
    def of(cls, unit: UnitSpec) -> Self:
        use = cls((*unit.config_files, *configurations_among(unit.read_files)))
        defined = [member for block in in_files(use.files, "locals") for member in members(block)]
        while more := {name for name, value in defined if use.decides(value)} - use.locals:
            use = cls(use.files, use.locals | more)
        return use

    def decides(self, item: object) -> bool:
        for part in forms.parts_within(item):
            match part:
                case forms.FunctionCall(function) if function in _FUNCTIONS:
                    return True
                case forms.Index(_, forms.Constant(name)) if name in self.locals:
                    return True
        return False

    @property
    def goes_beyond_hooks(self) -> bool:
        sections = [member for file in self.files for member in members(body_of(file))]
        parts = [value for name, value in sections if name != "terraform"]
        parts += [
            each for value in in_files(self.files, "terraform") for key, each in members(value) if key not in HOOKS
        ]
        return any(body_of(file) is None for file in self.files) or self.decides(tuple(parts))


def arguments_problem(unit: UnitSpec) -> str | None:
    """Terragrunt shows the arguments of an apply only after it has run that apply's hooks."""
    use = CommandUse.of(unit)
    for blocks in in_files(unit.config_files, "terraform", "extra_arguments"):
        for name, block in members(blocks):
            for key, value in members(block):
                words = value.items if key == "arguments" and isinstance(value, forms.TupleOf) else [value]
                if key in _ARGUMENT_LISTS and any(use.decides(word) and _may_decide_plan(word) for word in words):
                    return (
                        f"`{key}` of extra_arguments {name!r} depends on the command that Terragrunt runs, so no plan "
                        'can show what an apply would do. Write one block for each, such as `commands = ["apply"]`'
                    )
    return None


def extra_arguments_differ(rendered: RenderedUnit, command: str) -> bool:
    """From those of `plan`, in what may change the plan."""
    return any(
        block.get("env_vars") or any(map(decides_plan, flags_of(_words(block, None))))
        for block in rendered.blocks("extra_arguments").values()
        if _is_for(block, "plan") != _is_for(block, command)
    )


def values_differ(unit: UnitSpec, rendered: RenderedUnit) -> bool:
    """Whether an apply may get other variables or targets than a plan, and not just other credentials."""

    def given(command: str) -> list[object]:
        variables = {name: value for name, value in env_vars_for(unit, rendered, command).items() if name[:3] == "TF_"}
        return [variables, *filter(decides_plan, flags_for(unit, rendered, command))]

    use = CommandUse.of(unit)
    return given("plan") != given("apply") or use.decides(tuple(in_files(use.files, "inputs")))


def flags_for(unit: UnitSpec, rendered: RenderedUnit, command: str) -> list[str]:
    """What `extra_arguments` add to that command."""
    folder = unit.config_files[0].parent
    return flags_of(word for block in _in_order(unit, rendered, command) for word in _words(block, folder))


def env_vars_for(unit: UnitSpec, rendered: RenderedUnit, command: str) -> dict[str, str]:
    blocks = _in_order(unit, rendered, command)
    return {name: value for block in blocks for name, value in (block.get("env_vars") or {}).items()}


def flags_of(words: Iterable[str]) -> list[str]:
    listed = list(words)
    return [*extra_variables(listed), *extra_flags(listed, ())]


def _may_decide_plan(word: object) -> bool:
    start = word.parts[0] if isinstance(word, forms.Template) else None
    return not (isinstance(start, str) and start.startswith("-") and "=" in start) or decides_plan(str(start))


def _is_for(block: Block, command: str) -> bool:
    return command in (block.get("commands") or ())


def _in_order(unit: UnitSpec, rendered: RenderedUnit, command: str) -> list[Block]:
    """Rendering sorts blocks by name. Those of the included files really come first, in the order of the includes."""
    own, *others = unit.config_files
    included = [file for file in others if file.name != AUTOINCLUDE_FILE]
    labels = [label for block in in_files([own], "include") for label, _ in members(block)]
    if len(labels) == len(included):  # Terragrunt lists them by label
        included = [included[sorted(labels).index(label)] for label in labels]
    written = in_files([*included, own, *others], "terraform", "extra_arguments")
    blocks = rendered.blocks("extra_arguments")
    names = dict.fromkeys([*(name for each in written for name, _ in members(each) if name in blocks), *blocks])
    return [blocks[name] for name in names if _is_for(blocks[name], command)]


def _words(block: Block, folder: Path | None) -> Iterator[str]:
    """Without the unit's folder, every optional file counts."""
    yield from block.get("arguments") or ()
    for kind in ("required_var_files", "optional_var_files"):
        for file in reversed(dict.fromkeys(reversed(block.get(kind) or ()))):
            if kind == "required_var_files" or folder is None or os.path.exists(folder / file):  # noqa: PTH110
                yield f"-var-file={file}"
