"""Opens the backends that a fleet needs, through its blocks if it names any."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError

from planwave.backend import Backend
from planwave.backend_settings import EngineSettings, HcpSettings
from planwave.catalog import Catalog
from planwave.errors import BadInput
from planwave.fleet.load import Fleet
from planwave.local.backend import LocalBackend
from planwave.options import Overrides

if TYPE_CHECKING:
    from prefect.blocks.core import Block

BlockT = TypeVar("BlockT", bound="Block")
BackendSettings = EngineSettings | HcpSettings


@dataclass(frozen=True)
class BackendKind:
    open: Callable[[Any, Path, Overrides | None], AbstractAsyncContextManager[Backend]]  # settings, home, overrides
    settings_in: Callable[[Fleet], BackendSettings]
    is_used_by: Callable[[Fleet], bool] = lambda _: True
    settings_to_stop: BackendSettings | None = None  # if its runs can be stopped without reading the fleet file


@asynccontextmanager
async def _open_tofu(settings: EngineSettings, home: Path, overrides: Overrides | None) -> AsyncIterator[Backend]:
    engine, secret_env = await engine_and_secrets(settings)
    yield LocalBackend(home, engine, overrides, secret_env)


@asynccontextmanager
async def _open_hcp(settings: HcpSettings, home: Path, overrides: Overrides | None) -> AsyncIterator[Backend]:
    opening: AbstractAsyncContextManager[Backend]
    if settings.block is None:
        from planwave.hcp.backend import open_hcp

        opening = open_hcp(settings)
    else:
        from blocks import HcpTerraform

        opening = (await _load(HcpTerraform, settings.block)).open(settings)
    async with opening as backend:
        yield backend


# Keyed by `Workspace.backend`.
BACKENDS = {
    "tofu": BackendKind(_open_tofu, lambda fleet: fleet.tofu, settings_to_stop=EngineSettings()),
    "hcp": BackendKind(_open_hcp, lambda fleet: fleet.hcp, is_used_by=lambda fleet: fleet.uses_hcp),
}


@dataclass(frozen=True)
class OpenBackends:
    backends: dict[str, Backend]

    @property
    def tofu(self) -> LocalBackend:
        backend = self.backends["tofu"]
        assert isinstance(backend, LocalBackend)
        return backend

    @property
    def catalog(self) -> Catalog | None:
        return next((backend.catalog for backend in self.backends.values() if hasattr(backend, "catalog")), None)


def settings_of(fleet: Fleet) -> dict[str, BackendSettings]:
    return {name: kind.settings_in(fleet) for name, kind in BACKENDS.items() if kind.is_used_by(fleet)}


def settings_to_stop(fleet: Fleet | None) -> dict[str, BackendSettings]:
    """Without the fleet, only of the backends that can do without it."""
    from_file = {name: kind.settings_in(fleet) for name, kind in BACKENDS.items()} if fleet else {}
    return from_file | {name: kind.settings_to_stop for name, kind in BACKENDS.items() if kind.settings_to_stop}


def names_a_block(settings: Mapping[str, BackendSettings]) -> bool:
    return any(each.block for each in settings.values())


@asynccontextmanager
async def connect(
    home: Path, settings: Mapping[str, BackendSettings], overrides: Overrides | None = None
) -> AsyncIterator[OpenBackends]:
    """Imports Prefect, and needs its API, only for a block."""
    async with AsyncExitStack() as stack:
        backends = {
            name: await stack.enter_async_context(BACKENDS[name].open(each, home, overrides))
            for name, each in settings.items()
        }
        yield OpenBackends(backends)


async def engine_and_secrets(engine: EngineSettings) -> tuple[EngineSettings, dict[str, str]]:
    """The settings with their block looked up, and the block's secret environment."""
    if engine.block is None:
        return engine, {}
    from blocks import OpenTofu

    block = await _load(OpenTofu, engine.block)
    return EngineSettings(binary=block.binary, version=block.version), block.secret_env()


async def _load(kind: type[BlockT], name: str) -> BlockT:
    try:
        return await kind.aload(name)
    except RuntimeError as failure:
        if not isinstance(error := failure.__cause__, ValidationError):
            raise
        # Its own message would quote the secrets.
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise BadInput(f"The {kind.get_block_type_name()} block {name!r} is not valid ({problems}). Edit it.") from None
    except ValueError:
        raise BadInput(
            f"Prefect has no {kind.get_block_type_name()} block named {name!r}. Create it in Prefect's UI, or with "
            f"`{kind.__name__}(...).save({name!r})` from `blocks`."
        ) from None
