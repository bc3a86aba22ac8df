"""The paths into the repository that a unit hands its module, whose code may not be here to say what it reads."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from planwave.terragrunt.config.arguments import plan_files
from planwave.terragrunt.config.rendering import Document, mentions_of

_REST_OF_A_WORD = re.compile(r"[^\s\"',;|&()<>$]*")


def paths_given(document: Document, top: Path) -> set[str]:
    """Globs. Only an absolute path leads out of Terragrunt's cache, be it a whole value or a word in one."""
    generated = [block.get("contents") for block in (document.get("generate") or {}).values()]
    arguments = [[block.get("arguments"), block.get("env_vars")] for block in _extra_arguments(document)]
    found = set()
    for text in _texts_in([document.get("inputs"), generated, arguments]):
        for mention in mentions_of(top).finditer(text):
            word = _REST_OF_A_WORD.findall(text, mention.end())[0]
            found.add(glob.escape(str(top)) + word)
            if mention.start() == 0 and "\n" not in text:
                found.add(glob.escape(text))
    return set(map(os.path.normpath, found))


def saved_plans(document: Document) -> set[str]:
    """Where its `extra_arguments` have each plan put, unless that is in the cache."""
    files = (file for block in _extra_arguments(document) for file in plan_files(block.get("arguments") or ()))
    return set(map(os.path.normpath, filter(os.path.isabs, files)))


def _extra_arguments(document: Document) -> list[Document]:
    return list(((document.get("terraform") or {}).get("extra_arguments") or {}).values())


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(item)
