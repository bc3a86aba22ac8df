"""Where a fleet's backends are to be found, as the fleet file says it."""

from pydantic import Field

from planwave.options import Settings
from planwave.wording.durations import Seconds


class EngineSettings(Settings):
    binary: str | None = None  # the engine's name or path
    version: str | None = None  # a version to install, such as 1.11.5 or terraform-1.9.8
    block: str | None = None  # a saved `OpenTofu` block
    schema_cache: bool = True  # whether plans use a cached schema of large providers


class TerragruntSettings(Settings):
    binary: str | None = None  # Terragrunt's name or path
    version: str | None = None  # a version to install
    timeout: Seconds = Field(60.0, gt=0)  # the time for each `run_cmd`, while units are listed


class HcpSettings(Settings):
    organization: str | None = None  # the organization of all `hcp` entries
    address: str | None = None  # the server, in place of `TFE_ADDRESS`
    block: str | None = None  # a saved `HcpTerraform` block
