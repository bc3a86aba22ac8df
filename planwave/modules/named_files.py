"""The files that a command's text names. This only ever adds to a workspace's sources."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from pathlib import Path

from planwave.modules.fingerprint import files_in
from planwave.system.files import real_path

_MOST_MATCHES = 2000
_MOST_SCRIPT_BYTES = 2**18
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl", ".ps1")
_VARIABLE = re.compile(r"\$\(dirname[^()]*\)|\$\{[^}]*\}|\$\w+")
_INTERPRETER = re.compile(r"\.|source|exec|env|(ba|da|z)?sh|python[\d.]*|node|ruby|perl|pwsh")
_SEPARATORS = ";&|()`\n"
# What these are given is a destination, which would otherwise count as an edit after every run.
_READ_NONE = ("tee", "touch", "mkdir", "rm", "rmdir", "test", "[")
_READ_ALL_BUT_LAST = ("cp", "mv", "ln", "rsync")


class _Role(Enum):
    PROGRAM = auto()
    SCRIPT = auto()  # what an interpreter is given
    ARGUMENT = auto()


@dataclass
class NamedFiles:
    scripts: set[Path] = field(default_factory=set)  # those that they name in turn included
    programs: set[Path] = field(default_factory=set)  # found on PATH, or compiled and named by an absolute path
    others: set[Path] = field(default_factory=set)


def files_named_by(commands: Iterable[str], folders: Iterable[Path], search_path: str | None = None) -> NamedFiles:
    """Each command is a glob, with `*` for what is not known. It may start in any of the folders."""
    found, folders = NamedFiles(), set(folders)
    pending: list[tuple[str, set[Path], Path | None]] = [(command, folders, None) for command in commands]
    for text, starts, script in pending:
        words = _words_of(text)
        is_shell = script is None or script.suffix in ("", ".sh", ".bash")
        # Any folder that it names may be one that it enters.
        named = {path for word, _ in words if is_shell for path in _matches(word, starts) if os.path.isdir(path)}  # noqa: PTH112
        for word, role in words:
            if role is _Role.PROGRAM and "/" not in word and script is None:
                program = shutil.which(word, path=search_path)
                found.programs.update([real_path(program)] if program else [])
            is_relative = not word.startswith(("/", "~"))
            paths = list(_matches(word, starts | named))
            if script and not is_shell:  # an import
                paths += _matches(word + script.suffix, {script.parent})
            for path in paths:
                if os.path.isdir(path):  # noqa: PTH112 (it raises nothing)
                    if is_relative and script is None and not any(start.is_relative_to(path) for start in folders):
                        found.others.update(islice(files_in(path), _MOST_MATCHES))
                elif path in found.scripts or not os.path.isfile(path):  # noqa: PTH113
                    continue
                elif _is_run(path, word, role):
                    content = text_of(path)
                    (found.scripts if is_relative or content is not None else found.programs).add(path)
                    pending += [(content, starts | {path.parent}, path)] if content else []
                elif is_relative and is_shell:  # at an absolute path, it belongs to the machine
                    found.others.add(path)
    return found


def text_of(file: Path, most: int = _MOST_SCRIPT_BYTES) -> str | None:
    """Its beginning. None for a compiled program."""
    try:
        with file.open("rb") as content:
            start = content.read(most)
    except OSError:
        return ""
    return None if b"\0" in start else start.decode(errors="replace")


def _is_run(path: Path, word: str, role: _Role) -> bool:
    is_started = role is _Role.SCRIPT or (role is _Role.PROGRAM and "/" in word and os.access(path, os.X_OK))
    return is_started or path.suffix in _SCRIPT_SUFFIXES or (text_of(path, 2) == "#!")


def _matches(word: str, starts: set[Path]) -> Iterator[Path]:
    """A path that begins with a variable is tried from each folder, which is what such a variable tends to hold."""
    pattern = os.path.expanduser(word).removeprefix("*/")  # noqa: PTH111
    if "*" in pattern and (pattern.startswith("/") or not pattern.strip("*./")) and not word.endswith(_SCRIPT_SUFFIXES):
        return
    for start in starts:
        for path in islice(glob.iglob(pattern, root_dir=start), _MOST_MATCHES):  # noqa: PTH207 (it may be absolute)
            yield Path(os.path.normpath(start / path))


@lru_cache(maxsize=1024)
def _words_of(text: str) -> frozenset[tuple[str, _Role]]:
    found = set()
    for words in _simple_commands(_VARIABLE.sub("*", text.replace("\0", " ").replace("\\\n", " "))):
        program = words[0].rpartition("/")[2]
        wanted = words[:1] if program in _READ_NONE else words[:-1] if program in _READ_ALL_BUT_LAST else words
        for place, word in enumerate(wanted):
            follows_interpreter = place and _INTERPRETER.fullmatch(words[place - 1].rpartition("/")[2])
            role = _Role.SCRIPT if follows_interpreter else _Role.ARGUMENT if place else _Role.PROGRAM
            found.add((word, role))
            found |= {(part.lstrip("@"), _Role.ARGUMENT) for part in re.split("=|,|file://", word) if part != word}
            if re.search(r"[\s;|&`]", word) and len(word) < len(text):  # as after `sh -c`
                found |= _words_of(word)
    return frozenset(each for each in found if each[0])


def _simple_commands(text: str) -> Iterator[list[str]]:
    """Without the targets of their redirections."""
    words: list[str] = []
    is_target = False
    for token in (*_tokens(text), ";"):
        if token and not token.strip(_SEPARATORS + "<>"):
            is_target = ">" in token
            if words and not (is_target or "<" in token):
                yield words
                words = []
        elif is_target:
            is_target = False
        elif words or not re.fullmatch(r"\w+=[^/]*|then|do|else|if|!|\{", token):
            words.append(token)


def _tokens(text: str) -> list[str]:
    lexer = shlex.shlex(re.sub(r"(?m)^\s*#.*", "", text), posix=True, punctuation_chars=_SEPARATORS + "<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:  # another language's quotes, or a here-document's
        return _tokens(re.sub(r"""["'\\]""", " ", text))
