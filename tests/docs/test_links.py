"""Whatever the manual points at exists, and so does each page that the source points at."""

import re

from tests.docs.pages import ROOT, code_spans_of, each_page, prose_of

FOLDERS = ("benchmarks", "blocks", "deployments", "docs", "examples", "flows", "planwave", "tasks")
_PATH = rf"({'|'.join(FOLDERS)}|tests)/[\w./-]*(/|\.py|\.ya?ml|\.json)"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        linked = page.parent / target if target else page
        if not linked.exists() or (anchor and anchor not in anchors_of(linked)):
            broken.append((target, anchor))
    assert broken == []


@each_page
def test_paths_of_the_repository_exist(page):
    paths = [span for span in code_spans_of(page) if re.fullmatch(_PATH, span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_pages_that_the_source_names_exist():
    files = [
        path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml", ".yml")
    ]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
