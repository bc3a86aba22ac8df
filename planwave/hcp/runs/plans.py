"""What a finished remote plan would do: from the redacted plan, else from the structured log, else counts alone."""

import json
import logging
from dataclasses import replace

from planwave.errors import RunEnded, TransientError
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.plain_log import RemoteEngineLog
from planwave.model.backend import Run
from planwave.plan import NO_CHANGES, Action, Counts, Detail, Plan
from planwave.plan.reader import read_plan, secrets_in
from planwave.plan.spelling import parse_number
from planwave.vocabulary import Operation


async def read_remote_plan(client: Client, run: Run, snapshot: Snapshot, log: RemoteEngineLog) -> Plan:
    is_drift = run.request.operation is Operation.DRIFT
    if log.summary_has_changes and not is_drift:  # OTF's `has-changes` leaves out imports
        snapshot = replace(snapshot, has_changes=True)
    if snapshot.status == "planned_and_finished" and run.request.operation.applies:
        if snapshot.has_changes or (run.request.plan.refresh_only and await _shows_drift(client, run, snapshot, log)):
            raise RunEnded("the plan has changes, but the service ended the run without offering to apply them")
        return NO_CHANGES
    # On OTF drift alone does not set `has-changes`, and elsewhere it is not documented whether it does.
    is_refresh = is_drift or run.request.plan.refresh_only
    if snapshot.has_changes is False and snapshot.status == "planned_and_finished" and not is_refresh:
        return NO_CHANGES
    counts = snapshot.plan.counts if snapshot.plan else Counts()
    has_changes = snapshot.has_changes is not False or run.request.operation.applies
    detailed = await _json_plan(client, run, snapshot, has_changes, is_drift)
    if detailed is None and log.counts is None and client.gives_no_name:  # OTF has no other source
        detailed = await _json_plan(client, run, snapshot, has_changes, is_drift, redacted=False)
    if detailed and _accounts_for(detailed, counts):
        # A run that waits for its confirmation must get one or be discarded, however little it changes.
        return replace(detailed, has_changes=True) if run.request.plan.refresh_only else detailed
    if log.counts is not None:
        logged = log.plan(bool(log.drift) or has_changes, refresh_only=is_refresh)
        if run.request.plan.refresh_only:  # its counts are all zero, and the guard must see what leaves the state
            return logged
        if _accounts_for(logged, counts) and _accounts_for(logged, log.counts):
            return logged
    if is_refresh and not (snapshot.has_changes or run.request.operation.applies):
        return await _drift_from_unredacted_plan(client, run, snapshot)
    if not has_changes:
        return NO_CHANGES
    run.say("Only the plan's counts can be read, so its shape says nothing about what changes.", logging.WARNING)
    counts = Counts() if is_refresh else counts  # they leave out drift
    return Plan(True, counts, Detail.COUNTS, outputs=None)


async def unredacted_plan(client: Client, run: Run, plan_id: str) -> bytes:
    """For policies. The redacted plan has another format, in which a rule could find nothing and pass."""
    try:
        body = await client.transport.get_file(path("plans", plan_id, "json-output"))
        document = json.loads(body)
        if "format_version" not in document:
            raise ValueError("it is not a plan")
        run.redactor.add(list(secrets_in(document)))
    except RequestRefused as error:
        raise RunEnded(
            f"{client.host} refused its JSON ({error.status}), which takes a token with admin access to the workspace"
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise RunEnded(f"{client.host} gave no plan in JSON") from None
    return body


def log_cost_estimate(run: Run, snapshot: Snapshot) -> None:
    if (estimate := snapshot.cost_estimate) is None:
        return
    if estimate.text("status") == "errored":
        cause = estimate.text("error-message") or "no reason given"
        run.say(f"The cost estimate failed, which does not stop the run: {cause}", logging.WARNING)
    elif monthly := estimate.text("proposed-monthly-cost"):
        run.say(f"Estimated monthly cost: ${monthly}, a change of ${estimate.text('delta-monthly-cost')}.")


async def _json_plan(
    client: Client, run: Run, snapshot: Snapshot, has_changes: bool, is_drift: bool, *, redacted: bool = True
) -> Plan | None:
    if not snapshot.plan_id:
        return None
    try:
        form = "json-output-redacted" if redacted else "json-output"
        body = await client.transport.get_file(path("plans", snapshot.plan_id, form))
        plan = read_plan(
            json.loads(body, parse_float=parse_number),
            run.redactor,
            has_changes=has_changes,
            refresh_only=is_drift,
            accepts_drift=run.request.plan.refresh_only,
            redacted=redacted,
        )
    except (RequestRefused, TransientError, ValueError, RecursionError):
        return None
    return replace(plan, has_changes=True) if snapshot.has_changes and not plan.has_changes else plan


async def _shows_drift(client: Client, run: Run, snapshot: Snapshot, log: RemoteEngineLog) -> bool:
    plan = await _json_plan(client, run, snapshot, has_changes=False, is_drift=True)
    if plan is None and log.counts is not None:
        return bool(log.drift)
    return bool((plan or await _drift_from_unredacted_plan(client, run, snapshot)).drift)


async def _drift_from_unredacted_plan(client: Client, run: Run, snapshot: Snapshot) -> Plan:
    """The last resort, as it holds secrets."""
    if plan := await _json_plan(client, run, snapshot, has_changes=False, is_drift=True, redacted=False):
        return plan
    raise RunEnded(
        "planwave cannot tell whether anything has drifted, because neither the plan nor a structured log can be "
        "read. Set the workspace's user interface to Structured Run Output, or use a token with admin access to it"
    )


def _accounts_for(plan: Plan, counts: Counts) -> bool:
    """A list of changes that misses some would let a delete slip past the guard, or pass for another shape."""
    resources = [change for change in plan.changes if not change.is_output and change.action is not Action.INVOKE]
    deletes = sum(change.deletes for change in resources)
    return deletes >= (counts.destroy or 0) and len(resources) >= (counts.add or 0) + (counts.change or 0)
