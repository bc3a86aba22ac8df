"""The ASGI application for both origins. Each request is recorded, limited, perhaps spoiled, and answered."""

import asyncio
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from planwave.simulator.state import Actor, Refused
from planwave.simulator.traffic import Exchange, Fault, RateLimitStatus, Traffic
from planwave.simulator.web import archive
from planwave.simulator.web.documents import Renderer
from planwave.simulator.web.links import Links
from planwave.simulator.web.routes import ENDPOINTS
from planwave.simulator.web.routes.call import Call, RouteHandler, found
from planwave.simulator.world import World

COUNTERS_PATH = "/simulator/counters"
_MEDIA_TYPE = "application/vnd.api+json"
_ROUTES = [(compile_path(f"/{endpoint.path}")[0], endpoint) for endpoint in ENDPOINTS]
_ANONYMOUS = Actor("anonymous", access="none")


class ConnectionDropped(httpx.ReadError):
    """The server aborts the connection on this; an in-process client sees it as the read error it would have had."""


class App:
    def __init__(self, world: World, traffic: Traffic, links: Links, lock: threading.RLock) -> None:
        self.world = world
        self.settings = world.settings
        self.traffic = traffic
        self.links = links
        self.lock = lock

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return
        with self.lock:
            self.world.advance()
            response, fault = self._answer(request, body)
        if fault and fault.delay:
            # Ends early if the client gives up.
            with suppress(TimeoutError):
                await asyncio.wait_for(receive(), fault.delay)
        if response is None:
            raise ConnectionDropped("The simulator dropped the connection")
        await response(scope, receive, send)

    def counters(self) -> dict[str, Any]:
        world, totals = self.world, self.traffic.totals
        applies = [workspace.applies for workspace in world.workspaces.values()]
        return {
            "api_requests": totals["api"],
            "archive_requests": totals["archive"],
            "rate_limited": totals["rate_limited"],
            "requests_by_route": dict(self.traffic.by_route),
            "runs": len(world.runs),
            "runs_by_status": dict(Counter(run.status for run in world.runs.values())),
            "applies": sum(applies),
            "most_applies_in_a_workspace": max(applies, default=0),
            "refused_confirms": len(world.refused_confirms),
            "peak_active": world.peak_active,
            "token_reached_archive": self.traffic.token_reached_archive,
        }

    def _answer(self, request: Request, body: bytes) -> tuple[Response | None, Fault | None]:
        path, host = request.scope["path"], request.headers.get("host")
        on_archive = host == urlsplit(self.links.archive).netloc
        if path == COUNTERS_PATH and not on_archive:
            return JSONResponse(self.counters()), None
        query, headers = dict(request.query_params), dict(request.headers)
        exchange = Exchange(
            request.method, path.removeprefix(self.settings.api_base), query, headers, body, self.world.now
        )
        (self.traffic.archive if on_archive else self.traffic.api).append(exchange)
        self.traffic.totals["archive" if on_archive else "api"] += 1
        response, fault = self._from_archive(exchange) if on_archive else self._from_api(exchange)
        exchange.status = response.status_code if response else None
        self.traffic.totals["rate_limited"] += exchange.status == 429
        return response, fault

    def _from_archive(self, exchange: Exchange) -> tuple[Response | None, Fault | None]:
        sent = " ".join((*exchange.headers.values(), *exchange.query.values()))
        if "authorization" in exchange.headers or any(token in sent for token in self.world.actors):
            self.traffic.token_reached_archive = True
        try:
            kind, subject = self.links.verify(exchange.path.removeprefix("/v1/object/"), self.world.now)
        except Refused as refusal:
            return _error(refusal), None
        exchange.path = kind
        limited = kind == "log" and self.settings.logs_count_toward_limit
        allowance = self.traffic.admit(self.world.actors[self.settings.token].name, exchange) if limited else None
        return self._guarded(
            exchange, allowance, lambda: archive.answer(self.world, self.links, exchange, kind, subject)
        )

    def _from_api(self, exchange: Exchange) -> tuple[Response | None, Fault | None]:
        scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
        actor = self.world.actors.get(token, _ANONYMOUS) if scheme == "Bearer" else _ANONYMOUS
        allowance = self.traffic.admit(actor.name, exchange)
        response, fault = self._guarded(exchange, allowance, lambda: self._dispatch(exchange, actor))
        if response:
            response.headers["TFP-API-Version"] = "2.6" if self.settings.app_name else "2.5"
            if self.settings.app_name:
                response.headers["TFP-AppName"] = self.settings.app_name
            if self.settings.enterprise_version:
                response.headers["X-TFE-Version"] = self.settings.enterprise_version
        return response, fault

    def _guarded(
        self, exchange: Exchange, allowance: RateLimitStatus | None, handle: Callable[[], Response]
    ) -> tuple[Response | None, Fault | None]:
        if allowance and not allowance.granted:
            return self._with_limits(_error(Refused(429)), allowance), None
        if not (fault := self.traffic.fault_for(exchange)):
            return self._with_limits(_attempt(handle), allowance), None
        if fault.after_effect:
            _attempt(handle)
        if fault.status is None:
            return None, fault
        if fault.status == 429:
            allowance = RateLimitStatus(30, 0, fault.reset, granted=False)
        # A gateway's error page is not JSON:API.
        page = PlainTextResponse("<html><h1>Gateway error</h1></html>", fault.status, media_type="text/html")
        return self._with_limits(
            page if fault.status in (502, 504) else _error(Refused(fault.status)), allowance
        ), fault

    def _with_limits(self, response: Response, allowance: RateLimitStatus | None) -> Response:
        if allowance:
            response.headers["X-RateLimit-Limit"] = str(allowance.limit)
            response.headers["X-RateLimit-Remaining"] = str(allowance.remaining)
            # Rounded up, so that waiting exactly this long is enough.
            response.headers["X-RateLimit-Reset"] = f"{allowance.reset + 0.0005:.3f}"
            if not allowance.granted and self.settings.retry_after_header:
                response.headers["Retry-After"] = str(int(allowance.reset) + 1)
        return response

    def _dispatch(self, exchange: Exchange, actor: Actor) -> Response:
        if exchange.path.startswith("/"):
            return self._outside_api(exchange.path)
        endpoint, params = self._route(exchange)
        self.traffic.by_route[f"{endpoint.method} {endpoint.path}"] += 1
        if actor is _ANONYMOUS and endpoint.path != "ping":
            raise Refused(401)
        if params.get("organization", self.settings.organization) != self.settings.organization:
            raise Refused(404)
        reply = endpoint.handler(Call(Renderer(self.world, self.links, actor), exchange, params))
        return reply if isinstance(reply, Response) else JSONResponse(reply, endpoint.status, media_type=_MEDIA_TYPE)

    def _route(self, exchange: Exchange) -> tuple[RouteHandler, dict[str, str]]:
        if not any(re.fullmatch(pattern, exchange.path) for pattern in self.settings.absent_endpoints):
            for pattern, endpoint in _ROUTES:
                if endpoint.method == exchange.method and (match := pattern.match(f"/{exchange.path}")):
                    return endpoint, match.groupdict()
        raise Refused(404)

    def _outside_api(self, path: str) -> Response:
        if path == "/.well-known/terraform.json" and self.settings.discovery != "absent":
            base = (self.links.api if self.settings.discovery == "absolute" else "") + self.settings.api_base
            return JSONResponse(dict.fromkeys(("tfe.v2", "tfe.v2.1", "tfe.v2.2"), base))
        # Where a run's link leads.
        run = found(self.world.runs.get(path.rpartition("/runs/")[2]) if path.startswith("/app/") else None)
        return PlainTextResponse(f"Simulated run {run.id} in {run.workspace.name}: {' > '.join(run.statuses)}\n")


def _attempt(handle: Callable[[], Response]) -> Response:
    try:
        return handle()
    except Refused as refusal:
        return _error(refusal)


def _error(refusal: Refused) -> Response:
    titles = {409: "transition not allowed", 429: "Too many requests"}
    error = {
        "status": str(refusal.status),
        "title": titles.get(refusal.status) or HTTPStatus(refusal.status).phrase.lower(),
    }
    # A 404 never says why.
    if refusal.detail and refusal.status != 404:
        error["detail"] = refusal.detail
    return JSONResponse({"errors": [error]}, refusal.status, media_type=_MEDIA_TYPE)
