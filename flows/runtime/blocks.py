"""Loads the blocks that a fleet names. Prefect is imported only if it names one."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from planwave.errors import BadInput
from planwave.model.backend import Backend
from planwave.specs.backend_settings import EngineSettings, HcpSettings

if TYPE_CHECKING:
    from prefect.blocks.core import Block

BlockT = TypeVar("BlockT", bound="Block")


class PrefectBlocks:
    async def engine(self, settings: EngineSettings) -> tuple[EngineSettings, dict[str, str]]:
        return await engine_and_secrets(settings)

    async def hcp(self, settings: HcpSettings) -> AbstractAsyncContextManager[Backend]:
        from blocks import HcpTerraform

        assert settings.block is not None
        return (await _load(HcpTerraform, settings.block)).open(settings)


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
