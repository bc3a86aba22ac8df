"""First contact: finds out what a server and a token can do, with GET requests alone."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import httpx

from planwave.errors import TransientError
from planwave.grouping import grouped
from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.client import Client
from planwave.hcp.api.overview import WorkspaceOverview, read_overviews
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.preflight import token_kind
from planwave.hcp.probes import PROBES, Probe, Shortfall, Subject, has_finished_plan
from planwave.model.capabilities import Capability, ServerCheck, Support
from planwave.wording.text import some
from planwave.workspace import Workspace

SAMPLE_SIZE = 3
_SECONDS_FOR_A_READ = 30

_Finding = tuple[Support, str]  # with the reason, unless it is supported
_SUPPORTED: _Finding = (Support.YES, "")


@dataclass(frozen=True)
class _Permission:
    """A write is never tried, so the workspace's word for it counts."""

    name: str
    title: str
    key: str
    without: str
    is_about_runs: bool = True


_PERMISSIONS = (
    _Permission("queue", "Queue plans", "can-queue-run", "Only --adopt-waiting can start."),
    _Permission(
        "apply",
        "Confirm and stop runs",
        "can-queue-apply",
        "`apply` needs --manual-confirm, and a stop cannot end its runs.",
    ),
    _Permission("destroy", "Queue destroy plans", "can-queue-destroy", "`destroy` is refused."),
    _Permission("update_workspace", "Update workspaces", "can-update", "--set-terraform-version is refused.", False),
    _Permission("update_variables", "Update variables", "can-update-variable", "--set-var is refused.", False),
)


async def check_server(client: Client, workspaces: Sequence[Workspace]) -> ServerCheck:
    headers, kind_of_token = client.transport.ping_headers, "unknown"
    with suppress(RequestRefused, TransientError):
        kind_of_token = await token_kind(client)
    permitted, tried, sample = list[Capability](), list[Capability](), dict[str, WorkspaceOverview]()
    try:
        by_id = await read_overviews(client, set(map(workspace_id_of, workspaces)))
    except (RequestRefused, TransientError) as error:
        tried = [_capability("workspaces", "Read workspaces", "Nothing else can be tried.", {"": _finding_of(error)})]
    else:
        overviews = {each.name: by_id[workspace_id_of(each)] for each in workspaces}
        sample = choose_sample(overviews)
        permitted = [_permitted(each, overviews, kind_of_token) for each in _PERMISSIONS]
        tried = await asyncio.gather(*(_try(probe, client, sample) for probe in PROBES))
    limit = headers.get("X-RateLimit-Limit", "")
    return ServerCheck(
        host=client.host,
        organization=client.organization,
        server=_server_name(headers),
        api_version=headers.get("TFP-API-Version"),
        requests_per_second=int(limit) if limit.isdecimal() else None,
        token_source=client.transport.endpoint.token_source,
        token_kind=kind_of_token,
        sample=tuple(sample),
        capabilities=(*permitted, *tried),
    )


def choose_sample(overviews: Mapping[str, WorkspaceOverview]) -> dict[str, WorkspaceOverview]:
    """Those with the most to read, and one for each kind of access before a second of any."""

    def has_to_read(name: str) -> tuple[bool, bool, bool]:
        run, document = overviews[name].current_run, overviews[name].document
        return bool(run and has_finished_plan(run)), bool(document.count("resource-count")), run is not None

    seen: defaultdict[str, int] = defaultdict(int)
    turn = {}
    for name in sorted(overviews, key=has_to_read, reverse=True):
        access = str(overviews[name].document.get("permissions"))
        turn[name] = seen[access] = seen[access] + 1
    return {name: overviews[name] for name in sorted(turn, key=turn.__getitem__)[:SAMPLE_SIZE]}


def _server_name(headers: httpx.Headers) -> str:
    name, version = headers.get("TFP-AppName"), headers.get("X-TFE-Version")
    if version:
        return f"{name or 'Terraform Enterprise'} {version}"
    return str(name or "a server that gives no name, such as OTF")


def _permitted(permission: _Permission, overviews: Mapping[str, WorkspaceOverview], kind_of_token: str) -> Capability:
    def finding(overview: WorkspaceOverview) -> _Finding:
        workspace = overview.document
        if permission.is_about_runs and kind_of_token == "organization":
            return Support.NO, "an organization token cannot"
        if permission.is_about_runs and workspace.text("execution-mode") == "local":
            return Support.NO, "the execution mode is local"
        if permission.name == "destroy" and workspace.get("allow-destroy-plan") is False:
            return Support.NO, "destroy plans are switched off"
        if (is_allowed := workspace.get("permissions", permission.key)) is None:
            return Support.UNKNOWN, "the server does not say"
        return _SUPPORTED if is_allowed else (Support.NO, "the token lacks the permission")

    findings = {name: finding(overview) for name, overview in overviews.items()}
    return _capability(permission.name, permission.title, permission.without, findings)


async def _try(probe: Probe, client: Client, sample: Mapping[str, WorkspaceOverview]) -> Capability:
    findings = {}
    for name in list(sample)[: 1 if probe.is_tried_once else None]:
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_READ):
                await probe.read(Subject(client, sample[name]))
            findings[name] = _SUPPORTED
        except (Shortfall, RequestRefused, TransientError, TimeoutError) as error:
            findings[name] = _finding_of(error)
    return _capability(probe.name, probe.title, probe.without, findings)


def _finding_of(error: Exception) -> _Finding:
    if isinstance(error, Shortfall):
        return error.support, str(error)
    if isinstance(error, RequestRefused):
        return Support.NO, f"absent or forbidden ({error.status})" if error.is_not_found else str(error)
    return Support.UNKNOWN, str(error) or "no answer in time"


def _capability(name: str, title: str, without: str, findings: Mapping[str, _Finding]) -> Capability:
    """`findings` are by workspace. One that shows nothing counts only if none shows more."""
    telling = {key: found for key, found in findings.items() if found[0] is not Support.UNKNOWN} or findings
    kinds = {support for support, _ in telling.values()}
    support = kinds.pop() if len(kinds) == 1 else Support.PARTLY
    places = grouped((reason, workspace) for workspace, (_, reason) in telling.items() if reason)
    reasons = (
        f"in {some(names)}, {reason}" if len(names) < len(telling) else reason for reason, names in places.items()
    )
    return Capability(
        name=name,
        title=title,
        support=support,
        detail="; ".join(reasons) or None,
        without=None if support is Support.YES else without,
    )
