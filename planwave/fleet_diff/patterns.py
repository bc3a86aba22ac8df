"""Folds texts that differ only by each workspace's own name, matrix values or tags into a pattern."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, product

from planwave.plan.spelling import MARK
from planwave.plan.values import ANY_KEY, INSTANCE_KEY
from planwave.workspace import Workspace

_SHORTEST_TELLING = 3  # a shorter label is often in a text by accident
_SPARE_GUESSES = 6
_SAMPLE = 100  # workspaces to guess from
# Anything else in a matrix or a tag, such as a network or a wildcard, is a value that a reviewer must see.
_NAME_OR_NUMBER = re.compile(r"[\w-]+|(?=.*[^\W\d])[\w./@ -]+")

Label = tuple[str, str]  # a placeholder, and what it stands for in one workspace


def labels_of(workspace: Workspace) -> tuple[Label, ...]:
    labels = [("workspace", workspace.name), *workspace.matrix.items(), ("basename", workspace.name.rpartition("/")[2])]
    for tag in workspace.tags:
        key, is_pair, value = tag.partition("=")
        labels.append((f"tag:{key}", value) if is_pair else ("tag", tag))
    return tuple(label for label in labels if label[1] == workspace.name or _NAME_OR_NUMBER.fullmatch(label[1]))


class Labels:
    def __init__(self, labels: Iterable[Label]) -> None:
        self.pairs = sorted(labels, key=lambda label: -len(label[1]))
        self._values: dict[str, list[str]] = {}
        for placeholder, value in self.pairs:
            self._values.setdefault(placeholder, []).append(value)

    def guesses(self, text: str) -> list[str]:
        """Patterns that this workspace would fill in to give the text."""
        found = [label for label in self.pairs if label[1] in text]
        if not found:
            return []
        guessed = dict.fromkeys(_replace(text, found, whole_words) for whole_words in (True, False))
        return [pattern for pattern in guessed if pattern != text]

    def likely_pattern(self, text: str) -> str:
        """With no other workspace to confirm a guess, only whole words from the name or the matrix count."""
        telling = [
            (placeholder, value)
            for placeholder, value in self.pairs
            if len(value) >= _SHORTEST_TELLING and placeholder.partition(":")[0] != "tag"
        ]
        return _replace(text, telling, whole_words=True)

    def fill_in(self, pattern: str) -> list[str]:
        """Several texts if a placeholder has several values, as `{tag}` may; none if it has none."""
        if MARK not in pattern:
            return [pattern]
        template, placeholders = _template(pattern)
        return [template.format(*values) for values in product(*[self._values.get(name, ()) for name in placeholders])]

    def is_telling(self, pattern: str) -> bool:
        return any(len(self._values[placeholder][0]) >= _SHORTEST_TELLING for placeholder in pattern.split(MARK)[1::2])


@lru_cache(maxsize=1024)
def _template(pattern: str) -> tuple[str, list[str]]:
    """For `str.format`. Each `{tag}` may be another tag; any other placeholder has one value throughout."""
    parts = pattern.split(MARK)
    numbers: dict[tuple[str, int], int] = {}
    for at, part in enumerate(parts):
        if at % 2:
            parts[at] = f"{{{numbers.setdefault((part, at if part == 'tag' else 0), len(numbers))}}}"
        else:
            parts[at] = part.replace("{", "{{").replace("}", "}}")
    return "".join(parts), [placeholder for placeholder, _ in numbers]


def is_pattern(text: str) -> bool:
    return MARK in text


def readable(pattern: str) -> str:
    return "".join(f"{{{part}}}" if index % 2 else part for index, part in enumerate(pattern.split(MARK)))


def fold(texts: Sequence[Sequence[str]], labels: Sequence[Labels]) -> list[tuple[str, ...]]:
    """Each workspace's texts, as patterns where those explain more workspaces than the texts themselves do.

    A pattern is only guessed from one workspace. It is then filled in for every other, and compared, so a name that
    is in a text by accident changes nothing.
    """
    holders = Counter(chain.from_iterable(map(set, texts)))
    distinct = list({tuple(own): at for at, own in enumerate(texts)}.values())
    guesses = Counter(
        pattern
        for at in distinct[:: len(distinct) // _SAMPLE + 1]
        for text in texts[at]
        if holders[text] < len(texts)
        for pattern in labels[at].guesses(text)
    )
    if not guesses:
        return list(map(tuple, texts))
    best: dict[tuple[int, str], tuple[float, str]] = {}
    owned = list(map(set, texts))
    for pattern, _ in guesses.most_common(_SPARE_GUESSES + 2 * max(map(len, texts))):
        matches = [(at, text) for at, own in enumerate(owned) for text in labels[at].fill_in(pattern) if text in own]
        # A telling label wins a tie: of fw-dev, fw-test and fw-dev again, the odd one is the last.
        score = len(matches) + any(labels[at].is_telling(pattern) for at, _ in matches[:1]) / 2
        if len(matches) == len(texts) and all(len(own) == 1 for own in texts) and len(holders) > 1:
            return [(pattern,)] * len(texts)
        for at, text in matches:
            if holders[text] < len(texts) and score > best.get((at, text), (holders[text], ""))[0]:
                best[at, text] = score, pattern
    explained: defaultdict[str, set[str]] = defaultdict(set)
    for (_at, text), (_score, pattern) in best.items():
        explained[pattern].add(text)
    chosen = {place: pattern for place, (_score, pattern) in best.items() if len(explained[pattern]) > 1}
    return [tuple([chosen.get((at, text), text) for text in own]) for at, own in enumerate(texts)]


class FleetWords:
    """The labels of every workspace. An instance key that holds one is left out of a plan's shape.

    A workspace's own labels would not do: where each has the keys "eu" and "us", each region would get a shape.
    """

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self._words = {value for _, value in labels}
        self._lengths = {len(word) for word in self._words}

    def blank_keys(self, address: str) -> str:
        return INSTANCE_KEY.sub(lambda key: ANY_KEY if self._is_in(key[0][2:-2]) else key[0], address)

    def _is_in(self, key: str) -> bool:
        return any(
            key[start : start + length] in self._words
            and (length >= _SHORTEST_TELLING or _is_whole_word(key, start, start + length))
            for length in self._lengths
            for start in range(len(key) - length + 1)
        )


def _replace(text: str, labels: Sequence[Label], whole_words: bool) -> str:
    parts = [text]  # texts and placeholders in turn
    for placeholder, value in labels:
        for index in range(len(parts) - 1, -1, -2):
            if value in parts[index]:
                parts[index : index + 1] = _split(parts[index], placeholder, value, whole_words)
    # Each further value of a placeholder multiplies the ways to fill it in.
    return MARK.join(parts) if parts[1::2].count("tag") <= 3 else text


def _split(text: str, placeholder: str, value: str, whole_words: bool) -> list[str]:
    parts, done, start = [], 0, text.find(value)
    while start >= 0:
        end = start + len(value)
        if not whole_words or _is_whole_word(text, start, end):
            parts += [text[done:start], placeholder]
            done = end
        start = text.find(value, max(done, start + 1))
    return [*parts, text[done:]]


def _is_whole_word(text: str, start: int, end: int) -> bool:
    return not (start and text[start - 1].isalnum()) and not text[end : end + 1].isalnum()
