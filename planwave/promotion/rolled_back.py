"""Which commits hold code that was rolled back.

That is a matter of whole commits, since a later wave may have its own copy of what was undone in an earlier one.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from planwave.promotion.members import Member
from planwave.record.rollbacks import rolled_back
from planwave.system.checkout import ask_git

Lines = Counter[tuple[str, str]]  # by file and text, how many more there are than before


@dataclass
class Undone:
    """What one rollout did to the workspaces that have been rolled back."""

    rollout_id: str
    commit: str
    files: dict[str, set[str]] = field(default_factory=dict)  # by the commit before, the paths that it changed
    shipped_since: set[str] = field(default_factory=set)  # the commits that those workspaces have run afterwards


def undone_among(members: Iterable[Member], path_of: Callable[[str, str], str]) -> list[Undone]:
    """`path_of` is given a workspace and a name from its `Code`."""
    found: dict[str, Undone] = {}
    for member in members:
        applies = list(member.applies)
        for bad in rolled_back(applies):
            earlier = (each for each in reversed(applies[: applies.index(bad)]) if each.rollout_id != bad.rollout_id)
            before = next((each for each in earlier if each.is_settled), None)
            if bad.rollback_of or not (bad.commit and before and before.commit):
                continue
            undone = found.setdefault(bad.rollout_id, Undone(bad.rollout_id, bad.commit))
            names = {name for name, _ in (bad.code or {}).items() ^ (before.code or {}).items()}
            undone.files.setdefault(before.commit, set()).update(path_of(member.name, name) for name in names)
            last = max(place for place, each in enumerate(applies) if each.rollback_of == bad.rollout_id)
            undone.shipped_since |= {each.commit for each in applies[last + 1 :] if each.commit and each.is_settled}
    return list(found.values())


def rollback_in(
    undone: Sequence[Undone],
    ages: Mapping[str, int],
    lines: Callable[[str, str, Collection[str]], Lines],
    commit: str,
) -> str | None:
    """It holds the code until some commit takes back one of the lines that were changed."""
    age = ages.get(commit, len(ages))
    for each in undone:
        bad_age = ages.get(each.commit, len(ages))
        is_lifted = any(age <= ages.get(later, -1) <= bad_age for later in each.shipped_since)
        if is_lifted or all(age >= ages.get(before, len(ages) + 1) for before in each.files):
            continue
        changes = [
            (lines(before, each.commit, paths), lines(each.commit, commit, paths))
            for before, paths in each.files.items()
            if paths and age < bad_age
        ]
        # A commit on the way to it may have brought the fault, and so counts too.
        if (age >= bad_age and each.commit in ages) or commit == each.commit or _is_intact(changes):
            return f"{each.commit[:8]}, which was rolled back (rollout {each.rollout_id})"
    return None


def _is_intact(changes: Sequence[tuple[Lines, Lines]]) -> bool:
    """Where lines were only moved, any later change of those files counts as taking that back."""
    is_taken_back = any(
        any(number * later[line] < 0 for line, number in bad.items()) if any(bad.values()) else bool(later)
        for bad, later in changes
    )
    return any(bad for bad, _ in changes) and not is_taken_back


def changed_lines(top: Path, older: str, newer: str, paths: Collection[str]) -> Lines:
    plain = ("--unified=0", "--text", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv")
    inside = sorted(path for path in paths if not path.startswith(os.pardir + os.sep))
    diff = inside and ask_git(top, "--literal-pathspecs", "diff-tree", "-p", *plain, older, newer, "--", *inside)
    lines, file, is_body = Lines(), "", False
    for line in (diff or "").split("\n"):
        if line.startswith(("diff --git ", "@@")):
            file, is_body = (file, True) if line[0] == "@" else (line, False)
        elif is_body and line.startswith(("+", "-")):
            # Realigning a line changes nothing, and a lone bracket may belong to any block.
            text = "".join(line[1:].split())
            lines[file, text] += (1 if line[0] == "+" else -1) * any(map(str.isalnum, text))
    return lines
