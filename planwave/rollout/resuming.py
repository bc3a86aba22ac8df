"""What a rollout keeps of the work of an earlier process, and what must run again. A first run finds nothing."""

import logging
from contextlib import suppress

from planwave.errors import RecordError
from planwave.model.graph import reachable, reverse_edges
from planwave.model.report import Status
from planwave.record.meant_rollout import nothing_to_resume
from planwave.record.rollout_documents import Entry
from planwave.rollout.changed import source_map
from planwave.rollout.parts import Parts
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some


async def take_up(parts: Parts) -> tuple[dict[str, Outcome], set[str]]:
    """Gives the outcomes that stand, and the workspaces that are in flight with outdated code."""
    has_succeeded, store = parts.header.status is Status.SUCCEEDED, parts.journal.store
    if has_succeeded:  # Prefect retries it, or its own job has finished while we were getting ready
        parts.hooks.say(nothing_to_resume(parts.header.id), logging.WARNING)
    if takes_new_code := not (has_succeeded or parts.hooks.stop.reason):
        await _pin_code(parts)
    await store.call(store.each, lambda entry: _tidy_up_after(parts, entry), parts.spec.entries)
    return _keep_finished(parts, takes_new_code=takes_new_code)


async def _pin_code(parts: Parts) -> None:
    """`resume` takes the code as it is now, so what has run on other code must run again.

    Marks the outdated workspaces before it replaces the pin, so that a kill in between loses nothing.
    """
    pin, recorders, say, operation = parts.pin, parts.recorders, parts.hooks.say, parts.spec.options.operation
    edits = await pin.take()
    if edits:
        files = sorted({edit for found in edits.values() for edit in found})
        say(f"The code has changed, and the rollout goes on with the new code: {some(files, 5)}")
    applied = [name for name in pin.sources if recorders[name].row.outcome is Outcome.APPLIED]
    if applied and not pin.was_pinned_before and operation is Operation.APPLY:
        say(
            f"The release that began this rollout kept no record of its code, so these do not run again: "
            f"{some(applied, 5)}. If you have edited the code since, start a new apply to give them the edit.",
            logging.WARNING,
        )
    # What has been destroyed stays so.
    if edits and operation is not Operation.DESTROY:
        readers = reachable(reverse_edges(source_map(parts.spec.workspaces)), edits)
        for name, recorder in recorders.items():
            has_run = recorder.record.attempt or (recorder.row.outcome and recorder.row.outcome.is_success)
            if has_run and (name in edits or name in readers):
                recorder.mark_outdated()
    pin.save()


def _tidy_up_after(parts: Parts, entry: Entry) -> None:
    """An earlier process may have died between recording an outcome and letting go of the workspace."""
    recorder = parts.recorders[entry.name]
    if recorder.record.is_stand_in or recorder.record.attempt:
        return
    recorder.files.remove_run_folders()
    if recorder.record.revision:
        with suppress(RecordError):
            parts.journal.lease(entry).give_back(run_is_open=False)


def _keep_finished(parts: Parts, *, takes_new_code: bool) -> tuple[dict[str, Outcome], set[str]]:
    kept, outdated_in_flight = {}, set()
    left_behind = parts.cycles.left_behind() if takes_new_code else set()
    for name, recorder in parts.recorders.items():
        record, outcome = recorder.record, recorder.row.outcome
        if record.is_stand_in:
            continue
        # Another machine's pin cannot show whether what it left out has been edited since.
        is_outdated = takes_new_code and (record.is_outdated or (record.dropped and record.is_from_elsewhere))
        if record.attempt and is_outdated:
            outdated_in_flight.add(name)
        is_due = record.attempt or is_outdated or name in left_behind
        if outcome and not is_due and (outcome.is_success or parts.hooks.stop.reason):
            kept[name] = outcome
            parts.upstream_outputs.add_recorded(recorder.row)
        elif record.revision:
            recorder.reopen()
    return kept, outdated_in_flight
