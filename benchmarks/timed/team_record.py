"""What a record in a bucket costs, with 20 ms for each request."""

import hashlib
import json
import os
import threading
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from urllib.parse import parse_qs, unquote, urlsplit

from benchmarks import graphs
from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, Timed
from planwave.record.rollouts import new_rollout_id
from planwave.record.shared.fleet_index import backwards
from tests.support.repositories import commit_all, git

_LATENCY = 0.02


def team_apply(rig: Rig) -> Iterator[Figure]:
    """The first apply of 100 modules, 4 at once, with the record in a bucket and in the work folder, in turns."""
    graph = graphs.layered(2, 2) if rig.is_small else graphs.layered()
    runs: dict[str, list[Timed]] = {"bucket": [], "folder": []}
    for turn in range(rig.repeats):
        for kind in sorted(runs, reverse=turn % 2 == 0):
            fleet = graphs.write_fleet(rig.folder / f"{kind}-{turn}", graph, with_provider=True)
            with _bucket() as bucket:
                runs[kind].append(rig.apply(fleet, "--concurrency", 4, env=bucket.env if kind == "bucket" else {}))
            rig.verify(runs[kind][-1], applied=len(graph))
            require("wrong outputs", graphs.wrong_outputs(fleet, graph), [])
            if kind == "bucket":
                require("workspaces in the bucket", len(bucket.below("workspaces/")), len(graph))
                requests = bucket.requests
    ours, plain = ([run.seconds for run in runs[kind]] for kind in ("bucket", "folder"))
    detail = f"{spread(ours)} against {spread(plain)}"
    yield Figure("What the bucket adds", 100 * (median(ours) / median(plain) - 1), "%", 5, detail)
    yield Figure("Requests for each workspace", requests / len(graph))


def team_history(rig: Rig) -> Iterator[Figure]:
    """A fresh clone of 1,000 workspaces asks a bucket: after one rollout, and after 10,000."""
    count, rollouts = (4, 60) if rig.is_small else (1000, 10_000)
    origin = rig.folder / "infra"
    (origin / "app").mkdir(parents=True)
    (origin / "app" / "main.tf").write_text(_MODULE)
    entries = [{"name": f"w{n}", "path": "app", "backend_config": {"path": f"{rig.folder}/{n}"}} for n in range(count)]
    (origin / "planwave.yaml").write_text(json.dumps({"workspaces": entries}))
    commit = commit_all(origin)
    with _bucket() as bucket:
        git(origin, "clone", origin, first := rig.folder / "first")
        rig.verify(rig.apply(first, env=bucket.env), applied=count)
        git(origin, "clone", origin, clone := rig.folder / "clone")
        for label in ("one rollout", f"{rollouts:,} rollouts"):
            for command, at_most in ((("overview",), 5), (("status",), None), (("history", "w0"), None)):
                before = bucket.requests
                runs = [rig.planwave(clone, *command, "--json", env=bucket.env) for _ in range(rig.repeats)]
                if command == ("overview",):
                    require("commits", [row["commit"] for row in runs[0].report["workspaces"]], [commit] * count)
                seconds = [run.seconds for run in runs]
                detail = f"{spread(seconds)}, {(bucket.requests - before) // rig.repeats} requests"
                yield Figure(f"{command[0]} after {label}", median(seconds), "s", at_most, detail)
            _add_history(bucket, rollouts - 1)


_MODULE = 'terraform {\n  backend "local" {}\n}\nresource "terraform_data" "main" {}\n'


def _add_history(bucket: "_Bucket", rollouts: int) -> None:
    """Copies of the real rollout, dated earlier: each of ten workspaces, whose documents fill up as they would."""
    header = json.loads(bucket.documents[bucket.below("rollouts/")[-1]])
    index = bucket.below("fleets/")[0].rpartition("/")[0]
    states = {path: json.loads(bucket.documents[path]) for path in bucket.below("workspaces/")}
    paths, earlier = list(states), {path: list[object]() for path in states}
    for number in range(rollouts):
        at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number)
        rollout = new_rollout_id(at, "abcdef")
        copy = header | {"id": rollout, "workspaces": header["workspaces"][:10]}
        bucket.store(f"rollouts/{rollout}.json", json.dumps(copy).encode())
        bucket.store(f"{index}/{backwards(rollout)}.json", b"{}")
        for path in {paths[(10 * number + each) % len(paths)] for each in range(10)}:
            earlier[path].append(states[path]["applies"][-1] | {"rollout_id": rollout, "at": at.isoformat()})
    for path, state in states.items():
        applies, pages = [*earlier[path], state["applies"][-1]], 0
        while len(applies) > 40:
            page = f"history/{path.removeprefix('workspaces/').removesuffix('.json')}/{pages}.json"
            bucket.store(page, json.dumps({"applies": applies[:20]}).encode())
            applies, pages = applies[20:], pages + 1
        bucket.store(path, json.dumps(state | {"applies": applies, "pages": pages}).encode())


class _Bucket(ThreadingHTTPServer):
    """As much of S3 as the record uses. moto would take more of this machine's CPU than planwave does."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.documents: dict[str, bytes] = {}
        self.written: dict[str, float] = {}
        self.paths: list[str] = []
        self.requests, self.turn = 0, threading.Lock()
        self.env = {name: "" for name in os.environ if name.startswith("AWS_")} | {
            "PLANWAVE_RECORD": f"s3://team?endpoint=http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def store(self, path: str, data: bytes) -> None:
        if path not in self.documents:
            insort(self.paths, path)
        self.documents[path], self.written[path] = data, time.time()

    def below(self, prefix: str, after: str = "") -> list[str]:
        start = max(bisect_left(self.paths, prefix), bisect_right(self.paths, after))
        return self.paths[start : bisect_left(self.paths, prefix + "\x7f")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: _Bucket

    def answer(self) -> None:
        url, bucket = urlsplit(self.path), self.server
        path, body = unquote(url.path).removeprefix("/team").lstrip("/"), b""
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(_LATENCY)
        with bucket.turn:
            bucket.requests += 1
            status, body = self._act(path, {name: each[0] for name, each in parse_qs(url.query).items()}, sent)
            tag, written = _tag_of(bucket.documents.get(path)), bucket.written.get(path)
        self.send_response(status)
        self.send_header("ETag", tag)
        self.send_header("Last-Modified", self.date_time_string(written))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _act(self, path: str, query: dict[str, str], sent: bytes) -> tuple[int, bytes]:
        bucket = self.server
        stored = bucket.documents.get(path)
        if "list-type" in query:
            found = bucket.below(query.get("prefix", ""), query.get("continuation-token", ""))
            rest = f"<NextContinuationToken>{found[999]}</NextContinuationToken>" if len(found) > 1000 else ""
            facts = "<Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
            items = "".join(f"<Contents><Key>{each}</Key>{facts}</Contents>" for each in found[:1000])
            return 200, f"<ListBucketResult>{items}{rest}</ListBucketResult>".encode()
        if self.command == "PUT":
            is_there = "If-None-Match" in self.headers and stored is not None
            if is_there or self.headers.get("If-Match") not in (None, _tag_of(stored)):
                return 412, b""
            bucket.store(path, sent)
            return 200, b""
        if self.command == "DELETE":
            if bucket.documents.pop(path, None) is not None:
                bucket.paths.remove(path)
            return 204, b""
        return (404, b"") if stored is None else (200, stored)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def _tag_of(data: bytes | None) -> str:
    return f'"{hashlib.md5(data or b"", usedforsecurity=False).hexdigest()}"'


@contextmanager
def _bucket() -> Iterator[_Bucket]:
    with _Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
