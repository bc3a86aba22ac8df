"""What can be said of uploads before anything starts."""

from collections.abc import Iterable

from planwave.hcp.upload.bundles import Bundles
from planwave.wording.text import by_cause
from planwave.workspace import HcpSpec, Workspace

ONLY_PLANS = "it is connected to version control, so uploaded code can be planned there but not applied."


def upload_errors(workspaces: Iterable[Workspace]) -> list[str]:
    """For `validate`, which packs nothing."""
    bundles = Bundles()
    return by_cause({each.name: bundles.problems_with(each, pack=False) for each in workspaces})


def upload_warnings(workspaces: Iterable[Workspace]) -> list[str]:
    on_vcs = (each for each in workspaces if isinstance(each.spec, HcpSpec) and each.spec.repository)
    return by_cause({each.name: [ONLY_PLANS] for each in on_vcs})
