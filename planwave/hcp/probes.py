"""Each read that a rollout relies on, as a trial that changes nothing, and what planwave does without it."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from planwave.hcp.api.client import Client, path
from planwave.hcp.api.overview import WorkspaceOverview
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import WORKING
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.waiting_runs import ORIGIN_INCLUDES
from planwave.model.capabilities import Support
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor

_LOG_BYTES = 2**16
_ONE_ITEM = {"page[size]": 1}


class Shortfall(Exception):
    """The server answered, but the trial did not show that the read works."""

    def __init__(self, support: Support, detail: str) -> None:
        super().__init__(detail)
        self.support = support


@dataclass(frozen=True)
class Subject:
    """A sampled workspace."""

    client: Client
    overview: WorkspaceOverview

    @property
    def run(self) -> Snapshot:
        if self.overview.current_run is None:
            raise Shortfall(Support.UNKNOWN, "there is no run to try it on")
        return self.overview.current_run

    @property
    def plan_id(self) -> str:
        if not (has_finished_plan(self.run) and self.run.plan_id):
            raise Shortfall(Support.UNKNOWN, "there is no finished plan to try it on")
        return self.run.plan_id

    def in_workspace(self, part: str) -> str:
        return path("workspaces", self.overview.document.id, part)

    def in_organization(self, part: str) -> str:
        return path("organizations", self.client.organization, part)


@dataclass(frozen=True)
class Probe:
    name: str
    title: str
    without: str
    read: Callable[[Subject], Awaitable[object]]
    is_tried_once: bool = False  # it is about the organization, or uses up one of the scarce run lists


def has_finished_plan(run: Snapshot) -> bool:
    return bool(run.has_changes) or run.status in ("applied", "planned_and_finished")


async def _run(subject: Subject) -> None:
    await subject.client.with_plan(await subject.client.run(subject.run.id))


async def _plan_in(subject: Subject, where: str) -> None:
    if not (body := await subject.client.transport.get_file(where)):
        raise Shortfall(Support.UNKNOWN, "the plan has no JSON yet")
    try:
        read_plan(json.loads(body), Redactor())
    except (ValueError, RecursionError):
        raise Shortfall(Support.NO, "the answer is not a plan") from None


async def _redacted_plan(subject: Subject) -> None:
    await _plan_in(subject, path("plans", subject.plan_id, "json-output-redacted"))


async def _plan_json(subject: Subject) -> None:
    await _plan_in(subject, path("plans", subject.plan_id, "json-output"))


async def _log(subject: Subject) -> bytes:
    if not (url := (await subject.client.job("plan", subject.plan_id)).log_url):
        raise Shortfall(Support.NO, "the plan has no address for its log")
    if not (start := await subject.client.transport.download(url, {"limit": _LOG_BYTES, "offset": 0})):
        raise Shortfall(Support.UNKNOWN, "the log is empty")
    return start


async def _structured_log(subject: Subject) -> None:
    if b'"@message"' not in await _log(subject):
        raise Shortfall(Support.NO, "the log is plain text")


async def _of_state(subject: Subject, part: str) -> None:
    try:
        await subject.client.get(subject.in_workspace(part))
    except RequestRefused as error:
        if error.status == 404 and not subject.overview.document.count("resource-count"):
            raise Shortfall(Support.UNKNOWN, "there is no state to try it on") from None
        raise


async def _checks(subject: Subject) -> None:
    for part in ("policy-checks", "task-stages"):
        await subject.client.get(path("runs", subject.run.id, part))


async def _run_origin(subject: Subject) -> None:
    document = await subject.client.get(path("runs", subject.run.id), include=ORIGIN_INCLUDES)
    if not any(document.related(document.item, name) for name in ("created-by", "configuration-version")):
        raise Shortfall(Support.NO, "the server leaves them out")


async def _status_filter(subject: Subject) -> None:
    """Asks for the sampled run's status and for another one, so that the answers cannot both be right by chance."""
    client, status = subject.client, subject.run.status
    for wanted in (status, "applying" if status != "applying" else "planning"):
        query = {"filter[current-run][status]": wanted, "sort": "-current-run.created-at"}
        page = await client.get(client.workspaces_path, query, include="current_run")
        runs = [Snapshot.current_of(item, page) for item in page.items]
        if any(run is None or run.status != wanted for run in runs):
            raise Shortfall(Support.NO, "the server ignores the filter")
        if not runs and wanted == status:
            has_moved_on = status in WORKING
            raise Shortfall(Support.UNKNOWN if has_moved_on else Support.NO, "the filter finds nothing")


