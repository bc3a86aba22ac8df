"""A working tree beside its merge base with a git ref, for `--since`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from planwave.errors import BadInput
from planwave.system.ancestry import is_shallow
from planwave.system.checkout import FETCH_HISTORY, ask_git, find_commit, git_dir_of, how_to_get_a_commit, write_files
from planwave.system.git import top_of


@dataclass(frozen=True)
class MergeBase:
    top: Path  # of the working tree
    commit: str

    @classmethod
    def find(cls, folder: Path, ref: str) -> Self:
        """Raises `BadInput`, as do the methods."""
        if (top := top_of(folder)) is None:
            raise BadInput(f"--since needs a git repository, and {folder} is not in one. Use --changed there.")
        if (theirs := find_commit(top, ref)) is None:
            raise BadInput(f"--since: git knows no commit {ref!r} in {top}. {how_to_get_a_commit(top)}")
        if not (commit := ask_git(top, "merge-base", theirs, "HEAD", may_say_no=True)):
            why = (
                f"in this shallow clone. {FETCH_HISTORY}"
                if is_shallow(top)
                else "at all. Name the branch that it left."
            )
            raise BadInput(f"--since: HEAD and {ref!r} have no commit in common {why}")
        return cls(top, commit.strip())

    def changed_paths(self) -> set[Path]:
        """Edited, added, deleted and untracked ones, unless git ignores them. A renamed file has both of its names."""
        options = ("--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=none")
        names = ask_git(self.top, "diff", *options, self.commit, "--")
        names += ask_git(self.top, "ls-files", "-z", "--others", "--exclude-standard")
        return {self.top / name for name in names.split("\0") if name}

    def copy_into(self, scratch: Path) -> Path:
        """The commit's files, without touching the repository."""
        copy = scratch / "tree" / self.top.name
        write_files(git_dir_of(self.top), self.commit, copy, scratch / "index", {"GIT_LFS_SKIP_SMUDGE": "1"})
        ask_git(copy, "init", "--quiet", "--template=")  # for Terragrunt's get_repo_root()
        return copy
