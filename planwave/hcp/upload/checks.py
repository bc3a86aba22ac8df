"""What can be said of uploads before anything starts."""

from collections.abc import Callable, Iterable
from functools import partial

from planwave.grouping import grouped
from planwave.hcp.upload.bundles import Bundles
from planwave.wording.text import some
from planwave.workspace import HcpSpec, Workspace

ONLY_PLANS = "it is connected to version control, so uploaded code can be planned there but not applied."


def by_cause(workspaces: Iterable[Workspace], causes: Callable[[Workspace], Iterable[str]]) -> list[str]:
    """One line for each cause, with the workspaces that it concerns."""
    names = grouped((cause, workspace.name) for workspace in workspaces for cause in causes(workspace))
    return [f"{some(each)}: {cause}" for cause, each in names.items()]


def upload_errors(workspaces: Iterable[Workspace]) -> list[str]:
    """For `validate`, which packs nothing."""
    return by_cause(workspaces, partial(Bundles().problems_with, pack=False))


def upload_warnings(workspaces: Iterable[Workspace]) -> list[str]:
    on_vcs = (each for each in workspaces if isinstance(each.spec, HcpSpec) and each.spec.repository)
    return by_cause(on_vcs, lambda _: [ONLY_PLANS])
