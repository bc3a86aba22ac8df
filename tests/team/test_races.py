"""Writers that race, on stores that are servers of their own."""

import base64
import email.utils
import hmac
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError

from planwave.fleet_file.home import home_of
from planwave.record.documents import Stored
from planwave.record.migration import reach_record
from planwave.record.shared.clouds import TIMEOUTS
from planwave.record.store import ABSENT, Conflict
from tests.support import engines
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended
AZURITE_VERSION, WRITERS = "3.35.0", 8


class Tally(Stored):
    entries: list[int] = []


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command, folder, is_ready, env=None):
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stdout=log, stderr=log)

    def has_started():
        assert server.poll() is None, (folder / "server.log").read_text()
        with suppress(httpx.TransportError):
            return is_ready()

    try:
        wait_until(has_started, "the store to start", timeout=90)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def seaweedfs(folder):
    weed = engines.install("seaweedfs", "4.18") / "bin" / "weed"
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += [
        "-master.telemetry=false",
        "-filer.localSocket=f.sock",
        "-s3.localSocket=s.sock",
        "-master.volumeSizeLimitMB=8",
        "-volume.max=32",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    keys = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_CONFIG_FILE": os.devnull}
    login = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing", "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=endpoint, **login)

    def takes_writes():
        """In its first seconds it may take one write and leave the next unanswered."""
        httpx.head(endpoint, trust_env=False)
        with suppress(ClientError):
            client.create_bucket(Bucket="team")
        with suppress(ClientError):
            return [client.put_object(Bucket="team", Key=f"ready/{each}", Body=b"1") for each in range(3)]

    with running(command, folder, takes_writes, keys):  # it takes these keys as its administrator's
        yield keys | {"PLANWAVE_RECORD": f"s3://team/planwave?endpoint={endpoint}"}
    for part in ("s3", "master", "volume", "filer"):
        Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


@contextmanager
def azurite(folder):
    prefix = engines.CACHE / "packages" / f"azurite-{AZURITE_VERSION}"
    program = prefix / "node_modules" / ".bin" / "azurite-blob"
    if not shutil.which("npm") and os.environ.get("PLANWAVE_TEST_REQUIRE_ALL") != "1":
        pytest.skip("Azurite needs Node.js and npm")
    if not program.exists():
        install = ["npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([*install, f"azurite@{AZURITE_VERSION}"], check=True, capture_output=True)
    (port,), key = free_ports(1), base64.b64encode(b"testing").decode()
    endpoint = f"http://127.0.0.1:{port}/team"
    flags = ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry"]

    def makes_container():
        date = email.utils.formatdate(usegmt=True)
        signed = f"PUT{chr(10) * 12}x-ms-date:{date}\nx-ms-version:2023-11-03\n/team/team/box\nrestype:container"
        signature = base64.b64encode(hmac.digest(b"testing", signed.encode(), "sha256")).decode()
        headers = {"x-ms-date": date, "x-ms-version": "2023-11-03", "Authorization": f"SharedKey team:{signature}"}
        return httpx.put(f"{endpoint}/box?restype=container", headers=headers, trust_env=False).raise_for_status()

    with running([program, *flags], folder, makes_container, {"AZURITE_ACCOUNTS": f"team:{key}"}):
        yield {"ARM_ACCESS_KEY": key, "PLANWAVE_RECORD": f"az://box/planwave?account=team&endpoint={endpoint}"}


@contextmanager
def shared_folder(folder):
    yield {"PLANWAVE_RECORD": str(folder / "shared")}


@pytest.mark.parametrize("server", [seaweedfs, azurite, shared_folder])
def test_a_race_has_one_winner_and_loses_no_update(server, fleet, tmp_path, monkeypatch):
    for limit in ("read_timeout", "timeout"):  # SeaweedFS makes writers of one key wait for seconds each
        monkeypatch.setitem(TIMEOUTS, limit, "120s")
    with server(tmp_path) as env, ThreadPoolExecutor(WRITERS) as writers:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        record = reach_record(home_of(fleet), to_write=True)

        def race(path, version):
            def wins(writer):
                with suppress(Conflict):
                    return record.store.put(path, f"{writer} after {version}".encode(), version)

            (won,) = filter(None, writers.map(wins, range(WRITERS)))
            return won

        for number in range(3):
            race(f"races/{number}", race(f"races/{number}", ABSENT))

        def add(entry):
            record.update("tally.json", Tally(), lambda tally: tally.entries.append(entry))

        list(writers.map(add, range(2 * WRITERS)))
        assert sorted(record.read("tally.json", Tally).entries) == list(range(2 * WRITERS))
        assert record.paths("races/") == ["races/0", "races/1", "races/2"]
        assert record.read("missing.json", Tally) is None
        assert -2 < record.age_of("tally.json") < 120
