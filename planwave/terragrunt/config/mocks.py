"""Whether Terragrunt gives a unit a mock in place of a dependency's output. No I/O."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planwave.terragrunt.config.references import Keys

Values = Mapping[str, Any]


@dataclass(frozen=True)
class MockSettings:
    """Of one `dependency` block. None is for what is not known."""

    name: str
    folder: Path | None
    mocks: Values | None = field(default=None, repr=False)
    is_enabled: bool | None = True
    skips_outputs: bool | None = False
    merge_strategy: str = "no_merge"
    commands: Collection[str] = ()  # those that may get the mocks; all, if there are none


def mock_in_use(
    block: MockSettings, real: Values | None, reads: Collection[Keys], command: str, upstream: str
) -> str | None:
    """Says which, and why. `real` is what the dependency's state holds; None if Terragrunt did not look."""
    # The mocks of a disabled dependency stand in for nothing: they are Terragrunt's way to give a default.
    if block.is_enabled is False or (block.is_enabled is None and real is None and block.skips_outputs is False):
        return None
    if block.commands and command not in block.commands:
        return None
    if block.skips_outputs or real is None:
        real, why = {}, f"the dependency {block.name!r} has skip_outputs"
    elif not real:
        why = f"{upstream} has no outputs yet"
    elif block.merge_strategy == "no_merge":
        return None
    else:
        why = f"{upstream} has no such output yet"
    used = set()
    for keys in reads:
        mocks = _with_anything_at(keys) if block.mocks is None else block.mocks
        for filled in _lacking(mocks, real, is_deep=block.merge_strategy != "shallow"):
            if all(one == other for one, other in zip(keys, filled, strict=False)):
                used.add(".".join(filled))
    return _sentence(upstream, used, why)


def missing_outputs(names: Collection[str] | None, real: Values, upstream: str, error: str) -> str | None:
    """Which of the outputs that are read the dependency lacks, if that is why Terragrunt failed with this error."""
    if not real and "no outputs" in error:
        return _sentence(upstream, names or ["*"], f"{upstream} has no outputs yet")
    lacking = [name for name in names or () if name not in real and f'"{name}"' in error]
    return _sentence(upstream, lacking, f"{upstream} has no such output yet")


def _with_anything_at(keys: Keys) -> Values:
    return {keys[0]: _with_anything_at(keys[1:])} if keys else {"*": None}


def _lacking(mocks: Values, real: Values, *, is_deep: bool) -> Iterator[Keys]:
    for name, mock in mocks.items():
        if name not in real:
            yield (name,)
        elif is_deep and isinstance(mock, dict) and isinstance(real[name], dict):
            yield from ((name, *inner) for inner in _lacking(mock, real[name], is_deep=True))


def _sentence(upstream: str, names: Collection[str], why: str) -> str | None:
    return f"{', '.join(f'{upstream}.{name}' for name in sorted(names))} ({why})" if names else None
