"""Why a person is asked about a plan although they have answered before."""

from planwave.grouping import grouped
from planwave.report.facts.sections import Form, Note, Notes
from planwave.ui import Question
from planwave.vocabulary import Outcome


def earlier_answers(question: Question) -> tuple[Notes, Notes]:
    refused = [Note("left out earlier in this rollout", question.refused)] if question.refused else []
    differing = grouped((text, name) for name, texts in question.not_covered.items() for text in texts)
    not_covered = [Note(text, names) for text, names in differing.items()]
    return (
        Notes("Refused before", refused, "refusal", Form.REMARK, Outcome.HELD),
        Notes("Not covered by your standing approval", not_covered, "value", Form.REMARK, Outcome.HELD),
    )
