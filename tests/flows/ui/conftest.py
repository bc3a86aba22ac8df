import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flows.deployed.serving import folder, served

__all__ = ["folder", "served"]

# Left to itself, Chromium calls home.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 90_000
# Without a GPU, animations and the run's graph would take a core.
GRAPH, NEVER_LOADS = "**/flow-run-graph-*.js", "await new Promise(() => {});"
NO_ANIMATIONS = """
const sheet = new CSSStyleSheet();
sheet.replaceSync("* { animation: none !important; transition: none !important }");
document.adoptedStyleSheets = [sheet];
"""


@pytest.fixture
def page():
    """Playwright's event loop stays current until it is closed, so no browser outlives a test."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("PLANWAVE_TEST_REQUIRE_ALL") == "1" else pytest.skip
        give_up("Chromium is not on PATH")
    with sync_playwright() as playwright:
        # Scroll bars take room from the dialog, as they do for a person.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=QUIET, ignore_default_args=["--hide-scrollbars"]
        )
        window = browser.new_context(viewport={"width": 1280, "height": 800})
        window.add_init_script(NO_ANIMATIONS)
        window.route(GRAPH, lambda route: route.fulfill(body=NEVER_LOADS, content_type="text/javascript"))
        window.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        with browser:
            yield window.new_page()


@pytest.fixture
def screenshot(page, tmp_path):
    """Set PLANWAVE_TEST_SCREENSHOTS to a folder to keep them."""
    where = Path(os.environ.get("PLANWAVE_TEST_SCREENSHOTS") or tmp_path)
    return lambda name, of=page: of.screenshot(path=where / f"ui-{name}.png", animations="disabled")
