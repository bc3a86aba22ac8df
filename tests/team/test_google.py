"""The record in gs://, against a stand-in for the XML API of Google Cloud Storage."""

import itertools
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from planwave.errors import BadInput
from planwave.record.history import history_of
from tests.team.test_shared_record import apply

WHEN = "Thu, 01 Jan 2026 10:00:00 GMT"


class Handler(BaseHTTPRequestHandler):
    """A write's condition is on the object's generation, where 0 means that there is no object."""

    def answer(self):
        objects, url = self.server.objects, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, _, key = unquote(url.path).lstrip("/").partition("/")
        if self.headers.get("Authorization") != "Bearer let-in":
            return self.send(401)
        with self.server.turn:
            generation, data = objects.get(key, ("0", None))
            if bucket != "acme":
                return self.send(404)
            if not key:
                prefix = dict(parse_qsl(url.query))["prefix"]
                about = "<Size>1</Size><LastModified>2026-01-01T10:00:00Z</LastModified>"
                found = (
                    f"<Contents><Key>{each}</Key>{about}</Contents>" for each in objects if each.startswith(prefix)
                )
                return self.send(200, f"<ListBucketResult>{''.join(found)}</ListBucketResult>".encode())
            if self.command == "PUT":
                if self.headers.get("x-goog-if-generation-match", generation) != generation:
                    return self.send(412)
                objects[key] = str(next(self.server.generations)), body
                return self.send(200, b"", objects[key][0])
            if self.command == "DELETE":
                objects.pop(key, None)
            return self.send(404) if data is None else self.send(200, data, generation)

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def send(self, status, body=b"", generation="0"):
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": '"same"', "x-goog-generation": generation}
        for name, value in (headers | {"Last-Modified": WHEN}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def google(team, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GOOGLE_")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.generations, server.turn = {}, itertools.count(1), threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "let-in")
        monkeypatch.setenv("GOOGLE_STORAGE_CUSTOM_ENDPOINT", f"http://127.0.0.1:{server.server_port}/storage/v1/")
        team.record = "gs://acme/planwave"
        team.push({"README": ""})
        yield team
        server.shutdown()


async def test_two_clones_share_a_history(google, tmp_path, monkeypatch):
    """With the kind of file that a CI job's workload identity leaves, which obstore itself cannot read."""
    (tmp_path / "identity.json").write_text(json.dumps({"type": "external_account"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "identity.json"))
    ana, ben = google.clone("ana"), google.clone("ben")
    ids = [(await apply(clone.home, "app")).journal.id for clone in (ana, ben)]
    assert {each.rollout_id: each.outcome for each in history_of(ana.home, "app")[1]} == dict.fromkeys(ids, "applied")


@pytest.mark.parametrize(
    ("record", "token", "problem"), [("gs://gone/x", "let-in", "no such bucket"), ("gs://acme/x", "old", "is denied")]
)
async def test_a_bucket_that_cannot_be_used_is_bad_input(google, monkeypatch, record, token, problem):
    google.record = record
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", token)
    with pytest.raises(BadInput, match=problem):
        await apply(google.clone("ana").home, "app")
