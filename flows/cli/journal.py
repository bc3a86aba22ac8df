"""Commands that need the journal alone: `status`, `logs` and `release`."""

import codecs
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from flows.cli.output import print_json, print_report
from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import home_of
from planwave.model.report import Report
from planwave.record import maintenance
from planwave.record.migration import reach_record
from planwave.record.rollouts import Journal, each_journal, find_journal, journals
from planwave.report.console import make_console
from planwave.report.streams import stdout_error
from planwave.report.terminal import print_lines, print_rollouts
from planwave.wording.text import safe_lines

_CHUNK, _FOLLOW_PAUSE = 1 << 20, 0.2


def show_status(
    rollout_id: str | None, fleet: Path, report_paths: Sequence[Path], *, as_json: bool, no_diffs: bool = False
) -> None:
    if report_paths:
        from planwave.report.files import check_report_paths

        check_report_paths(report_paths)
    journal = find_journal(home_of(fleet), rollout_id)
    no_diffs = no_diffs or bool(journal.header().flags.get("no_diffs"))
    print_report(journal.report(), journal, report_paths, as_json=as_json, in_full=True, no_diffs=no_diffs)


def list_rollouts(fleet: Path, *, as_json: bool) -> None:
    def report_of(journal: Journal) -> Report | None:
        try:
            return journal.report()
        except RecordError as error:
            print_lines([[f"Left out {journal.id}: {error}"]], make_console(stderr=True))
            return None

    reach_record(home := home_of(fleet))
    reports = [report for report in each_journal(journals(home, every=True), report_of) if report]
    if as_json:
        print_json({"format": 1, "rollouts": [report.model_dump(mode="json") for report in reports]})
    else:
        print_rollouts(reports, make_console())


def show_log(workspace: str, fleet: Path, rollout_id: str | None, *, follow: bool) -> None:
    home = home_of(fleet)
    chosen = find_journal(home, rollout_id)
    journal, entry = maintenance.find_workspace([chosen] if rollout_id else journals(home), workspace)
    if not journal.files(entry.name).log.exists() and (run := journal.record_or_stand_in(entry)).is_from_elsewhere:
        raise BadInput(
            f"Logs stay on the machine that made them, and {entry.name} ran elsewhere in rollout {journal.id}. "
            f"It was started by {run.row.started_by or 'somebody else'}."
        )
    path, offset = journal.files(entry.name).log, 0
    decoder, rest = codecs.getincrementaldecoder("utf-8")(errors="replace"), ""
    while True:
        is_last = not follow or not journal.is_alive or journal.record_or_stand_in(entry).row.is_finished
        while chunk := _read(path, offset):
            offset += len(chunk)
            *lines, rest = (rest + decoder.decode(chunk)).split("\n")
            sys.stdout.writelines(f"{part}\n" for line in lines for part in safe_lines(line) or [""])
        if stdout_error() or is_last:
            return
        time.sleep(_FOLLOW_PAUSE)


def _read(path: Path, offset: int) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK)


def release(workspace: str, fleet: Path, *, as_json: bool) -> None:
    from planwave.cleanup.orphans import refuse_while_applying
    from planwave.states.errored_state import read_state, set_aside_errored_state
    from planwave.terragrunt.working_folder import folder_with_errored_state
    from planwave.tofu.state.rescue import StateRescue

    home = home_of(fleet)
    entry = maintenance.entry_to_release(home, workspace)
    refuse_while_applying(home, entry)
    rescues = [each for folder in maintenance.own_folders(home, entry.name) for each in StateRescue.all_in(folder)]
    if unpushed := next((rescue for rescue in rescues if rescue.is_unpushed), None):
        raise BadInput(
            f"{unpushed.local_state} lacks what an apply did, so the next one would do it again. Push {unpushed.kept} "
            "with the command in that apply's reason. If you have repaired the state otherwise, move that file away."
        )
    was_claimed = maintenance.release(home, entry, lambda text: print_lines([[text]], make_console(stderr=True)))
    folder = entry.folder and (folder_with_errored_state(entry.folder, home.folder, entry.identity) or entry.folder)
    kept = set_aside_errored_state(folder) if folder else None
    was_blocked = was_claimed or kept is not None
    if as_json:
        print_json({"format": 1, "workspace": entry.name, "released": was_blocked, "errored_state": kept and str(kept)})
        return
    lines = [f"{entry.name} is released." if was_blocked else f"{entry.name} was not blocked."]
    if kept:
        lines.append(f"Its {'errored' if read_state(kept) else 'incomplete errored'} state is kept as {kept}.")
    copies = (path for rescue in rescues for path in (rescue.kept, rescue.kept_output) if path.exists())
    lines += [f"A state that one of its applies could not save is kept in {path}." for path in copies]
    print_lines([[line] for line in lines], make_console())
