"""What a unit's `extra_arguments` add to a command."""

from collections.abc import Iterable

from planwave.environment.arguments import read_arguments

_VARIABLE_FLAGS = ("-var", "-var-file")
_OURS = ("", "-out", "-detailed-exitcode", "-json", "-input", "-no-color")  # the command and the plan are no flags


def extra_variables(arguments: Iterable[str]) -> list[str]:
    return [str(each) for each in read_arguments(arguments) if each.flag in _VARIABLE_FLAGS]


def plan_files(arguments: Iterable[str]) -> list[str]:
    return [each.value for each in read_arguments(arguments) if each.flag == "-out" and each.value]


def extra_flags(arguments: Iterable[str], ours: Iterable[str]) -> list[str]:
    passed_over = {*_VARIABLE_FLAGS, *_OURS, *ours}
    return [str(each) for each in read_arguments(arguments) if each.flag not in passed_over]
