"""The flags. Those of `planwave.options` stay text here: it judges them, as it does a flow's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar

from cyclopts import Group, Parameter

from planwave import options
from planwave.option_list import OPTIONS, DeclaredOption

CommandT = TypeVar("CommandT", bound=Callable[..., object])

FleetArgument = Annotated[Path, Parameter(help="A fleet file, or a folder (default: the current one).")]
FleetFlag = Annotated[
    Path, Parameter(metavar="FLEET", help="The fleet whose records to use (default: the current folder).")
]
JsonFlag = Annotated[bool, Parameter(name="--json", help="Put JSON, and nothing else, on stdout.")]
ReportFlag = Annotated[
    list[Path] | None,
    Parameter(metavar="FILE", help="Also write the report to a .json, .md or .html file. Repeatable."),
]
RolloutId = Annotated[
    str | None, Parameter(name="id", help="A rollout's id, or either end of it (default: the latest).")
]

GivenOptions = dict[str, Any] | None

_SELECTION = Group("Selection", sort_key=1)
_PACE = Group("Pace (durations are 90s, 15m, 1h30m)", sort_key=3)
_OUTPUT = Group("Output", sort_key=6)
_HEADINGS: dict[type[options.Settings], Group] = {
    options.Location: _SELECTION,
    options.Selection: _SELECTION,
    options.Approval: Group("Approval", sort_key=2),
    options.CleanupOptions: Group("Which runs", sort_key=2),
    options.Pacing: _PACE,
    options.Limits: _PACE,
    options.Overrides: Group("Engine", sort_key=4),
    options.RunArguments: Group("Each run", sort_key=5),
    options.Revision: _SELECTION,
    options.Reporting: _OUTPUT,
}


def takes(metavar: str, description: str) -> Parameter:
    return Parameter(metavar=metavar, help=description)


@dataclass(frozen=True, kw_only=True)
class Display:
    json: JsonFlag = False
    report: ReportFlag = None
    detailed_exitcode: Annotated[bool, Parameter(help="Exit 2 if a plan finds changes.")] = False
    quiet: Annotated[bool, Parameter(alias="-q", help="Show only failures and the summary.")] = False
    verbose: Annotated[bool, Parameter(alias="-v", help="Show every log line, also on a terminal.")] = False


DisplayFlags = Annotated[Display | None, Parameter(name="*", group=_OUTPUT)]


def _flag(declared: DeclaredOption) -> object:
    text = declared.option.help
    kind: Any
    if declared.is_repeatable:
        text, kind = f"{text} Repeatable.", list[str]
    else:
        kind = {bool: bool, Path | None: Path}.get(declared.annotation, str)
    if default := declared.default_text:
        text = f"{text.removesuffix('.')} ({default})."
    return Annotated[kind, Parameter(metavar=declared.option.metavar, help=text, group=_HEADINGS[declared.group])]


_FLAGS = [(declared, _flag(declared)) for declared in OPTIONS]


def with_options(command: CommandT) -> CommandT:
    """Gives a command the flags declared for its name. Its `options` parameter receives those that were passed."""
    name = command.__name__.removesuffix("_")
    flags = {declared.name: flag for declared, flag in _FLAGS if declared.is_offered_by(name, declared.option.commands)}
    given = TypedDict("given", flags, total=False)  # type: ignore[misc]
    command.__annotations__["options"] = Annotated[given | None, Parameter(name="*")]
    return command
