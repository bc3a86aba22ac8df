"""A log that was written for people leads to the same decisions as a structured one."""

import pytest

from planwave.hcp.runs.plain_log import RemoteEngineLog
from planwave.simulator import Change, Fault, Script
from tests.planwave.hcp.harness import quick_otf

WEB = 'module.a["x: y"].aws_instance.web[0]'


def read(text):
    log = RemoteEngineLog()
    return log, "\n".join(line.text for line in log.read(text.split("\n")))


@pytest.mark.parametrize(("scene", "structured"), [({}, True), ({}, False), (quick_otf, True)], indirect=["scene"])
async def test_an_apply_whose_log_breaks_off_is_not_retried(scene, structured):
    run = scene.run_in(await scene.add(script=Script(fail_applies=1, breaks_off=True), structured_logs=structured))
    ending = await scene.ending(run)
    assert "Still creating..." in run.log
    assert "broke off" in ending.reason and not ending.retryable


async def test_an_earlier_error_does_not_explain_a_log_that_breaks_off(scene):
    script = Script(fail_applies=1, breaks_off=True, apply_log=["Error: a hook's complaint"])
    ending = await scene.ending(scene.run_in(await scene.add(script=script, structured_logs=False)))
    assert "broke off" in ending.reason and not ending.retryable


async def test_a_failed_apply_whose_log_cannot_be_read_is_not_retried(scene):
    scene.simulator.inject(Fault("GET", "log", 403, times=None))
    ending = await scene.ending(await scene.run(Script(fail_applies=1)))
    assert "log cannot be read" in ending.reason and not ending.retryable


@pytest.mark.parametrize("structured", [True, False])
async def test_an_error_keeps_its_detail_and_its_place(scene, structured):
    script = Script(fail_plans=1, error="Odd value", error_detail="It must be\neven.", error_line=3)
    ending = await scene.ending(scene.run_in(await scene.add(script=script, structured_logs=structured)))
    assert (ending.reason, ending.retryable) == ("Odd value: It must be even. (main.tf line 3)", False)


@pytest.mark.parametrize("structured", [True, False])
async def test_a_resource_that_fails_to_be_created_may_be_replaced_by_a_retry(scene, structured):
    script = Script([Change(WEB)], fail_applies=1, error="Throttled", error_line=3, error_address=WEB)
    run = scene.run_in(await scene.add(script=script, structured_logs=structured))
    assert (await scene.ending(run)).retryable and list(run.tainted) == [WEB]


def test_the_time_of_each_resource_is_read():
    log, _ = read(
        f"\x1b[1m{WEB}: Destruction complete after 1h1m2s\x1b[0m\n{WEB}: Creation complete after 3s [id=i-1]\n"
        "a.b (local-exec): a.b: Creation complete after 9s"
    )
    assert log.resource_times == {WEB: 3665}


def test_an_error_without_a_frame_leaves_out_the_source_that_it_quotes():
    log, _ = read('Error: Bad\n\n  on a.tfvars line 1:\n   1: key = "hunter2\n\nClose it.\n\nWarning: Old\n\nVery.')
    assert list(map(str, log.plain_errors)) == ["Bad: Close it. (a.tfvars line 1)"]


@pytest.mark.parametrize("end", ["\n}", ""])
def test_a_printed_state_is_not_logged(end):
    state = '{\n  "version": 4,\n  "terraform_version": "1.11.5",\n  "outputs": {\n    "key": "hunter2"' + end
    _, shown = read(f"{state}\nError: Failed to persist state to backend")
    assert "hunter2" not in shown and shown.endswith("Failed to persist state to backend")
    assert "hunter2" not in read(state)[0].last_text
