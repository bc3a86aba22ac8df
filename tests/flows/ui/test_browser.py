"""Prefect's UI in a real browser at 1280x800, as a person uses it."""

import json
import re

import pytest
from playwright.sync_api import expect

from flows.runtime.approval_form import schema_for
from flows.runtime.approval_text import describe
from planwave.simulator import Change, Script
from tests.flows.deployed.serving import Run, call, outcomes
from tests.flows.ui.large_fleet import CAUSE, DELETING, FAILING, LOCAL, NAMES, OUTLIER, SECRET, add_large_fleet
from tests.support import prefect_api as stored
from tests.support.modules import blocked_until, module
from tests.support.samples.questions import crowded_question, question_about, question_about_a_copied_id
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended


def start_apply_from_the_form(page, served, folder):
    page.goto(f"{served.ui}/deployments/deployment/{served.deployment('apply')['id']}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_text("Custom run").click()
    expect(page.get_by_role("switch", name="Approve automatically")).not_to_be_checked()
    page.get_by_role("textbox", name="Fleet").fill(folder.name)

    def submitted():
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        return created.value.status != 503 and created.value  # 503 is a busy SQLite.

    response = wait_until(submitted, "the form to be accepted")
    assert response.ok, response.text()
    return Run(served.api, response.json()["id"])


def choose_in_the_menu(page, item):
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=item, exact=True).click()


def open_the_dialog(page):
    """And see that the text and the decision need no scrolling."""
    choose_in_the_menu(page, "Resume")
    dialog = page.get_by_role("dialog", name="Resume Flow Run")
    text, decision = dialog.locator(".prose"), dialog.get_by_role("button", name="Select Approve")
    expect(text.get_by_role("link")).to_be_visible()
    for part in (text, decision, dialog.get_by_role("button", name="Resume")):
        expect(part).to_be_in_viewport(ratio=1)
    assert text.evaluate("text => text.scrollWidth <= text.clientWidth")
    expect(decision).to_have_text("Select")
    return dialog


def pick(page, field, option):
    page.get_by_role("button", name=f"Select {field}").click()
    page.get_by_role("option", name=option).click()
    if field != "Approve":  # The others take several, and stay open.
        page.keyboard.press("Escape")
    expect(page.get_by_role("option")).to_have_count(0)


def expect_readable(found):
    """In sight from its first letter to its last."""
    # Prefect draws its Markdown afresh while the page loads.
    wait_until(lambda: found.evaluate("found => (found.scrollIntoView({block: 'center'}), found.isConnected)"))
    expect(found).to_be_in_viewport(ratio=1)


