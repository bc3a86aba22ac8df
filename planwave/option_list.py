"""The declarations in `planwave.options` as one list, from which the flags and the run forms are built."""

from typing import Any, NamedTuple

from planwave.options import (
    FLOWS,
    Approval,
    CleanupOptions,
    Limits,
    Location,
    Option,
    Overrides,
    Pacing,
    Reporting,
    Revision,
    RunArguments,
    Selection,
    Settings,
)
from planwave.wording.durations import format_duration

# `rollback` and `promote` have the other options of `apply`.
NOT_FOR_ROLLBACK = (
    *("at", "applied_in", "since", "changed", "with_upstream", "with_downstream"),
    *("set_var", "set_terraform_version", "refresh_only", "adopt_waiting", "no_wait"),
)
NOT_FOR_PROMOTE = (
    *("at", "applied_in", "since", "changed", "target", "replace"),
    *("set_var", "set_terraform_version", "refresh_only", "adopt_waiting", "no_wait"),
)
_LIKE_APPLY = {"rollback": NOT_FOR_ROLLBACK, "promote": NOT_FOR_PROMOTE}


class DeclaredOption(NamedTuple):
    name: str
    group: type[Settings]
    annotation: Any
    default: Any
    option: Option

    def is_offered_by(self, command: str, named: tuple[str, ...]) -> bool:
        """`named` are its commands, or its forms."""
        if command in _LIKE_APPLY:
            return "apply" in named and self.name not in _LIKE_APPLY[command]
        return command in named

    @property
    def is_flow_parameter(self) -> bool:
        return self.group is not Overrides

    @property
    def forms(self) -> tuple[str, ...]:
        named = self.option.commands if self.option.forms is None else self.option.forms
        return tuple(name for name in named if name in FLOWS and self.is_flow_parameter)

    @property
    def is_repeatable(self) -> bool:
        return self.annotation in (tuple[str, ...], dict[str, str])

    @property
    def is_duration(self) -> bool:
        return self.option.metavar == "DURATION"

    @property
    def default_text(self) -> str:
        """Empty for a default that goes without saying."""
        if not self.default:
            return ""
        return format_duration(self.default) if self.is_duration else str(self.default)


# In the order of the run forms.
OPTIONS = [
    DeclaredOption(name, group, field.annotation, field.default, option)
    for group in (
        CleanupOptions,
        Selection,
        Location,
        Approval,
        Pacing,
        Limits,
        Overrides,
        RunArguments,
        Revision,
        Reporting,
    )
    for name, field in group.model_fields.items()
    for option in field.metadata
    if isinstance(option, Option)
]
