"""What git says of a working tree. Where there is no git, or it refuses, there is no answer."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planwave.system.files import real_path

_TIMEOUT = 60.0


@dataclass(frozen=True)
class WorkingTree:
    """Paths are absolute."""

    commit: str
    is_modified: bool  # a tracked file differs from the commit
    tracked: frozenset[str]
    untracked: frozenset[str]  # and not ignored


def top_of(folder: Path) -> Path | None:
    """The innermost repository that holds the folder."""
    real = real_path(folder)
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), None)


def working_tree(top: Path) -> WorkingTree | None:
    """None also before the first commit."""
    status = git_lists(top, "status", "--porcelain=v2", "--branch", "--no-renames", "--untracked-files=all") or []
    commit = next((line.split()[2] for line in status if line.startswith("# branch.oid ")), "(initial)")
    if commit == "(initial)" or (tracked := git_lists(top, "ls-files", "--recurse-submodules")) is None:
        return None
    return WorkingTree(
        commit=commit,
        is_modified=any(line[0] in "12u" for line in status),
        tracked=frozenset(f"{top}/{name}" for name in tracked),
        untracked=frozenset(f"{top}/{line[2:]}" for line in status if line[0] == "?"),
    )


def tracked_among(paths: Iterable[str]) -> set[str]:
    found = set()
    for top, names in _by_repository(paths).items():
        found |= {names[name] for name in git_lists(top, "ls-files") or () if name in names}
    return found


def ignored_among(paths: Iterable[str]) -> set[str]:
    """They need not exist. A tracked file is never ignored."""
    found = set()
    for top, names in _by_repository(paths).items():
        given = b"".join(os.fsencode(name) + b"\0" for name in names)
        found |= {names[name] for name in git_lists(top, "check-ignore", "--stdin", given=given) or () if name in names}
    return found


def _by_repository(paths: Iterable[str]) -> dict[Path, dict[str, str]]:
    """Each path by its name in its repository."""
    found: dict[Path, dict[str, str]] = {}
    for path in paths:
        if top := top_of(folder := real_path(Path(path).parent)):
            found.setdefault(top, {})[str((folder / Path(path).name).relative_to(top))] = path
    return found


def run_git(
    top: Path, *arguments: str, timeout: float, env: dict[str, str] | None = None, given: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    # In a git hook, these would point at the hook's repository.
    dropped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    argv = ["git", "--no-optional-locks", "-C", str(top), *arguments]
    return subprocess.run(
        argv, input=given, capture_output=True, env=inherited | (env or {}), timeout=timeout, check=False
    )


def git_says(
    top: Path, *arguments: str, timeout: float = _TIMEOUT, env: dict[str, str] | None = None, given: bytes = b""
) -> str | None:
    """None if git fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = run_git(top, *arguments, timeout=timeout, env=env, given=given)
        return None if done.returncode else os.fsdecode(done.stdout)
    return None


def git_lists(top: Path, command: str, *arguments: str, given: bytes = b"") -> list[str] | None:
    said = git_says(top, command, "-z", *arguments, given=given)
    return None if said is None else [name for name in said.split("\0") if name]
