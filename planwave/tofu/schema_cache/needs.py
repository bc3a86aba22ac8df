"""What a command needs of its providers: which versions, and which types. It may name too many, never too few."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from planwave.modules.config_file import code_files, read_definitions
from planwave.modules.fetched import module_records
from planwave.modules.hand_use import recorded_backend
from planwave.modules.provider_packages import Package
from planwave.tofu.engine.required_version import specifiers_of

_WORD = re.compile(rb"[\w-]+")
_DECLARED = re.compile(rb'^[ \t]*(?:resource|data|ephemeral)[ \t]+"([\w-]+)"', re.MULTILINE)
_TYPE_IN_STATE = re.compile(rb'"type"\s*:\s*"([\w-]+)"')
_WHOLE_MAJOR = re.compile(r"(~>\s*[0-9]+)(?=\s*(,|$))")  # unlike for an engine, `~> 6` rules out 7


@dataclass(frozen=True)
class Types:
    possible: frozenset[str]  # every word of the code, so also a type that only a `moved` or `removed` block names
    declared: frozenset[str]


def module_folders(root: Path, data_dir: Path) -> set[Path]:
    return {root, *(root / str(record.get("Dir")) for record in module_records(data_dir).values())}


def is_allowed(package: Package, folders: Iterable[Path], *, tofu_files: bool) -> bool:
    """Whether its version surely meets every constraint, which the engine does not check for a reattached provider."""
    kind, constraints = package.address.rpartition("/")[2], []
    for folder in folders:
        if not (read := read_definitions(folder, tofu_files=tofu_files)).is_complete:
            return False
        in_blocks = [pair for file in read.files.values() for pair in file.provider_versions]
        for name, version in [*in_blocks, *((n, body.get("version")) for n, body in read.required_providers.items())]:
            source = str(read.required_providers.get(name, {}).get("source", name))
            if version is not None and source.lower().rpartition("/")[2] == kind:
                constraints.append(specifiers_of(_WHOLE_MAJOR.sub(r"\1.0", str(version))))
    is_release = re.fullmatch(r"[0-9]+(\.[0-9]+){2}", package.version)
    return all(is_release and each is not None and package.version in each for each in constraints)


def code_in(folders: Iterable[Path], *, tofu_files: bool) -> bytes:
    return b"\n".join(path.read_bytes() for each in folders for path in code_files(each, tofu_files=tofu_files))


def local_state(root: Path, data_dir: Path, env: Mapping[str, str]) -> bytes | None:
    """None if only the engine can read it."""
    location = recorded_backend(data_dir)
    if location and location.backend != "local":
        return None
    config = location.config if location else {}
    named = Path(str(config.get("workspace_dir") or "terraform.tfstate.d"))
    # Without the variable, a file in the data directory may select any workspace.
    paths = [root / str(config.get("path") or "terraform.tfstate")]
    paths += (root / named).glob(f"{env.get('TF_WORKSPACE') or '*'}/terraform.tfstate")
    state = b"".join(path.read_bytes() for path in paths if path.exists())
    return None if b'"encrypted_data"' in state else state


def types_in(code: bytes, state: bytes) -> Types:
    possible = {*_WORD.findall(code), *_TYPE_IN_STATE.findall(state)}
    return Types(frozenset(map(bytes.decode, possible)), frozenset(map(bytes.decode, _DECLARED.findall(code))))


def types_in_plan(plan_file: Path) -> Types | None:
    """From its own copies of the code and the state. None if it is encrypted."""
    try:
        with zipfile.ZipFile(plan_file) as archive:
            code = b"\n".join(archive.read(name) for name in archive.namelist() if name.startswith("tfconfig/"))
            return types_in(code, archive.read("tfstate") + archive.read("tfstate-prev"))
    except (zipfile.BadZipFile, LookupError, zlib.error):
        return None
