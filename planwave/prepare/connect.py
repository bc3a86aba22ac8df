"""Opens the backends that a fleet needs."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from planwave.errors import BadInput
from planwave.local.backend import LocalBackend
from planwave.model.backend import Backend
from planwave.model.catalog import Catalog
from planwave.options import Overrides
from planwave.specs.backend_settings import EngineSettings, HcpSettings


class Blocks(Protocol):
    """The settings that are saved in Prefect. Each method is called only for settings that name a block."""

    async def engine(self, settings: EngineSettings) -> tuple[EngineSettings, dict[str, str]]:
        """The block's settings and its secret environment."""

    async def hcp(self, settings: HcpSettings) -> AbstractAsyncContextManager[Backend]: ...


@dataclass(frozen=True)
class OpenBackends:
    backends: dict[str, Backend]  # by `Workspace.backend`

    @property
    def tofu(self) -> LocalBackend:
        backend = self.backends["tofu"]
        assert isinstance(backend, LocalBackend)
        return backend

    @property
    def catalog(self) -> Catalog | None:
        return next((backend.catalog for backend in self.backends.values() if hasattr(backend, "catalog")), None)


@asynccontextmanager
async def connect(
    home: Path,
    engine: EngineSettings,
    hcp: HcpSettings | None,
    overrides: Overrides | None = None,
    blocks: Blocks | None = None,
) -> AsyncIterator[OpenBackends]:
    if blocks is None and (name := engine.block or (hcp and hcp.block)):
        raise BadInput(f"The block {name!r} can only be loaded through Prefect.")
    engine, secret_env = await blocks.engine(engine) if blocks and engine.block else (engine, {})
    backends: dict[str, Backend] = {"tofu": LocalBackend(home, engine, overrides, secret_env)}
    async with AsyncExitStack() as stack:
        if hcp:
            from planwave.hcp.backend import open_hcp

            opening = await blocks.hcp(hcp) if blocks and hcp.block else open_hcp(hcp)
            backends["hcp"] = await stack.enter_async_context(opening)
        yield OpenBackends(backends)
