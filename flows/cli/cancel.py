"""`cancel`: asks a living rollout to stop, and does it for a dead one."""

import time
from pathlib import Path

from flows.cli.output import print_report
from flows.cli.run_flow import prefect_if, run_stoppable, tell
from flows.runtime.blocks import PrefectBlocks
from planwave.errors import BadInput
from planwave.exit_codes import EXIT_FAILED
from planwave.fleet_file.home import home_of
from planwave.fleet_file.load import load_fleet
from planwave.model.report import Report, Status
from planwave.options import Options
from planwave.prepare.checkout_folders import remove_unused_checkouts
from planwave.prepare.connect import connect
from planwave.record.history import find_meant
from planwave.record.meant_rollout import to_cancel
from planwave.record.migration import open_record
from planwave.record.owners import TIMES, is_alive_elsewhere
from planwave.record.rollouts import CancelRequest, Journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import cancel_dead
from planwave.specs.backend_settings import EngineSettings
from planwave.vocabulary import Outcome

_PAUSE = 0.1


def cancel(rollout_id: str | None, fleet: Path, *, drain: bool, force: bool, as_json: bool) -> int:
    if drain and force:
        raise BadInput("--drain lets applies finish, and --force kills them. Pass one of the two.")
    journal = find_meant(home_of(fleet), rollout_id, "cancel", to_cancel)
    request = CancelRequest(drain=drain, force=force)
    if journal.is_shared:
        record = open_record(journal.home, to_write=True)
        if rollout_id is None and is_alive_elsewhere(record, journal.id):
            raise BadInput(
                f"Nothing is running here. To stop the rollout that {journal.header().started_by} is running, "
                f"name it: planwave cancel {journal.id}"
            )
    if was_alive := journal.is_alive:
        journal.request_cancel(request)
        tell(f"Asked rollout {journal.id} to stop. Waiting until it has; it goes on stopping if you leave.")
        while journal.is_alive:
            time.sleep(TIMES.poll if journal.is_shared else _PAUSE)
            if journal.cancel_request() is None:  # an owner that was just starting has cleared it away
                journal.request_cancel(request)
    report, unseen = journal.report(), list[str]()
    if report.status is Status.CRASHED or (not was_alive and _left_going(report)):
        hooks = Hooks()
        tell(f"Rollout {journal.id} is not running. Ending what it left behind.")
        report = run_stoppable(lambda: _end_leftovers(journal, request, hooks), hooks.stop)
        unseen = [e.name for e in journal.header().workspaces if journal.record_or_stand_in(e).is_stand_in]
    elif not was_alive:
        tell(f"Rollout {journal.id} had already ended.")
        if any(row.outcome is Outcome.STARTED for row in report.workspaces):
            tell("It left its runs to the service. `planwave cleanup --older-than 0` lists those still going.")
    remove_unused_checkouts(journal.home)
    print_report(report, journal, as_json=as_json)
    if unseen:
        tell(
            f"A run may still be going in {', '.join(unseen)}, whose record is damaged. "
            "`planwave cleanup --older-than 0` finds a remote one; look for a local one in the process list."
        )
    return EXIT_FAILED if unseen or _left_going(report) else 0


def _left_going(report: Report) -> bool:
    return any(row.end_with for row in report.workspaces)


async def _end_leftovers(journal: Journal, request: CancelRequest, hooks: Hooks) -> Report:
    header, hcp = journal.header(), None
    # Only a service needs the fleet file, for its address: a broken file must not keep a local run from being stopped.
    if any(entry.folder is None and journal.record_or_stand_in(entry).attempt for entry in header.workspaces):
        hcp = load_fleet(header.fleet, organization=Options.model_validate(header.flags).organization).hcp
    connecting = connect(journal.home.folder, EngineSettings(), hcp, blocks=PrefectBlocks())
    async with prefect_if(hcp and hcp.block), connecting as connections:
        return await cancel_dead(journal, connections.backends, request, hooks)
