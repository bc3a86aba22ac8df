"""A worker makes the plan, and the rollout's machine judges it."""

from dataclasses import replace

from planwave.fleet_file.policies import Policy
from tests.flows.pool.test_jobs import launcher, rollout_of  # noqa: F401
from tests.support.modules import module


async def test_a_workers_plan_is_judged_and_bound(rollout_of, fleet):  # noqa: F811
    secret = 'variable "key" {\n sensitive = true\n default = "hunter2-correct-horse"\n}'
    module(fleet / "app", run="touch applied", extra=secret)
    rollout = await rollout_of(["app"])
    policy = Policy(name="no", command=["sh", "-c", "grep -o 'hunter2[a-z-]*' | head -1; exit 1"])
    rollout.config = replace(rollout.config, policies=(policy,))

    row = (await rollout.run()).row("app")

    assert (row.outcome, row.reason) == ("held", "denied by the policy no:\n(sensitive)")
    assert "code" in row.binding and not (fleet / "app" / "applied").exists()
