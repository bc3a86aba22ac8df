"""The API's calls, with the differences between servers smoothed over."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from pydantic import ValidationError

from planwave.hcp.api.jsonapi import JsonApiDocument, Resource
from planwave.hcp.api.snapshot import PlanOrApplySnapshot, Snapshot
from planwave.hcp.api.status import RunAction
from planwave.hcp.api.transport import (
    MayHaveArrived,
    Params,
    Reply,
    RequestRefused,
    Transport,
    suppress_not_found,
    suppress_status,
)
from planwave.workspace import HcpSpec, Workspace

PAGE_SIZE = 100
MAX_PAGES = 1000
READS_AT_ONCE = 27
_PARTS_OF_A_RUN = "plan,apply,cost_estimate;configuration_version.ingress_attributes"


def path(*parts: str) -> str:
    """Names come from users and ids from the server; neither may reach into another path."""
    return "/".join(quote(part, safe="").replace("..", "%2E%2E") for part in parts)


class Client:
    def __init__(self, transport: Transport, organization: str) -> None:
        self.transport = transport
        self.organization = organization
        self.host = transport.endpoint.host
        self.workspaces_path = path("organizations", organization, "workspaces")
        self._refused_includes: set[str] = set()

    def link(self, workspace: Workspace, run_id: str) -> str:
        name = workspace.spec.name if isinstance(workspace.spec, HcpSpec) else workspace.name
        page = path("app", self.organization, name, "runs", run_id)
        return str(self.transport.endpoint.address.join("/" + page))

    async def get(
        self, where: str, params: Params | None = None, *, include: str = "", extras: str = ""
    ) -> JsonApiDocument:
        """`extras` are includes that we can do without, should the server not know them.

        Of groups that semicolons part, the last is given up first.
        """
        fewer = extras.rpartition(";")[0]
        if extras in self._refused_includes:
            return await self.get(where, params, include=include, extras=fewer)
        if extras:
            with suppress_status(400):
                return await self.get(where, params, include=f"{include},{extras.replace(';', ',')}".lstrip(","))
            document = await self.get(where, params, include=include, extras=fewer)
            self._refused_includes.add(extras)
            return document
        query = {**(params or {}), "include": include} if include else params
        return self._parse(await self.transport.get(where, query))

    async def post(self, where: str, body: object) -> JsonApiDocument:
        return self._parse(await self.transport.post(where, body))

    async def pages(
        self, where: str, params: Params | None = None, *, include: str = "", extras: str = ""
    ) -> AsyncIterator[JsonApiDocument]:
        previous: list[str] = []
        for number in range(1, MAX_PAGES + 1):
            query = {**(params or {}), "page[number]": number, "page[size]": PAGE_SIZE}
            page = await self.get(where, query, include=include, extras=extras)
            ids = [item.id for item in page.items]
            if ids and ids == previous:
                raise RequestRefused(f"{self.host} sends the same page of {where} again and again")
            yield page
            if not page.has_next_page:
                return
            previous = ids
        raise RequestRefused(f"{self.host} lists more than {MAX_PAGES} pages of {where}; narrow the selection")

    async def items(self, where: str, params: Params | None = None) -> list[Resource]:
        return [item async for page in self.pages(where, params) for item in page.items]

    async def items_if_shown(self, where: str, params: Params | None = None) -> list[Resource] | None:
        with suppress_not_found():
            return await self.items(where, params)
        return None

    @property
    def gives_no_name(self) -> bool:
        """As OTF. HashiCorp's servers name themselves in every reply."""
        return bool(self.transport.ping_headers) and "TFP-AppName" not in self.transport.ping_headers

    async def workspace(self, workspace_id: str) -> JsonApiDocument:
        return await self.get(path("workspaces", workspace_id), include="current_run", extras="locked_by")

    async def current_run(self, workspace_id: str) -> tuple[Snapshot | None, bool]:
        """And whether the workspace is locked."""
        document = await self.workspace(workspace_id)
        return Snapshot.current_of(document.item, document), document.item.get("locked") is True

    async def create_run(self, payload: object, before_send: Callable[[], None]) -> Snapshot:
        reply = await self.transport.post("runs", payload, before_send=before_send)
        try:
            return self._run_in(self._parse(reply))
        except RequestRefused as error:
            raise MayHaveArrived(str(error)) from None

    async def run(self, run_id: str) -> Snapshot:
        return self._run_in(await self.get(path("runs", run_id), extras=_PARTS_OF_A_RUN))

    async def job(self, kind: str, job_id: str) -> PlanOrApplySnapshot:
        return PlanOrApplySnapshot.read((await self.get(path("plans" if kind == "plan" else "applies", job_id))).item)

    async def with_plan(self, run: Snapshot) -> Snapshot:
        """Some servers drop includes."""
        return run if run.plan or not run.plan_id else replace(run, plan=await self.job("plan", run.plan_id))

    async def with_apply(self, run: Snapshot) -> Snapshot:
        if run.apply or not run.apply_id or run.plan_only:
            return run
        return replace(run, apply=await self.job("apply", run.apply_id))

    async def act(self, run_id: str, action: RunAction, comment: str, before_send: Callable[[], None] | None) -> bool:
        """Whether the server accepted it. If not, or if we cannot tell, the run has to be read again."""
        with suppress_status(409), suppress(MayHaveArrived):  # OTF answers 500 where HCP Terraform answers 409
            where = path("runs", run_id, "actions", action)
            await self.transport.post(where, {"comment": comment}, before_send=before_send)
            return True
        return False

    async def recent_runs(self, workspace_id: str, *, plan_only: bool = False) -> list[Snapshot]:
        """Newest first. One of the 30 run lists that a minute allows."""
        query: dict[str, str | int] = {"page[size]": PAGE_SIZE}
        if plan_only:
            query["filter[operation]"] = "plan_only"
        page = await self.get(path("workspaces", workspace_id, "runs"), query)
        return sorted((Snapshot.read(run, page) for run in page.items), key=lambda run: run.created_at, reverse=True)

    async def has_errored_state(self, run: Snapshot) -> bool:
        if run.apply_id:
            with suppress_not_found():
                await self.transport.get(path("applies", run.apply_id, "errored-state"))
                return True
        return False

    def _parse(self, reply: Reply) -> JsonApiDocument:
        try:
            return JsonApiDocument.model_validate_json(reply.body)
        except ValidationError:
            raise RequestRefused(
                f"{self.host} answered {reply.status} with something other than the Terraform API"
            ) from None

    def _run_in(self, document: JsonApiDocument) -> Snapshot:
        run = Snapshot.read(document.item, document)
        if not run.id or not run.status:
            raise RequestRefused(f"{self.host} sent a run without an id or a status")
        return run
