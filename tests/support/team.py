"""A team: one repository, a bucket on loopback, and clones that each stand for another machine."""

import os
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from planwave.fleet_file.home import home_of
from planwave.record.migration import open_record
from tests.support.repositories import commit_all, git

_DENIED = b"<Error><Code>AccessDenied</Code></Error>"


class Bucket(ThreadingHTTPServer):
    """moto's S3, behind switches for what goes wrong. It takes one request at a time, so its conditions are exact."""

    request_queue_size = 256

    def __init__(self):
        from moto.server import create_backend_app

        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = f"team-{os.urandom(4).hex()}"  # moto keeps the buckets of a process together
        self.url = f"s3://{self.name}/planwave"
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.is_down = self.is_read_only = self.ignores_conditions = False
        self.delay = 0.0
        self.loses_answer = lambda method, path: False
        self.requests = []  # each as its method and path
        self._app, self._turn = create_backend_app("s3"), threading.Lock()
        self.ask("PUT", f"/{self.name}")

    @property
    def env(self):
        """For planwave and for an engine. The key `reader` may not write."""
        return {
            "AWS_ACCESS_KEY_ID": "writer",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def ask(self, method, path, body=b"", headers=()):
        with self._turn:
            headers = dict(headers) or {"Authorization": "any"}
            return self._app.test_client().open(path, self.endpoint, method=method, data=body, headers=headers)

    def documents(self):
        """All that the record holds, by its path."""
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        with self._turn:
            keys = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(self.name).keys
            return {key.removeprefix("planwave/"): keys[key].value for key in keys if key.startswith("planwave/")}

    def put(self, path, data):
        self.ask("PUT", f"/{self.name}/planwave/{path}", data)

    def handle_error(self, request, client_address):
        """A client that was killed."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        bucket, method = self.server, self.command
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket.requests.append((method, self.path))
        time.sleep(bucket.delay)
        is_of_record = "planwave" in self.path  # the states in the same bucket stay in reach
        is_reader = bucket.is_read_only or "Credential=reader/" in self.headers.get("Authorization", "")
        if bucket.is_down and is_of_record:
            return self._send(503, {}, b"")
        if self.path == "/" or (is_reader and is_of_record and method not in ("GET", "HEAD")):
            return self._send(403, {}, _DENIED)
        headers = [
            each for each in self.headers.items() if not (bucket.ignores_conditions and "if-" in each[0].lower())
        ]
        answer = bucket.ask(method, self.path, body, headers)
        if bucket.loses_answer(method, self.path):
            return self._send(503, {}, b"")
        return self._send(answer.status_code, dict(answer.headers), answer.data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name.lower() != "date":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving_bucket():
    with Bucket() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def bucket(monkeypatch):
    """Its credentials and endpoint are in the environment. `url` is the value for `record`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with serving_bucket() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


class Clone:
    """With its own work folder, hash key and host name. For the command, pass `env=clone.env, cwd=clone.folder`."""

    def __init__(self, folder, name, record):
        self.folder, self.name = folder, name
        self.env = {"XDG_STATE_HOME": str(folder.parent / "state")} | ({"PLANWAVE_RECORD": record} if record else {})
        (folder / ".planwave").mkdir(mode=0o700)
        (folder / ".planwave" / "host").write_text(name)
        (folder / ".planwave" / ".gitignore").write_text("*\n")

    @contextmanager
    def active(self):
        """The environment is the process's, so clones that run at the same time in it share one hash key."""
        with mock.patch.dict(os.environ, self.env):
            yield self

    @property
    def home(self):
        with self.active():
            return home_of(self.folder)

    @property
    def record(self):
        return open_record(self.home)

    def pull(self):
        git(self.folder, "pull", "--ff-only")

    def remove(self):
        shutil.rmtree(self.folder.parent)


class Team:
    def __init__(self, folder, record):
        self.origin, self.record = folder / "infra", record
        self.origin.mkdir(parents=True)

    def push(self, files=None):
        """Commits all that is in `origin`, with these texts by their paths. Gives the commit."""
        for path, text in (files or {}).items():
            (self.origin / path).parent.mkdir(parents=True, exist_ok=True)
            (self.origin / path).write_text(text)
        return commit_all(self.origin)

    def clone(self, name, *, at=None, shares=True):
        """One that `shares` has the team's record in PLANWAVE_RECORD."""
        folder = self.origin.parent / name / "checkout"
        git(self.origin, "clone", "--quiet", self.origin, folder)
        if at:
            git(folder, "reset", "--hard", at)
        return Clone(folder, name, self.record if shares else None)


@pytest.fixture
def team(tmp_path, bucket):
    return Team(tmp_path / "team", bucket.url)
