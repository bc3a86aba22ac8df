"""`apply` or `resume` with no Prefect around it. Importing this does the start-up work, for forked processes."""

import gc
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

import planwave.hcp.backend  # noqa: F401
from planwave.fleet_file.home import Home
from planwave.model.report import Status
from planwave.options import Options, Overrides
from planwave.prepare import load, prepare
from planwave.record.rollouts import Journal, journals, new_rollout_id
from planwave.report.exit_code import exit_code
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import recorded_overrides, roll_out
from planwave.vocabulary import Operation


async def apply_or_resume(folder: Path, binary: str | None) -> int:
    home = folder / ".planwave"
    journal = next(iter(journals(Home(home))), Journal(Home(home), new_rollout_id(datetime.now(UTC), "abcdef")))
    if journal.exists and journal.header().status is Status.SUCCEEDED:
        return 0
    overrides = recorded_overrides(journal) if journal.exists else Overrides(binary=binary)
    flags = Options(operation=Operation.APPLY, fleet=folder, auto_approve=True, allow_deletes=True)
    async with prepare(load(flags, overrides), journal) as ready:
        return exit_code(await roll_out(ready.spec, ready.backends, journal, Hooks()))


def _build(model: type[BaseModel]) -> None:
    for each in model.__subclasses__():
        if each.__module__.startswith("planwave."):
            each.model_rebuild()
        _build(each)


_build(BaseModel)
gc.freeze()
