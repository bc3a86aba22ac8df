"""Writes a commit's files into a private folder. The repository's working tree, index and refs are only read."""

import os
import shutil
import subprocess
from pathlib import Path

from planwave.errors import BadInput
from planwave.system.ancestry import is_shallow
from planwave.system.git import run_git

_TIMEOUT = 600.0
FETCH_HISTORY = (
    "Fetch the history with `git fetch --unshallow`, or clone with `fetch-depth: 0` in GitHub Actions "
    "and `GIT_DEPTH: 0` in GitLab."
)
_WHOLE_AND_ALONE = (
    *("core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false"),
    *("core.fsmonitor=false", f"core.hooksPath={os.devnull}"),
)
_SUBMODULE, _LINK = "160000", "120000"


def find_commit(top: Path, ref: str) -> str | None:
    """The whole hash. Raises `BadInput` if git fails, as do the other functions."""
    named = f"{ref}^{{commit}}".replace("\0", "?")
    return ask_git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", named, may_say_no=True).strip() or None


def how_to_get_a_commit(top: Path, otherwise: str = "Correct the name, or `git fetch` it.") -> str:
    return f"This is a shallow clone. {FETCH_HISTORY}" if is_shallow(top) else otherwise


def check_out(top: Path, commit: str, copy: Path) -> None:
    """With its submodules. `copy` becomes a repository of its own, as Terragrunt and scripts may ask git."""
    _check_out(git_dir_of(top), top, commit, copy)


def git_dir_of(top: Path) -> Path:
    return Path(ask_git(top, "rev-parse", "--absolute-git-dir").removesuffix("\n"))


def write_files(git_dir: Path, commit: str, copy: Path, index: Path, env: dict[str, str] | None = None) -> None:
    """Through the repository's own filters, which have their keys and caches there.

    `git archive` would leave out `export-ignore` files, and `git worktree` leaves traces in the repository.
    """
    copy.mkdir(parents=True, exist_ok=True)
    settings = [word for each in _WHOLE_AND_ALONE for word in ("-c", each)]
    places = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(copy), "GIT_INDEX_FILE": str(index)}
    ask_git(copy, *settings, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit, env=places | (env or {}))


def _check_out(git_dir: Path, top: Path, commit: str, copy: Path) -> None:
    own = copy / ".git"
    copy.mkdir(parents=True, exist_ok=True)
    ask_git(copy, "init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    common = git_dir / _in(git_dir, "rev-parse", "--git-common-dir").removesuffix("\n")
    (own / "objects" / "info" / "alternates").write_bytes(bytes(common / "objects") + b"\n")
    (own / "HEAD").write_text(f"{commit}\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", own)
    if origin := _in(git_dir, "config", "remote.origin.url", may_say_no=True).removesuffix("\n"):
        ask_git(copy, "config", "--", "remote.origin.url", origin)  # a state's key may be named after it
    write_files(git_dir, commit, copy, own / "index")
    for line in filter(None, ask_git(copy, "ls-files", "--stage", "-z").split("\0")):
        about, _, name = line.partition("\t")
        mode, target, _ = about.split()
        if mode == _SUBMODULE:
            _check_out_submodule(git_dir, top, copy, name, target)
        elif mode == _LINK and (link := copy / name).is_symlink() and link.readlink().is_relative_to(top):
            meant = copy / link.readlink().relative_to(top)
            link.unlink()
            link.symlink_to(meant)


def _check_out_submodule(git_dir: Path, top: Path, copy: Path, path: str, commit: str) -> None:
    there = top / path
    listed = ask_git(copy, "config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$", may_say_no=True)
    keys = [key for key, _, value in (each.partition("\n") for each in listed.split("\0")) if value == path]
    # One that has been removed or moved since is still in the repository's `modules`.
    kept = [git_dir / "modules" / key.removeprefix("submodule.").removesuffix(".path") for key in keys]
    in_use = [git_dir_of(there)] if (there / ".git").exists() else []
    for source in filter(Path.is_dir, (*in_use, *kept)):
        if _in(source, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}", may_say_no=True):
            _check_out(source, there, commit, copy / path)
            return
    if not there.is_dir() or any(there.iterdir()):  # else the working tree does without it too
        raise BadInput(
            f"This clone lacks commit {commit[:12]} of the submodule {path}. Run `git submodule update --init "
            f"--recursive`, and `git fetch origin {commit}` in {there}."
        )


def _in(git_dir: Path, *arguments: str, may_say_no: bool = False) -> str:
    """A submodule's own setting may name a working tree that is gone."""
    return ask_git(git_dir, *arguments, may_say_no=may_say_no, env={"GIT_DIR": ".", "GIT_WORK_TREE": "."})


def ask_git(top: Path, *arguments: str, may_say_no: bool = False, env: dict[str, str] | None = None) -> str:
    try:
        done = run_git(top, *arguments, timeout=_TIMEOUT, env=env)
    except OSError as error:
        raise BadInput(f"This needs git, which could not be run: {error.strerror}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise BadInput(f"git did not answer within {_TIMEOUT:.0f} seconds in {top}.") from None
    if done.returncode and not (may_say_no and done.returncode == 1):
        raise BadInput(f"git failed in {top}: {done.stderr.decode(errors='replace').strip()}")
    return "" if done.returncode else os.fsdecode(done.stdout)
