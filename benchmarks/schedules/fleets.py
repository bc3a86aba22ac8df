"""The repository: three root modules that share one module, and a checkout of each of its commits."""

import json
import os
import shutil
import subprocess
from pathlib import Path

NAMES = ("a", "b", "c")
VERSIONS = (1, 2, 3, 2, 4)  # of the shared module, by commit: the fourth is a revert
# None stands for waves by size.
LAYOUTS: dict[str, tuple[str, ...] | None] = {
    "one-two": ("a", "bc"),
    "two-one": ("ab", "c"),
    "three": ("a", "b", "c"),
    "by-size": None,
}
# Its address only names the state.
_ROOT = 'terraform {{\n  backend "http" {{ address = "http://127.0.0.1/{}" }}\n}}\nmodule "m" {{ source = "../m" }}\n'
_SHARED = 'resource "terraform_data" "main" {{ input = {} }}\n'


def version_in(checkout: Path) -> int:
    return int((checkout / "m" / "main.tf").read_text().split()[-2])


class Repository:
    """Built once, so that a schedule clones and pulls by copying."""

    def __init__(self, folder: Path, layout: str) -> None:
        self.layout, self.commits = layout, list[str]()
        self._folder, work = folder, folder / "work"
        for name in (*NAMES, "m"):
            (work / name).mkdir(parents=True)
            (work / name / "main.tf").write_text(_ROOT.format(name))
        waves = [{"select": list(wave)} for wave in LAYOUTS[layout] or ()] or [1, "100%"]
        fleet = {"rollout": {"waves": waves, "check": ["true"]}, "workspaces": [{"path": name} for name in NAMES]}
        (work / "planwave.yaml").write_text(json.dumps(fleet))
        self._git("init", "--template=", "--initial-branch=main")
        self._git("remote", "add", "origin", "../../infra")
        for number, version in enumerate(VERSIONS):
            (work / "m" / "main.tf").write_text(_SHARED.format(version))
            self._git("add", ".")
            self._git("commit", "-m", f"Version {version}", at=1_700_000_000 + number)
            self._git("update-ref", "refs/remotes/origin/main", "HEAD")
            self._git("branch", "--set-upstream-to=origin/main")
            self._git("repack", "-adn")
            self.commits.append(self._git("rev-parse", "HEAD"))
            shutil.copytree(work, folder / str(number), ignore=shutil.ignore_patterns("logs", "info"))

    def push(self, team: Path, commit: int) -> None:
        (team / "draft").symlink_to(self._folder / str(commit))
        (team / "draft").replace(team / "infra")

    def check_out(self, checkout: Path, commit: int) -> None:
        shutil.rmtree(checkout / ".git", ignore_errors=True)
        shutil.copytree(self._folder / str(commit), checkout, copy_function=shutil.copyfile, dirs_exist_ok=True)

    def _git(self, *arguments: str, at: int = 0) -> str:
        argv = ["git", "-c", "user.name=Ana", "-c", "user.email=ana@example.com", *arguments]
        env = os.environ | {"GIT_COMMITTER_DATE": f"@{at} +0000"}
        done = subprocess.run(argv, cwd=self._folder / "work", env=env, check=True, capture_output=True, text=True)
        return done.stdout.strip()
