"""What a workspace runs can be compared from any clone, and confirms no guess at what git does not hold."""

import hashlib
import subprocess

import pytest

from planwave.model.sources import Sources
from planwave.modules.code import ENTRY, CodeReader, Comparison
from planwave.modules.fingerprint import hash_file
from planwave.workspace import TofuSpec, Workspace


def git(folder, *words):
    subprocess.run(["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b", *words], check=True)


class Machine:
    def __init__(self, top, monkeypatch):
        self.top, self.vars, self._monkeypatch = top, {"size": 1}, monkeypatch

    def _look(self):
        self._monkeypatch.setenv("XDG_STATE_HOME", f"{self.top}-user")
        files = {str(file): hash_file(file) for name in ("app", "lib") for file in (self.top / name).iterdir()}
        read = frozenset(path for path in files if path.endswith((".tf", ".tfvars")))
        workspace = Workspace("app", "tofu", "s3:app", TofuSpec(self.top / "app"), vars=self.vars)
        return workspace, Sources(files, read=read)

    def code(self):
        return CodeReader(self.top / "planwave.yaml").code_of(*self._look())

    def compare(self, code):
        return CodeReader(self.top / "planwave.yaml").compare(code, *self._look())


@pytest.fixture
def machines(tmp_path, monkeypatch):
    monkeypatch.delenv("PLANWAVE_HASH_KEY", raising=False)
    first, second = tmp_path / "first", tmp_path / "deeper" / "second"
    for name in ("planwave.yaml", "app/main.tf", "app/prod.tfvars", "app/run.sh", "lib/main.tf"):
        (first / name).parent.mkdir(parents=True, exist_ok=True)
        (first / name).write_text(f"# {name}")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"], ["clone", "-q", ".", str(second)]):
        git(first, *words)
    return Machine(first, monkeypatch), Machine(second, monkeypatch)


def test_a_fresh_clone_has_the_same_code_whatever_lies_around(machines):
    laptop, job = machines
    (laptop.top / "app/notes.txt").write_text("mine")
    assert laptop.code() == job.code()
    assert job.compare(laptop.code()).is_same
    assert laptop.compare(job.code()).is_same


def test_each_difference_is_named(machines):
    laptop, job = machines
    (job.top / "lib/main.tf").write_text("edited")
    (job.top / "app/new.tf").write_text("new")
    (job.top / "app/run.sh").unlink()
    job.vars = {"size": 2}
    assert job.compare(laptop.code()) == Comparison(("../lib/main.tf", ENTRY, "new.tf", "run.sh"))


@pytest.mark.parametrize("name", ["secret.auto.tfvars", "prod.tfvars"])
def test_what_no_commit_holds_can_be_compared_only_with_the_key(machines, name):
    laptop, job = machines
    git(laptop.top, "update-index", "--skip-worktree", "app/prod.tfvars")
    for machine in machines:
        (machine.top / "app" / name).write_text('password = "hunter2"')
    code = laptop.code()
    assert hashlib.sha256(b'password = "hunter2"').hexdigest()[:8] not in str(code)
    assert laptop.compare(code).is_same
    assert job.compare(code) == Comparison(unknown=(name,))
    (laptop.top / "app" / name).write_text('password = "another"')
    assert laptop.compare(code) == Comparison(differing=(name,))


def test_the_values_of_a_fleet_file_that_no_commit_holds_are_keyed(machines):
    laptop, job = machines
    (laptop.top / "planwave.yaml").write_text("with a password")
    assert job.compare(laptop.code()) == Comparison(unknown=(ENTRY,))
