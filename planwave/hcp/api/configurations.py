"""Configuration versions: sending an archive, fetching one, and which one a run gets if it names none."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from planwave.errors import TransientError
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import Resource
from planwave.hcp.api.snapshot import LONG_AGO
from planwave.hcp.api.transport import RequestRefused
from planwave.system.retries import polled, retried

CURRENT = "current-configuration-version"  # a workspace's relationship

_PAUSES_BETWEEN_TRIES = (0.2, 0.2)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class VersionKind(Enum):
    SPECULATIVE = auto()  # its runs cannot be applied
    PROVISIONAL = auto()  # turns current when its run is applied
    CURRENT = auto()  # at once


@dataclass(frozen=True)
class DefaultCode:
    """Ids of versions. The two differ on OTF, where the default may be speculative or never uploaded."""

    default: str | None
    appliable: str | None


class Configurations:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def send(
        self, workspace_id: str, archive: bytes, kind: VersionKind, note: Callable[[str | None], None]
    ) -> str:
        """The id of a version that is ready for runs. `note` hears None before each is asked for, and then its id.

        Each try makes a new version, since an upload's address may have expired, or may take only one request.
        """

        async def upload() -> str:
            note(None)
            version = await self._create(workspace_id, kind)
            note(version.id)
            await self._client.transport.upload(version.text("upload-url"), archive)
            return version.id

        try:
            version_id = await retried(upload, TransientError, _PAUSES_BETWEEN_TRIES)
        except TransientError as fault:
            raise TransientError(f"cannot upload the code: {fault}") from None
        await self._await_processed(version_id)
        return version_id

    async def fetch(self, version_id: str) -> bytes:
        return await self._client.transport.get_file(path("configuration-versions", version_id, "download"))

    async def read(self, version_id: str) -> Resource:
        return (await self._client.get(path("configuration-versions", version_id))).item

    async def default_of(self, workspace_id: str) -> DefaultCode:
        workspace = (await self._client.get(path("workspaces", workspace_id))).item
        if CURRENT in (workspace.relationships or {}):
            return DefaultCode(current := workspace.related_id(CURRENT), current)
        # OTF names none and takes the newest. It lists them in no set order, though mostly oldest first.
        listed = await self._client.items(path("workspaces", workspace_id, "configuration-versions"))
        versions = [each for each in listed if not each.get("provisional")]
        versions = sorted(versions, key=lambda each: each.time("status-timestamps", "queued-at") or LONG_AGO)[::-1]
        appliable = (each.id for each in versions if each.text("status") == "uploaded" and not each.get("speculative"))
        return DefaultCode(versions[0].id if versions else None, next(appliable, None))

    async def _create(self, workspace_id: str, kind: VersionKind) -> Resource:
        attributes = {
            "auto-queue-runs": False,  # left out, the upload would start a run, which might apply itself
            "speculative": kind is VersionKind.SPECULATIVE,
            "provisional": kind is VersionKind.PROVISIONAL,
        }
        body = {"data": {"type": "configuration-versions", "attributes": attributes}}
        version = (await self._client.post(path("workspaces", workspace_id, "configuration-versions"), body)).item
        if not (version.id and version.text("upload-url")):
            raise RequestRefused(f"{self._client.host} gave no address to upload the code to")
        return version

    async def _await_processed(self, version_id: str) -> None:
        await asyncio.sleep(_FIRST_PAUSE)
        version = await polled(
            lambda: self.read(version_id),
            lambda version: version.text("status") not in ("pending", "fetching"),
            first_pause=2 * _FIRST_PAUSE,
            longest_pause=_LONGEST_PAUSE,
        )
        if (status := version.text("status")) != "uploaded":
            why = version.text("error-message") or version.text("error") or f"it is {status}"
            raise RequestRefused(f"{self._client.host} could not process the upload: {why}")
