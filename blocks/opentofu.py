"""Saved settings for running OpenTofu or Terraform locally."""

from pathlib import Path
from typing import Any

from prefect.blocks.core import Block
from pydantic import ConfigDict, Field, SecretStr

from blocks.forms import fleet_file_snippet, with_inputs_shown
from planwave.backend_settings import EngineSettings
from planwave.options import Overrides
from planwave.terragrunt.backend import LocalBackend
from planwave.tofu.backend import TofuBackend


def _hide_each_variable(schema: dict[str, Any], block: type[Block]) -> None:
    """Prefect would name `env` as one secret, and its server then shows the values inside it in clear."""
    with_inputs_shown(schema, block)
    schema["secret_fields"] = ["env.*"]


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
            'Write JSON, as in {"NAME": "value"}: this form drops any other text without a warning.'
        ),
    )

    def backend(self, home: Path, overrides: Overrides | None = None) -> TofuBackend:
        """`home` holds the data directories. The flags in `overrides` beat this block."""
        secrets = {name: value.get_secret_value() for name, value in self.env.items()}
        return LocalBackend(home, EngineSettings(binary=self.binary, version=self.version), overrides, secrets)
