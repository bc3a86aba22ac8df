"""Where a state lives, worked out from backend settings and the environment."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from planwave.hcl.json_syntax import blocks
from planwave.model.sources import hash_of
from planwave.specs.module import ParsedModule, StateLocation
from planwave.states.backends import (
    ADDRESS_VARIABLES,
    CLOUD_VARIABLES,
    HINTS,
    PG_VARIABLES,
    STATE_BACKENDS,
    StateBackend,
)
from planwave.system.checkout_paths import in_working_tree
from planwave.workspace import TofuSpec

_PUBLIC_HOST = "app.terraform.io"
_DEFAULT_SERVERS = {"environment": "public"}
_MAY_HOLD_A_SECRET = ("http", "pg")
_UNKNOWN = "\0"
_CREDENTIAL = re.compile(r"(secret|secret_key|access_key|access_key_id|token|password|credentials)$", re.IGNORECASE)
_CREDENTIAL_IN_QUERY = re.compile(rf"{_CREDENTIAL.pattern}|^(sig|signature|auth|api_?key)$", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):[^@]*(?=@)|\bpassword=[^\s&]*")
_URL = re.compile(r"(?:\w+://)?(?:([^/?#]*)@)?(\[.*?\]|[^:/?#]*)(?::(\d*))?([^?#]*)\??([^#]*)", re.DOTALL)


@dataclass(frozen=True)
class StateAddress:
    place: str  # free of secrets
    server: Mapping[str, str] = field(default_factory=dict, repr=False)  # whatever is known of who hosts it
    as_written: str | None = field(default=None, compare=False)  # its identity, if the code and the fleet file give one

    @property
    def identity(self) -> str:
        return self.as_written or _with_digest(self.place, dict(self.server))

    def may_share_server(self, other: "StateAddress") -> bool:
        return all(other.server.get(key, value) == value for key, value in self.server.items() if key not in HINTS)


def address_keys(backend: str, named_workspace: str | None) -> dict[str, str | None]:
    """The settings that choose the state, each with its default. No credential is among them."""
    if backend == "local":
        return {"workspace_dir": "terraform.tfstate.d"} if named_workspace else {"path": "terraform.tfstate"}
    if backend in ("remote", "cloud"):
        return {"hostname": _PUBLIC_HOST, "organization": None, "workspaces": None}
    if (kind := STATE_BACKENDS.get(backend)) is None:
        return dict.fromkeys(("namespace", "bucket", "container", "prefix", "path", "key"))
    hosts = {key: _DEFAULT_SERVERS.get(key) for key in (*kind.server, *kind.hints) if key.islower()}
    return {**kind.settings, **hosts, **_path_settings(kind, named_workspace)}


def environment_of(spec: TofuSpec) -> ChainMap[str, str]:
    """The engine's, as far as it is known without running `env_command`."""
    copied = {name: os.environ.get(source) or _UNKNOWN for name, source in spec.from_env.items()}
    return ChainMap(copied, spec.env, os.environ)


def variable_for(location: StateLocation, key: str, env: Mapping[str, str]) -> str | None:
    """The variable from which the backend takes this setting."""
    kind = STATE_BACKENDS.get(location.backend)
    if kind is None or key in location.computed or location.config.get(key) not in (None, ""):
        return None
    return next((name for name in kind.variables.get(key, (key,) * key.isupper()) if env.get(name)), None)


def remote_address(organization: object, name: str, hostname: object = None) -> StateAddress:
    server = {"organization": organization, "hostname": None if hostname == _PUBLIC_HOST else hostname}
    return StateAddress(f"remote:{name}", {key: str(each) for key, each in server.items() if each and each != _UNKNOWN})


def address_of(
    location: StateLocation, workspace: str | None, spec: TofuSpec, env: Mapping[str, str] | None = None
) -> StateAddress | None:
    """Where these settings lead for an engine running in that module, or None if it takes the engine to tell."""
    backend, computed, env = location.backend, set(location.computed), environment_of(spec) if env is None else env
    config = {key: value for key, value in location.config.items() if value is not None}
    named = None if workspace == "default" else workspace
    if computed & {"backend", "config", "workspace"}:
        return None
    if backend == "local":
        return None if ("workspace_dir" if named else "path") in computed else _local(config, named, spec.path)
    if backend not in ("remote", "cloud"):
        place = _place(location, named, env) if backend in STATE_BACKENDS else _UNKNOWN
        if _UNKNOWN in place:
            return None
        return StateAddress(place, _server(location, env), _as_written(location, named, spec))
    written = None if computed & {"workspaces", "organization"} else _remote(config, named, spec.env)
    found = _remote(config, named, env) if written and backend == "cloud" else written
    return found and written and replace(found, as_written=written.identity)


