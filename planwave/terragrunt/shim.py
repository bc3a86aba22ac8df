"""What Terragrunt runs in place of the engine: `python -S shim.py FOLDER ARGUMENTS`.

Most calls go straight to the engine. The one that planwave asked for is handed over: the shim writes down where and
how Terragrunt would run it, waits while planwave runs the engine, and exits with the engine's status.

    FOLDER/settings.json   from planwave: the engine, the argument that marks the call, the engine's command folder
    FOLDER/wanted          flocked by planwave until it has started the engine or given up
    FOLDER/call.json       the call that is handed over; in a rehearsal, the unit's `init` once it has gone through
    FOLDER/left            the shim waits no longer, so the engine must not be started
    FOLDER/served          planwave has done without a command that the shim could follow
    FOLDER/init-*.json     each `init` that went through
    FOLDER/outputs-*.json  each dependency's outputs, exactly as Terragrunt got them
    FOLDER/known-*         from planwave: answers that the script before this one gives, see known_outputs.py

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

NULL_VARIABLES = ".terragrunt-null-vars.auto.tfvars.json"

_WORKSPACE = "TF_WORKSPACE"
_PROVIDER_CACHE = "TF_PLUGIN_CACHE_DIR"
_PLAN_HAS_CHANGES = 2


def value_digest(value: str) -> str:
    return sha256(value.encode(errors="replace")).hexdigest()[:16]


def main(folder: Path, arguments: list[str]) -> int:
    settings = json.loads((folder / "settings.json").read_bytes())
    argv = [settings["engine"], *arguments]
    for name, _ in settings.get("tuned", {}).items() & os.environ.items():  # for Terragrunt; a state may be large
        del os.environ[name]
    _link_real_states()
    if settings["marker"] in arguments and arguments[0] == settings["command"]:
        return _hand_over(folder, arguments, settings)
    if arguments[:1] == ["output"] and "-json" in arguments:
        return _output(folder, argv, settings)
    if settings["rehearsal"] and arguments[:1] == [settings["command"]]:
        sys.exit("Terragrunt went past the `init` at which planwave was to end it.")
    if arguments[:1] != ["init"]:
        _become(argv)
    call = _call(arguments, settings)
    _write(folder / f"init-{os.getpid()}.json", call)
    # With a workspace that does not exist, `init` fails or creates it. A service needs the name to find it.
    if _WORKSPACE in os.environ and not _uses_service():
        del os.environ[_WORKSPACE]
    given = " ".join([*arguments, *(value for name, value in os.environ.items() if name.startswith("TF_CLI_ARGS"))])
    if settings["shares_providers"] and "-upgrade" not in given:
        _spare_hashing(settings["platform"], installs=True)
    is_last = bool(settings["rehearsal"]) and Path.cwd().is_relative_to(settings["rehearsal"])
    if (code := _init(argv, is_terraform=settings["is_terraform"], must_return=is_last)) or not is_last:
        return code
    _write(folder / "call.json", call)
    with _locked(folder / "wanted", fcntl.LOCK_SH):
        return 1


def _link_real_states() -> None:
    """In a private checkout, a state in Terragrunt's cache is that of the working tree's cache."""
    cache = next((each for each in Path.cwd().parents if each.name == ".terragrunt-cache"), None)
    if cache is None or not (link := cache / ".real-folder").is_symlink():
        return
    for state in (real := link.readlink()).rglob("*.tfstate"):
        if ".terraform" not in (here := state.relative_to(real)).parts and not here.is_symlink():
            here.parent.mkdir(parents=True, exist_ok=True)
            (draft := here.with_name(f".link-{os.getpid()}")).symlink_to(state)
            draft.replace(here)


def _output(folder: Path, argv: list[str], settings: dict[str, Any]) -> int:
    """Of a dependency, in the workspace that the fleet gives it."""
    import subprocess

    if settings["workspaces"] and ".terragrunt-cache" not in Path.cwd().parts:
        sys.exit("A dependency has another workspace than this unit, and a shared download folder hides which.")
    for cache, name in settings["workspaces"].items():
        if Path.cwd().is_relative_to(cache) and _WORKSPACE not in _call([], settings)["env"]:
            os.environ[_WORKSPACE] = name
    _spare_hashing(settings["platform"], installs=False)
    answer = subprocess.CompletedProcess(argv, 0, b"{}")
    if not _would_create_workspace(argv[0]):
        answer = subprocess.run(argv, stdout=subprocess.PIPE)
    outputs = None if answer.returncode else answer.stdout.decode(errors="replace")
    _write(folder / f"outputs-{os.getpid()}.json", {"cwd": str(Path.cwd()), "outputs": outputs})
    sys.stdout.buffer.write(answer.stdout)
    return answer.returncode


def _spare_hashing(platform: str | None, *, installs: bool) -> None:
    """For an engine call that starts no provider: it then passes over the large ones that have been verified."""
    from planwave.modules.provider_packages import installed_packages, share_cached_packages, unattached

    if platform:
        packages = share_cached_packages if installs else installed_packages
        os.environ.update(unattached(packages(Path.cwd(), os.environ, platform)))


def _would_create_workspace(engine: str) -> bool:
    import subprocess

    if (wanted := os.environ.get(_WORKSPACE) or "default") == "default" or _uses_service():
        return False
    env = {name: value for name, value in os.environ.items() if name != _WORKSPACE}
    listed = subprocess.run([engine, "workspace", "list", "-no-color"], env=env, capture_output=True, text=True)
    return listed.returncode == 0 and wanted not in listed.stdout.split()


def _uses_service() -> bool:
    import re

    files = [file for pattern in ("*.tf", "*.tofu", "*.tf.json") for file in Path().glob(pattern) if file.is_file()]
    block = re.compile(rb'(?m)^[^#\n]*(\bcloud\s*\{|backend\s+"remote"|"(cloud|remote)"\s*:\s*[{\[])')
    return any(block.search(file.read_bytes()) for file in files)


def _hand_over(folder: Path, arguments: list[str], settings: dict[str, Any]) -> int:
    if not (folder / "call.json").exists():  # an `errors` block may have Terragrunt call again
        _write(folder / "call.json", _call(arguments, settings))
    with _locked(folder / "wanted", fcntl.LOCK_SH):
        (folder / "left").touch(0o600)
    if (folder / "served").exists():
        return 0
    for number in (signal.SIGINT, signal.SIGTERM):  # or Terragrunt would run its error hooks under the engine
        signal.signal(number, signal.SIG_IGN)
    command = Path(settings["followed"])
    with contextlib.suppress(FileNotFoundError), _locked(command / "lock", fcntl.LOCK_SH, create=False):
        for marker in command.glob("exit-*"):
            # Terragrunt removes only one that it wrote for this command, and not a rehearsal's.
            Path(json.loads((folder / "call.json").read_bytes())["cwd"], NULL_VARIABLES).unlink(missing_ok=True)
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


def _init(argv: list[str], *, is_terraform: bool, must_return: bool) -> int:
    """Without a lock file an init rewrites entries of the shared provider cache, so those take turns."""
    import subprocess

    if Path(".terraform.lock.hcl").exists() or not (cache := os.environ.get(_PROVIDER_CACHE)):
        return subprocess.call(argv) if must_return else _become(argv)
    if is_terraform:  # it would rewrite cached programs, also under the plans that are running them
        del os.environ[_PROVIDER_CACHE]
    data_dir = Path(os.environ.get("TF_DATA_DIR") or ".terraform").absolute()
    with _locked(Path(cache, ".planwave.lock"), fcntl.LOCK_EX):
        signal.signal(signal.SIGINT, lambda *_: None)  # the engine gets its own, and must be waited for
        code = subprocess.call(argv)
        if code == 0 and (data_dir / "providers").is_dir():
            import site

            site.main()
            from planwave.modules.provider_cache import settle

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
    sys.path.append(str(Path(__file__).parents[2]))  # last: in site-packages, a module may hide the standard one
    try:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"planwave cannot stand in for the engine: {error}")
