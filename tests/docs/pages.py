"""The manual's pages, their fenced blocks and their inline code."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    @property
    def name(self):
        """A block that begins with `# some/path.ext` is that file."""
        return (named := re.match(r"# ([\w./-]+\.\w+)\n", self.text)) and named[1]

    @property
    def is_excerpt(self):
        return bool(self.name) and (ROOT / self.name).is_file()

    def save(self, folder):
        if self.name:
            (folder / self.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / self.name).write_text(self.text)
            (folder / self.name).chmod(0o755 if self.language == "sh" else 0o644)


def blocks_of(page):
    text = page.read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[1], textwrap.dedent(found[2]))
        for found in _FENCED.finditer(text)
    ]


def prose_of(page):
    return _FENCED.sub("", page.read_text("utf-8"))


def code_spans_of(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def each_block(is_meant):
    meant = list(filter(is_meant, BLOCKS))
    return pytest.mark.parametrize("block", meant, ids=lambda block: f"{block.page.name}:{block.line}")
