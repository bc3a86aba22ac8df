"""Where a fleet's backends are to be found, as the fleet file says it."""

from pydantic import Field

from planwave.options import Settings
from planwave.wording.durations import Seconds


class EngineSettings(Settings):
    binary: str | None = None
    version: str | None = None
    block: str | None = None
    schema_cache: bool = True


class TerragruntSettings(Settings):
    binary: str | None = None
    version: str | None = None
    timeout: Seconds = Field(60.0, gt=0)  # of each `run_cmd`, while units are listed


class HcpSettings(Settings):
    organization: str | None = None
    address: str | None = None
    block: str | None = None
