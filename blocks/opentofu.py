"""Saved settings for running OpenTofu or Terraform locally."""

from pathlib import Path
from typing import Any, Self

from prefect.blocks.core import Block
from prefect.client.schemas.objects import BlockDocument
from pydantic import ConfigDict, Field, PrivateAttr, SecretStr

from blocks.forms import fleet_file_snippet, with_inputs_shown
from planwave.errors import BadInput
from planwave.local.backend import LocalBackend
from planwave.options import Overrides
from planwave.specs.backend_settings import EngineSettings


def _hide_each_variable(schema: dict[str, Any], block: type[Block]) -> None:
    """Prefect would name `env` as one secret, and its server then shows the values inside it in clear."""
    with_inputs_shown(schema, block)
    schema["secret_fields"] = ["env.*"]
    schema["properties"]["env"]["default"] = {}  # so that an untouched form differs from one whose text was dropped


class OpenTofu(Block):
    """Which engine planwave runs, and the secrets that it is given. A fleet names it with `tofu: {block: NAME}`."""

    model_config = ConfigDict(json_schema_extra=_hide_each_variable)

    _block_type_name = "OpenTofu"
    _block_type_slug = "planwave-opentofu"
    _code_example = fleet_file_snippet("tofu")

    binary: str | None = Field(default=None, description="A path, or a program on PATH such as terraform.")
    version: str | None = Field(default=None, description="An OpenTofu version to install, if there is no binary.")
    env: dict[str, SecretStr] = Field(
        default_factory=dict,
        description=(
            "Secret environment variables for the engine and its provisioners. They are masked in logs. "
            'Write JSON, as in {"NAME": "value"}, or {} for none.'
        ),
    )

    _has_lost_env: bool = PrivateAttr(default=False)

    @classmethod
    def _from_block_document(cls, block_document: BlockDocument) -> Self:
        """Prefect's form saves no `env` at all if its text is not JSON.

        An earlier form did the same with one left blank, which is believed of a block that has another use and was
        never edited.
        """
        block = super()._from_block_document(block_document)
        form = block_document.block_schema.fields if block_document.block_schema else {}
        created, updated = block_document.created, block_document.updated
        was_edited = created and updated and (updated - created).total_seconds() > 1
        has_default = "default" in form.get("properties", {}).get("env", {})
        is_in_doubt = has_default or was_edited or not (block.binary or block.version)
        block._has_lost_env = "env" not in block_document.data and bool(is_in_doubt)
        return block

    def secret_env(self) -> dict[str, str]:
        """Raises `BadInput` if the form has dropped them."""
        if self._has_lost_env and "env" not in self.model_fields_set:
            raise BadInput(
                f"The OpenTofu block {self._block_document_name!r} was saved without its Env, as Prefect does when "
                'that is blank or not JSON. Edit the block, and write {"NAME": "value"} there, or {} for none.'
            )
        return {name: value.get_secret_value() for name, value in self.env.items()}

    def backend(self, home: Path, overrides: Overrides | None = None) -> LocalBackend:
        """`home` holds the data directories. The flags in `overrides` beat this block."""
        engine = EngineSettings(binary=self.binary, version=self.version)
        return LocalBackend(home, engine, overrides, self.secret_env())
