import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from planwave.errors import BadInput
from planwave.model.report import Report
from planwave.plan import Action, Change
from planwave.report.files import check_report_path, write_report
from planwave.report.markdown import COMMENT_LIMIT, render_markdown
from planwave.vocabulary import Outcome
from planwave.wording.text import web_url
from tests.support.samples.reports import make_report, make_row, sample_report


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("report.txt", "must end in"),
        ("missing/report.md", "no folder"),
        ("folder.md", "is a folder"),
        ("x" * 300 + "/report.md", "choose another"),
    ],
)
def test_a_bad_path_is_bad_input(tmp_path, name, why):
    (tmp_path / "folder.md").mkdir()
    with pytest.raises(BadInput, match=why):
        check_report_path(tmp_path / name)


def test_json_reads_back_as_the_same_report(tmp_path):
    path = tmp_path / "my report.JSON"
    write_report(sample_report(12), path)
    assert Report.model_validate_json(path.read_text()) == sample_report(12)
    assert "import" in json.loads(path.read_text())["workspaces"][0]["changes"]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["report.md", "report.html"])
@pytest.mark.parametrize("rows", [[], [make_row("app", after=["unselected"])]])
def test_a_rollout_that_has_done_nothing_has_a_report(tmp_path, name, rows):
    write_report(make_report(*rows, started_at=None), tmp_path / name)
    assert "r-7f3a" in (tmp_path / name).read_text()


@pytest.mark.parametrize("filler", ["x", "`" * 300, "😀" * 1200])
def test_markdown_fits_a_comment_however_much_went_wrong(filler):
    outcomes = list(Outcome)
    rows = []
    for index in range(300):
        text = f"{index}-{filler}"
        change = Change(address=text, action=Action.DELETE)
        rows.append(make_row(text, outcomes[index % 10], change, reason=f"{text}.", end_with=text, drift=(change,)))
    text = render_markdown(make_report(*rows))
    assert len(text.encode()) < COMMENT_LIMIT
    assert "30 failed" in text
    assert "of those may delete" in text


@pytest.mark.parametrize(
    ("url", "is_link"),
    [
        ("https://tfe.example.test/app/acme/runs/run-1?a=b#c", True),
        ("http://127.0.0.1:4200/runs", True),
        ("javascript:alert(1)", False),
        ("//example.test", False),
        ("https://example.test/) @team", False),
        ("https://example.test/\n", False),
    ],
)
def test_only_web_addresses_become_links(url, is_link):
    assert (web_url(url) == url) is is_link


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.extended
def test_html_in_chromium(tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        paths = {size: tmp_path / f"{size}.html" for size in (3, 1000, 12)}
        for size, path in paths.items():
            write_report(sample_report(size), path)
            page.goto(path.as_uri())
            assert page.locator("#graph .node").count() == page.locator("#workspaces tr[id]").count() == size
            assert page.locator("#timeline .critical").count() == 3
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        fills = page.locator(".node").evaluate_all("boxes => boxes.map(box => getComputedStyle(box).backgroundColor)")
        assert len(set(fills)) == len({row.outcome for row in sample_report(12).workspaces})
        page.locator("#graph .failed").click()
        assert "AccessDenied" in page.locator("tr:target").inner_text()
    assert requests == [path.as_uri() for path in paths.values()]
    assert complaints == []
