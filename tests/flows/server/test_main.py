"""What the server's process assumes of Prefect's internals. A failure after an upgrade means that Prefect changed."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import prefect
from alembic.script import ScriptDirectory


def test_the_noted_revision_is_the_databases_and_the_newest_that_prefect_ships(prefect_api):
    from prefect.server.database.alembic_commands import alembic_config

    [note] = Path(os.environ["XDG_CACHE_HOME"]).rglob(f"revision-{prefect.__version__}-sqlite")
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        [(stored,)] = database.execute("SELECT version_num FROM alembic_version")
    migrations = Path(alembic_config().config_file_name).parent / "_migrations"
    scripts = ScriptDirectory(migrations, version_locations=[migrations / "versions/sqlite"])
    assert note.read_text() == stored == scripts.get_current_head()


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
