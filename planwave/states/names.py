"""A state's address as a person reads it. Unlike an identity it may change its wording, and it holds no secret."""

import os
import re
from collections.abc import Mapping
from typing import Any

from planwave.hcl.json_syntax import blocks
from planwave.model.sources import hash_of
from planwave.specs.module import ParsedModule, StateLocation
from planwave.states.address import (
    address_keys,
    address_of,
    connection_settings,
    environment_of,
    location_of,
    variable_for,
)
from planwave.states.backends import STATE_BACKENDS
from planwave.workspace import HcpSpec, TofuSpec, Workspace

LOCAL = StateLocation(backend="local")
_LEFT_OUT = "..."


def state_name(workspace: Workspace) -> str:
    if isinstance(spec := workspace.spec, HcpSpec):
        host = workspace.identity.partition(":")[2].rpartition("/")[0]
        return f"hcp:{host}/{spec.organization}/{spec.name}"
    return workspace.state or workspace.identity


def name_of_module_state(module: ParsedModule, spec: TofuSpec) -> str:
    if module.backend is None and module.problems:
        return "unknown, as a file of the module could not be read"
    return name_of_location(location_of(module, spec), spec)


def name_of_location(location: StateLocation, spec: TofuSpec) -> str:
    backend, named = location.backend, spec.named_workspace
    address = address_of(location, named, spec)
    if address and backend == "local":
        return address.place
    if address and backend in ("remote", "cloud"):
        owner = [address.server[key] for key in ("hostname", "organization") if key in address.server]
        return f"{backend}:{'/'.join([*map(without_secrets, owner), address.place.partition(':')[2]])}"
    settings, env = {}, environment_of(spec)
    for key, default in address_keys(backend, named).items():
        value = without_nulls(location.config.get(key))
        # Not the server's variables: a review binds this name, and each job may reach the server its own way.
        is_named = backend in STATE_BACKENDS and key in STATE_BACKENDS[backend].settings
        variable = variable_for(location, key, env) if is_named else None
        if key in location.computed:
            settings[key] = "(computed)"
        elif variable and variable not in spec.env:  # any part of it may be a secret
            digest = f" {hash_of(address.place)[:8]}" if address else ""
            settings[key] = f"(${variable}{digest})"
        elif variable:
            settings[key] = without_secrets(env[variable])
        elif value not in (None, default):
            settings[key] = _text_of(without_secrets(value))
    if backend == "http" and "address" in settings:
        return f"http:{settings['address']}"
    if named:
        settings["workspace"] = named
    return f"{backend}:" + (" ".join(f"{key}={value}" for key, value in settings.items()) or "(set by the environment)")


def local_file_of(identity: str) -> str | None:
    kind, _, path = identity.partition(":")
    return path if kind == "local" and os.path.isabs(path) else None  # noqa: PTH117


def without_nulls(value: Any) -> Any:
    """The engine's record spells out every unset argument, and a block may be a list of one."""
    if isinstance(value, list) and len(value) == len(blocks(value)) == 1:
        value = value[0]
    if isinstance(value, Mapping):
        value = {key: kept for key, item in value.items() if (kept := without_nulls(item)) is not None}
    return None if value in ("", [], {}) else value


def without_secrets(value: Any) -> Any:
    """A URL loses its user, password and query; a connection string keeps only where it leads."""
    if isinstance(value, Mapping):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if not isinstance(value, str):
        return value
    if url := re.match(r"([a-zA-Z][\w+.-]*://)(.*)", value, re.DOTALL):
        user, _, rest = url[2].rpartition("@")
        if re.search(r"[?#]", user):  # either the password has a `?`, or the query an `@`
            return url[1] + _LEFT_OUT
        return url[1] + re.sub(r"([?#;]).*", rf"\1{_LEFT_OUT}", rest, flags=re.DOTALL)
    if re.search(r"(?:^|\s)(?:password|sslpassword|dbname|host|user)\s*=", value):
        pairs = connection_settings(value).items()
        return " ".join(f"{key}={text}" for key, text in pairs if key in ("host", "port", "dbname")) or _LEFT_OUT
    return value


def _text_of(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{_text_of(item)}" for key, item in value.items())
    return ",".join(map(_text_of, value)) if isinstance(value, list) else str(value)
