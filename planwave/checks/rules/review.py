"""What a report that is given to `--approve-from` approves."""

from collections.abc import Collection, Iterable, Mapping

from planwave.model.binding import CODE, LINEAGE, PORTABLE_DIGEST, STATE, UPLOADED_CODE, VARIABLES_OF_PREVIEW
from planwave.model.report import Row
from planwave.options import Options
from planwave.vocabulary import Outcome


def offers_a_plan(seen: Row) -> bool:
    """A row of `plan`, or one of an `apply` that lacked nothing but an approval."""
    return seen.outcome is Outcome.PLANNED or (seen.outcome is Outcome.HELD and seen.awaits_review)


def offers_a_preview(seen: Row) -> bool:
    return seen.outcome is Outcome.DEFERRED and seen.preview is not None


def has_reviewed(seen: Row) -> bool:
    """Also a row without a plan to approve has shown its settings and its uploaded code."""
    return offers_a_plan(seen) or seen.outcome in (Outcome.NO_CHANGES, Outcome.APPLIED)


def differs_from_review(row: Row, seen: Row) -> str | None:
    if not offers_a_plan(seen):
        return f"it has changes now, but was {seen.outcome or 'unfinished'} in the reviewed report; plan again"
    if seen.waiting_run:
        # A run's plan never changes, so its id binds it even where its values cannot be read.
        is_same = row.run_id == seen.waiting_run.run_id
        return None if is_same else "another run waits now than the reviewed one; review again"
    if row.digest is None or seen.digest is None:
        return "the plan's values could not be read, so it cannot be matched with the reviewed one"
    portable = (row.binding or {}).get(PORTABLE_DIGEST)
    is_same = row.digest == seen.digest or (
        portable is not None and portable == (seen.binding or {}).get(PORTABLE_DIGEST)
    )
    in_plan = None if is_same else "the plan differs from the reviewed one; plan and review again"
    return binding_differs(row, seen, in_plan, ignored=(PORTABLE_DIGEST, VARIABLES_OF_PREVIEW))


def binding_differs(row: Row, seen: Row, in_plan: str | None, *, ignored: Collection[str]) -> str | None:
    """The most telling difference. `in_plan` is that between the plans themselves."""
    now, then = row.binding or {}, seen.binding
    if then is None or (CODE in now and CODE not in then):
        return "the reviewed report is from an earlier release, which did not bind all the code; plan and review again"
    changed = sorted(key for key in now.keys() | then.keys() if now.get(key) != then.get(key))
    if STATE in changed:
        return f"the plan was reviewed for the state {seen.state}, not for {row.state}; plan and review again"
    if in_plan:
        return in_plan
    if LINEAGE in changed:
        return "the plan was reviewed for another state at the same address; plan and review again"
    if kinds := [key for key in changed if key not in ignored and (key != CODE or UPLOADED_CODE not in changed)]:
        return f"its {' and '.join(kinds)} changed after the review, which no plan shows; plan and review again"
    return None


def unreviewed_among(names: Iterable[str], reviewed: Mapping[str, Row] | None, options: Options) -> dict[str, bool]:
    """Those that nothing can approve, each with whether its followers' review counted on its being applied."""
    found = {}
    for name in names if reviewed is not None else ():
        seen = reviewed.get(name) if reviewed else None
        if seen and seen.outcome is Outcome.NO_CHANGES and any(each.differs for each in seen.settings):
            continue
        if seen is None or seen.outcome in (Outcome.NO_CHANGES, Outcome.APPLIED):
            found[name] = False
        elif not (offers_a_plan(seen) or (seen.outcome is Outcome.DEFERRED and (seen.preview or options.auto_approve))):
            found[name] = True
    return found
