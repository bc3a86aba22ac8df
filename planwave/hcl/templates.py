"""A template's text: escapes, strip markers and a heredoc's indentation."""

import json
import re
import unicodedata

_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[nrt"\\])|\$\$\{|%%\{')
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def unescape(text: str, *, is_heredoc: bool = False) -> str:
    def replacement(match: re.Match[str]) -> str:
        escape = match[0]
        if escape[0] != "\\":
            return escape[1:]
        if escape[1] in "uU":
            return chr(int(escape[2:], 16)).encode().decode()  # encoding refuses a surrogate, as the engine does
        return str(json.loads(f'"{escape}"'))

    plain = text.replace("$${", "${").replace("%%{", "%{") if is_heredoc else _ESCAPE.sub(replacement, text)
    return unicodedata.normalize("NFC", plain)


def finish_texts(texts: list[str], sequences: list[bytes], *, is_heredoc: bool, is_indented: bool) -> list[str]:
    """`texts` stand before, between and after the `${ }` and `%{ }` sequences, all as written."""
    # The engine takes a heredoc line by line, so a strip marker reaches no further than one line.
    groups = [_LINE.findall(text) if is_heredoc else [text] for text in texts]
    groups = [[unescape(line, is_heredoc=is_heredoc) for line in lines] for lines in groups]
    for sequence, before, after in zip(sequences, groups, groups[1:], strict=False):
        if before and sequence[2:3] == b"~":
            before[-1] = before[-1].rstrip()
        if after and sequence.endswith(b"~}"):
            after[0] = after[0].lstrip()
    if is_indented:
        _remove_indentation(groups)
    return ["".join(lines) for lines in groups]


def _remove_indentation(groups: list[list[str]]) -> None:
    starts = []
    for number, lines in enumerate(groups):
        at_line_start = number == 0
        for index, line in enumerate(lines):
            if at_line_start and not (line.isspace() and line.endswith("\n")):
                starts.append((lines, index))
            at_line_start = line.endswith("\n")
        if at_line_start and number < len(groups) - 1:
            return  # a sequence stands in the first column
    width = min((len(lines[index]) - len(lines[index].lstrip()) for lines, index in starts), default=0)
    for lines, index in starts:
        lines[index] = lines[index][width:]


def escape_templates(text: str) -> str:
    """So that a string with this text holds no interpolation and no directive."""
    return text.replace("${", "$${").replace("%{", "%%{")
