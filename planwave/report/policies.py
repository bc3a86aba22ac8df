"""What policies printed, for summaries and prompts. A denial is a row's reason, and is shown as one."""

from collections.abc import Iterable

from planwave.report.model import Row

PolicyNotes = dict[str, dict[str, list[str]]]

WARNED = "Warnings of policies"
PASSED = "Output of policies that passed"  # which may still warn, as conftest does
_TITLES = {"warned": WARNED, "passed": PASSED}


def policy_notes(rows: Iterable[Row]) -> PolicyNotes:
    """Under each title, each "policy: its words" with the workspaces that it is about, the rarest first."""
    notes: PolicyNotes = {title: {} for title in _TITLES.values()}
    for row in rows:
        for each in row.policies:
            if each.message and each.result in _TITLES:
                notes[_TITLES[each.result]].setdefault(f"{each.name}: {each.message}", []).append(row.name)
    return {
        title: dict(sorted(names.items(), key=lambda item: len(item[1]))) for title, names in notes.items() if names
    }
