"""Why a variable or a version would not take effect, or could not be changed, in the selected workspaces."""

from collections.abc import Iterator, Sequence, Set

from planwave.hcp.api.catalog import BACKEND, CatalogEntry, HcpCatalog, workspace_id_of
from planwave.hcp.api.client import READS_AT_ONCE, Client
from planwave.hcp.api.jsonapi import Resource
from planwave.hcp.api.transport import suppress_not_found
from planwave.hcp.preflight import MOST_NAMES
from planwave.hcp.settings.variable_sets import VariableSet, variable_sets_of
from planwave.hcp.settings.variables import find_variable, own_variables
from planwave.options import Options, Overrides
from planwave.system.concurrency import for_each
from planwave.wording.text import by_cause
from planwave.workspace import Workspace


async def setting_problems(
    client: Client, catalog: HcpCatalog, workspaces: Sequence[Workspace], options: Options, overrides: Overrides
) -> list[str]:
    """Asks nothing about a workspace that is passed no variable."""
    ours = [each for each in workspaces if each.backend == BACKEND]
    known = await catalog.entries([workspace_id_of(each) for each in ours])
    entries = {each.name: entry for each in ours if (entry := known.get(workspace_id_of(each)))}
    passed = {each.name: {*each.vars, *each.inputs, *overrides.var, *overrides.set_var} for each in ours}
    given_variables = [entry for name, entry in entries.items() if passed[name]]
    sets = await variable_sets_of(client, given_variables, only_with_priority=not overrides.set_var)
    own: dict[str, list[Resource]] = {}

    async def read_own(entry: CatalogEntry) -> None:
        with suppress_not_found():
            own[entry.id] = await own_variables(client, entry.id)

    await for_each(entries.values() if overrides.set_var else (), read_own, READS_AT_ONCE)
    endpoint = client.transport.endpoint
    token = f"the token from {endpoint.token_source}"

    def causes(name: str, entry: CatalogEntry) -> Iterator[str]:
        yield from _overruled(passed[name], sets.get(entry.id, []))
        if options.operation.applies:
            yield from _forbidden(entry, overrides, token)
        if overrides.set_var and entry.id not in own:
            yield f"{token} may not read variables, which --set-var must. Give its team that permission."
        elif overrides.set_var:
            yield from _sensitive(overrides.set_var.keys(), own[entry.id], sets[entry.id])
            for unread in (each.name for each in sets[entry.id] if each.has_priority and each.variables is None):
                yield f"{token} may not read the priority variable set {unread!r}, which could win over --set-var."

    leaks = [
        f"--set-var {name}: the value holds the API token, and would be stored in clear. Set it in HCP Terraform."
        for name, text in overrides.set_var.items()
        if endpoint.token in text
    ]
    return leaks + by_cause({name: causes(name, entry) for name, entry in entries.items()}, MOST_NAMES)


def _overruled(keys: Set[str], sets: list[VariableSet]) -> Iterator[str]:
    for each in sets:
        if each.has_priority and (held := [key for key in sorted(keys) if find_variable(each.variables or [], key)]):
            yield (
                f"the priority variable set {each.name!r} holds {', '.join(held)}, and would win over the value that "
                "planwave passes. Change it in that set and stop passing it, or use --exclude."
            )


def _forbidden(entry: CatalogEntry, overrides: Overrides, token: str) -> Iterator[str]:
    if overrides.set_terraform_version and "can-update" in entry.forbidden:
        yield f"{token} may not change the Terraform version. Give its team admin access, or use --exclude."
    if overrides.set_var and "can-update-variable" in entry.forbidden:
        yield f"{token} may not change variables. Give its team write access, or use --exclude."


def _sensitive(keys: Set[str], own: list[Resource], sets: list[VariableSet]) -> Iterator[str]:
    """A variable that the workspace lacks would take the place of an inherited one, or of `TF_VAR_`."""
    inherited = [variable for each in sets for variable in each.variables or ()]
    for key in sorted(keys):
        names = {(key, "terraform"), (f"TF_VAR_{key}", "env")}
        replaced = [each for each in (*own, *inherited) if (each.text("key"), each.text("category")) in names]
        if mine := find_variable(own, key):
            replaced = [mine]
        if any(each.get("sensitive") is True for each in replaced):
            yield (
                f"the variable {key} is sensitive, so it can be neither compared nor put back, and --set-var would "
                "show its value. Change it in HCP Terraform, or use --exclude."
            )