def test_sixty_workspaces_from_the_form_to_a_failures_cause(page, screenshot, served, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(served.simulator.settings, "requests_per_second", 1000)
    gate = tmp_path / "gate"
    add_large_fleet(served, folder, blocked_until(gate, say="migrating-$((6 * 7))"))
    run = start_apply_from_the_form(page, served, folder)
    question = run.question()
    link = wait_until(lambda: re.search(r"In Prefect: (\S+)", run.log))[1]
    page.goto(link)
    dialog = open_the_dialog(page)
    expect(dialog).to_contain_text(
        re.compile(
            r"Apply 60 plans in 5 shapes\? 6 plans will delete\.\s+Deletes in 2: .*"
            r"Deletes in 4: payments-staging-\*-ledger-database\s+delete module.storage.aws_db_instance.read_replica\s+"
            rf'Outlier in {OUTLIER}\s+…aws_security_group.ingress: cidr = "0.0.0.0/0"',
            re.DOTALL,
        )
    )
    screenshot("approval")

    dialog.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("'approve' is a required property")).to_be_visible()
    assert run.question()["key"] == question["key"]

    pick(page, "Approve", "Everything except what I select below")
    with page.context.expect_page() as opened:
        dialog.get_by_role("link", name="Read the fleet diff").click(modifiers=["ControlOrMeta"])
    with opened.value as beside:
        expect_readable(beside.get_by_role("listitem").filter(has_text="0.0.0.0/0"))
        expect(beside.get_by_text("(sensitive)").first).to_be_attached()
        screenshot("diffs", beside)
    pick(page, "Selected shapes", "4 plans: delete module.storage.aws_db_instance.read_replica")
    pick(page, "Selected workspaces", f"{OUTLIER} (outlier)")
    screenshot("selection")
    dialog.get_by_role("button", name="Resume").click()
    expect(dialog).to_be_hidden()

    # Only the running provisioner can have worked that number out, and it cannot end before the gate opens.
    page.goto("about:blank")
    wait_until(lambda: "migrating-42" in run.log, "the apply's output")
    [applying] = wait_until(
        lambda: [task for task in stored.task_runs(run.api, run.id) if task["name"] == f"await_apply {LOCAL}"]
    )
    page.goto(f"{served.ui}/runs/task-run/{applying['id']}")
    expect(page.get_by_text("migrating-42").first).to_be_visible()
    assert run.now["state_type"] == "RUNNING"
    gate.touch()

    assert run.end() == ("FAILED", "54 applied, 5 held, 1 failed")
    held = [*DELETING, OUTLIER]
    assert outcomes(folder) == dict.fromkeys(NAMES, "applied") | dict.fromkeys(held, "held") | {FAILING: "failed"}
    assert {(served.simulator.status(name), served.simulator.applies(name)) for name in held} == {("discarded", 0)}

    wait_until(lambda: "54 applied" in run.log, "the summary")
    entries = stored.logs(run.api, run.id)
    assert {entry["message"].partition(":")[0] for entry in entries if entry["task_run_id"]} == set(NAMES)
    assert not [entry for entry in entries if "Finished in state" in entry["message"]]
    assert CAUSE in entries[-1]["message"]
    assert SECRET not in json.dumps([question, entries, stored.artifacts(run.api, run.id)])
    page.goto(link)
    page.get_by_role("combobox", name="log sort order").click()
    page.get_by_role("option", name="Newest to oldest").click()
    newest = page.get_by_role("tabpanel").get_by_role("listitem").first
    expect(newest).to_contain_text(re.compile(f"54 applied, 5 held, 1 failed.*Failed: {FAILING}: .*{CAUSE}", re.DOTALL))
    screenshot("logs")

    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link", name="planwave-overview").click()
    for words in ("54 applied, 5 held, 1 failed.", CAUSE):
        expect(page.get_by_role("tabpanel").get_by_text(words).first).to_be_in_viewport(ratio=1)
    expect(page.get_by_text('"0.0.0.0/0"').first).to_be_attached()
    expect(page.get_by_role("link", name=f"plan of {OUTLIER}")).to_have_attribute("href", re.compile("/task-run/"))
    screenshot("run")
    page.get_by_role("link", name=FAILING).first.click()
    expect(page.get_by_text(f"await_apply {FAILING}").first).to_be_visible()
    expect(page.get_by_text(CAUSE).first).to_be_visible()


def go_to_a_run_that_only_asks(page, served, question, notice=None):
    inputs = {"description": describe(question, served.ui, notice), "schema": schema_for(question, "key")}
    flow = call(served.api, "POST", "/flows/", {"name": "crowded"})
    run = call(served.api, "POST", "/flow_runs/", {"flow_id": flow["id"], "state": {"type": "RUNNING"}})
    paused = {"type": "PAUSED", "state_details": {"run_input_keyset": {key: key for key in (*inputs, "response")}}}
    call(served.api, "POST", f"/flow_runs/{run['id']}/set_state", {"state": paused})
    for key, value in inputs.items():
        call(served.api, "POST", f"/flow_runs/{run['id']}/input", {"key": key, "value": json.dumps(value)})
    page.goto(f"{served.ui}/runs/flow-run/{run['id']}")


def open_a_dialog_with_values(page):
    choose_in_the_menu(page, "Resume")
    dialog = page.get_by_role("dialog", name="Resume Flow Run")
    expect(dialog.locator(".prose").get_by_role("link")).to_be_attached()
    return dialog


def test_the_decision_is_in_sight_with_a_thousand_workspaces(page, screenshot, served):
    """The longest text that a dialog about many changes can have."""
    notice = "you approved a shape for the rest of the rollout, but none of its plans."
    go_to_a_run_that_only_asks(page, served, crowded_question(), notice)
    expect(open_the_dialog(page)).to_contain_text("Apply 1,000 plans in 100 shapes?")
    screenshot("crowded")


