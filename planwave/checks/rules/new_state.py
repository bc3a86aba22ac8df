"""Whether a workspace has lost sight of its resources, so that a plan would create them again or find nothing."""

from dataclasses import dataclass, replace

from planwave.plan import Action, Plan
from planwave.plan.states import StateContents
from planwave.record.documents import LastState, hide_lineage
from planwave.states.names import local_file_of
from planwave.vocabulary import Operation

_NEEDS_A_RESOURCE = (Action.UPDATE, Action.DELETE, Action.REPLACE, Action.FORGET, Action.MOVE)


@dataclass(frozen=True)
class FormerState:
    last: LastState
    contents: StateContents  # as it is today, which only a local file tells
    is_left_in_folder: bool = False  # from before the module had a backend block


@dataclass(frozen=True)
class StateFacts:
    """The state that a workspace points at, and those that it used before."""

    identity: str
    name: str
    contents: StateContents
    formers: tuple[FormerState, ...]
    open_error: str | None = None  # perhaps because of the first former one, which is left in the folder


def has_lost_resources(former: FormerState, identity: str, now: StateContents) -> bool:
    """`identity` and `now` describe the state that the workspace points at."""
    last, has_moved = former.last, former.last.identity != identity
    if now.resources != 0:
        return False
    if has_moved and former.contents.resources:
        return True
    if last.has_resources is False or _was_emptied(last, now, is_same_place=not has_moved):
        return False
    if has_moved and former.contents.resources == 0 and _was_emptied(last, former.contents, is_same_place=True):
        return False
    # Where the records do not say what the state held, only its absence counts.
    may_have_left_some = has_moved and former.contents.resources is None
    return bool(last.has_resources) or (now.serial == 0 and (last.serial > 0 or may_have_left_some))


def is_outdated_copy(former: FormerState, identity: str, now: StateContents) -> bool:
    """Whether the workspace has moved to a local file that cannot know of its last apply."""
    last = former.last
    if last.identity == identity or not local_file_of(identity):
        return False
    if now.lineage is not None and hide_lineage(now.lineage) == last.lineage:
        return now.serial < max(last.serial, former.contents.serial)
    # A migration to a remote backend may start a new lineage, and then only the file's age tells.
    if local_file_of(last.identity) or not (last.has_resources and now.resources):
        return False
    return bool(last.written_at and now.modified_at and now.modified_at < last.written_at.timestamp())


def without_imports(in_saved_plan: StateContents, plan: Plan) -> StateContents:
    """A saved plan may list what it imports in its copy of the state, although no state was ever written."""
    if in_saved_plan.serial == 0 and plan.counts.imports and in_saved_plan.resources == plan.counts.imports:
        return replace(in_saved_plan, resources=0)
    return in_saved_plan


def shows_resources(plan: Plan) -> bool:
    return any(change.action in _NEEDS_A_RESOURCE and not change.is_output for change in (*plan.changes, *plan.drift))


def has_resources_after(plan: Plan, before: int | None, *, destroys_all: bool) -> bool | None:
    """Once the plan is applied. None if that cannot be told."""
    if destroys_all:
        return False
    counts = plan.counts
    gained = (counts.add or 0) + (counts.imports or 0) - (counts.destroy or 0) - (counts.forget or 0)
    if before is not None:
        return before + gained > 0
    return True if counts.add or counts.change or gained > 0 else None


def could_hide_an_empty_state(plan: Plan, operation: Operation) -> bool:
    """An apply that creates nothing has found every resource that its module declares."""
    creates = any(change.action is Action.CREATE and not change.is_output for change in plan.changes)
    return not shows_resources(plan) and (creates or operation in (Operation.DESTROY, Operation.DRIFT))


def _was_emptied(last: LastState, contents: StateContents, *, is_same_place: bool) -> bool:
    """It is still the same state, so somebody destroyed or removed its resources on purpose."""
    if last.lineage and contents.lineage:
        return last.lineage == hide_lineage(contents.lineage) and contents.serial >= last.serial
    return is_same_place and contents.serial > 1  # some backends write an empty state on first use
