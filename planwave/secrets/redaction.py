"""Keeps known secrets out of text, however the engine has encoded them."""

import base64
import copy
import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from ahocorasick_rs import AhoCorasick
from pydantic import JsonValue

from planwave.secrets.decoding import ESCAPINGS, Span, base64_readings, in_charsets, is_mostly_text
from planwave.secrets.digests import SecretDigests
from planwave.secrets.parts import Fragments, parts_of
from planwave.vocabulary import SENSITIVE, Outputs

# A shorter secret is masked only where it stands alone, or "1" would blot out half of a log.
_SHORTEST_MASKED_ANYWHERE = 4
_SHORTEST_IN_OTHER_CASES = 6
_MOST_ENCODINGS = 5  # one inside the other
_INDEXED = 24  # characters of each secret; whole keys and certificates would make the index large
_YAML_WIDTH, _MOST_FOLDED_WORDS = 80, 64
_MASK = re.compile(re.escape(SENSITIVE))
_WORD = re.compile(r"\w")
_INITIAL = re.compile(r"\b\w")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Redactor:
    def __init__(self) -> None:
        self.secret_outputs: set[str] = set()  # of other workspaces, by name: a state that is read drops their marks
        self._secrets: set[str] = set()
        self._credentials: set[str] = set()  # those of the secrets that are never written down
        self._digests: dict[str, SecretDigests] = {}  # by salt: the credentials of other processes
        self._finder: _SecretFinder | None = None
        self._credential_finder: _SecretFinder | None = None

    def __bool__(self) -> bool:
        return bool(self._secrets or self._digests)

    def __len__(self) -> int:
        """It grows with each secret that is learned."""
        return len(self._secrets) + len(self.secret_outputs)

    def copy(self) -> "Redactor":
        """For another thread."""
        other = copy.copy(self)
        other._secrets, other._credentials, other._digests = {*self._secrets}, {*self._credentials}, {**self._digests}
        other.secret_outputs = {*self.secret_outputs}
        return other

    def export(self) -> bytes:
        """For `restore` in a later process, which must mask the same secrets in the rest of a log. No credentials."""
        secrets = sorted(secret for secret in self._secrets if not self.holds_credential(secret))
        return json.dumps([*secrets, *({"output": name} for name in sorted(self.secret_outputs))]).encode()

    def restore(self, exported: bytes) -> None:
        entries = json.loads(exported)
        self.secret_outputs |= {each["output"] for each in entries if isinstance(each, dict)}
        self._learn({each for each in entries if not isinstance(each, dict)})

    def add(self, value: JsonValue) -> None:
        """Learn every string and number inside a sensitive value."""
        self._learn(set(_texts_in(value)))

    def add_credentials(self, value: JsonValue) -> None:
        """As `add`, for what must never be stored."""
        self.add(value)
        self._credentials |= set(_texts_in(value))
        self._credential_finder = None

    def add_digests(self, digests: SecretDigests) -> None:
        if digests and self._digests.get(digests.salt) != digests:
            self._digests[digests.salt] = digests
            self._finder = self._credential_finder = None

    def forget_damaged_digests(self) -> None:
        """Once their run's output is gone, as they mask everything."""
        if self._digests.pop("", None):
            self._finder = self._credential_finder = None

    def holds_credential(self, value: JsonValue) -> bool:
        if not (self._credentials or self._digests):
            return False
        finder = self._credential_finder or _SecretFinder(self._credentials, self._digests.values())
        self._credential_finder = finder
        return any(finder.spans(text) for text in _texts_in(value))

    def __call__(self, text: str) -> str:
        if not self:
            return text
        self._finder = self._finder or _SecretFinder(self._secrets, self._digests.values())
        if not (spans := self._finder.spans(text)):
            return text
        # A mask that is already there stays one mask, even if a secret is part of its wording.
        pieces, done = [], 0
        for start, end in sorted(spans + [mask.span() for mask in _MASK.finditer(text)], key=lambda s: (s[0], -s[1])):
            if start >= done:
                pieces += [text[done:start], SENSITIVE]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def finds(self, value: JsonValue) -> bool:
        """Whether a secret is anywhere in the value, its keys included."""
        text = json.dumps(value, ensure_ascii=False)
        return self(text) != text

    def found_in(self, value: JsonValue) -> set[str]:
        """The pieces of the value that would be masked."""
        self._finder = self._finder or _SecretFinder(self._secrets, self._digests.values())
        text = json.dumps(value, ensure_ascii=False)
        return {text[start:end] for start, end in self._finder.spans(text)}

    def _learn(self, secrets: set[str]) -> None:
        if new := secrets - self._secrets - {""}:
            self._secrets |= new
            self._finder = None


def spellings_of(value: JsonValue) -> set[str]:
    """The texts that stand for a sensitive value."""
    return {spelling for text in _texts_in(value) for part in (text, *parts_of(text)) for spelling in _spellings(part)}


