"""A provider of protocol 6, whose data source `fake_probe` tells what its process was given, or misbehaves."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import grpc

REQUIRED, OPTIONAL, COMPUTED = b"\x20\x01", b"\x28\x01", b"\x30\x01"
stopped, ended, settings = threading.Event(), threading.Event(), []


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def schema(**attributes):
    fields = (field(1, name.encode()) + field(2, b'"string"') + kind for name, kind in attributes.items())
    return field(2, b"".join(field(2, each) for each in fields))


def whole_schema(request):
    # As the older SDK does with an argument whose default comes from a variable.
    provider = schema(region=OPTIONAL, token=OPTIONAL if "FAKE_TOKEN" in os.environ else REQUIRED)
    probe = field(1, b"fake_probe") + field(2, schema(seen=COMPUTED))
    return field(1, provider) + field(3, probe) + (b"" if "FAKE_IS_OLD" in os.environ else field(6, b"\x10\x01"))


def configure(request):
    settings.append(request.decode("latin-1"))
    return b""


def read(request):
    if os.environ.get("FAKE_READ") == "crash":
        print("panic: out of luck\n\ngoroutine 1 [running]:", file=sys.stderr, flush=True)
        os._exit(2)
    if os.environ.get("FAKE_READ") == "wait":
        Path("reading").touch()
        stopped.wait()
    if os.environ.get("FAKE_READ") == "tunnel":
        subprocess.run("sleep 120 >/dev/null 2>&1 &", shell=True, check=True)
    seen = {"cwd": str(Path.cwd()), "env": dict(os.environ), "settings": settings, "pid": os.getpid()}
    return field(1, field(2, json.dumps({"seen": json.dumps(seen)}).encode()))


def stop(request):
    Path("stopped").touch()
    stopped.set()
    return b""


class Handler(grpc.GenericRpcHandler):
    def service(self, details):
        answer = {
            "GetProviderSchema": whole_schema,
            "ValidateProviderConfig": lambda request: b"",
            "ValidateDataResourceConfig": lambda request: b"",
            "ConfigureProvider": configure,
            "ReadDataSource": read,
            "StopProvider": stop,
            "Shutdown": lambda request: ended.set() or b"",
        }.get(details.method.rpartition("/")[2])
        return answer and grpc.unary_unary_rpc_method_handler(lambda request, context: answer(request))


if __name__ == "__main__":
    if starts := os.environ.get("FAKE_STARTS"):
        Path(starts, str(os.getpid())).touch()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a Go provider has them
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with tempfile.TemporaryDirectory(dir=os.environ.get("PLUGIN_UNIX_SOCKET_DIR")) as folder:
        server = grpc.server(ThreadPoolExecutor(4), [Handler()])
        server.add_insecure_port(f"unix:{quote(folder)}/p")
        server.start()
        print(f"1|6|unix|{folder}/p|grpc|", flush=True)
        ended.wait()
    os._exit(0)