def possible_places(location: StateLocation, spec: TofuSpec) -> str | None:
    """A regular expression, if a part of the place is computed, or may come from `env_command` or a worker."""
    if (kind := STATE_BACKENDS.get(location.backend)) is None:
        return None
    given = {*location.config, *location.computed, *kind.variables}
    if any(default is None and key not in given for key, default in kind.settings.items()):
        return None  # `init` will fail, so it has no state
    variables = kind.variables.values() if spec.env_command else ()
    printed = {name: _UNKNOWN for names in variables for name in names if name not in spec.env | spec.from_env}
    place = _place(location, spec.named_workspace, environment_of(spec).new_child(printed))
    return re.escape(place).replace(f"/{_UNKNOWN}", "(/.*)?").replace(_UNKNOWN, ".*") if _UNKNOWN in place else None


def told_apart(identity: str, spec: TofuSpec) -> str:
    """For entries that have one identity, although their environments may lead to different states."""
    given = {**spec.env, **{name: f"${source}" for name, source in spec.from_env.items()}}
    chosen = {name: _PASSWORD.sub(r"\1", text) for name, text in given.items() if name in ADDRESS_VARIABLES}
    return identity if identity.startswith("local:") else _with_digest(identity, chosen)


def location_of(module: ParsedModule, spec: TofuSpec) -> StateLocation:
    """The module's backend with the fleet's settings. Without a block, the engine ignores those."""
    if module.backend is None:
        return StateLocation(backend="local")
    computed = tuple(name for name in module.backend.computed if name not in spec.backend_config)
    config = module.backend.config | spec.backend_config
    return StateLocation(backend=module.backend.backend, config=config, computed=computed)


def own_address(module: ParsedModule, spec: TofuSpec) -> StateAddress | None:
    is_unread = module.backend is None and module.problems
    return None if is_unread else address_of(location_of(module, spec), spec.workspace, spec)


def identity_of(module: ParsedModule, spec: TofuSpec, variables: Mapping[str, object]) -> str:
    """Credentials and the shell are left out, so that a state keeps its identity when they change."""
    location, kind = location_of(module, spec), STATE_BACKENDS.get(module.backend.backend if module.backend else "")
    computed = set(module.backend.computed) if module.backend else set()
    identity = None
    if kind:
        identity = _as_written(location, spec.named_workspace, spec)
    # Mending a syntax error must not look like moving the state. With no settings, no two entries differ anyway.
    elif module.backend or not (module.problems and (spec.backend_config or spec.env)):
        identity = address.identity if (address := address_of(location, spec.workspace, spec)) else None
    if identity and not computed & {"hostname", *((kind and kind.identity) or ())}:
        return identity
    settings: list[Mapping[str, object]] = [spec.backend_config, spec.env]
    if computed:
        settings += [variables, {"var_files": spec.var_files}]
    public = [{key: value for key, value in group.items() if not _CREDENTIAL.search(key)} for group in settings]
    return f"module:{os.path.realpath(spec.path)}#{spec.workspace or 'default'}@{hash_of(public)[:12]}"


def _path_settings(kind: StateBackend, named: str | None) -> dict[str, str | None]:
    prefix = {"workspace_key_prefix": kind.workspace_prefix} if named and kind.workspace_prefix else {}
    return {**kind.settings, **prefix}


def _setting(location: StateLocation, key: str, env: Mapping[str, str]) -> Any:
    if key in location.computed:
        return _UNKNOWN
    return env[name] if (name := variable_for(location, key, env)) else location.config.get(key)


def _place(location: StateLocation, named: str | None, env: Mapping[str, str]) -> str:
    """Each part that cannot be told is `_UNKNOWN`."""
    kind, parts = STATE_BACKENDS[location.backend], {}
    for key, default in _path_settings(kind, named).items():
        value = _setting(location, key, env)
        parts[key] = _UNKNOWN if value is None and default is None else str(default if value is None else value)
    if location.backend == "pg" and _setting(location, "conn_str", env) != _UNKNOWN:
        parts["conn_str"] = _database(str(_setting(location, "conn_str", env) or ""), env)
    elif location.backend == "http" and parts["address"] != _UNKNOWN:
        parts["address"] = hash_of(_plain_url(parts["address"]))[:16]
    path = kind.named.format(**parts, workspace=named) if named and kind.named else "/".join(parts.values())
    place = f"{location.backend}:{'/'.join(part for part in path.split('/') if part not in ('', '.'))}"
    return f"{place}#{named}" if named and not kind.named else place


