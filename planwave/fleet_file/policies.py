"""The fleet file's `policies`: commands that judge plans."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field, field_validator

from planwave.fleet_file.field_types import Name, Names, Tags
from planwave.model.matching import matches
from planwave.options import Settings
from planwave.wording.durations import Seconds
from planwave.workspace import Workspace

PLAN_PLACEHOLDER = "{plan}"


class Policy(Settings):
    """A command that is given each plan with changes, as JSON. Any exit code but 0 objects to the plan."""

    name: Name
    command: tuple[str, ...]  # a list of words, in which "{plan}" is the plan's JSON file
    level: Literal["deny", "warn"] = "deny"  # what an objection does
    timeout: Seconds = Field(300.0, gt=0)  # how long the command may take
    select: Names = ()
    exclude: Names = ()
    tags: Tags = ()

    @field_validator("command", mode="before")
    @classmethod
    def _check_command(cls, command: object) -> object:
        words = command if isinstance(command, list | tuple) else ()
        if any(isinstance(word, dict) for word in words):
            raise ValueError(f'holds a mapping; write "{PLAN_PLACEHOLDER}" with its quotes')
        if not (words and words[0]) or any("\0" in str(word) for word in words):
            raise ValueError(f'must list a program and its arguments, such as [conftest, test, "{PLAN_PLACEHOLDER}"]')
        return command

    def applies_to(self, workspace: Workspace) -> bool:
        return matches(workspace, select=self.select, exclude=self.exclude, tags=self.tags)


def refuse_repeated_names(policies: Sequence[Policy]) -> None:
    names = [policy.name for policy in policies]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has two policies named {repeated[0]!r}; rename one")


def policies_in_use(policies: Iterable[Policy], workspaces: Sequence[Workspace]) -> list[Policy]:
    return [policy for policy in policies if any(map(policy.applies_to, workspaces))]
