"""What a run's page says at its end, and whether the UI has what it names."""

import re

import pytest
from playwright.sync_api import expect

from tests.flows.ui.test_browser import choose_in_the_menu
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


def overview_of(page, served, run, words):
    artifact = wait_until(lambda: words in (found := run.artifacts.get("overview", {})).get("data", "") and found)
    page.goto(f"{served.ui}/artifacts/artifact/{artifact['id']}")
    return page.get_by_role("tabpanel")


def test_a_pause_says_so_and_names_a_button_that_is_there(page, screenshot, served, folder):
    simulator = served.simulator
    for name in ("ui-first", "ui-second"):
        simulator.add_workspace(name)
    served.hcp_fleet(folder, "ui-first", {"hcp": "ui-second", "depends_on": ["ui-first"]})
    simulator.hold("ui-first", "applying")
    run = served.run("apply", fleet=folder.name, auto_approve=True)
    wait_until(lambda: simulator.runs("ui-first") and simulator.status("ui-first") == "applying")
    process = run.process()
    page.goto(link := f"{served.ui}/runs/flow-run/{run.id}")
    choose_in_the_menu(page, "Pause")
    page.get_by_role("dialog").get_by_role("button", name=re.compile("^Pause")).click()
    wait_until(lambda: "at the timeout the run turns Failed" in run.log)
    simulator.release("ui-first")

    overview = overview_of(page, served, run, "Apply paused")
    expect(overview).to_contain_text(re.compile("1 applied, 1 paused.*choose Resume", re.DOTALL))
    screenshot("paused")
    wait_until(lambda: not process.is_running())
    page.goto(link)
    choose_in_the_menu(page, "Resume")
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    assert run.end() == ("COMPLETED", "2 applied")


def test_a_held_plan_names_the_forms_field(page, screenshot, served, folder):
    module(folder / "app", extra='resource "terraform_data" "old" {}')
    fleet_file(folder, ["app"])
    served.run("apply", fleet=folder.name, auto_approve=True).end()
    module(folder / "app")
    run = served.run("apply", fleet=folder.name, auto_approve=True)

    expect(overview_of(page, served, run, "Apply awaits review")).to_contain_text("set “Allow deletes”")
    screenshot("held")
    wait_until(lambda: "Apply awaits review" in run.log)
    assert ("set “Allow deletes”" in run.log, "--allow-deletes" in run.log) == (True, False)

    page.goto(f"{served.ui}/deployments/deployment/{served.deployment('apply')['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_text("Custom run").click()
    expect(page.get_by_role("switch", name="Allow deletes")).to_be_attached()
    expect(page.get_by_role("tab", name="As in the fleet file")).to_have_count(2)
    expect(page.get_by_role("tab", name=re.compile("^(int|None)$"))).to_have_count(0)
