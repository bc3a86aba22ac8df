"""One command in a forked process: planwave's own code, with no Prefect around it."""

import asyncio
import gc
import os
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from benchmarks.schedules import stand_ins
from benchmarks.schedules.stand_ins import Line, SkewedDatetime
from planwave.errors import BadInput, PlanwaveError
from planwave.fleet_file.home import Home, home_of
from planwave.model.backend import ApplyStatus
from planwave.model.report import Status
from planwave.modules import parse
from planwave.options import Approval, Options
from planwave.prepare import load, prepare
from planwave.record import maintenance
from planwave.record.history import find_meant
from planwave.record.meant_rollout import nothing_to_resume, to_resume
from planwave.record.migration import reach_record
from planwave.record.owners import TIMES
from planwave.record.rollouts import Journal, new_rollout_id
from planwave.report.exit_code import exit_code
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.wave_rule import Verdict
from planwave.rollout.start import recorded_flags, roll_out
from planwave.vocabulary import LogLine, Operation

EXPIRY = 0.4
# Each takes one safeguard out, and names the problem that the oracle must then find.
BREAKS: dict[str, tuple[str, Callable[..., object], str]] = {
    "lease": ("planwave.record.leases.Lease.try_take", lambda self: None, "two at once"),
    "fence": ("planwave.record.owners.Ownership._is_ours", lambda self, beat: True, "two at once"),
    "rule": ("planwave.rollout.order.wave_gate.judge", lambda files, earlier: Verdict(), "unchecked code"),
    "commits": ("planwave.checks.rules.commits.Commits.is_older", lambda *arguments: False, "older commit"),
}


@dataclass
class Command:
    verb: str  # apply, resume, release or status
    names: str = ""  # the selection, or what to release
    rollout: str = ""
    flags: dict[str, Any] = field(default_factory=dict)


def warm_up(checkout: Path, broken: str | None) -> None:
    """Changes this process for good, so that each one forked from it starts with the stand-ins and the imports."""
    for name in ("planwave.record.shared.arrivals", "benchmarks.bare_rollout"):
        import_module(name)
    replaced = {
        "planwave.prepare.connect.LocalBackend": stand_ins.Engine,
        "planwave.rollout.order.wave_check.run_check": stand_ins.run_check,
        "planwave.record.shared.record._store_at": lambda *address: stand_ins.Bucket(),
        "planwave.record.shared.outbox._RETRY_SECONDS": 0.1,
        "os.fsync": lambda descriptor: None,  # no schedule cuts the power
    }
    for target, value in (replaced | dict([BREAKS[broken][:2]] if broken else [])).items():
        owner, _, name = target.rpartition(".")
        patch.object(sys.modules.get(owner) or _class_named(owner), name, value).start()
    TIMES.renew, TIMES.expiry, TIMES.poll = EXPIRY / 4, EXPIRY, EXPIRY / 5
    with patch.object(Line, "ask", lambda kind, *rest: ApplyStatus.APPLIED):
        os.environ["XDG_STATE_HOME"] = str(checkout.parent / "state")
        code, said = _carry_out(Command("apply"), checkout)
    assert code == 0, said
    parse._PARSER.shutdown()  # its thread would not survive a fork
    parse._PARSER = ThreadPoolExecutor(1)
    for name, module in sys.modules.items():
        if name.startswith("planwave.") and getattr(module, "datetime", None) is datetime:
            vars(module)["datetime"] = SkewedDatetime
    gc.freeze()


def _class_named(name: str) -> object:
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules[module], attribute)


def run(command: Command, checkout: Path, address: str, number: int, skew: float) -> NoReturn:
    try:
        gc.disable()
        Line.address, Line.job, Line.skew = address, number, skew
        time.time = stand_ins.skewed_time
        os.environ.update(XDG_STATE_HOME=str(checkout.parent / "state"), PLANWAVE_RECORD=f"{checkout.parents[1]}/none")
        try:
            code, said = _carry_out(command, checkout)
        except PlanwaveError as error:
            code, said = 3, str(error)
        except Exception:
            code, said = 1, traceback.format_exc()
        Line.ask("exit", said, code)
    finally:
        os._exit(0)


def _carry_out(command: Command, checkout: Path) -> tuple[int | None, str]:
    """No exit code if it has rolled nothing out."""
    home = home_of(checkout)
    if command.verb == "status":
        reach_record(home)
        return None, ""
    if command.verb == "release":
        return None, str([_release(home, each) for each in command.names])
    if command.verb == "resume":
        journal = find_meant(home, command.rollout, "resume", to_resume)
        journal.refuse_if_alive(lambda text: None)
        if (header := journal.header()).status is Status.SUCCEEDED:
            return None, "nothing to resume"
        flags = recorded_flags(header, Approval(auto_approve=True))
    else:
        journal = Journal(home, command.rollout or new_rollout_id(datetime.now(UTC), "abcdef"))
        given = {"select": tuple(command.names), "backoff_min": 0, "backoff_max": 0} | command.flags
        flags = Options(operation=Operation.APPLY, fleet=checkout, auto_approve=True, **given)
    return asyncio.run(_roll_out(flags, journal))


def _release(home: Home, name: str) -> bool | str:
    """One command for each name. A workspace that was only planned as a canary is in no rollout."""
    try:
        return maintenance.release(home, maintenance.entry_to_release(home, name))
    except BadInput as error:
        return str(error)


async def _roll_out(flags: Options, journal: Journal) -> tuple[int | None, str]:
    said: list[LogLine] = []
    async with prepare(load(flags), journal) as ready:
        report = await roll_out(ready.spec, ready.backends, journal, Hooks(log=said.extend))
    if any(line.text == nothing_to_resume(journal.id) for line in said):
        return None, "nothing to resume"
    rows = [f"{row.name} {row.outcome}" + (f" ({row.reason})" if row.reason else "") for row in report.workspaces]
    return exit_code(report), "; ".join(filter(None, [*rows, report.reason]))
