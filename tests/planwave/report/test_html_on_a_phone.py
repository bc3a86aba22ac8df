"""The HTML report of 60 workspaces with long names, 390 px wide in a real browser."""

import asyncio

import pytest

from planwave.report.files import write_report
from tests.flows.ui.conftest import page
from tests.support.samples.long_names import DENIED, long_named_apply, name_of

pytestmark = pytest.mark.extended

__all__ = ["page"]

RECTANGLES = "all => all.map(each => each.getBoundingClientRect().toJSON())"
CUT = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"


@pytest.fixture
def sample(tmp_path):
    return asyncio.run(long_named_apply(tmp_path / "home"))


def test_failures_come_first_and_nothing_is_cut_or_hidden(sample, page, tmp_path):
    report, diff = sample
    write_report(report, path := tmp_path / "report.html", diff)
    page.set_viewport_size({"width": 390, "height": 664})
    page.goto(path.as_uri())

    def texts(selector):
        return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]

    failure = page.locator("#failures .cause").first
    assert DENIED in failure.inner_text()
    assert failure.evaluate("cause => cause.getBoundingClientRect().bottom <= innerHeight")
    assert page.locator("html").evaluate_all(CUT) == 0
    assert page.locator(".node, .lane > a, pre, td").evaluate_all(CUT) == 0

    assert sorted(texts(".node")) == sorted(f"{row.name} {row.outcome}" for row in report.workspaces)
    assert texts("#graph h3")[::3] == ["Wave 1: 1 applied", "Wave 4: 2 failed, 14 applied, 2 skipped"]
    edges, boxes = (page.locator(selector).evaluate_all(RECTANGLES) for selector in (".edge", ".node"))
    assert max(edge["right"] for edge in edges) <= min(box["left"] for box in boxes)

    assert len(texts(".shape")) == 5
    assert texts(".shape:last-child .chip") == ["2 failed", "46 applied"]
    path_as_text = texts("#critical-path li")
    assert path_as_text[0] == f"{name_of('eu-central-1', 'network')} applied, wave 1, from 0s to 20s"
    assert path_as_text[-1].startswith(f"{name_of('ap-southeast-2', 'ledger')} failed, wave 4")
