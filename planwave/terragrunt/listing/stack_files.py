"""Brings a generated folder up to date. It removes only what was generated before, and never touches a state."""

import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from planwave.errors import cannot_write
from planwave.modules.config_file import read_content
from planwave.modules.fingerprint import is_written_by_a_run
from planwave.specs.module import LOCK_FILE
from planwave.specs.unit import AUTOINCLUDE_FILE, STACK_FOLDER, VALUES_FILE

# Terragrunt lists in each folder what it has copied there, in Go's gob encoding, and removes that the next time.
MANIFEST = ".terragrunt-stack-manifest"
_MANIFEST_TYPE = (
    b"1\x7f\x03\x01\x01\x11fileManifestEntry\x01\xff\x80\0\x01\x02\x01\x04Path\x01\x0c\0\x01\x05IsDir\x01\x02\0\0\0"
)
_IS_FILE, _IS_FOLDER = b"\0", b"\x01\x01\0"
_NEVER_LISTED = (VALUES_FILE, AUTOINCLUDE_FILE, "terragrunt.autoinclude.stack.hcl", ".terragrunt-stack-origin")


@dataclass(frozen=True)
class FreshFile:
    content: bytes = field(repr=False)
    mode: int


FreshFolder = dict[str, "FreshFile | FreshFolder"]


def read_fresh(folder: Path, scratch: str) -> FreshFolder:
    """Without what a run in the template has left there, and as if it had not been generated under `scratch`."""
    found: FreshFolder = {}
    for path in sorted(folder.iterdir()):
        if path.name in (MANIFEST, STACK_FOLDER, ".git") or _is_of_a_run(path.name):
            continue
        if path.is_dir():
            found[path.name] = read_fresh(path, scratch)
        elif path.is_file():
            content = path.read_bytes().replace(os.fsencode(scratch), b"")
            found[path.name] = FreshFile(content, stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)
    return found


def files_in(folder: Path, fresh: FreshFolder) -> Iterator[Path]:
    for name, each in fresh.items():
        yield from files_in(folder / name, each) if isinstance(each, dict) else [folder / name]


def differences(folder: Path, fresh: FreshFolder) -> Iterator[tuple[Path, FreshFile | None]]:
    """Each file to remove, and then each to write."""
    listed = read_content(folder / MANIFEST) or b""
    for path in folder.iterdir() if folder.is_dir() else ():
        name, each = os.fsencode(f"/{path.name}"), fresh.get(path.name)
        if _is_of_a_run(path.name):
            continue
        if path.is_dir():
            if name + _IS_FOLDER in listed and not isinstance(each, dict):
                yield from differences(path, {})
        elif not isinstance(each, FreshFile) and (name + _IS_FILE in listed or path.name in _NEVER_LISTED):
            yield path, None
    for key, each in fresh.items():
        if isinstance(each, dict):
            yield from differences(folder / key, each)
        elif not _holds(folder / key, each):
            yield folder / key, each


def bring_up_to_date(folder: Path, fresh: FreshFolder) -> None:
    changes = list(differences(folder, fresh))
    try:
        for path, file in changes:
            _replace(path, file) if file else path.unlink(missing_ok=True)
        if changes or not os.path.lexists(folder / MANIFEST):
            _write_manifests(folder, fresh)
    except OSError as error:
        raise cannot_write(folder, error) from None


def _is_of_a_run(name: str) -> bool:
    return is_written_by_a_run(name) and name != LOCK_FILE


def _holds(path: Path, file: FreshFile) -> bool:
    return path.is_file() and path.read_bytes() == file.content and not (path.stat().st_mode ^ file.mode) & stat.S_IXUSR


def _replace(path: Path, file: FreshFile) -> None:
    """At once, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".terraform-", delete=False) as temporary:
        temporary.write(file.content)
        os.fchmod(temporary.fileno(), file.mode)
    Path(temporary.name).replace(path)


def _write_manifests(folder: Path, fresh: FreshFolder) -> None:
    """As Terragrunt would, so that it and planwave can take turns."""
    content = _MANIFEST_TYPE
    for name, each in fresh.items():
        end = _IS_FOLDER if isinstance(each, dict) else _IS_FILE
        content += _with_length(b"\xff\x80\x01" + _with_length(os.fsencode(folder / name)) + end)
        if isinstance(each, dict):
            _write_manifests(folder / name, each)
    _replace(folder / MANIFEST, FreshFile(content, 0o644))


def _with_length(data: bytes) -> bytes:
    return (bytes([len(data)]) if len(data) < 128 else b"\xfe" + len(data).to_bytes(2)) + data
