"""What must pass before a wave may start, and what a refusal or a failure holds back."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from planwave.rollout.waves import Waves
from planwave.vocabulary import Outcome

EndedWave = tuple[int, Sequence[str]]  # its number and its workspaces


def would_spread(identities: Set[str], files: Set[str], *, scope: Set[str], canary_files: Set[str]) -> bool:
    """Whether applying these workspaces could carry on a change: it was meant for one, or one shares its code."""
    return not (identities.isdisjoint(scope) and files.isdisjoint(canary_files))


def checks_due(
    waves: Waves,
    ended: Sequence[EndedWave],
    *,
    starting: int,
    is_leading: bool,
    owed: Mapping[str, int],
    passed: Collection[int] = (),
    may_be_a_fix: bool = True,
) -> dict[int, list[str]]:
    """By wave, the workspaces to check before wave `starting` begins.

    `ended` are this rollout's waves since its last gate; on `resume`, all but the last of them had passed unless they
    are owed. `owed` has the canaries, of any rollout, whose check has not passed, each with the wave that it had.
    `passed` are the waves that this process has checked. `may_be_a_fix` is false if the selected ones are healthy.
    """
    due = {wave: list(names) for wave, names in ended if wave == ended[-1][0] or any(name in owed for name in names)}
    selected = set(waves.order)
    # Nothing spreads if only the canaries themselves are applied, so a fix can always reach them.
    if may_be_a_fix and (is_leading or selected <= owed.keys()):
        return dict(sorted(due.items()))
    if not may_be_a_fix:
        owed = {name: owed[name] for name in owed_before(waves, owed)}
    last = max(waves.whole_fleet.values(), default=0)
    present = {waves.whole_fleet.get(name) for name in selected}
    for name, wave in waves.whole_fleet.items():
        if wave < starting and wave not in present and wave not in passed:
            due.setdefault(wave, []).append(name)
    for name, wave_then in owed.items():
        wave = waves.whole_fleet.get(name, wave_then)
        is_due = not waves.whole_fleet or wave < starting or starting == last
        if is_due and not any(name in names for names in due.values()):
            due.setdefault(wave, []).append(name)
    return dict(sorted(due.items()))


def owed_before(waves: Waves, owed: Mapping[str, int]) -> list[str]:
    """If only workspaces that owe a check are selected, the others that owe one in an earlier wave than theirs."""
    if not waves.order or any(name not in owed for name in waves.order):
        return []
    wave_of = {name: waves.whole_fleet.get(name, wave) for name, wave in owed.items()}
    first = min(wave_of[name] for name in waves.order)
    return [name for name, wave in wave_of.items() if wave < first]


def nothing_was_approved(outcomes: Mapping[str, Outcome], declined: Set[str], wave: Iterable[str]) -> bool:
    names = list(wave)
    return not declined.isdisjoint(names) and all(outcomes.get(name) is not Outcome.APPLIED for name in names)


def nothing_has_succeeded(outcomes: Mapping[str, Outcome], failed: Set[str], wave: Iterable[str]) -> bool:
    """A failure budget forgives some failures, but a change that has worked nowhere has had no canary."""
    return not failed.isdisjoint(wave) and not any(outcome.is_success for outcome in outcomes.values())


def untried_files(files: Mapping[str, Set[str]], outcomes: Mapping[str, Outcome], stopped: Set[str]) -> dict[str, str]:
    """The files of declined or failed workspaces that no workspace has run, each with one of those that has it."""
    untried = {file: name for name in sorted(stopped) for file in files.get(name, ())}
    for name, outcome in outcomes.items() if untried else ():
        for file in files.get(name, ()) if outcome.is_success else ():
            untried.pop(file, None)
    return untried
