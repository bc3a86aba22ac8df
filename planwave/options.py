"""What a rollout is asked to do, and how the flags, the fleet file and the defaults combine."""

import math
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from planwave.durations import Seconds
from planwave.model import Confirmer, Operation


def _parse_share(value: object) -> int | str:
    text = str(value).replace(" ", "")
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) and float(text[:-1]) <= 100:
        return text
    raise ValueError(f"{value!r} is neither a count such as 5 nor a percentage such as 10%")


Share = Annotated[int | str, BeforeValidator(_parse_share)]


def share_of(share: int | str, total: int) -> int:
    """A count, or a percentage of the total, rounded up."""
    return share if isinstance(share, int) else math.ceil(round(float(share[:-1]) * total / 100, 9))


class Settings(BaseModel):
    """Remembers which fields were given, so that layers can be stacked."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def given(self, group: type["Settings"] | None = None) -> dict[str, object]:
        fields = (group or type(self)).model_fields
        return {name: getattr(self, name) for name in self.model_fields_set if name in fields}

    @classmethod
    def layered(cls, *layers: "Settings") -> Self:
        """Later layers beat earlier ones, and anything given beats a default."""
        return cls.model_validate({name: value for layer in layers for name, value in layer.given(cls).items()})


class Limits(Settings):
    """Set per rollout or per workspace."""

    retries: int = Field(2, ge=0, le=100)
    backoff_min: Seconds = 1.0
    backoff_max: Seconds = 30.0
    queue_timeout: Seconds = 3600.0
    plan_timeout: Seconds = 3600.0
    apply_timeout: Seconds = 4 * 3600.0
    approval_timeout: Seconds = 24 * 3600.0
    stall_after: Seconds = 600.0
    stop_grace: Seconds = 300.0


class WaveSelection(Settings):
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


def _parse_wave(value: object) -> object:
    if isinstance(value, dict | WaveSelection):
        return WaveSelection.model_validate(value)
    size = _parse_share(value)
    if share_of(size, 100) == 0:
        raise ValueError("a wave needs at least one workspace")
    return size


def _split_commas(value: object) -> object:
    return str(value).split(",") if isinstance(value, str | int) else value


Wave = Annotated[int | str | WaveSelection, BeforeValidator(_parse_wave)]


class Pacing(Settings):
    concurrency: int = Field(8, ge=1)
    waves: Annotated[tuple[Wave, ...], BeforeValidator(_split_commas)] = ()
    max_failures: Share | None = None
    work_pool: str | None = None


class Gate(Settings):
    """What happens between waves. It runs a command, so only a fleet file may set it."""

    soak: Seconds = 0.0
    check: tuple[str, ...] = ()
    check_timeout: Seconds = 3600.0


class Selection(Settings):
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    project: str | None = None
    workspaces_from: Path | None = None
    all: bool = False
    with_upstream: bool = False
    with_downstream: bool = False
    changed: bool = False
    no_infer: bool = False


class Approval(Settings):
    """Never recorded: `resume` takes these anew."""

    auto_approve: bool = False
    approve_from: Path | None = None
    allow_deletes: bool = False
    manual_confirm: bool = False
    no_wait: bool = False
    force: bool = False


class RunArguments(Settings):
    target: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    message: str | None = None


class Overrides(Settings):
    """Flags that may hold a secret or choose a program. They never pass through Prefect's parameters."""

    var: dict[str, str] = Field(default={}, repr=False)
    binary: str | None = None
    tofu_version: str | None = None


class Options(Limits, Pacing, Selection, Approval, RunArguments):
    """The flags of one rollout. Those not given fall back on the fleet file: see `layered`."""

    operation: Operation
    fleet: Path = Path()
    organization: str | None = None

    @property
    def confirmer(self) -> Confirmer:
        if not self.operation.applies:
            return Confirmer.NOBODY
        if self.manual_confirm:
            return Confirmer.MANUAL
        if self.no_wait:
            return Confirmer.SERVICE
        return Confirmer.PLANWAVE if self.auto_approve or self.approve_from else Confirmer.PERSON