async def _variable_sets(subject: Subject) -> None:
    sets = await subject.client.get(subject.in_workspace("varsets"), _ONE_ITEM)
    for each in sets.items:
        await subject.client.get(path("varsets", each.id, "relationships", "vars"))


async def _all_variable_sets(subject: Subject) -> None:
    organization = (await subject.client.get(path("organizations", subject.client.organization))).item
    if organization.get("permissions", "can-read-varsets") is not True:
        raise Shortfall(Support.NO, "the token is not said to see them all")
    await subject.client.get(subject.in_organization("varsets"), _ONE_ITEM)


async def _state_time(subject: Subject) -> None:
    if not subject.overview.document.time("latest-change-at"):
        raise Shortfall(Support.NO, "the server does not say")


PROBES = (
    Probe("runs", "Read a run and its plan", "No run can be followed.", _run),
    Probe(
        "redacted_plan",
        "Read a redacted plan",
        "On OTF, plans are read from their JSON. Elsewhere they are read from the log, without values: the fleet diff "
        "has none, and a report cannot approve a new run.",
        _redacted_plan,
    ),
    Probe(
        "plan_json",
        "Read a plan's JSON (admin access)",
        "The fleet file's policies cannot judge a plan, so a workspace that has one is held.",
        _plan_json,
    ),
    Probe("logs", "Read logs", "Runs are followed without their logs, and a failure has no cause.", _log),
    Probe(
        "structured_logs",
        "Read structured logs",
        "Except on OTF, a plan that has no redacted form is known by its counts alone, and drift needs its JSON.",
        _structured_log,
    ),
    Probe(
        "states",
        "Read a state's details",
        "Whether a state is empty is judged by the workspace's count of resources.",
        lambda subject: _of_state(subject, "current-state-version"),
    ),
    Probe(
        "outputs",
        "Read outputs",
        "The report has no outputs, and a workspace that takes them as `inputs` fails.",
        lambda subject: _of_state(subject, "current-state-version-outputs"),
    ),
    Probe(
        "run_triggers",
        "Read run triggers",
        "No order is inferred from them, and a triggered run may block planwave's own. Declare `depends_on`.",
        lambda subject: subject.client.get(
            subject.in_workspace("run-triggers"), {"filter[run-trigger][type]": "inbound"}
        ),
    ),
    Probe(
        "policy_checks",
        "Read policy checks and run tasks",
        "A run that the service's policy or run task stops is reported without its name.",
        _checks,
    ),
    Probe(
        "variables",
        "Read variables",
        "--set-var is refused.",
        lambda subject: subject.client.get(subject.in_workspace("vars")),
    ),
    Probe(
        "variable_sets",
        "Read variable sets",
        "planwave cannot tell whether a priority variable set overrides a value that it sets.",
        _variable_sets,
    ),
    Probe(
        "configuration_versions",
        "Read configuration versions",
        "`upload` cannot work, and code that is still being processed may fail a run.",
        lambda subject: subject.client.get(subject.in_workspace("configuration-versions"), _ONE_ITEM),
    ),
    Probe("run_origins", "Read a run's author and commit", "--adopt-waiting shows neither.", _run_origin),
    Probe(
        "state_times",
        "See when a state last changed",
        "--adopt-waiting lists each upstream's runs to find stale plans, and misses a state that was pushed.",
        _state_time,
    ),
    Probe(
        "tag_bindings",
        "Read key=value tags",
        "Selection by such a tag is refused.",
        lambda subject: subject.client.get(subject.in_workspace("effective-tag-bindings")),
    ),
    Probe(
        "projects",
        "List projects",
        "Selection by project is refused.",
        lambda subject: subject.client.get(subject.in_organization("projects"), _ONE_ITEM),
        is_tried_once=True,
    ),
    Probe(
        "organization_variable_sets",
        "List all variable sets",
        "--set-var asks each workspace for its sets, which takes more requests.",
        _all_variable_sets,
        is_tried_once=True,
    ),
    Probe(
        "status_filter",
        "Filter workspaces by run status",
        "Runs are mostly read one by one, which takes more requests.",
        _status_filter,
        is_tried_once=True,
    ),
    Probe(
        "workspace_runs",
        "List a workspace's runs",
        "A workspace fails if the request to create its run gets no answer.",
        lambda subject: subject.client.get(subject.in_workspace("runs"), _ONE_ITEM),
        is_tried_once=True,
    ),
    Probe(
        "organization_runs",
        "List the organization's runs",
        "`cleanup` lists the runs of each busy workspace, and misses a plan-only run in an idle one.",
        lambda subject: subject.client.get(subject.in_organization("runs"), _ONE_ITEM),
        is_tried_once=True,
    ),
)
