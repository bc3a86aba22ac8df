"""Holds a change to a workspace's settings that the review does not cover. Even a plan without changes needs it to."""

from collections.abc import Sequence

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.review import has_reviewed
from planwave.model.report import Row
from planwave.model.setting_changes import SettingChange, SettingResult
from planwave.vocabulary import Outcome


async def before_plan(facts: Facts) -> Hold | None:
    if facts.reviewed is None or facts.run is None or _was_deferred(facts) or facts.is_confirmed:
        return None
    objection = _unreviewed(facts.settings, facts.seen)
    return Hold(objection) if objection else None


async def after_plan(facts: Facts) -> Hold | None:
    """A plan without changes gets no approval, so this is the last word on its settings."""
    if facts.has_changes or not facts.options.operation.applies or facts.options.auto_approve:
        return None
    if _was_deferred(facts) and facts.changes_settings:
        return Hold(
            "its settings were deferred in the reviewed report; review them now and pass this rollout's "
            "report to --approve-from, or add --auto-approve for deferred rows",
            awaits_review=True,
        )
    return None


def _was_deferred(facts: Facts) -> bool:
    return facts.seen is not None and facts.seen.outcome is Outcome.DEFERRED


def _unreviewed(now: Sequence[SettingChange], seen: Row | None) -> str | None:
    then = {(each.kind, each.name): each for each in seen.settings} if seen and has_reviewed(seen) else {}
    if seen and seen.outcome is Outcome.FAILED and any(each.differs for each in now):
        return "it failed in the reviewed report; plan and review again"
    for change in now:
        reviewed = then.pop((change.kind, change.name), None)
        if reviewed is None and change.differs:
            return f"the reviewed report does not change its {change.label}; plan and review again"
        if reviewed and reviewed.new != change.new:
            return f"the review was for another new value of its {change.label}; plan and review again"
        if reviewed and change.differs and reviewed.old != change.old:
            return f"its {change.label} has changed since the review; plan and review again"
    if missing := [each.label for each in then.values() if each.differs and each.result is not SettingResult.KEPT]:
        return f"the reviewed plan changes its {' and '.join(missing)}; pass the same --set flags as to `plan`"
    return None
