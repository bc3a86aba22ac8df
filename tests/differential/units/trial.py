"""Runs a tree with plain `terragrunt run --all` in one copy and through planwave in another, and judges the result."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from unittest import mock

from tests.differential.states import comparable, differences, read_states
from tests.differential.through_planwave import roll_out
from tests.differential.trial import Finding, Verdict
from tests.differential.units.cases import make_case
from tests.differential.units.tree import LIVE, MOCK, NAMES, REPOSITORY, tag_of
from tests.planwave.tofu.state_server import state_server
from tests.support.repositories import commit_all, git
from tests.support.units import by_hand, terragrunt_binary


@dataclass(frozen=True)
class ByHand:
    states: dict[str, str]
    error: str = ""

    @property
    def went_wrong(self):
        return bool(self.error or _mocks_in(self.states))


def try_seed(seed, scratch, command=None):
    """Leaves the copies in `by-hand` and `planwave`. Each runs at the same path, and on the same server."""
    folder, start = scratch / "planwave", scratch / "start"
    folder.mkdir(parents=True)
    with state_server() as server:
        case = make_case(seed, folder, f"http://127.0.0.1:{server.server_port}")
        shell = {"PATH": _path_with(case.engine)} | case.settled_shell
        if case.prior:
            _write(case.prior, folder, is_edited=False)
            if error := _run_all("apply", folder, shell | case.by_hand):
                return Finding(Verdict.INVALID, error)
        _write(case.files, folder, is_edited=True)
        shutil.copytree(folder, start)
        served, before = dict(server.states), read_states(folder, server)
        error = _run_all(case.operation, folder, shell | case.by_hand | case.shell)
        expected = ByHand(comparable(read_states(folder, server), before), error)
        if _mocks_in(comparable(before, before)) or (expected.went_wrong and not case.may_lack_output):
            return Finding(Verdict.INVALID, error or "Terragrunt applied a mock")
        folder.rename(scratch / "by-hand")
        start.rename(folder)
        server.states = served
        if case.fleet:
            # The units show their order by files that one rewrites and the next reads, which the pin must be told.
            always = {"rollout": {"retries": 0}, "defaults": {"generates": ["*.seen"]}}
            (folder / "planwave.yaml").write_text(json.dumps(case.fleet | always))
        ending = roll_out(folder if case.fleet else folder / LIVE, case.operation, shell | case.shell, command=command)
        found = comparable(read_states(folder, server), before)
    return judge(ending, comparable(before, before), expected, found, case.may_refuse)


def judge(ending, before, expected, found, may_refuse):
    """`may_refuse` has, by cause, a word that the refusal must have."""
    if mocks := _mocks_in(found):
        return Finding(Verdict.DIFFERENT, "\n".join(["a mock was applied", *mocks]))
    if ending.how == "succeeded":
        wrong = [f"Terragrunt fails: {expected.error}"] * bool(expected.error) + differences(expected.states, found)
        return Finding(Verdict.DIFFERENT if wrong else Verdict.EQUAL, "\n".join(wrong))
    # Stopping one unit does not stop the others, which may then have done just what they do by hand.
    stopped = re.findall(r"(\w+) (?:held|failed|unknown): ", ending.reason) or NAMES
    for name in NAMES:
        changes = differences(_of(name, before), _of(name, found))
        if changes and (name in stopped or _of(name, found) != _of(name, expected.states)):
            return Finding(Verdict.DIFFERENT, "\n".join([f"stopped after a change: {ending.reason}", *changes]))
    for cause, word in may_refuse.items():
        if word in ending.reason:
            return Finding(Verdict.REFUSED, ending.reason, cause)
    if expected.went_wrong and "output" in ending.reason:
        return Finding(Verdict.REFUSED, ending.reason, "a missing output")
    return Finding(Verdict.FAILED if ending.how == "failed" else Verdict.NEEDLESSLY_REFUSED, ending.reason)


def _mocks_in(states):
    return [key for key, item in states.items() if MOCK in item]


def _of(name, states):
    return {key: item for key, item in states.items() if name in key}


def _path_with(engine):
    """Terragrunt prefers any `tofu` to `terraform`, and its package brings a `terraform` of its own."""
    others = [each for each in os.get_exec_path() if not shutil.which("tofu", path=each)]
    return os.pathsep.join([str(engine.binary.parent), str(terragrunt_binary().parent), *others])


def _run_all(operation, folder, shell):
    """What went wrong, if anything did."""
    with mock.patch.dict(os.environ, shell, TG_NO_AUTO_PROVIDER_CACHE_DIR="true"):
        done = by_hand(folder / LIVE, "--all", "--", operation)
    return f"exit {done.returncode}: {done.stderr[-1500:]}" if done.returncode else ""


def _write(files, folder, *, is_edited):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    if (repository := folder / REPOSITORY).exists():
        commit_all(repository)
        for tag in {tag_of(False), tag_of(is_edited)} - set(git(repository, "tag").split()):
            git(repository, "tag", tag)
