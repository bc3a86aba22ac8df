"""The modules and providers that `init` fetches: which versions it got, and which may be others next time."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from planwave.grouping import grouped
from planwave.hcl.json_syntax import blocks
from planwave.model.sources import Sources, hash_of
from planwave.modules import provider_cache
from planwave.modules.config_file import Arguments, as_written, read_definitions
from planwave.modules.fingerprint import hash_file, is_written_by_a_run
from planwave.modules.module_reader import MAX_CHILD_MODULES
from planwave.specs.module import LOCK_FILE, ParsedModule
from planwave.system.files import write_private

_RELEASE = r"v?\d+\.\d+\.\d+([-+][\w.-]+)?"
_COMMIT = re.compile("^([0-9a-f]{12})[0-9a-f]{28,}$")
_EXACT_VERSION = re.compile(rf"\s*=?\s*{_RELEASE}\s*")
_FIXED_REF = re.compile(rf"[0-9a-f]{{7,64}}|(.*[/@_-](?=v))?{_RELEASE}")
_VERSIONED_ARCHIVE = re.compile(r"\d+\.\d+\.\d+.*\.(zip|tgz|tar(\.\w+)?)\b")
_FIRST_HASHES = "planwave-hashes.json"


@dataclass(frozen=True)
class _Installed:
    folder: Path
    package: Path | None  # None for a local module
    name: str
    version: str | None  # from a registry


def may_move(source: str, version: str | None = None) -> bool:
    """A commit, an exact version and a tag such as v1.2.3 are taken to stay what they are."""
    if source.startswith(("./", "../")):
        return False
    address, _, query = source.partition("?")
    arguments = {name: values[-1] for name, values in parse_qs(query).items()}
    if version := version or arguments.get("version"):
        return not _EXACT_VERSION.fullmatch(version)
    if ref := arguments.get("ref") or arguments.get("tag") or arguments.get("rev"):
        return not _FIXED_REF.fullmatch(ref)
    return not (arguments.keys() & {"checksum", "digest"} or _VERSIONED_ARCHIVE.search(address))


def module_name(source: str, version: str | None = None) -> str:
    """Of its whole package, without the credentials that an address may hold."""
    address, _, query = source.partition("?")
    package = re.split(r"(?<![:/])//", re.sub(r"(?<=://).*@", "", address))[0]
    wanted = [f"{name}={values[-1]}" for name, values in parse_qs(query).items() if name in ("ref", "tag", "version")]
    return f"module {package}" + "".join(f"?{each}" for each in wanted) + (f" ({version})" if version else "")


def version_changes(before: Mapping[str, str], now: Mapping[str, str]) -> tuple[str, ...]:
    """Of two `Sources.fetched`, such as "provider acme/dns: 1.0.0 -> 1.1.0". No plan shows them."""

    def by_package(fetched: Mapping[str, str]) -> dict[str, str]:
        found = grouped((re.split(r" \(|\?", name)[0], _COMMIT.sub(r"\1", each)) for name, each in fetched.items())
        return {package: ", ".join(sorted(set(versions))) for package, versions in found.items()}

    old, new = by_package(before), by_package(now)
    return tuple(f"{name}: {old[name]} -> {new[name]}" for name in sorted(old.keys() & new) if old[name] != new[name])


def commit_in(clone: Path) -> str | None:
    """Starts no process, as sources are read often."""
    with suppress(OSError, ValueError):
        head = (clone / ".git" / "HEAD").read_text().strip()
        if head.startswith("ref: "):
            head = (clone / ".git" / head.removeprefix("ref: ")).read_text().strip()
        return head if re.fullmatch("[0-9a-f]{40,64}", head) else None
    return None


def fetched_sources(folders: Iterable[Path], root: Path, data_dir: Path, lock_folder: Path) -> Sources:
    """`folders` are the local modules, and `root` is the folder in which the engine runs."""
    folders = list(folders)
    calls = {_address_of(call) for folder in folders for call in read_definitions(folder).calls.values()}
    remote = frozenset(module_name(*call) for call in calls if not call[0].startswith(("./", "../")))
    folders = {*folders, *(each.folder for each in _installed(root, data_dir))}
    moving = (*moving_modules(folders), *open_providers(folders, lock_folder))
    return Sources(fetched=installed_modules(root, data_dir), remote=remote, moving=moving)


def provider_sources(folder: Path, data: Path) -> Sources:
    """`data` holds the data directories."""
    chosen = provider_cache.chosen_providers(folder, data)
    versions = provider_cache.locked_providers(provider_cache.read_lock_file(folder))
    lock_file = {str(Path(os.path.realpath(folder), LOCK_FILE)): hash_of(provider_cache.locked_versions(chosen))}
    return Sources(
        files=lock_file if chosen else {},
        fetched=versions,
        unlocked=frozenset(name for name, _ in versions.items() - provider_cache.locked_providers(chosen).items()),
    )


def installed_modules(root: Path, data_dir: Path) -> dict[str, str]:
    """By package, its version, its commit or a hash of its files."""
    modules = [each for each in _installed(root, data_dir) if each.package]
    # The engine copies a package that it needs twice, and may leave `.git` out of the copy.
    found = {
        each.name: known for each in modules if (known := each.version or (each.package and commit_in(each.package)))
    }
    first = _read_json(data_dir / "modules" / _FIRST_HASHES)
    for each in modules:
        if each.package and each.name not in found:
            is_a_copy = each.name in first and not each.package.is_symlink()
            found[each.name] = str(first[each.name]) if is_a_copy else _hash_of_folder(each.package)
    return found


def note_installed_modules(root: Path, data_dir: Path) -> None:
    """Right after `init`, since a plan or an apply may write into a module's folder."""
    if found := installed_modules(root, data_dir):
        write_private(data_dir / "modules" / _FIRST_HASHES, json.dumps(found).encode())


