"""The settings that a rollout changes, for summaries and prompts. Text here is not yet escaped."""

import json
from collections.abc import Iterable

from planwave.grouping import grouped
from planwave.model.report import Row
from planwave.model.setting_changes import SettingChange, SettingKind, SettingResult
from planwave.plan.spelling import abridged, visible
from planwave.vocabulary import SENSITIVE

_WIDEST_VALUE = 250
# In the order in which they are listed.
_ENDINGS = {
    SettingResult.UNSETTLED: " (NOT SETTLED: the workspace may have either value)",
    SettingResult.CHANGED_ELSEWHERE: " (not kept: somebody else changed it meanwhile)",
    SettingResult.NOT_KEPT: " (not kept)",
    SettingResult.PENDING: "",
    SettingResult.KEPT: " (kept)",
    SettingResult.PREVIEWED: " (preview)",
    SettingResult.ALREADY_SET: " (already set)",
}


def setting_changes(rows: Iterable[Row], *, with_values: bool = True) -> dict[str, list[str]]:
    """Each change in words, with the workspaces that have it: trouble first, then the rarest."""
    names = grouped((change, row.name) for row in rows for change in row.settings)
    described: dict[str, list[str]] = {}
    for change in sorted(names, key=lambda each: (list(_ENDINGS).index(each.result), len(names[each]))):
        described.setdefault(_describe(change, with_values), []).extend(names[change])
    return described


def _describe(change: SettingChange, with_values: bool) -> str:
    is_version = change.kind is SettingKind.TERRAFORM_VERSION
    if not (with_values or is_version):
        return change.label + _ENDINGS[change.result]
    old, new = _shown(change.old, change.old_is_hcl or is_version), _shown(change.new, change.new_is_hcl or is_version)
    old, new = abridged(old, [new], _WIDEST_VALUE), abridged(new, [old], _WIDEST_VALUE)
    return f"{change.label}: {f'{old} -> {new}' if change.differs else new}{_ENDINGS[change.result]}"


def _shown(value: str | None, is_bare: bool) -> str:
    if value is None:
        return "(not set)"
    return value if is_bare or value == SENSITIVE else visible(json.dumps(value, ensure_ascii=False))
