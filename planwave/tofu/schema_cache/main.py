"""The process between the engine and its providers: `python -I -S main.py SETTINGS serve|fetch ARGUMENTS`.

`serve` runs the engine as its child and exits with its status, so it shares the engine's session: it outlives planwave
as the engine does, and what kills that session kills the providers too. `fetch` asks one provider for its schema.
Only this process loads gRPC, whose threads do not survive a fork.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

_LONGEST_FOLDER = 80  # a socket's whole path must fit into 104 bytes


def main(settings_file: Path, job: str, arguments: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    settings = json.loads(settings_file.read_bytes())
    sys.path += settings["path"]
    # Python sets LC_CTYPE for itself where there is no locale.
    env = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"} | settings["locale"]
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_TRACE="", GRPC_ENABLE_FORK_SUPPORT="0")
    is_short = len(os.fsencode(tempfile.gettempdir())) + len("/planwave-12345678") <= _LONGEST_FOLDER
    sockets = Path(tempfile.mkdtemp(prefix="planwave-", dir=None if is_short else "/tmp"))  # for its owner alone
    try:
        if job == "serve":
            return _serve(settings, settings_file.parent, arguments, env, sockets)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        return _fetch(Path(arguments[0]), Path(arguments[1]), env, sockets)
    finally:
        shutil.rmtree(sockets, ignore_errors=True)


def _serve(settings: dict[str, Any], folder: Path, argv: list[str], env: dict[str, str], sockets: Path) -> int:
    """The engine starts first, and finds its sockets listening while gRPC is still being loaded."""
    from planwave.modules.provider_packages import REATTACH, reattach_value

    listeners, addresses = [], {}
    for number, provider in enumerate(settings["providers"]):
        listeners.append(socket.create_server(path := f"{sockets}/{number}", family=socket.AF_UNIX))
        addresses[provider["address"]] = provider["protocol"], path
    engine_env = env | {REATTACH: reattach_value(addresses)}
    engine = os.posix_spawn(argv[0], argv, engine_env, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    import asyncio

    def pass_on_interrupt() -> None:
        # Only planwave's one. Anybody else's goes to the whole group, and a second one would abandon the state's lock.
        if Path(settings["command"], "interrupted").exists():
            loop.add_signal_handler(signal.SIGINT, lambda: None)
            with contextlib.suppress(ProcessLookupError):
                os.kill(engine, signal.SIGINT)

    loop = asyncio.new_event_loop()
    loop.add_signal_handler(signal.SIGINT, pass_on_interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    from planwave.tofu.schema_cache.provider import Launch
    from planwave.tofu.schema_cache.proxy import Served, serve

    served = [
        Served(Launch(Path(each["program"]), Path(settings["cwd"]), env, sockets), listener, folder / str(number))
        for number, (each, listener) in enumerate(zip(settings["providers"], listeners, strict=True))
    ]
    code = loop.run_until_complete(serve(served, engine))
    if code < 0:
        return 128 - code
    # As by hand, what a data source has left running stays: the apply may need that tunnel.
    with contextlib.suppress(OSError):
        Path(settings["command"], "tidy").touch(0o600)
    return code


def _fetch(program: Path, into: Path, env: dict[str, str], sockets: Path) -> int:
    import asyncio

    from planwave.tofu.schema_cache.provider import Launch, fetch_schema

    print(asyncio.run(fetch_schema(Launch(program, Path.cwd(), env, sockets), into)), flush=True)
    return 0


if __name__ == "__main__":
    # Not `sys.exit`: nothing is left to do, and gRPC takes its time to shut down.
    os._exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
