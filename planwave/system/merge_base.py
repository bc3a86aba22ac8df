"""A working tree beside its merge base with a git ref, for `--since`."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from planwave.errors import BadInput
from planwave.system.git import run_git, top_of

_TIMEOUT = 600.0
_FETCH_HISTORY = (
    "Fetch the history with `git fetch --unshallow`, or clone with `fetch-depth: 0` in GitHub Actions "
    "and `GIT_DEPTH: 0` in GitLab."
)


@dataclass(frozen=True)
class MergeBase:
    top: Path  # of the working tree
    commit: str

    @classmethod
    def find(cls, folder: Path, ref: str) -> Self:
        """Raises `BadInput`, as do the methods."""
        if (top := top_of(folder)) is None:
            raise BadInput(f"--since needs a git repository, and {folder} is not in one. Use --changed there.")
        is_shallow = _git(top, "rev-parse", "--is-shallow-repository") == b"true\n"
        named = f"{ref}^{{commit}}".replace("\0", "?")
        if not (theirs := _git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", named, may_say_no=True)):
            fix = f"This is a shallow clone. {_FETCH_HISTORY}" if is_shallow else "Correct the name, or `git fetch` it."
            raise BadInput(f"--since: git knows no commit {ref!r} in {top}. {fix}")
        if not (commit := _git(top, "merge-base", theirs.decode().strip(), "HEAD", may_say_no=True)):
            why = f"in this shallow clone. {_FETCH_HISTORY}" if is_shallow else "at all. Name the branch that it left."
            raise BadInput(f"--since: HEAD and {ref!r} have no commit in common {why}")
        return cls(top, commit.decode().strip())

    def changed_paths(self) -> set[Path]:
        """Edited, added, deleted and untracked ones, unless git ignores them. A renamed file has both of its names."""
        options = ("--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=none")
        names = _git(self.top, "diff", *options, self.commit, "--")
        names += _git(self.top, "ls-files", "-z", "--others", "--exclude-standard")
        return {self.top / os.fsdecode(name) for name in names.split(b"\0") if name}

    def copy_into(self, scratch: Path) -> Path:
        """The commit's files, without touching the repository. `git archive` would leave out `export-ignore` ones."""
        copy, env = scratch / "tree" / self.top.name, {"GIT_INDEX_FILE": str(scratch / "index")}
        copy.mkdir(parents=True)
        whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        _git(self.top, *whole, "read-tree", self.commit, env=env)
        _git(self.top, *whole, "checkout-index", "--all", f"--prefix={copy}/", env=env | {"GIT_LFS_SKIP_SMUDGE": "1"})
        _git(copy, "init", "--quiet", "--template=")  # for Terragrunt's get_repo_root()
        return copy


def _git(top: Path, *arguments: str, may_say_no: bool = False, env: dict[str, str] | None = None) -> bytes:
    try:
        done = run_git(top, *arguments, timeout=_TIMEOUT, env=env)
    except OSError as error:
        raise BadInput(f"--since needs git, which could not be run: {error.strerror}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise BadInput(f"--since: git did not answer within {_TIMEOUT:.0f} seconds in {top}.") from None
    if done.returncode and not (may_say_no and done.returncode == 1):
        raise BadInput(f"--since: git failed in {top}: {done.stderr.decode(errors='replace').strip()}")
    return b"" if done.returncode else done.stdout