def _server(location: StateLocation, env: Mapping[str, str]) -> dict[str, str]:
    kind = STATE_BACKENDS[location.backend]
    given = {key: _setting(location, key, env) for key in (*kind.server, *kind.hints)}
    if endpoints := given.pop("endpoints", None):
        own = next(iter(blocks(endpoints)), {}).get("s3")
        given["endpoint"] = _UNKNOWN if endpoints == _UNKNOWN else own or given["endpoint"]
    if location.backend == "http":  # a server may keep a state for each user
        given["user"] = (_url_parts(str(_setting(location, "address", env)))[0] or "").partition(":")[0]
    return {key: hash_of(_plain_url(str(value)))[:16] for key, value in given.items() if value and value != _UNKNOWN}


def _url_parts(url: str) -> tuple[str, ...]:
    """The user with the password, the host, the port, the path and the query."""
    found = _URL.match(url)
    assert found is not None, "every part is optional"
    return found.groups("")


def _plain_url(url: str) -> str:
    """Without credentials, and the same however it is spelled."""
    _, host, port, path, query = _url_parts(url)
    chosen = sorted(pair for pair in parse_qsl(query, True) if not _CREDENTIAL_IN_QUERY.search(pair[0]))
    return f"{_plain_host(host)}:{'' if port in ('80', '443') else port}{unquote(path).rstrip('/')}?{chosen}"


def _plain_host(host: str) -> str:
    return "localhost" if host in ("", "127.0.0.1", "[::1]", "::1") else host.lower()


def connection_settings(text: str) -> dict[str, str]:
    """Of a PostgreSQL connection string, in either form."""
    if not text.startswith(("postgres://", "postgresql://")):
        return {key: value.strip("'") for key, value in re.findall(r"(\w+)\s*=\s*('(?:\\.|[^'])*'|(?:\\.|\S)*)", text)}
    user, host, port, path, query = map(unquote, _url_parts(text))
    return {"user": user.partition(":")[0], "host": host, "port": port, "dbname": path[1:]} | dict(parse_qsl(query))


def _database(connection: str, env: Mapping[str, str]) -> str:
    given = connection_settings(connection)
    host, port, name, user, service = (
        given.get(key) or env.get(variable, "") for key, variable in PG_VARIABLES.items()
    )
    where = [_plain_host(host), port or "5432", name or user, service]
    return _UNKNOWN if _UNKNOWN in where or not (connection or host or name or service) else hash_of(where)[:16]


def _as_written(location: StateLocation, named: str | None, spec: TofuSpec) -> str | None:
    """Records are found by this, so its form must stay as it is."""
    backend, kind = location.backend, STATE_BACKENDS[location.backend]
    config = {key: value for key, value in location.config.items() if value is not None}
    settings = _path_settings(kind, named) | config
    if kind.identity is None or any(
        key in location.computed or settings[key] is None for key in _path_settings(kind, named)
    ):
        return None
    if backend == "s3" and named:
        settings["key"], named = f"{settings['workspace_key_prefix']}/{named}/{settings['key']}", None
    path = "/".join(str(settings[key]).strip("/") for key in kind.settings)
    if backend in _MAY_HOLD_A_SECRET:
        path = hash_of(_PASSWORD.sub(r"\1", path))[:16]
    given = {**spec.env, **config}
    server = {key: hash_of(given[key]) for key in kind.identity if key in given}
    return _with_digest(f"{backend}:{path}#{named}" if named else f"{backend}:{path}", server)


def _with_digest(text: str, settings: Mapping[str, str]) -> str:
    return f"{text}@{hash_of(settings)[:12]}" if settings else text


def _local(config: Mapping[str, Any], named: str | None, folder: Path) -> StateAddress:
    in_named = f"{config.get('workspace_dir', 'terraform.tfstate.d')}/{named}/terraform.tfstate"
    path = in_named if named else str(config.get("path") or "terraform.tfstate")
    return StateAddress("local:" + str(in_working_tree(os.path.realpath(folder / path.replace("\0", "")))))


def _remote(config: Mapping[str, Any], named: str | None, env: Mapping[str, str]) -> StateAddress | None:
    workspaces = next(iter(blocks(config.get("workspaces"))), {})
    name = workspaces.get("name") or (named and f"{workspaces.get('prefix') or ''}{named}")
    organization, hostname = (config.get(key) or env.get(variable) for key, variable in CLOUD_VARIABLES.items())
    return remote_address(organization, str(name), hostname) if name else None