def test_odd_values_are_in_sight_at_any_size_and_width(page, screenshot, served):
    for size in (1, 3, 40, 1000):
        page.set_viewport_size({"width": 1280, "height": 800})
        go_to_a_run_that_only_asks(page, served, question_about(size))
        text = open_a_dialog_with_values(page).locator(".prose")
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            screenshot(f"values-{size}-{width}")
            for value in ('cidr = "0.0.0.0/0"', "port = 22"):
                expect(text.get_by_text(value).first).to_be_in_viewport(ratio=1)
            assert text.evaluate("text => text.scrollWidth <= text.clientWidth")

    page.set_viewport_size({"width": 1280, "height": 800})
    go_to_a_run_that_only_asks(page, served, question_about_a_copied_id())
    text = open_a_dialog_with_values(page).locator(".prose")
    expect(text).to_contain_text('"vpc-0a1b2c3d" in 2: dev, prod')
    expect(text).not_to_contain_text(re.compile("Outlier|!"))


def test_the_usual_ones_from_now_on_and_a_refusal_after_retry(page, screenshot, served, folder):
    names, odd = [f"net-{number}" for number in range(8)], ("net-1", "net-5")
    for name in names:
        cidr = "0.0.0.0/0" if name in odd else "10.0.0.0/16"
        served.simulator.add_workspace(name, Script([Change("aws_security_group.web", after={"cidr": cidr})]))
    served.hcp_fleet(folder, *names)
    run = served.run("apply", fleet=folder.name, waves="4,100%")
    link = f"{served.ui}/runs/flow-run/{run.id}"

    first = run.question()
    page.goto(link)
    dialog = open_a_dialog_with_values(page)
    pick(page, "Approve", "The usual ones: leave out 1 outlier")
    pick(page, "Shapes to approve for the rest of the rollout", "4 plans: create aws_security_group.web")
    screenshot("usual")
    dialog.get_by_role("button", name="Resume").click()
    expect(dialog).to_be_hidden()

    second = run.question(after=first)
    page.goto(link)
    dialog = open_a_dialog_with_values(page)
    expect(dialog).to_contain_text(
        re.compile(r'Not yet approved in net-5\s+aws_security_group.web: \+ cidr = "0.0.0.0/0"')
    )
    screenshot("not-covered")
    assert run.answer(second, approve="none") == "ACCEPT"
    assert run.end() == ("FAILED", "6 applied, 2 held")

    page.goto(link)
    choose_in_the_menu(page, "Retry")
    page.get_by_role("alertdialog").or_(page.get_by_role("dialog")).get_by_role("button", name="Retry").click()
    wait_until(lambda: run.now["state_type"] != "FAILED", "the retry")
    third = run.question(after=second)
    page.goto(link)
    expect(open_a_dialog_with_values(page)).to_contain_text(
        re.compile(r'Refused before in net-1.*Outlier in net-1.*"0.0.0.0/0"', re.DOTALL)
    )
    screenshot("refused")
    assert run.answer(third, approve="none") == "ACCEPT"
    assert run.answer(run.question(after=third), approve="none") == "ACCEPT"
    assert run.end()[0] == "FAILED"
    assert [name for name in names if not served.simulator.applies(name)] == list(odd)


def test_cancel_while_paused_leaves_no_run(page, served, folder):
    simulator = served.simulator
    simulator.add_workspace("cancel-waiting", Script())
    served.hcp_fleet(folder, "cancel-waiting", {"name": "local", "path": module(folder / "local").name})
    run = served.run("apply", fleet=folder.name)
    run.question()
    process = run.process()

    page.goto(f"{served.ui}/runs/flow-run/{run.id}")
    choose_in_the_menu(page, "Cancel")
    page.get_by_role("button", name="Cancel Flow Run").click()

    assert run.end()[0] == "CANCELLED"
    wait_until(lambda: not process.is_running(), "the flow's process to end")
    assert outcomes(folder) == {"cancel-waiting": "cancelled", "local": "cancelled"}
    assert [found.status for found in simulator.runs("cancel-waiting")] == ["discarded"]
    assert not (folder / "local" / "terraform.tfstate").exists()
