"""One authenticated request, with the look-ups and reply shapes that endpoints share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.responses import Response

from planwave.simulator.settings import Settings
from planwave.simulator.state import Access, Refused, SimulatedRun, SimulatedWorkspace
from planwave.simulator.traffic import Exchange
from planwave.simulator.web.documents import Renderer
from planwave.simulator.web.resources import Json
from planwave.simulator.world import World

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Call:
    view: Renderer
    exchange: Exchange
    params: dict[str, str]

    @property
    def world(self) -> World:
        return self.view.world

    @property
    def settings(self) -> Settings:
        return self.view.world.settings

    @property
    def query(self) -> dict[str, str]:
        return self.exchange.query

    def values(self, parameter: str) -> list[str]:
        return [value for value in self.query.get(parameter, "").split(",") if value]

    def body(self, *keys: str) -> Json:
        """The object at these keys of the request's body, empty if it is absent."""
        try:
            value: Any = self.exchange.json or {}
        except ValueError:
            raise Refused(400, "The body is not JSON") from None
        for key in keys:
            value = (value.get(key) or {}) if isinstance(value, dict) else value
        if not isinstance(value, dict):
            raise Refused(422, f"Expected an object at /{'/'.join(keys)}")
        return value

    def require(self, workspace: SimulatedWorkspace, access: Access) -> None:
        if not workspace.allows(self.view.actor, access):
            raise Refused(self.settings.forbidden_status)

    def workspace(self, access: Access = "read") -> SimulatedWorkspace:
        if "name" in self.params:
            workspace = found(self.world.workspaces_by_name.get(self.params["name"]))
        else:
            workspace = found(self.world.workspaces.get(self.params["id"]))
        self.require(workspace, access)
        return workspace

    def run(self, prefix: str = "run", access: Access = "read") -> SimulatedRun:
        """The run that the id in the path belongs to: a run's parts share its suffix."""
        kind, _, rest = self.params["id"].partition("-")
        run = found(self.world.runs.get(f"run-{rest.partition('-')[0]}") if kind == prefix else None)
        self.require(run.workspace, access)
        return run

    def page(self, items: Sequence[Item], render: Callable[[Sequence[Item]], Json], totals: bool = True) -> Json:
        try:
            number = max(1, int(self.query.get("page[number]", 1)))
            size = min(max(1, int(self.query.get("page[size]", 20))), self.settings.max_page_size)
        except ValueError:
            raise Refused(400, "Invalid page parameter") from None
        last = max(1, -(-len(items) // size))
        before, after = number - 1 or None, number + 1 if number < last else None
        pagination = {"current-page": number, "page-size": size, "prev-page": before, "next-page": after}
        pages = {"self": number, "prev": before, "next": after}
        if totals:
            pagination |= {"total-pages": last, "total-count": len(items)}
            pages |= {"first": 1, "last": last}
        base = f"{self.view.links.api}{self.settings.api_base}{self.exchange.path}"
        links = {
            name: page and f"{base}?{urlencode(self.query | {'page[number]': page, 'page[size]': size})}"
            for name, page in pages.items()
        }
        return render(items[(number - 1) * size : number * size]) | {"links": links, "meta": {"pagination": pagination}}

    def listing(self, documents: Sequence[Json]) -> Json:
        return self.page(documents, lambda shown: {"data": shown})


def found(item: Item | None) -> Item:
    if item is None:
        raise Refused(404)
    return item


Handler = Callable[[Call], Json | Response]


@dataclass(frozen=True, slots=True)
class RouteHandler:
    method: str
    path: str
    handler: Handler
    status: int


class Routes(list[RouteHandler]):
    def on(self, method: str, path: str, status: int = 200) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(RouteHandler(method, path, handler, status))
            return handler

        return register
