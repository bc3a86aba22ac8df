"""What the server's process assumes of Prefect's internals. A failure after an upgrade means that Prefect changed."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import prefect
import pytest
from alembic.script import ScriptDirectory


def test_the_noted_revision_is_the_databases_and_the_newest_that_prefect_ships(prefect_api):
    from prefect.server.database.alembic_commands import alembic_config

    [note] = Path(os.environ["XDG_CACHE_HOME"]).rglob(f"revision-{prefect.__version__}-sqlite")
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        [(stored,)] = database.execute("SELECT version_num FROM alembic_version")
    migrations = Path(alembic_config().config_file_name).parent / "_migrations"
    scripts = ScriptDirectory(migrations, version_locations=[migrations / "versions/sqlite"])
    assert note.read_text() == stored == scripts.get_current_head()


@pytest.mark.extended
def test_event_queues_hold_a_burst_that_prefects_own_would_drop():
    script = """
import asyncio
from prefect.server.utilities.messaging.memory import Consumer, MemoryMessage
from flows.server.main import widen_event_queues

async def burst():
    queues = widen_event_queues()
    topic = Consumer("events").topic
    for _ in range(12_000):
        await topic.publish(MemoryMessage(b"", {}))
    print([queue.qsize() for queue in queues])

asyncio.run(burst())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[12000]\n"


@pytest.mark.extended
def test_routes_that_are_built_on_demand_are_prefects_own_in_their_order(tmp_path):
    script = """
import asyncio, json, sys, httpx
from flows.server.main import make_app

app = make_app(private=sys.argv[1] == "private")
from prefect.server.api.server import API_ROUTERS

def routes():
    found = [route for each in API_ROUTERS for route in each.routes]
    return [[method, route.path] for route in found for method in getattr(route, "methods", ())]

async def ask(paths):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/api") as client:
        assert (await client.get("/admin/version", auth=("a", "b"))).status_code == 200
        for method, path in paths:
            assert (await client.request(method, path)).status_code == 401

before = routes()
asyncio.run(ask(json.load(sys.stdin)))
print(json.dumps([before, routes()]))
"""
    env = os.environ | {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_API_AUTH_STRING": "a:b"}
    env |= {"PREFECT_SERVER_UI_ENABLED": "false"}

    def routes(kind, paths):
        command = [sys.executable, "-c", script, kind]
        return json.loads(subprocess.check_output(command, input=json.dumps(paths), env=env, text=True))

    def rivals(routes):
        return sorted(routes, key=lambda each: (each[0], each[1].split("/")[1], each[1].rstrip("/").count("/")))

    stock, _ = routes("full", [])
    assert not [path for _, path in stock if ":path}" in path or path.startswith("/{")]
    before, after = routes("private", [each for each in reversed(stock) if each[1] != "/ready"])
    assert before == [["POST", "/ui/schemas/validate"]]  # the one that is on a plain router of FastAPI
    assert rivals(after) == rivals(each for each in stock if each[1] != "/ready")
