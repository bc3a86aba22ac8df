"""What a command with its private server adds to one plan that takes a while."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, time_command

_PLAN_SECONDS = 8.0
_STATE = json.dumps({"version": 4, "serial": 1, "lineage": "benchmark", "outputs": {}, "resources": []}).encode()


def slow_plan(rig: Rig) -> Iterator[Figure]:
    """One unchanged module whose plan waits 8 s for a data source, with the private server, beside bare `tofu`."""
    ours, theirs, home = rig.folder / "planwave", rig.folder / "tofu", rig.folder / "private"
    private = {"PREFECT_API_URL": "", "PREFECT_HOME": str(home)}
    with _slow_state(0.1 if rig.is_small else _PLAN_SECONDS) as address:
        for module in (ours, theirs):
            module.mkdir()
            (module / "main.tf").write_text(
                'data "terraform_remote_state" "slow" {\n  backend = "http"\n'
                f'  config = {{ address = "{address}" }}\n}}\n'
                'resource "terraform_data" "r" {}\n'
            )
        (ours / "planwave.yaml").write_text("workspaces: [{name: slow, path: .}]")
        require("outcomes", dict(rig.apply(ours, env=private).outcomes), {"applied": 1})
        bare_apply = ["tofu", "apply", "-auto-approve", "-no-color"]
        time_command(["tofu", "init"], theirs, {})
        time_command(bare_apply, theirs, {})
        own, bare = [], []
        for _ in range(rig.repeats):
            rollout, peer = rig.apply(ours, env=private), time_command(bare_apply, theirs, {})
            require("outcomes", (dict(rollout.outcomes), "No changes." in peer.stdout), ({"no_changes": 1}, True))
            own.append(rollout.seconds)
            bare.append(peer.seconds)
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        (recorded,) = database.execute("SELECT count(*) FROM task_run WHERE state_type = 'COMPLETED'").fetchone()
    require("completed task runs in the private server's database", recorded, 4 + 2 * rig.repeats)
    yield Figure("Of bare tofu's time", median(own) / median(bare), "", 1.3, f"{spread(own)} against {spread(bare)}")


@contextmanager
def _slow_state(seconds: float) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(seconds)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(_STATE)

        def log_message(self, *_: object) -> None: ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/state"
        finally:
            server.shutdown()
