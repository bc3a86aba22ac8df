"""Whether the engine, run by hand, would use another state than planwave, with no word from the fleet file."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planwave.plan.states import StateContents
from planwave.specs.module import StateLocation
from planwave.states.address import address_keys
from planwave.states.backends import ADDRESS_VARIABLES
from planwave.states.names import without_nulls, without_secrets
from planwave.workspace import TofuSpec


def is_workspace_unsettled(by_hand: str | None, own: str | None, in_same_folder: Collection[str | None]) -> bool:
    """Any `workspace` key settles it, and so does another entry for the workspace that is in use by hand."""
    return own is None and by_hand not in (None, "default") and by_hand not in in_same_folder


def differing_settings(
    by_hand: StateLocation, ours: StateLocation, spec: TofuSpec, env: Mapping[str, str]
) -> dict[str, Any]:
    """Of two locations in one kind of backend: the values by hand that lead elsewhere. None stands for unset."""
    inherited = [_comparable("", value, spec) for name, value in env.items() if name in ADDRESS_VARIABLES]
    differing = {}
    for key, default in address_keys(ours.backend, spec.named_workspace).items():
        theirs, own = (without_nulls(location.config.get(key)) for location in (by_hand, ours))
        kind = "file" if ours.backend == "local" else key
        one, other = (_comparable(kind, default if value is None else value, spec) for value in (theirs, own))
        if key not in ours.computed and one != other and not (own is None and one in inherited):
            differing[key] = theirs
    return differing


def are_settings_settled(
    differing: Collection[str], own: Collection[str], of_matching_entries: Sequence[Collection[str]]
) -> bool:
    """The entry's `backend_config` names them all, or that of another entry which leads where the hand did."""
    return any(set(differing) <= set(given) for given in (own, *of_matching_entries))


@dataclass(frozen=True)
class InitEvidence:
    """What is known of a hand `init` whose backend is not the one that planwave would use."""

    theirs: StateContents
    ours: StateContents
    block_was_edited: bool  # the block itself says otherwise, and the module is newer than that init
    applied_there: bool = False  # planwave's last apply used that state, so the move is judged at the plan
    applied_here_since: bool = False
    allow_new_state: bool = False


def is_init_outdated(evidence: InitEvidence) -> bool:
    """Whether the folder's record merely lags behind a move that loses nothing, or that is accounted for."""
    theirs, ours = evidence.theirs, evidence.ours
    is_copy = ours.lineage is not None and ours.lineage == theirs.lineage and ours.serial >= theirs.serial
    if is_copy:
        return True
    is_accounted_for = evidence.applied_there or evidence.applied_here_since or evidence.allow_new_state
    return evidence.block_was_edited and (theirs.resources == 0 or is_accounted_for)


def _comparable(key: str, value: Any, spec: TofuSpec) -> Any:
    if value is None or isinstance(value, Mapping | list):
        return without_secrets(value)
    text = str(value)
    if key == "file":
        return os.path.realpath(spec.path / text.replace("\0", ""))
    # A query is never shown, but it may well choose the state.
    query = text.rpartition("@")[2].partition("?")[2].split("&") if "://" in text and key != "conn_str" else []
    chosen = sorted(pair for pair in query if pair and not _is_credential(pair.partition("=")[0]))
    return without_secrets(text).removesuffix("?...").strip("/"), chosen


def _is_credential(name: str) -> bool:
    return any(word in name.lower() for word in ("token", "secret", "password", "sig", "auth", "api", "access"))
