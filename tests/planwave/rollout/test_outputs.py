"""Outputs on their way down the graph, and what `--changed` makes of them."""

import asyncio
import sys
from itertools import pairwise

from planwave.vocabulary import Output
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend
from tests.support.waiting import eventually


async def test_a_secret_is_known_at_the_end_of_an_unselected_chain_of_any_length(tmp_path):
    secret = "hunter2-from-far-above"
    names = [f"w{index}" for index in range(sys.getrecursionlimit() // 2 + 10)]
    fleet = [workspace("w0"), *(workspace(name, inputs={"url": f"{above}.url"}) for above, name in pairwise(names))]
    scripts = {name: Script(outputs={"url": Output(secret, sensitive=name == "w0")}) for name in names}
    backend, last = ScriptedBackend(**scripts), names[-1]

    rollout = await Rollout(tmp_path, backend, fleet, selected=[last]).run()

    assert rollout.outcomes == {last: "applied"}
    assert backend.requests[last][0].inputs["url"].sensitive
    assert secret not in rollout.journal.files(last).log.read_text()


async def test_changed_follows_the_outputs_of_an_upstream_that_widening_brought_in(tmp_path):
    backend = ScriptedBackend(network=Script(outputs={"id": Output("old")}))
    fleet = [workspace("network"), *(workspace(name, inputs={"id": "network.id"}) for name in ("edited", "reader"))]
    await Rollout(tmp_path, backend, fleet).run()
    backend.fingerprints["edited"] = "anew"
    backend.scripts["network"] = [Script(outputs={"id": Output("new")})]

    rollout = await Rollout(tmp_path, backend, fleet, changed=True, with_upstream=True).run()

    assert rollout.outcomes == dict.fromkeys(("network", "edited", "reader"), "applied")


async def test_changed_does_not_credit_a_resumed_plan_with_inputs_that_it_never_saw(tmp_path):
    held = asyncio.Event()
    backend = ScriptedBackend(network=Script(outputs={"id": Output("old")}), app=Script(holds={"apply": held}))
    fleet = [workspace("network"), workspace("app", inputs={"id": "network.id"})]
    crashed = Rollout(tmp_path, backend, fleet)
    running = crashed.start()
    await eventually(lambda: crashed.phase("app") == "applying")
    running.cancel()
    await asyncio.wait([running])
    held.set()
    backend.scripts["network"] = [Script(outputs={"id": Output("new")})]
    await Rollout(tmp_path, backend, fleet, selected=["network"]).run()
    await Rollout(tmp_path, backend, fleet, journal=crashed.journal).run()

    rollout = await Rollout(tmp_path, backend, fleet, changed=True).run()

    assert rollout.outcomes == {"app": "applied"}
    assert [request.inputs["id"].value for request in backend.requests["app"]] == ["old", "new"]
