"""Runs a case by hand in one copy and through planwave in another, and judges the result."""

import shutil
from dataclasses import dataclass, replace
from enum import StrEnum

from tests.differential.by_hand import EngineFailed, take_by_hand
from tests.differential.cases import CAUSES, UPSTREAM, make_case
from tests.differential.states import comparable, differences, read_states
from tests.differential.through_planwave import lines_to_write, take_through_planwave
from tests.planwave.tofu.state_server import state_server


class Verdict(StrEnum):
    EQUAL = "equal"
    REFUSED = "refused"
    DIFFERENT = "different"
    NEEDLESSLY_REFUSED = "needlessly refused"
    FAILED = "failed"
    INVALID = "invalid case"  # the plain engine did not do what the generator expects


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    detail: str = ""
    cause: str = ""  # of a refusal

    @property
    def passes(self):
        return self.verdict in (Verdict.EQUAL, Verdict.REFUSED)


def try_seed(seed, scratch, command=None):
    """Leaves the copies in `by-hand` and `planwave`. Each runs at the same path, and on the same server."""
    folder, start = scratch / "planwave", scratch / "start"
    folder.mkdir(parents=True)
    with state_server() as server:
        case = make_case(seed, f"http://127.0.0.1:{server.server_port}")
        try:
            if case.prior:
                _write(case.prior, folder)
                take_by_hand(case, case.prior, case.prior_place, folder, case.habits)
            shutil.copytree(folder, start)
            served = dict(server.states)
            expected = [_states_by_hand(case, step, folder, server) for step in case.steps]
        except EngineFailed as error:
            return Finding(Verdict.INVALID, str(error))
        folder.rename(scratch / "by-hand")
        start.rename(folder)
        server.states = served
        for number, step in enumerate(case.steps):
            _write(step, folder)
            before = read_states(folder, server)
            ending = take_through_planwave(case, number, folder, command)
            found = comparable(read_states(folder, server), before)
            may_refuse = bool(case.cause) and step is case.steps[-1] and CAUSES[case.cause] in ending.reason
            finding = judge(ending, comparable(before, before), expected[number], found, may_refuse=may_refuse)
            if finding.verdict is not Verdict.EQUAL:
                break
        if finding.verdict is not Verdict.REFUSED:
            return finding
        # The shell differs from the upstream's entry too, and another workspace may be a move that is held in its turn.
        needs_more = "TF_WORKSPACE" in case.shell or (case.shell and case.given["inputs"])
        if needs_more or not (added := lines_to_write(ending.reason)):
            return replace(finding, cause=case.cause)
        ending = take_through_planwave(case, number, folder, command, added)
        found = comparable(read_states(folder, server), before)
        again = judge(ending, comparable(before, before), expected[number], found, may_refuse=False)
        if again.verdict is not Verdict.EQUAL:
            return replace(again, detail=f"with {added}, as the refusal advised: {again.detail}")
        return replace(finding, cause=f"{case.cause}; equal with the line that it gave")


def judge(ending, before, expected, found, *, may_refuse):
    """`expected` is None where the plain engine refuses."""
    if ending.how == "succeeded":
        if expected is None:
            return Finding(Verdict.DIFFERENT, "\n".join(["the engine refuses this", *differences(before, found)]))
        wrong = differences(expected, found)
        return Finding(Verdict.DIFFERENT if wrong else Verdict.EQUAL, "\n".join(wrong))
    if ending.how == "failed":
        return Finding(Verdict.FAILED, ending.reason)
    # Holding one workspace does not hold its upstream, which may then have done just what it does by hand.
    if expected is not None and _of_upstream(found) == _of_upstream(expected):
        before, found = _without_upstream(before), _without_upstream(found)
    if changes := differences(before, found):
        return Finding(Verdict.DIFFERENT, "\n".join([f"refused after a change: {ending.reason}", *changes]))
    return Finding(Verdict.REFUSED if may_refuse else Verdict.NEEDLESSLY_REFUSED, ending.reason)


def _of_upstream(states):
    return {key: item for key, item in states.items() if key.startswith(f"{UPSTREAM}/")}


def _without_upstream(states):
    return dict(states.items() - _of_upstream(states).items())


def _states_by_hand(case, step, folder, server):
    _write(step, folder)
    before = read_states(folder, server)
    try:
        take_by_hand(case, step, case.place, folder, case.shell_for(step))
    except EngineFailed as error:
        if step.engine_refuses and "Backend configuration changed" in str(error):
            return None
        raise
    return comparable(read_states(folder, server), before)


def _write(step, folder):
    for name, text in step.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