def forget_moving_modules(module: ParsedModule, data_dir: Path) -> bool:
    """Then the next `init` gets what a fresh clone would. Returns whether it must run."""
    installed = (each.folder for each in _installed(module.path, data_dir))
    if is_due := bool(moving_modules({module.path, *module.local_modules, *installed})):
        shutil.rmtree(data_dir / "modules", ignore_errors=True)
    return is_due


def moving_modules(folders: Iterable[Path]) -> list[str]:
    calls = {_address_of(call) for folder in folders for call in read_definitions(folder).calls.values()}
    return sorted({f"the {module_name(*call)}: it may have moved" for call in calls if may_move(*call)})


def open_providers(folders: Iterable[Path], lock_folder: Path) -> list[str]:
    needed, fixed = set[str](), set[str]()
    for folder in folders:
        read = read_definitions(folder)
        for name in {*read.required_providers, *read.providers}:
            body = read.required_providers.get(name, {})
            address = "/".join(f"hashicorp/{body.get('source', name)}".lower().split("/")[-2:])
            is_exact = _EXACT_VERSION.fullmatch(str(body.get("version")))
            (fixed if is_exact or address.startswith("builtin/") else needed).add(address)
    locked = provider_cache.locked_versions(provider_cache.read_lock_file(lock_folder)) if needed else []
    fixed |= {address.partition("/")[2] for address, _ in locked}
    return [f"the provider {address}: no lock file fixes its version" for address in sorted(needed - fixed)]


def module_records(data_dir: Path) -> dict[str, dict[str, Any]]:
    """What `init` has noted of each module, by the names of the calls that lead to it, joined with dots."""
    listed = _read_json(data_dir / "modules" / "modules.json").get("Modules")
    return {str(each.get("Key")): each for each in blocks(listed)}


def _installed(root: Path, data_dir: Path) -> Iterator[_Installed]:
    """Follows the calls, as the engine's list keeps the modules that nothing calls any more."""
    records = module_records(data_dir)
    pending = [("", root)] if records else []
    for prefix, folder in pending:
        for label, call in read_definitions(folder).calls.items():
            if (record := records.get(key := prefix + label)) and len(pending) <= MAX_CHILD_MODULES:
                source, child = str(record.get("Source")), root / str(record.get("Dir"))
                package = None if source.startswith(("./", "../")) else data_dir / "modules" / key
                yield _Installed(child, package, module_name(source, _address_of(call)[1]), record.get("Version"))
                pending.append((f"{key}.", child))


def _address_of(call: Arguments) -> tuple[str, str | None]:
    written = as_written(call, "source", "version")
    return str(written.get("source", "./")), str(written["version"]) if written.get("version") else None


def _hash_of_folder(top: Path) -> str:
    hashes: dict[str, str] = {}
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != ".git" and not is_written_by_a_run(name)]
        paths = (Path(folder, name) for name in files if not is_written_by_a_run(name))
        hashes |= {str(path.relative_to(top)): hash_file(path) for path in paths}
    return hash_of(hashes)[:40]


def _read_json(path: Path) -> dict[str, object]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}