class _TextIndex:
    """Finds any number of texts in one pass."""

    def __init__(self, texts: Collection[str]) -> None:
        self._texts = texts
        lengths: defaultdict[str, set[int]] = defaultdict(set)
        for text in texts:
            lengths[_encodable(text[:_INDEXED])].add(len(text))
        self._lengths = list(lengths.values())
        self._beginnings = AhoCorasick(list(lengths))

    def spans(self, text: str) -> list[Span]:
        return [
            (start, start + length)
            for number, start, _ in self._beginnings.find_matches_as_indexes(_encodable(text), overlapping=True)
            for length in self._lengths[number]
            if start + length <= len(text) and text[start : start + length] in self._texts
        ]


class _SecretFinder:
    """Decodes the text instead of encoding the secrets, whose spellings would multiply with each nested encoding."""

    def __init__(self, secrets: Collection[str], digests: Collection[SecretDigests]) -> None:
        secrets = {*secrets, *(part for secret in secrets for part in parts_of(secret))}
        self._fragments = Fragments(secrets)
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        # A search by hash is slow, so it is kept for the texts that this process does not know.
        unknown = [rest for each in digests if (rest := each.excluding(spellings))]
        self._indexes: list[_TextIndex | SecretDigests] = [_TextIndex(spellings), *unknown]
        halves = {half for secret in secrets for half in _folded_halves(secret)}
        self._halves = _TextIndex(halves) if halves else None
        shortest = max(
            _SHORTEST_MASKED_ANYWHERE,
            min([*map(len, secrets), *(size for each in unknown for size in each.lengths)], default=0),
        )
        self._base64_run = re.compile(rf"[A-Za-z0-9+/]{{{shortest * 4 // 3},}}={{0,2}}")
        self._word_hides_secret = functools.lru_cache(4096)(self._hides_secret)

    def spans(self, text: str, depth: int = _MOST_ENCODINGS) -> list[Span]:
        found = [span for span in self._plain_spans(text) if _is_long(span) or _stands_alone(span, text)]
        found += self._fragments.spans(_encodable(text))
        if self._halves:
            halves = self._halves.spans(f"{text}\n" if len(text) >= _YAML_WIDTH else text)
            found += [(start + 2, end - 1) if text[start] == " " else (start, end - 1) for start, end in halves]
        if not depth:
            return found
        for escaping in ESCAPINGS:
            if escaping.sign.search(text) and (inner := self.spans(escaping.decode(text), depth - 1)):
                found += escaping.locate(inner, text)
        for run in self._base64_run.finditer(text):
            hides_secret = self._word_hides_secret if len(run[0]) < 100 else self._hides_secret
            if hides_secret(run[0], depth - 1):
                found.append(run.span())
        return found

    def _plain_spans(self, text: str) -> list[Span]:
        return [span for index in self._indexes for span in index.spans(text)]

    def _hides_secret(self, run: str, depth: int) -> bool:
        readings = list(base64_readings(run))
        found = self._plain_spans(b"\0".join(readings).decode("latin-1"))
        for reading in filter(is_mostly_text, readings):  # the others are noise, and not worth decoding further
            found += self.spans(reading.decode(errors="replace"), depth)
        return any(map(_is_long, found))


def _is_long(span: Span) -> bool:
    return span[1] - span[0] >= _SHORTEST_MASKED_ANYWHERE


def _stands_alone(span: Span, text: str) -> bool:
    start, end = span
    return not (start and _WORD.match(text, start - 1)) and not _WORD.match(text, end)


def _encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _texts_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None and not isinstance(value, bool):
        text = str(value)
        for part in {text, *text.splitlines()}:  # logs arrive line by line
            if any(character.isalnum() for character in part) or len(part.strip()) >= _SHORTEST_MASKED_ANYWHERE:
                yield part.strip()


def _spellings(secret: str) -> Iterator[str]:
    """Those that leave no sign of an encoding in the text."""
    yield from (secret, secret.replace(" ", "+"), secret.replace("${", "$${").replace("%{", "%%{"))
    # A plain word in another case is more likely to be part of a log's own wording than the secret.
    if len(secret) >= _SHORTEST_IN_OTHER_CASES and not secret.isalpha():
        yield from (secret.upper(), secret.lower(), _INITIAL.sub(lambda initial: initial[0].upper(), secret))
    if not secret.isascii():
        yield from (spelling for spelling in in_charsets(secret) if len(spelling) >= _SHORTEST_MASKED_ANYWHERE)
    if len(secret) < _SHORTEST_MASKED_ANYWHERE:
        yield base64.b64encode(secret.encode(errors="replace")).decode()


def _folded_halves(secret: str) -> Iterator[str]:
    """How a line ends, and how the next begins, where yamlencode has broken a secret at a space."""
    if "\n" not in secret and secret.count(" ") < _MOST_FOLDED_WORDS:
        for space in re.finditer(" +", secret):
            head, tail = secret[: space.start()], secret[space.end() :]
            if len(head) >= _SHORTEST_MASKED_ANYWHERE:
                yield f"{head}\n"
            if len(tail) >= _SHORTEST_MASKED_ANYWHERE:
                yield f'  {tail}"'


def mark_secrets(outputs: Outputs, redactor: Redactor) -> Outputs:
    """An output that repeats a secret is one too, whether its module marks it or not."""
    redactor.add([output.value for output in outputs.values() if output.sensitive and not output.withheld])
    return {
        name: replace(output, sensitive=True) if not output.sensitive and redactor.finds(output.value) else output
        for name, output in outputs.items()
    }
