"""The one "did you mean" for mistyped names."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_COMPARED = 255  # the search is slow, and no name is longer


def did_you_mean(word: str, valid: Iterable[str], template: str = "did you mean {!r}?") -> str:
    """The template with the nearest valid word in it, whatever its case; empty if none is near."""
    folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = get_close_matches(word[:_LONGEST_COMPARED].casefold(), folded, n=1)
    return template.format(folded[nearest[0]]) if nearest else ""


def nearly(word: str, valid: Iterable[str]) -> str | None:
    """A valid word that differs by its case, or by one letter that is missing, extra or swapped with the next.

    Another letter in one place is no sign of a slip, as in `zone_a` and `zone_b`.
    """
    ours = word[:_LONGEST_COMPARED].casefold()
    swapped = {ours[:at] + ours[at + 1] + ours[at] + ours[at + 2 :] for at in range(len(ours) - 1)}
    slips = {ours, *swapped, *_shortened(ours)}
    return next((each for each in sorted(valid) if each.casefold() in slips or ours in _shortened(each)), None)


def _shortened(word: str) -> set[str]:
    return {(word[:at] + word[at + 1 :]).casefold() for at in range(len(word))}
