"""Which commit is the older one, in real clones."""

import itertools

import pytest

from planwave.checks.rules.commits import Commits
from planwave.fleet_file.home import Home
from planwave.model.sources import Sources
from planwave.record.migration import open_record
from tests.support.repositories import commit_all, git


class Repository:
    def __init__(self, folder, monkeypatch):
        self.origin, self._record = folder / "origin", open_record(Home(folder / "home"), to_write=True)
        self._monkeypatch, self._numbers = monkeypatch, itertools.count()
        self.origin.mkdir()
        self.first = self.commit()

    def commit(self, folder=None, name="main.tf", *, later=False):
        """Unless `later`, all are made within one second."""
        self._monkeypatch.setenv("GIT_COMMITTER_DATE", f"{1_700_000_000 + later} +0000")
        ((folder or self.origin) / name).write_text(f"# {next(self._numbers)}\n")
        return commit_all(folder or self.origin)

    def clone(self, *options):
        folder = self.origin.with_name(f"clone-{next(self._numbers)}")
        git(self.origin, "clone", *options, f"file://{self.origin}", folder)
        return folder

    def applied(self, folder):
        Commits(self._record, folder).note(folder, commit := git(folder, "rev-parse", "HEAD"))
        return commit

    def is_older(self, folder, applied):
        return Commits(self._record, folder).is_older(folder, git(folder, "rev-parse", "HEAD"), applied)

    def newer_upstream(self, folder):
        sources = Sources({str(folder / "main.tf"): ""})
        return Commits(self._record, folder).newer_upstream(folder, git(folder, "rev-parse", "HEAD"), sources)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.delenv("CI_COMMIT_BRANCH", raising=False)
    return Repository(tmp_path, monkeypatch)


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_a_clone_that_lacks_the_applied_commit_is_older_and_a_later_one_is_not(repository, options):
    old = repository.clone(*options)
    repository.commit()
    applied = repository.applied(repository.clone(*options))
    repository.commit()
    assert repository.is_older(old, applied)
    assert not repository.is_older(repository.clone(*options), applied)


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_a_squash_merge_is_not_older_and_nor_is_a_revert_of_it(repository, options):
    branch, before = repository.clone(), repository.clone(*options)
    repository.commit(branch, later=True)
    applied = repository.applied(branch)
    (repository.origin / "main.tf").write_text((branch / "main.tf").read_text())
    repository.commit(name="notes", later=True)
    assert repository.is_older(before, applied)
    assert not repository.is_older(repository.clone(*options), applied)
    git(repository.origin, "revert", "--no-edit", "HEAD")
    assert not repository.is_older(repository.clone(*options), applied)


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_a_new_commit_on_a_stale_branch_is_older(repository, options):
    repository.commit()
    applied = repository.applied(repository.origin)
    for branch, start in {"stale": repository.first, "fresh": applied}.items():
        git(repository.origin, "checkout", "-b", branch, start)
        repository.commit(name="other", later=True)
    git(repository.origin, "checkout", "main")
    assert repository.is_older(repository.clone("--branch=stale", *options), applied)
    assert not repository.is_older(repository.clone("--branch=fresh", *options), applied)


@pytest.mark.parametrize("branch", ["main", "unknown-to-origin"])
def test_a_branch_that_follows_nothing_can_be_behind(repository, branch):
    clone = repository.clone("--depth=1")
    git(clone, "branch", "--unset-upstream")
    git(clone, "branch", "--move", branch)
    tip = repository.commit()
    assert repository.newer_upstream(clone) == tip


def test_a_detached_job_of_an_environments_branch_is_not_behind_the_default_one(repository, monkeypatch):
    git(repository.origin, "branch", "production")
    git(clone := repository.clone("--depth=1"), "checkout", "--detach")
    tip = repository.commit()
    monkeypatch.setenv("CI_COMMIT_BRANCH", "production")
    assert repository.newer_upstream(clone) is None
    git(repository.origin, "branch", "--force", "production")
    assert repository.newer_upstream(clone) == tip


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["full", "shallow"])
@pytest.mark.parametrize("is_detached", [False, True])
def test_a_clone_is_behind_only_by_commits_that_change_the_workspace(repository, options, is_detached):
    clone = repository.clone(*options)
    if is_detached:
        git(clone, "checkout", "--detach")
    repository.commit(name="README.md")
    assert repository.newer_upstream(clone) is None
    tip = repository.commit()
    assert repository.newer_upstream(clone) == tip
    assert git(clone, "rev-parse", "origin/main") == repository.first


def test_a_remote_that_is_gone_holds_nothing(repository):
    clone = repository.clone()
    repository.origin.rename(repository.origin.with_name("gone"))
    assert repository.newer_upstream(clone) is None


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["full", "shallow"])
@pytest.mark.parametrize("is_reverted", [False, True])
def test_the_upstream_restores_what_was_applied_only_by_a_revert(repository, tmp_path, options, is_reverted):
    repository.commit()
    late = repository.clone(*options)
    git(repository.origin, "revert", "--no-edit", "HEAD") if is_reverted else repository.commit()
    tip, commits = repository.newer_upstream(late), Commits(open_record(Home(tmp_path / "home")), late)
    assert commits.is_restored_by(late, repository.first, tip, Sources({str(late / "main.tf"): ""})) == is_reverted
