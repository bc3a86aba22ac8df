"""HTTP to one server: who gets the token, what is sent again, and how fast."""

import asyncio
import json
import logging
import random
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path

import httpx

from planwave.errors import BadInput, PlanwaveError, TransientError
from planwave.hcp.api.endpoint import Endpoint, host_of, is_loopback
from planwave.hcp.api.limiter import RateLimiter

MAX_REPLY_BYTES = 32 * 2**20
MAX_DOWNLOAD_BYTES = 256 * 2**20
DOCUMENTED_RATE = 30
_SHARE_OF_RATE = 0.9  # the rest is for whoever else uses the token
_RUN_LISTS_PER_MINUTE = 27  # of 30
_DOWNLOADS_PER_SECOND = 60
_SHARE_OF_LOGS = 0.2
_TRIES = 4
_TRIES_WHEN_THROTTLED = 30
_MAX_REDIRECTS = 5
_NOT_FOUND = (403, 404)  # HCP Terraform hides what is forbidden behind 404; other servers say 403
_JSON_API = "application/vnd.api+json"
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)

Params = Mapping[str, str | int]


class RequestRefused(PlanwaveError):
    """The server said no, or answered with something that we cannot use. Asking again will not help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_not_found(self) -> bool:
        return self.status in _NOT_FOUND


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    try:
        yield
    except RequestRefused as error:
        if error.status not in statuses:
            raise


suppress_not_found = partial(suppress_status, *_NOT_FOUND)


class Unavailable(TransientError):
    """503, which is also how the service says that it is still processing something."""


class MayHaveArrived(TransientError):
    """The request went out, and nothing tells whether it took effect."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes


_is_ours: ContextVar[bool] = ContextVar("hcp_request", default=False)


def _hide_our_requests(record: logging.LogRecord) -> bool:
    """httpx logs each URL and httpcore each Location header, and a signed URL is a secret."""
    return not _is_ours.get()


def make_http_client(endpoint: Endpoint, ca_file: Path | None, proxy: str | None) -> httpx.AsyncClient:
    for name in ("httpx", "httpcore.http11"):
        logging.getLogger(name).addFilter(_hide_our_requests)
    try:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if endpoint.address.scheme == "https":  # loading certificates is slow, and plain HTTP needs none
            trust = httpx.create_ssl_context()
            trust.load_default_certs()
        if ca_file:
            trust.load_verify_locations(ca_file.expanduser())
    except OSError as error:
        source = ca_file or "SSL_CERT_FILE"
        raise BadInput(f"Cannot load certificates from {source}: {error.strerror}. Name a PEM file.") from None
    try:
        return httpx.AsyncClient(
            verify=trust,
            proxy=proxy,
            trust_env=not is_loopback(endpoint.address),
            # A session cookie would override the token.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            headers={"User-Agent": "planwave"},
            timeout=httpx.Timeout(60, connect=15),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3),
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        raise BadInput("The proxy's address cannot be used. Write it like http://proxy.example.com:3128.") from None


