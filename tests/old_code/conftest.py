import itertools
import json
import os
import shutil

import pytest

from planwave.options import Options, Overrides
from planwave.prepare import load, prepare
from planwave.prepare.on_failure import roll_back_if_due
from planwave.record.rollouts import Journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from tests.recovery.conftest import simulator  # noqa: F401 (a fixture)
from tests.support.repositories import commit_all, git

IGNORED = "*.tfstate*\n.terraform/\n.terragrunt-cache/\n"
_numbers = itertools.count(1)


def module(value, extra=""):
    return (
        f'resource "terraform_data" "main" {{ input = {json.dumps(value)} }}\n'
        f'output "value" {{ value = terraform_data.main.input }}\n{extra}\n'
    )


def value_in(state):
    return json.loads(state.read_text())["outputs"]["value"]["value"]


class Repository:
    """A fleet in a subfolder of a real repository, and rollouts of it in this process."""

    def __init__(self, top, subfolder="infra"):
        self.top, self.root = top, top / subfolder

    def write(self, files):
        for name, content in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            else:
                path.write_text(content if isinstance(content, str) else json.dumps(content))

    def commit(self, files):
        self.write(({} if self.root.exists() else {"../.gitignore": IGNORED}) | files)
        return commit_all(self.top)

    def value(self, folder):
        return value_in(self.root / folder / "terraform.tfstate")

    def as_git_sees_it(self):
        asked = (["status", "--porcelain=v2", "--branch"], ["for-each-ref"], ["worktree", "list"], ["ls-files", "-s"])
        return [git(self.top, *each) for each in asked]

    def checkouts(self):
        return list(self.root.glob(".planwave/checkouts/*"))

    def load(self, operation="apply", *, overrides=None, within=None, **flags):
        approval = {"auto_approve": True} if operation in ("apply", "destroy") else {}
        options = Options(**{"fleet": self.root, "operation": operation, "retries": 0} | approval | flags)
        return load(options, Overrides(**overrides or {}), within=within)

    async def run(self, operation="apply", *, resumed=None, hooks=None, **flags):
        loaded = self.load(operation, **flags)
        self.journal = Journal(loaded.config.home, resumed or f"20260102-1{next(_numbers):05}-abcdef")
        hooks = hooks or Hooks()

        async def roll_back(loaded, journal):
            async with prepare(loaded) as ready:
                return await roll_out(ready.spec, ready.backends, journal, hooks)

        async with prepare(loaded, self.journal) as ready:
            self.report = await roll_out(ready.spec, ready.backends, self.journal, hooks)
            await roll_back_if_due(ready, self.journal, self.report, hooks, roll_back)
        self.rows = {row.name: row for row in self.report.workspaces}
        return {name: str(row.outcome) for name, row in self.rows.items()}

    async def roll_back(self, rollout_id="last", **flags):
        return await self.run(rollback_of=rollout_id, **flags)


@pytest.fixture
def repository(tmp_path, tofu, monkeypatch):
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")
    return Repository(tmp_path / "repository")
