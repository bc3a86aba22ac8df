"""Paths in a private checkout, which is `HOME/checkouts/NAME/at-COMMIT/` followed by the repository's whole path.

So a path alone says which commit it is of, and what it stands for in the working tree.
"""

import re
from pathlib import Path

FOLDER = "checkouts"
_ROOT = re.compile(rf"/.*/{FOLDER}/(?P<name>[0-9a-f]{{8}})/at-(?P<commit>[0-9a-f]{{40,64}})(?=/|$)", re.DOTALL)


def in_working_tree(path: Path | str) -> Path:
    """Any other path stays as it is."""
    return Path(str(path)[found.end() :] or "/") if (found := _ROOT.match(str(path))) else Path(path)


def commit_of(path: Path | str | None) -> str | None:
    """None outside a checkout."""
    return found["commit"] if (found := _ROOT.match(str(path))) else None


def checkout_name_of(path: Path | str | None) -> str | None:
    """It is the same for all commits of one rollout."""
    return found["name"] if (found := _ROOT.match(str(path))) else None


def in_checkout_of(other: Path | None, path: Path) -> Path:
    """The working tree's path in the checkout that holds `other`, if any does."""
    return Path(found[0] + str(path)) if (found := _ROOT.match(str(other))) else path