class Transport:
    def __init__(self, endpoint: Endpoint, http: httpx.AsyncClient, rate: float | None = None) -> None:
        self.endpoint = endpoint
        self.base = endpoint.address.join("/api/v2/")
        self.requests = RateLimiter.at_rate(rate or DOCUMENTED_RATE * _SHARE_OF_RATE)
        self.downloads = RateLimiter.at_rate(_DOWNLOADS_PER_SECOND)
        self._run_lists = RateLimiter(_RUN_LISTS_PER_MINUTE, 60)
        self._rate_was_given = rate is not None
        self._http = http
        self.ping_headers = httpx.Headers()  # once it is connected, unless the server refused the ping

    @property
    def log_reads_per_second(self) -> float:
        """For following logs as they grow. Where that counts toward the limit, the runs' own requests need most."""
        return self.downloads.per_second * (_SHARE_OF_LOGS if self.downloads is self.requests else 2 / 3)

    async def connect(self) -> None:
        """Learn where the API is and how many requests it allows."""
        address = self.endpoint.address
        request = self._http.build_request("GET", address.join("/.well-known/terraform.json"), timeout=5)
        reply = await self._exchange(request, [self.downloads], MAX_REPLY_BYTES, tries=2)
        base = _api_base(address, reply.body) if reply.status == 200 else None
        if base and (base.scheme, host_of(base)) != (address.scheme, self.endpoint.host):
            raise RequestRefused(
                f"{self.endpoint.host} says that its API is at {base.scheme}://{host_of(base)}, where its token must "
                "not go. If you trust that host, use it as the address"
            )
        self.base = base or self.base
        ping = await self._exchange(self._api_request("GET", "ping"), [self.downloads], MAX_REPLY_BYTES, tries=2)
        self.ping_headers = ping.headers if ping.status < 400 else httpx.Headers()
        limit = _number(ping.headers.get("X-RateLimit-Limit"))
        if limit is None and ping.status == 204:
            self._run_lists = RateLimiter.at_rate(DOCUMENTED_RATE)  # this server limits nothing
        if limit and not self._rate_was_given:
            self.requests = RateLimiter.at_rate(limit * _SHARE_OF_RATE)

    async def get(self, path: str, params: Params | None = None, *, limit: int = MAX_REPLY_BYTES) -> Reply:
        """A redirect is returned, not followed."""
        limiters = [self._run_lists, self.requests] if path.endswith("/runs") else [self.requests]
        return self._checked(await self._exchange(self._api_request("GET", path, params), limiters, limit))

    async def post(self, path: str, body: object, *, before_send: Callable[[], None] | None = None) -> Reply:
        return await self.send("POST", path, body, before_send=before_send)

    async def send(self, method: str, path: str, body: object, *, before_send: Callable[[], None] | None) -> Reply:
        """Sent again only when it is certain to have had no effect. Otherwise raises `MayHaveArrived`."""
        request = self._api_request(method, path, content=None if body is None else json.dumps(body).encode())
        reply = self._checked(await self._exchange(request, [self.requests], MAX_REPLY_BYTES, before_send=before_send))
        if reply.status >= 300:
            raise RequestRefused(f"{self.endpoint.host} redirected a request that must go to it alone", reply.status)
        return reply

    async def get_file(self, path: str) -> bytes:
        """An endpoint that answers either itself or by a redirect to a signed URL."""
        reply = await self.get(path, limit=MAX_DOWNLOAD_BYTES)
        return await self.download(reply.headers.get("Location", "")) if reply.status >= 300 else reply.body

    async def download(self, signed_url: str, params: Params | None = None) -> bytes:
        host, reply = await self._at_signed_url(signed_url, params)
        if reply.status >= 400:
            raise RequestRefused(f"{host} answered a download with {reply.status}", reply.status)
        return reply.body

    async def upload(self, signed_url: str, content: bytes) -> None:
        """After a `TransientError` it takes a new address."""
        host, reply = await self._at_signed_url(signed_url, content=content)
        problem = f"{host} answered an upload of {len(content):,} bytes with {reply.status}"
        if reply.status in (401, 403, 404, 408, 410):  # the address may have expired
            raise TransientError(problem)
        if reply.status >= 300:
            advice = ". Add what runs do not need to .terraformignore" if reply.status in (413, 422) else ""
            raise RequestRefused(problem + advice)

    async def _at_signed_url(
        self, address: str, params: Params | None = None, content: bytes | None = None
    ) -> tuple[str, Reply]:
        """Without the token, whatever the host. Gives the host that answered in the end, and its reply."""
        url, is_upload = self.base, content is not None
        method, headers = ("PUT", {"Content-Type": "application/octet-stream"}) if is_upload else ("GET", {})
        redirects = (307, 308) if is_upload else range(300, 400)  # the others would drop the content
        for _ in range(_MAX_REDIRECTS):
            if (joined := _join_if_safe(url, address)) is None:
                break
            url = joined.copy_merge_params(params) if params else joined
            request = self._http.build_request(method, url, content=content, headers=headers)
            reply = await self._exchange(request, [self.downloads], MAX_DOWNLOAD_BYTES)
            if reply.status not in redirects:
                return host_of(url), reply
            address, params = reply.headers.get("Location", ""), None
        what = "an upload" if is_upload else "a download"
        raise RequestRefused(f"{self.endpoint.host} gave {what} address that is not valid HTTPS, or redirects for ever")

    def _api_request(
        self, method: str, path: str, params: Params | None = None, content: bytes | None = None
    ) -> httpx.Request:
        headers = {"Authorization": f"Bearer {self.endpoint.token}", "Accept": _JSON_API, "Content-Type": _JSON_API}
        return self._http.build_request(method, f"{self.base}{path}", params=params, content=content, headers=headers)

    async def _exchange(
        self,
        request: httpx.Request,
        limiters: list[RateLimiter],
        limit: int,
        *,
        tries: int = _TRIES,
        before_send: Callable[[], None] | None = None,
    ) -> Reply:
        host = host_of(request.url)
        failures = 0
        for _ in range(_TRIES_WHEN_THROTTLED):
            fault = TransientError
            try:
                async with AsyncExitStack() as places:
                    for limiter in limiters:
                        await places.enter_async_context(limiter.place())
                    if before_send:
                        before_send()
                    reply = await self._send(request, limit)
            except httpx.RequestError as error:
                problem, arrived = f"cannot reach {host}: {_describe(error)}", not isinstance(error, _NEVER_SENT)
            else:
                if reply.status in (425, 429):
                    self._slow_down(limiters[0], reply)
                    continue
                if reply.status < 500:
                    return reply
                problem, arrived = f"{host} answered {reply.status}", True
                fault = Unavailable if reply.status == 503 else TransientError
            if arrived and request.method != "GET":
                raise MayHaveArrived(problem)
            if (failures := failures + 1) == tries:
                raise fault(problem)
            await asyncio.sleep(0.1 * 2**failures * random.uniform(0.75, 1.25))
        raise TransientError(f"{host} keeps answering 429: something else is using this token's rate limit")

    async def _send(self, request: httpx.Request, limit: int) -> Reply:
        marked = _is_ours.set(True)
        try:
            response = await self._http.send(request, stream=True)
            try:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        problem = f"{host_of(request.url)} sent a reply of more than {limit // 2**20} MiB"
                        raise RequestRefused(problem) if request.method == "GET" else MayHaveArrived(problem)
            finally:
                await response.aclose()
        finally:
            _is_ours.reset(marked)
        return Reply(response.status_code, response.headers, bytes(body))

    def _slow_down(self, limiter: RateLimiter, reply: Reply) -> None:
        # The reset header is a wait in seconds, not a time.
        wait = _number(reply.headers.get("X-RateLimit-Reset")) or _number(reply.headers.get("Retry-After")) or 1
        limiter.pause(min(wait, 65) + random.uniform(0.05, 0.3))
        if limiter is self.downloads:
            self.downloads = self.requests  # on this server, log reads count too

    def _checked(self, reply: Reply) -> Reply:
        host = self.endpoint.host
        if reply.status == 401:
            raise RequestRefused(f"{host} does not accept the token from {self.endpoint.token_source}", 401)
        if reply.status >= 400:
            detail = _error_text(reply.body).replace(self.endpoint.token, "(token)")[:500]
            raise RequestRefused(f"{host} answered {reply.status}" + (f": {detail}" if detail else ""), reply.status)
        return reply


def _join_if_safe(base: httpx.URL, address: str) -> httpx.URL | None:
    try:
        url = base.join(address)
    except httpx.InvalidURL:
        return None
    return url if url.scheme == "https" or (url.scheme == "http" and is_loopback(url)) else None


def _api_base(address: httpx.URL, discovery: bytes) -> httpx.URL | None:
    try:
        services = json.loads(discovery)
        path = services.get("tfe.v2.2") or services.get("tfe.v2.1") or services["tfe.v2"]
        return address.join(path.rstrip("/") + "/")
    except (ValueError, KeyError, AttributeError, RecursionError, httpx.InvalidURL):
        return None


def _error_text(body: bytes) -> str:
    try:
        errors = json.loads(body)["errors"]
        return "; ".join(e if isinstance(e, str) else e.get("detail") or e.get("title") or "" for e in errors)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return ""


def _number(header: str | None) -> float | None:
    try:
        return number if 0 < (number := float(header or "")) < 1e9 else None
    except ValueError:
        return None


def _describe(error: httpx.RequestError) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message}); for a private CA, set SSL_CERT_FILE"
        cause = cause.__cause__ or cause.__context__
    return "no answer in time" if isinstance(error, httpx.TimeoutException) else str(error) or "the connection broke"
