"""Checks large providers against the lock file once, so that the engine need not hash them in every call.

The engine neither hashes nor installs a provider that TF_REATTACH_PROVIDERS names. Terragrunt's shim imports this, so
it uses only the standard library.
"""

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from planwave.system.files import cache_folder, file_name_for, make_private_folder, real_path, write_private

REATTACH = "TF_REATTACH_PROVIDERS"
SMALLEST_PACKAGE = 50 * 2**20  # the engine hashes a smaller one in a few hundredths of a second

_COMMENT = re.compile(r'("[^"\n]*")|#.*|//.*|/\*[\s\S]*?\*/')
_LOCKED = re.compile(r'\bprovider\s+"([^"]+)"\s*\{\s*version\s*=\s*"([^"]+)"([^}]*)\}')
# With these the engine must start its providers itself: to log what they say, or because they store the state.
_NEEDS_OWN_PROVIDERS = (REATTACH, "TF_LOG", "TF_ENABLE_PLUGGABLE_STATE_STORAGE")


class Package(NamedTuple):
    address: str
    version: str
    checksum: str
    program: Path


def installed_packages(folder: Path, env: Mapping[str, str], platform: str) -> list[Package]:
    """The large providers in the data directory that are what the folder's lock file asks for."""
    return _verified(folder, _installed(folder, env), env, platform)


def share_cached_packages(folder: Path, env: Mapping[str, str], platform: str) -> list[Package]:
    """Before an `init` that does not upgrade: installs those in the provider cache, which it may then pass over."""
    if cache := env.get("TF_PLUGIN_CACHE_DIR"):
        for package in _verified(folder, Path(cache), env, platform):
            link = _installed(folder, env) / package.address / package.version / platform
            with contextlib.suppress(OSError):  # what is there already is checked like any other
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(package.program.parent)
    return installed_packages(folder, env, platform)


def unattached(packages: list[Package]) -> dict[str, str]:
    """The variables for a command that starts no provider, such as `init` or `output`."""
    return {REATTACH: reattach_value({each.address: (5, os.devnull) for each in packages})} if packages else {}


def reattach_value(sockets: Mapping[str, tuple[int, str]]) -> str:
    """From each provider's protocol and socket. Without `Test`, the engine would kill the process of that `Pid`."""
    common = {"Protocol": "grpc", "Pid": os.getpid(), "Test": True}
    return json.dumps(
        {
            address: common | {"ProtocolVersion": protocol, "Addr": {"Network": "unix", "String": path}}
            for address, (protocol, path) in sockets.items()
        }
    )


def _installed(folder: Path, env: Mapping[str, str]) -> Path:
    return folder / (env.get("TF_DATA_DIR") or ".terraform") / "providers"


def _verified(folder: Path, store: Path, env: Mapping[str, str], platform: str) -> list[Package]:
    """All else is left to the engine, which also has the words for a mismatch."""
    found = []
    with contextlib.suppress(OSError):
        lock_file = _COMMENT.sub(r"\1", (folder / ".terraform.lock.hcl").read_text(errors="replace"))
        for address, version, rest in _LOCKED.findall(lock_file):
            top = real_path(store / address / version / platform)
            files = _files_in(top)
            if sum(status.st_size for status in files.values()) < SMALLEST_PACKAGE or _is_ruled_out(env):
                continue
            name = re.compile(rf"terraform-provider-{re.escape(address.rpartition('/')[2])}([_.][^/]*)?")
            program = next(filter(name.fullmatch, files), None)
            if program and os.access(top / program, os.X_OK) and f'"{(checksum := _checksum(top, files))}"' in rest:
                found.append(Package(address, version, checksum, top / program))
    return found


def _is_ruled_out(env: Mapping[str, str]) -> bool:
    if any(value and name.startswith(_NEEDS_OWN_PROVIDERS) for name, value in env.items()):
        return True
    # A reattached provider would take the place of a developer's own build.
    home = Path(env.get("HOME") or Path.home())
    folders = home / ".terraform.d", Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opentofu")
    files = [Path(env[name]) for name in ("TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG") if env.get(name)]
    if not all(path.is_absolute() for path in files):
        return True
    files += [home / ".terraformrc", home / ".tofurc", *(path for each in folders for path in each.glob("*rc*"))]
    return any(path.is_file() and b"dev_overrides" in path.read_bytes() for path in files)


def _files_in(top: Path) -> dict[str, os.stat_result]:
    paths = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    return dict(sorted((str(path.relative_to(top)), path.stat()) for path in paths))


def _checksum(top: Path, files: Mapping[str, os.stat_result]) -> str:
    """Remembered until a file changes. A program can set a file's modification time back, but not its change time."""
    stamp = repr([(name, s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files.items()])
    note = make_private_folder(cache_folder() / "checksums") / file_name_for(str(top))
    with note.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        checksum, _, noted = (note.read_text() if note.exists() else "").partition(" ")
        if noted != stamp:
            checksum = _h1(top, list(files))
            write_private(note, f"{checksum} {stamp}".encode())
    return checksum


def _h1(top: Path, names: list[str]) -> str:
    """The lock file's scheme for an unpacked package: a hash of the list of its files' hashes."""
    listing = hashlib.sha256()
    for name in names:
        with (top / name).open("rb") as file:
            listing.update(os.fsencode(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}\n"))
    return f"h1:{base64.b64encode(listing.digest()).decode()}"
