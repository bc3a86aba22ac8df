"""One rollout per workspace across machines: a Prefect concurrency limit of one for each, held by a lease."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.logging import get_logger

from flows.pool.work_pool import ANSWER_LIMIT, API_FAULTS, describe_fault
from planwave.system.concurrency import meanwhile
from planwave.system.files import file_name_for, make_private_folder
from planwave.system.locks import open_lock, try_lock
from planwave.workspace import Workspace

LEASE_SECONDS = 60.0  # the least that Prefect allows
_RENEW_SECONDS = 15.0
_RELEASE_LIMIT = 5.0


def limit_name(key: str) -> str:
    return f"planwave-{file_name_for(key)}"


@dataclass(frozen=True)
class _Note:
    """A file with our lease's id, flocked while we live. Whoever finds it unlocked may release the lease at once."""

    descriptor: int

    @property
    def lease(self) -> UUID | None:
        with suppress(ValueError):
            return UUID(bytes=os.pread(self.descriptor, 16, 0))
        return None

    def keep(self, lease: UUID | None) -> None:
        os.ftruncate(self.descriptor, 0)
        os.pwrite(self.descriptor, lease.bytes if lease else b"", 0)


class PrefectLeases:
    def __init__(self, client: PrefectClient, home: Path) -> None:
        self._client = client
        self._folder = home / "leases"
        self._held: dict[str, _Note] = {}
        self._existing: set[str] = set()

    async def try_acquire(self, workspace: Workspace) -> str | None:
        name = limit_name(workspace.key)
        if name in self._held:
            return None
        note = _Note(open_lock(make_private_folder(self._folder) / name))
        try:
            async with asyncio.timeout(ANSWER_LIMIT):
                if try_lock(note.descriptor) and await self._take(name, note):
                    self._held[name] = note
                    return None
            return f"another rollout, which holds the Prefect concurrency limit {name}"
        except API_FAULTS as error:
            return f"the Prefect API, to take the concurrency limit {name} ({describe_fault(error)})"
        finally:
            if name not in self._held:
                os.close(note.descriptor)

    async def release(self, workspace: Workspace) -> None:
        await self._give_up(limit_name(workspace.key))

    async def release_all(self) -> None:
        await asyncio.gather(*map(self._give_up, list(self._held)))

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await asyncio.gather(*map(self._renew, list(self._held)))

    async def _take(self, name: str, note: _Note) -> bool:
        await self._release_lease(note)
        if lease := await self._lease(name):
            note.keep(lease)
        return lease is not None

    async def _lease(self, name: str) -> UUID | None:
        if name not in self._existing:
            await self._create_limit(name)
        try:
            response = await self._client.increment_concurrency_slots_with_lease(
                [name], 1, "concurrency", LEASE_SECONDS
            )
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.LOCKED:
                return None
            raise
        granted = response.json()
        if not granted["limits"]:  # Prefect lets everybody through a limit that has been deleted.
            self._existing.discard(name)
            return None
        return UUID(granted["lease_id"])

    async def _create_limit(self, name: str) -> None:
        try:
            await self._client.read_global_concurrency_limit_by_name(name)
        except ObjectNotFound:
            with suppress(ObjectAlreadyExists):
                await self._client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=name, limit=1))
        self._existing.add(name)

    async def _release_lease(self, note: _Note) -> None:
        if lease := note.lease:
            await self._client.release_concurrency_slots_with_lease(lease)
            note.keep(None)

    async def _give_up(self, name: str) -> None:
        if note := self._held.pop(name, None):
            try:
                with suppress(*API_FAULTS):  # The lease then expires.
                    async with asyncio.timeout(_RELEASE_LIMIT):
                        await self._release_lease(note)
            finally:
                os.close(note.descriptor)

    async def _renew(self, name: str) -> None:
        """Losing a lease stops nothing: to interrupt an apply is worse, and the state has a lock of its own."""
        if (note := self._held.get(name)) is None:
            return
        with suppress(*API_FAULTS):
            async with asyncio.timeout(_RENEW_SECONDS):
                if (lease := note.lease) and await self._extend(lease):
                    return
                if self._held.get(name) is note:
                    get_logger("planwave").warning("The lease on %s was lost. Taking a new one.", name)
                    if (lease := await self._lease(name)) and self._held.get(name) is note:
                        note.keep(lease)

    async def _extend(self, lease: UUID) -> bool:
        try:
            await self._client.renew_concurrency_lease(lease, LEASE_SECONDS)
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (httpx.codes.GONE, httpx.codes.NOT_FOUND):
                return False
            raise
        return True


@asynccontextmanager
async def open_leases(client: PrefectClient, home: Path) -> AsyncIterator[PrefectLeases]:
    leases = PrefectLeases(client, home)
    try:
        async with meanwhile(leases.keep_renewing()):
            yield leases
    finally:
        await leases.release_all()
