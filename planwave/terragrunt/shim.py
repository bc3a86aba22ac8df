"""What Terragrunt runs in place of the engine: `python -S shim.py FOLDER ARGUMENTS`.

Most calls go straight to the engine. The one that planwave asked for is handed over: the shim writes down where and
how Terragrunt would run it, waits while planwave runs the engine, and exits with the engine's status.

    FOLDER/settings.json   from planwave: the engine, the argument that marks the call, the engine's command folder
    FOLDER/wanted          flocked by planwave until it has started the engine or given up
    FOLDER/call.json       the call that is handed over
    FOLDER/left            the shim waits no longer, so the engine must not be started
    FOLDER/served          planwave has done without a command that the shim could follow
    FOLDER/init-*.json     each `init` that went through
    FOLDER/outputs-*.json  each dependency's outputs, exactly as Terragrunt got them

It is run by its path and starts for every engine call, so it imports little.
"""

import contextlib
import fcntl
import json
import os
import signal
import sys
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn

_PROVIDER_CACHE = "TF_PLUGIN_CACHE_DIR"
_PLAN_HAS_CHANGES = 2


def value_digest(value: str) -> str:
    return sha256(value.encode(errors="replace")).hexdigest()[:16]


def main(folder: Path, arguments: list[str]) -> int:
    settings = json.loads((folder / "settings.json").read_bytes())
    argv = [settings["engine"], *arguments]
    if settings["marker"] in arguments and arguments[0] == settings["command"]:
        return _hand_over(folder, arguments, settings)
    if arguments[:1] == ["output"] and "-json" in arguments:
        import subprocess

        answer = subprocess.run(argv, stdout=subprocess.PIPE)
        outputs = None if answer.returncode else answer.stdout.decode(errors="replace")
        _write(folder / f"outputs-{os.getpid()}.json", {"cwd": str(Path.cwd()), "outputs": outputs})
        sys.stdout.buffer.write(answer.stdout)
        return answer.returncode
    if arguments[:1] != ["init"]:
        _become(argv)
    _write(folder / f"init-{os.getpid()}.json", _call(arguments, settings))
    return _init(argv, is_terraform=settings["is_terraform"])


def _hand_over(folder: Path, arguments: list[str], settings: dict[str, Any]) -> int:
    if not (folder / "call.json").exists():  # an `errors` block may have Terragrunt call again
        _write(folder / "call.json", _call(arguments, settings))
    with _locked(folder / "wanted", fcntl.LOCK_SH):
        (folder / "left").touch(0o600)
    if (folder / "served").exists():
        return 0
    command = Path(settings["followed"])
    with contextlib.suppress(FileNotFoundError), _locked(command / "lock", fcntl.LOCK_SH, create=False):
        for marker in command.glob("exit-*"):
            return _status(int(marker.name.removeprefix("exit-")), arguments, settings["marker"])
    print("planwave did not see the engine through.", file=sys.stderr)
    return 1


def _status(code: int, arguments: list[str], marker: str) -> int:
    if arguments[0] != "plan" or code not in (0, _PLAN_HAS_CHANGES):
        return code
    # Hooks may read the plan where the unit's own `extra_arguments` put it.
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument.partition("=")[0] == "-out" and argument != marker:
            import shutil

            shutil.copy(marker.partition("=")[2], argument.partition("=")[2] or following)
    return 0


def _init(argv: list[str], *, is_terraform: bool) -> int:
    """Without a lock file an init rewrites entries of the shared provider cache, so those take turns."""
    if Path(".terraform.lock.hcl").exists() or not (cache := os.environ.get(_PROVIDER_CACHE)):
        _become(argv)
    import subprocess

    if is_terraform:  # it would rewrite cached programs, also under the plans that are running them
        del os.environ[_PROVIDER_CACHE]
    data_dir = Path(os.environ.get("TF_DATA_DIR") or ".terraform").absolute()
    with _locked(Path(cache, ".planwave.lock"), fcntl.LOCK_EX):
        signal.signal(signal.SIGINT, lambda *_: None)  # the engine gets its own, and must be waited for
        code = subprocess.call(argv)
        if code == 0 and (data_dir / "providers").is_dir():
            import site

            site.main()
            sys.path.insert(0, str(Path(__file__).parents[2]))
            from planwave.tofu.provider_cache import settle

            settle(data_dir, Path(cache))
    return code


def _become(argv: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(argv[0], argv)


def _call(arguments: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Only what Terragrunt added to the environment: the credentials that it inherited stay off the disk."""
    added = {
        name: value for name, value in os.environ.items() if settings["inherited"].get(name) != value_digest(value)
    }
    return {"cwd": str(Path.cwd()), "arguments": arguments, "env": added}


def _write(path: Path, document: dict[str, Any]) -> None:
    draft = path.with_name(f".{path.name}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(document, file)
    draft.replace(path)


@contextlib.contextmanager
def _locked(path: Path, kind: int, *, create: bool = True) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"planwave cannot stand in for the engine: {error}")
