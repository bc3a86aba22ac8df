"""What a person asks of the engine, and where the workspace's own arguments go among theirs. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from planwave.environment.arguments import read_arguments
from planwave.environment.settings_table import row_of_argument, takes_value
from planwave.errors import BadInput

_GROUPS = ("state", "workspace", "providers", "metadata")
_NEEDS_NO_INIT = ("", "init", "version", "fmt", "login", "logout", "metadata functions", "state", "workspace")
_NEEDS_EVERY_INPUT = ("apply", "destroy", "refresh", "import", "plan", "test", "query")
_LEAVES_STATE_ALONE = (
    *(name for name in _NEEDS_NO_INIT if name != "init"),
    *("plan", "console", "show", "output", "graph", "validate", "get", "test", "query", "force-unlock"),
    *("state list", "state show", "state pull", "state identities", "workspace list", "workspace show"),
    *("providers", "providers lock", "providers mirror", "providers schema", "modules"),
)
_NEED_A_STATE = {"-destroy", "-refresh-only"}
_NEEDS_NO_STATE = ("plan", "console", "graph", "validate", "get", "test", "modules", "providers", "query")


@dataclass(frozen=True)
class EngineArguments:
    words: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.words:
            raise BadInput("Give the engine's arguments after `--`, as in `planwave exec app -- state list`.")
        if self.words[0] in ("tofu", "terraform", "terragrunt"):
            raise BadInput(f"Leave out `{self.words[0]}`: planwave chooses the workspace's own engine.")
        if self.words[0].startswith("-") and any(_flag(word) == "chdir" for word in self.words):
            raise BadInput("Leave out -chdir: the engine runs in the workspace's folder.")
        if self.subcommand in ("workspace new", "workspace select"):
            raise BadInput(
                f"`{self.subcommand}` would point later commands at another state. Set `workspace` in the fleet file "
                "instead: `planwave apply` creates it."
            )
        if unknown := [flag for flag in self.flags if row_of_argument(flag) is None]:
            raise BadInput(f"{unknown[0]} is no argument of the engine that planwave knows. Leave it out.")

    @property
    def flags(self) -> list[str]:
        """The engine looks for none after the first other word."""
        rest = self.words[len(self.subcommand.split()) :]
        return list(takewhile(bool, (argument.flag for argument in read_arguments(rest))))

    @property
    def subcommand(self) -> str:
        """Such as "apply" or "state rm". Empty if the engine will only print its help or version."""
        first, *rest = self.words
        if first.startswith("-") or any(_flag(word) in ("help", "h") for word in rest):
            return ""
        return f"{first} {rest[0]}" if first in _GROUPS and rest and not rest[0].startswith("-") else first

    @property
    def needs_init(self) -> bool:
        return self.subcommand not in _NEEDS_NO_INIT

    @property
    def opens_state(self) -> bool:
        return self.needs_init and self.subcommand not in ("workspace list", "workspace show", "workspace delete")

    @property
    def may_create_workspace(self) -> bool:
        """An apply, or the plan that is saved for one."""
        is_for_apply = self.subcommand == "apply" or (self.subcommand == "plan" and "-out" in self.flags)
        return is_for_apply and not _NEED_A_STATE & set(self.flags)

    @property
    def works_on_an_empty_state(self) -> bool:
        """And saves nothing, so that it can run for a workspace that does not exist yet."""
        return self.subcommand.split()[0] in _NEEDS_NO_STATE and not _NEED_A_STATE & set(self.flags)

    @property
    def needs_every_input(self) -> bool:
        """Without one, the variable's default would take its place."""
        return self.subcommand in _NEEDS_EVERY_INPUT

    @property
    def may_change_state(self) -> bool:
        """One that we do not know may."""
        return self.subcommand not in _LEAVES_STATE_ALONE

    @property
    def destroys(self) -> bool:
        return self.subcommand == "destroy" or (self.subcommand == "apply" and "destroy" in map(_flag, self.words))

    @property
    def applies_saved_plan(self) -> bool:
        if self.subcommand != "apply" or len(self.words) < 2:
            return False
        before, last = self.words[-2:]
        is_a_value = "=" not in before and takes_value(f"-{_flag(before)}")
        return not (last.startswith("-") or is_a_value)

    @property
    def variables_given(self) -> set[str]:
        """By `-var`."""
        joined = [word.partition("=")[2] for word in self.words if _flag(word) == "var"]
        apart = [value for word, value in pairwise(self.words) if word in ("-var", "--var")]
        return {pair.partition("=")[0] for pair in joined + apart if pair}

    def with_own(self, own: Sequence[str]) -> list[str]:
        """Ours come first: flags end at the first other argument, and the last value of a variable wins."""
        length = len(self.subcommand.split())
        return [*self.words[:length], *own, *self.words[length:]]


def _flag(word: str) -> str | None:
    return word.lstrip("-").partition("=")[0] if word.startswith("-") else None
