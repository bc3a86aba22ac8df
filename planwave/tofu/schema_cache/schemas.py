"""Each provider's schema, kept in the user's cache and cut to some of its types."""

import contextlib
import functools
import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planwave.modules.provider_packages import Package
from planwave.system.commands import run_command
from planwave.system.files import cache_folder, make_private_folder, write_private
from planwave.system.locks import locked
from planwave.tofu.schema_cache.names import IDENTITIES, SCHEMA

SMALLEST_SCHEMA = 400_000  # bytes; the engine reads a smaller one sooner than the proxy starts

# The numbers of the fields that we read, which are the same in protocols 5 and 6. All others are kept as they are.
_BY_TYPE = {SCHEMA: (2, 3, 8, 9, 11), IDENTITIES: (1,)}  # resources, data sources, ephemerals, lists and actions
_MAPS = _BY_TYPE | {SCHEMA: (*_BY_TYPE[SCHEMA], 7)}  # and the functions, which are never cut
_DIAGNOSTICS = {SCHEMA: 4, IDENTITIES: 2}
_CAPABILITIES, _SCHEMA_IS_OPTIONAL = 6, 2
_OF_THE_CALL = ("TF_VAR_", "TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TG_", "GOGC", "SHLVL", "OLDPWD")
_SWITCHES = ("", "0", "1", "true", "false")
_TIMEOUT = 120
_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Schema:
    protocol: int
    answers: Mapping[str, Path]

    def cut_to(self, names: Set[str] | None, into: Path) -> set[str]:
        """Writes the answers with those types alone, or with all for None. Returns the types that it kept."""
        kept = set()
        for method, path in self.answers.items():
            answer = _message(method).FromString(path.read_bytes())
            for entries in (getattr(answer, f"field_{number}") for number in _BY_TYPE[method]):
                wanted = [entry for entry in entries if names is None or entry.name in names]
                kept |= {entry.name for entry in wanted}
                del entries[:]
                entries.extend(wanted)
            write_private(into / method, answer.SerializeToString())
        return kept


def proxy_command(folder: Path, env: Mapping[str, str], job: str, **settings: object) -> list[str]:
    """The workspace's variables are meant for the engine, so none of them may steer this Python."""
    locale = {name: value for name, value in env.items() if name == "LC_CTYPE"}
    path = [str(Path(__file__).parents[3]), *(each for each in sys.path if Path(each).is_absolute())]
    write_private(folder / "settings.json", json.dumps({"path": path, "locale": locale, **settings}).encode())
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("main.py")), str(folder / "settings.json"), job]


async def schema_of(package: Package, cwd: Path, env: Mapping[str, str]) -> Schema | None:
    """None if the provider must be asked every time, or if that is as quick."""
    cache = make_private_folder(cache_folder() / "schemas")
    entry = cache / f"{_key(package, env)}.json"
    async with locked(entry.with_suffix(".lock")):
        if (noted := _read(entry)) is None and (noted := await _fetch(package, cwd, env, cache)) is not None:
            write_private(entry, json.dumps(noted).encode())
    if not noted or not noted["may_be_cached"]:
        return None
    schema = Schema(noted["protocol"], {method: cache / name for method, name in noted["answers"].items()})
    return schema if schema.answers[SCHEMA].stat().st_size >= SMALLEST_SCHEMA else None


def _key(package: Package, env: Mapping[str, str]) -> str:
    """A variable that is set can make a required argument optional, and a switch can add a feature."""
    shape = [
        (name, value.lower() if value.lower() in _SWITCHES else None)
        for name, value in sorted(env.items())
        if not name.startswith(_OF_THE_CALL)
    ]
    return hashlib.sha256(json.dumps([package.checksum, shape]).encode()).hexdigest()


def _read(entry: Path) -> dict[str, Any] | None:
    """None also if it is damaged, since a schema that is cut short would still be read."""
    try:
        noted: dict[str, Any] = json.loads(entry.read_bytes())
        paths = [entry.with_name(name) for name in noted["answers"].values()]
        return noted if all(_digest(path, path.stat().st_ctime_ns) == path.name for path in paths) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


@functools.lru_cache(maxsize=256)
def _digest(path: Path, changed_at: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


async def _fetch(package: Package, cwd: Path, env: Mapping[str, str], cache: Path) -> dict[str, Any] | None:
    with tempfile.TemporaryDirectory(dir=cache) as draft:
        argv = [*proxy_command(Path(draft), env, "fetch"), str(package.program), draft]
        if (done := await run_command(argv, cwd, env, timeout=_TIMEOUT, as_one_stream=False)).code != 0:
            return None
        answers = {method: in_order(method, Path(draft, method).read_bytes()) for method in _BY_TYPE}
    read = {method: _message(method).FromString(content) for method, content in answers.items()}
    complains = any(getattr(answer, f"field_{_DIAGNOSTICS[method]}") for method, answer in read.items())
    may_be_cached = read[SCHEMA].capabilities.is_optional and not complains
    names = {method: hashlib.sha256(content).hexdigest() for method, content in answers.items()}
    _remove_old_files(cache)
    for method, name in names.items():
        write_private(cache / name, answers[method])
    return {"protocol": int(done.out), "answers": names, "may_be_cached": may_be_cached}


def in_order(method: str, content: bytes) -> bytes:
    """Go writes a map in a new order each time, so every environment would keep its own copy of one schema."""
    answer = _message(method).FromString(content)
    for number in _MAPS[method]:
        getattr(answer, f"field_{number}").sort(key=lambda entry: entry.name)
    return bytes(answer.SerializeToString())


def _remove_old_files(cache: Path) -> None:
    """A schema that is still in use is simply fetched again."""
    for path in cache.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()


@functools.cache
def _message(method: str) -> Any:
    """As much of that answer's type as we need. On the wire, a map is a list of names with values."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=method, syntax="proto3")
    file.message_type.add(name="Unread")
    file.message_type.add(name="Entry").field.add(name="name", number=1, type=field.TYPE_STRING)
    capabilities = file.message_type.add(name="Capabilities")
    capabilities.field.add(name="is_optional", number=_SCHEMA_IS_OPTIONAL, type=field.TYPE_BOOL)
    answer = file.message_type.add(name="Answer")
    answer.field.add(name="capabilities", number=_CAPABILITIES, type_name="Capabilities")
    for number, kind in (dict.fromkeys(_MAPS[method], "Entry") | {_DIAGNOSTICS[method]: "Unread"}).items():
        answer.field.add(name=f"field_{number}", number=number, label=field.LABEL_REPEATED, type_name=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Answer"))
