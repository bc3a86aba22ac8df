"""What a question says besides its plans: why it is asked again, and which plans are previews."""

from planwave.grouping import grouped
from planwave.report.facts.sections import Form, Note, Notes
from planwave.ui import Question
from planwave.vocabulary import Outcome


def question_sections(question: Question) -> tuple[Notes, Notes, Notes]:
    refused = [Note("left out earlier in this rollout", question.refused)] if question.refused else []
    differing = grouped((text, name) for name, texts in question.not_covered.items() for text in texts)
    not_covered = [Note(text, names) for text, names in differing.items()]
    previews = (
        [Note("applied unasked, if the real plan lies within it", question.previews)] if question.previews else []
    )
    return (
        Notes("Refused before", refused, "refusal", Form.REMARK, Outcome.HELD),
        Notes("Not covered by your earlier approval", not_covered, "value", Form.REMARK, Outcome.HELD),
        Notes("Previews", previews, "preview", Form.REMARK),
    )
