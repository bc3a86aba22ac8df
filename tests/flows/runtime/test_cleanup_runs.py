"""The deployment `cleanup`, against the simulator."""

from flows import deployed
from tests.flows.runtime.test_service_runs import execute, hcp_fleet, simulator, submit
from tests.support.waiting import eventually

__all__ = ["simulator"]


async def test_its_run_says_what_it_found_and_what_it_left_out(in_prefect, simulator, fleet):
    for name in ("old", "young"):
        simulator.add_workspace(name)
        simulator.hold(name, "planning")
    simulator.backdate(simulator.queue_run("old", by="dana"), 7200)
    simulator.queue_run("young", by="dana")
    hcp_fleet(fleet, {"hcp": "old"}, {"hcp": "young"})
    run = await submit(in_prefect, deployed.cleanup, any_source=True)

    await execute(deployed.cleanup, run)

    headline = "1 listed; 1 unfinished run left out as too young"
    assert (run.now["state"]["message"], run.now["name"].endswith(headline)) == (headline, True)
    page = run.artifacts["cleanup"]["data"]
    assert ("| `old` |" in page, "--" in page.replace("---", "")) == (True, False)
    await eventually(lambda: "Set “Approve automatically” to end" in run.log)
