"""Refusals that would otherwise come late, as a bare "not found" on the first run."""

from collections.abc import Iterator, Mapping

from planwave.hcp.api.catalog import CatalogEntry
from planwave.hcp.api.client import Client
from planwave.hcp.api.transport import RequestRefused
from planwave.options import Options
from planwave.vocabulary import Confirmer, Operation
from planwave.wording.text import by_cause

MOST_NAMES = 10


async def token_kind(client: Client) -> str:
    """Of "user", "team", "organization" and "unknown"."""
    try:
        account = (await client.get("account/details")).item
    except RequestRefused as error:
        if error.status == 401:
            raise
        return "unknown"
    is_service = account.get("is-service-account")
    has_its_name = is_service is not False and account.text("username").startswith("api-org-")
    if has_its_name or account.related_type("authenticated-resource") == "organizations":
        return "organization"
    return "team" if is_service is True else "user"


def problems_with(workspaces: Mapping[str, CatalogEntry | None], options: Options, token_source: str) -> list[str]:
    token = f"the token from {token_source}"
    return by_cause({name: _causes(entry, options, token) for name, entry in workspaces.items()}, MOST_NAMES)


def _causes(entry: CatalogEntry | None, options: Options, token: str) -> Iterator[str]:
    if entry is None:
        yield f"the workspace does not exist, or {token} may not read it. Check the name and the team's access."
        return
    if entry.is_local:
        yield "the execution mode is local, so the service runs nothing there. Change it, or use --exclude."
    if options.adopt_waiting:
        if "can-queue-apply" in entry.forbidden and options.operation.applies:
            yield f"{token} may not confirm runs. Give its team write access."
        return
    if "can-queue-run" in entry.forbidden:
        yield f"{token} may not queue runs. Use a user or team token with write access; an organization token cannot."
    elif "can-queue-apply" in entry.forbidden and options.confirmer not in (Confirmer.NOBODY, Confirmer.MANUAL):
        yield f"{token} may plan but not apply. Give its team write access, or use --manual-confirm."
    if options.operation is Operation.DESTROY:
        if not entry.allows_destroy:
            yield 'destroy plans are not allowed. Switch on "Allow destroy plans" in its settings, or use --exclude.'
        elif "can-queue-destroy" in entry.forbidden and "can-queue-run" not in entry.forbidden:
            yield f"{token} may not queue destroy runs. Give its team write access."
