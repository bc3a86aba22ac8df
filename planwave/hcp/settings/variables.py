"""Reads and writes a workspace's variables and its Terraform version."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from planwave.errors import RunEnded
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import Resource
from planwave.model.setting_changes import SettingChange, SettingKind
from planwave.specs.undoing import OldSetting

VERSION = "terraform-version"
_STRING_OR_NULL = re.compile(r'null|"([^"\\\n]|\\.)*"')
# Only numbers that read the same as a string: the number 1.30 would become "1.3" in a variable of that type.
_BOOL_OR_NUMBER = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


@dataclass(frozen=True)
class StoredSetting:
    """A setting as the service has it now."""

    value: str | None  # None: there is no such variable
    is_hcl: bool = False
    is_sensitive: bool = False
    variable_id: str = ""

    def is_old(self, change: SettingChange) -> bool:
        return not self.is_sensitive and (self.value, self.is_hcl) == (change.old, change.old_is_hcl)

    def is_new(self, change: SettingChange) -> bool:
        return not self.is_sensitive and (self.value, self.is_hcl) == (change.new, change.new_is_hcl)


async def read_variables(client: Client, where: str) -> list[Resource]:
    """These lists take no paging parameters, unless the server says that there is more."""
    first = await client.get(where)
    return await client.items(where) if first.has_next_page else first.items


async def own_variables(client: Client, workspace_id: str) -> list[Resource]:
    return await read_variables(client, path("workspaces", workspace_id, "vars"))


def find_variable(variables: list[Resource], key: str, category: str = "terraform") -> Resource | None:
    return next((each for each in variables if (each.text("key"), each.text("category")) == (key, category)), None)


def stored_variable(variables: list[Resource], key: str) -> StoredSetting:
    if (found := find_variable(variables, key)) is None:
        return StoredSetting(None)
    return StoredSetting(found.text("value"), found.get("hcl") is True, found.get("sensitive") is True, found.id)


async def stored_version(client: Client, workspace_id: str) -> StoredSetting:
    return StoredSetting((await client.get(path("workspaces", workspace_id))).item.text(VERSION))


async def read_setting(client: Client, workspace_id: str, change: SettingChange) -> StoredSetting:
    if change.kind is SettingKind.TERRAFORM_VERSION:
        return await stored_version(client, workspace_id)
    return stored_variable(await own_variables(client, workspace_id), change.name)


async def write_setting(
    client: Client,
    workspace_id: str,
    change: SettingChange,
    stored: StoredSetting,
    before_send: Callable[[], None],
    *,
    to_new: bool,
) -> None:
    value, is_hcl = (change.new, change.new_is_hcl) if to_new else (change.old, change.old_is_hcl)
    here, attributes = path("workspaces", workspace_id), {"value": value, "hcl": is_hcl}
    variable = f"{here}/{path('vars', stored.variable_id)}"
    data: dict[str, object] | None
    if change.kind is SettingKind.TERRAFORM_VERSION:
        method, where, data = "PATCH", here, {"type": "workspaces", "attributes": {VERSION: value}}
    elif value is None:
        method, where, data = "DELETE", variable, None
    elif stored.value is None:
        attributes |= {"key": change.name, "category": "terraform", "sensitive": False}
        method, where, data = "POST", f"{here}/vars", {"type": "vars", "attributes": attributes}
    else:
        method, where, data = "PATCH", variable, {"type": "vars", "id": stored.variable_id, "attributes": attributes}
    await client.transport.send(method, where, data and {"data": data}, before_send=before_send)


def variable_change(name: str, text: str, stored: StoredSetting) -> SettingChange:
    """We cannot see the variable's type, so its present form decides whether the text is HCL or a string."""
    stripped = text.strip()
    is_collection = stripped[:1] + stripped[-1:] in ("[]", "{}")
    if stored.is_hcl:
        holds_string = (stored.value or "").lstrip().startswith(('"', "<<"))
        is_other_literal = is_collection or _BOOL_OR_NUMBER.fullmatch(stripped) is not None
        is_hcl = _STRING_OR_NULL.fullmatch(stripped) is not None or (is_other_literal and not holds_string)
    else:
        is_hcl = is_collection and stored.value is None
    return SettingChange(
        kind=SettingKind.VARIABLE,
        name=name,
        old=stored.value,
        old_is_hcl=stored.is_hcl,
        new=stripped if is_hcl else text,
        new_is_hcl=is_hcl,
    )


async def change_back(client: Client, workspace_id: str, earlier: OldSetting) -> SettingChange:
    """For a rollback: from what the workspace has now."""
    kind, value, is_hcl = SettingKind(earlier.kind), earlier.value, earlier.is_hcl
    change = SettingChange(kind=kind, name=earlier.name, old=None, new=value, new_is_hcl=is_hcl)
    if (stored := await read_setting(client, workspace_id, change)).is_sensitive:
        raise RunEnded(f"the {change.label} has become sensitive, so it cannot be put back. Set it in HCP Terraform")
    return change.model_copy(update={"old": stored.value, "old_is_hcl": stored.is_hcl})
