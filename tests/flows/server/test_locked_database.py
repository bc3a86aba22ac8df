"""Requests that are sent together collide only by chance, so here the refusal is certain."""

import sqlite3

import httpx
import pytest
from sqlalchemy.exc import OperationalError
from starlette.requests import Request
from starlette.responses import Response

from flows.server.main import RetryWhenLocked


@pytest.mark.parametrize(("fault", "status", "tries"), [("database is locked", 201, 3), ("disk I/O error", 503, 1)])
async def test_only_a_request_that_found_the_database_locked_is_repeated(fault, status, tries):
    bodies = []

    async def refusing_twice(scope, receive, send):
        bodies.append(await Request(scope, receive).body())
        await Response(status_code=503 if len(bodies) < 3 else 201)(scope, receive, send)
        if len(bodies) < 3:
            raise OperationalError("INSERT", None, sqlite3.OperationalError(fault))

    transport = httpx.ASGITransport(RetryWhenLocked(refusing_twice), raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport) as client:
        answer = await client.post("http://127.0.0.1/flow_runs/", content=b"a run")
    assert (answer.status_code, bodies) == (status, [b"a run"] * tries)
