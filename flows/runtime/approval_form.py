"""The form of the approval dialog in Prefect's UI: what it offers, and what a reply means."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from flows.runtime.approval_text import shortened, shown_diff
from planwave.fleet_diff.shapes import ShapeGroup, group_by_shape, may_delete
from planwave.ui import Answer, Question
from planwave.wording.durations import format_duration
from planwave.wording.text import count, one_line

_CHANGE_COLUMNS, _NAME_COLUMNS = 90, 50
_STANDING = "Only with the values of the plans that you approve now. Any other is asked about."


class ContradictoryReply(ValueError):
    """The reply contradicts itself. Holding the plans would throw them away, so the person is asked again."""


class DialogReply(BaseModel):
    question: str
    approve: Literal["none", "selected", "all", "except", "usual"] | None = (
        None  # None if it was forced out of its pause
    )
    shapes: list[str] | None = None
    workspaces: list[str] | None = None
    standing: list[str] | None = None


def schema_for(question: Question, key: str) -> dict[str, Any]:
    groups = group_by_shape(question.rows)
    plans = count(len(question.rows), "plan")
    is_adopted = any(row.waiting_run for row in question.rows)
    fate = "left waiting" if is_adopted else "discarded"
    decisions = {
        "none": f"Nothing: leave {plans} waiting" if is_adopted else f"Nothing: discard {plans}",
        "selected": "Only what I select below",
        "all": f"Everything: apply {plans}",
        "except": "Everything except what I select below",
    }
    if 0 < len(odd := shown_diff(question).odd_names) < len(question.rows):
        decisions["usual"] = f"The usual ones: leave out {count(len(odd), 'outlier')}"
    standing = [group for group in groups if group.can_approve_in_advance and not question.no_diffs]
    expiry = format_duration(round(question.timeout))
    fields = {
        # It is required and has no default, so the server refuses a bare click on Resume.
        "approve": {
            "title": "Approve",
            "description": f"What you do not approve is {fate}. You have {expiry}.",
            **_one_of(decisions),
        },
        "shapes": _any_of("Selected shapes: plans with the same change", _shape_labels(groups)),
        "workspaces": _any_of("Selected workspaces", _workspace_labels(question)),
        "standing": _any_of("Shapes to approve for the rest of the rollout", _shape_labels(standing), _STANDING),
        # The server hands a reply to whichever pause is current, even one from a dialog that was opened earlier.
        "question": {
            "title": "Question (leave it as it is)",
            "default": key,
            **_one_of({key: f"About the {plans} above"}),
        },
    }
    offered = {name: field | {"position": place} for place, (name, field) in enumerate(fields.items()) if field}
    return {"title": "Approval", "type": "object", "properties": offered, "required": ["approve", "question"]}


def _one_of(labels: Mapping[str, str]) -> dict[str, Any]:
    """The UI shows the labels. Scripts send, and the server checks, the values."""
    return {"type": "string", "enum": list(labels), "x-enum-varnames": list(labels.values())}


def _any_of(title: str, labels: Mapping[str, str], description: str = "") -> dict[str, Any]:
    return {"title": title, "description": description, "type": "array", "items": _one_of(labels)} if labels else {}


def _shape_labels(groups: Sequence[ShapeGroup]) -> dict[str, str]:
    def label(group: ShapeGroup) -> str:
        plans = shortened(group.names[0], _NAME_COLUMNS) if len(group.rows) == 1 else count(len(group.rows), "plan")
        return f"{plans}: {shortened(group.describe(2), _CHANGE_COLUMNS)} (shape {group.shape})"

    return {group.shape: label(group) for group in groups}


def _workspace_labels(question: Question) -> dict[str, str]:
    marks = {
        "may delete": {row.name for row in question.rows if may_delete(row)},
        "outlier": shown_diff(question).odd_names,
        "refused before": set(question.refused),
        "preview": set(question.previews),
    }
    return {
        row.name: one_line(row.name) + "".join(f" ({mark})" for mark, names in marks.items() if row.name in names)
        for row in question.rows
    }


def answer_from(reply: DialogReply, question: Question, key: str) -> Answer:
    names, shapes, standing = (frozenset(chosen or ()) for chosen in (reply.workspaces, reply.shapes, reply.standing))
    if reply.question != key:
        raise ContradictoryReply("that answer was for other plans.")
    if reply.approve is None:
        raise ContradictoryReply("the run was resumed without an answer.")
    if reply.approve == "none" and (names or shapes or standing):
        raise ContradictoryReply("you selected some plans, but chose to approve nothing.")
    if reply.approve == "all" and (names or shapes):
        raise ContradictoryReply("you selected some plans, but chose to approve everything.")
    if reply.approve == "usual" and (names or shapes):
        raise ContradictoryReply("you selected some plans, but chose to approve the usual ones.")
    everything = frozenset(row.name for row in question.rows)
    usual = everything - shown_diff(question).odd_names
    selected = frozenset(row.name for row in question.rows if row.name in names or row.shape in shapes)
    if reply.approve == "except" and not selected:
        raise ContradictoryReply("you chose to make exceptions, but selected none.")
    groups = [frozenset(group.names) for group in group_by_shape(question.rows) if group.shape in standing]
    if reply.approve == "selected":
        # A standing shape stands for its usual plans, unless some of its plans were picked.
        approved = selected.union(*(group & usual - set(question.refused) for group in groups if not group & selected))
    else:
        approved = {"none": frozenset[str](), "usual": usual}.get(reply.approve, everything - selected)
    if any(not group & approved for group in groups):
        raise ContradictoryReply("you approved a shape for the rest of the rollout, but none of its plans.")
    if reply.approve == "selected" and not approved:
        raise ContradictoryReply("you chose to approve a selection, but selected nothing.")
    return Answer(approved, standing)
