"""How commits are related, as far as a clone and its remote can tell. Where git cannot say, the answer is no."""

import os
from pathlib import Path

from planwave.system.git import git_says

_TIMEOUT, _REMOTE_TIMEOUT = 60.0, 20.0
_ONLY_OBJECTS = ("--refmap=", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
_NEVER_ASK = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
}


def is_ancestor(top: Path, older: str, newer: str) -> bool:
    return _git(top, "merge-base", "--is-ancestor", "--end-of-options", older, newer) is not None


def is_shallow(top: Path) -> bool:
    return _git(top, "rev-parse", "--is-shallow-repository") == "true"


def committed_at(top: Path, commit: str) -> int | None:
    """In seconds since 1970; None if the clone lacks the commit."""
    found = _git(top, "rev-list", "--timestamp", "--max-count=1", "--end-of-options", commit, "--")
    return int(found.split()[0]) if found else None


def ancestors(top: Path, commit: str, most: int) -> list[str]:
    """A shallow clone hides even the parents from `rev-list`, though the commit itself names them."""
    header = (_git(top, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    parents = [line.removeprefix("parent ") for line in header.splitlines() if line.startswith("parent ")]
    earlier = (_git(top, "rev-list", "--skip=1", f"--max-count={most}", commit, "--") or "").split()
    return list(dict.fromkeys([*parents, *earlier]))


def deepen(top: Path) -> None:
    """Fetches the history that a shallow clone lacks."""
    _git(top, "fetch", "--quiet", "--unshallow", *_ONLY_OBJECTS, "--", "origin", "HEAD")


def upstream_tip(top: Path) -> str | None:
    """Of the branch that HEAD's follows, or else of origin's of that name. GitLab only names the branch of a job."""
    branch = _git(top, "symbolic-ref", "--quiet", "HEAD")
    fields = "--format=%(upstream:remotename) %(upstream:remoteref) %(upstream)"
    upstream = ((branch and _git(top, "for-each-ref", fields, branch)) or "").split()
    if len(upstream) == 3:
        return _tip(top, *upstream)
    name = branch.removeprefix("refs/heads/") if branch else os.environ.get("CI_COMMIT_BRANCH")
    return _tip(top, "origin", f"refs/heads/{name}", f"refs/remotes/origin/{name}") if name else None


def default_tip(top: Path) -> str | None:
    """Of the default branch of `origin`."""
    return _tip(top, "origin", "HEAD", "refs/remotes/origin/HEAD")


def changed_since(top: Path, commit: str, tip: str) -> set[str]:
    """The absolute paths that `tip` changes since the two parted, unless `commit` has all its changes, rebased."""
    if not _git(top, "rev-list", "--max-count=1", "--cherry-pick", "--right-only", f"{commit}...{tip}", "--"):
        return set()
    names = _git(top, "diff", "--name-only", "-z", "--no-renames", "--no-relative", f"{commit}...{tip}", "--") or ""
    return {f"{top}/{name}" for name in names.split("\0") if name}


def _tip(top: Path, remote: str, ref: str, last_fetched: str) -> str | None:
    """Asks the remote, since an old job's clone believes that it is current. It fetches objects, and moves no ref."""
    if remote == "origin" and not _git(top, "config", "remote.origin.url"):
        return None
    listed = (_git(top, "ls-remote", "--", remote, ref, timeout=_REMOTE_TIMEOUT) or "").splitlines()
    tip = next((line.split()[0] for line in listed if line.endswith(f"\t{ref}")), None)
    if tip and committed_at(top, tip) is None:
        _git(top, "fetch", "--quiet", *_ONLY_OBJECTS, "--", remote, ref)
    is_here = tip and committed_at(top, tip) is not None
    return tip if is_here else _git(top, "rev-parse", "--verify", "--quiet", last_fetched)


def _git(top: Path, *arguments: str, timeout: float = _TIMEOUT) -> str | None:
    said = git_says(top, *arguments, timeout=timeout, env=_NEVER_ASK)
    return said and said.strip()
