"""What `resume` takes anew."""

import asyncio

from flows.cli.app import run
from planwave.prepare import prepare
from planwave.report.exit_code import exit_code
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from tests.planwave.rollout.test_which_state import Site


async def held_rollout(site):
    site.backend("local", path="old.tfstate")
    assert await site.outcome() == "applied"
    site.backend("local", path="new.tfstate")
    assert await site.outcome() == "held"


def test_resume_can_allow_a_new_state(fleet, tofu, monkeypatch):
    site = Site(fleet, tofu)
    asyncio.run(held_rollout(site))

    async def without_prefect(loaded, journal):
        async with prepare(loaded, journal) as prepared:
            return exit_code(await roll_out(prepared.spec, prepared.backends, journal, Hooks()), detailed=False)

    monkeypatch.setattr(
        "flows.cli.rollout._run", lambda loaded, journal, _: asyncio.run(without_prefect(loaded, journal))
    )
    resume = ["resume", site.journal.id, "--fleet", str(fleet), "--auto-approve"]
    assert (run(resume), (site.app / "new.tfstate").exists()) == (1, False)
    assert (run([*resume, "--allow-new-state"]), (site.app / "new.tfstate").exists()) == (0, True)
