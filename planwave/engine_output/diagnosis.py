"""What an engine's errors mean, wherever it ran. No I/O."""

import re
from collections.abc import Callable, Sequence

from planwave.engine_output.engine_log import Diagnostic

_LONGEST_ERROR = 400
_MOST_ERRORS = 3

_PREAMBLE = re.compile(r"encountered problems during initiali[sz]ation|^There are some problems with the CLI")
_CONFIGURATION = re.compile(
    r"(Invalid (?!response)|Unsupported |Missing |Reference to |Duplicate |Incorrect |Unknown |Cycle"
    r"|No value for required|Value for undeclared|No configuration files|Instance cannot be destroyed"
    r"|Unable to find remote state|Variables not allowed|Error in function call|Unreadable module"
    r"|Output refers to sensitive|Failed to read variables|Error asking for state migration|Mismatch between"
    r"|Can't ask approval for state migration|Backend configuration changed|\w+ (\w+ \w+ )?(pre|post)condition failed)"
)
_TRANSIENT = re.compile(r"Failed to (download|install|query|retrieve|resolve|load plugin)|Error accessing remote")
# In the detail: the summary is that of a network failure.
_LOCKED_VERSION = re.compile(r"locked provider \S+ \S+ does not match configured version constraint[^;]*")
_PROVIDER_DIED = re.compile(r"Plugin did not respond|Plugin error|Request cancelled")
# The last is how the engine gives up after a second interrupt, which somebody else may have sent.
_STATE_NOT_SAVED = re.compile(
    r"Failed to (save|persist|serialize|write) .*state|Error saving state|^operation canceled"
)


def is_retryable(errors: Sequence[Diagnostic], *, applying: bool) -> bool:
    """Not if the configuration is at fault: then a diagnostic points into the code, and at no resource.

    Nor if a provider died during an apply: what it was creating may exist without a record, and would be made twice.
    """
    for error in errors:
        if applying and _PROVIDER_DIED.match(error.summary):
            return False
        points_at_code = error.place and not error.address and not applying and not _TRANSIENT.match(error.summary)
        if points_at_code or _CONFIGURATION.match(error.summary) or _LOCKED_VERSION.search(str(error)):
            return False
    return True


def lost_state(errors: Sequence[Diagnostic]) -> bool:
    return any(_STATE_NOT_SAVED.search(error.summary) for error in errors)


def reason_for(errors: Sequence[Diagnostic], redact: Callable[[str], str]) -> str:
    causes = [error for error in errors if not _PREAMBLE.search(error.summary)] or errors
    # Many resources often fail for one cause.
    texts = list(dict.fromkeys(redact(_describe(error)) for error in causes))
    more = f" (and {len(texts) - _MOST_ERRORS} more)" if len(texts) > _MOST_ERRORS else ""
    return "; ".join(map(shorten, texts[:_MOST_ERRORS])) + more


def _describe(error: Diagnostic) -> str:
    """Where the engine advises a flag of its own, name ours."""
    if match := _LOCKED_VERSION.search(str(error)):
        return f"The {match[0]}. Run again with --upgrade, which lets init change the lock file."
    return str(error)


def shorten(text: str, most: int = _LONGEST_ERROR) -> str:
    """A provisioner's error begins with its command and ends with its output: keep both ends."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} ... {text[-half:]}"
