"""The `schedules` of a fleet file."""

from datetime import UTC, datetime
from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import AliasChoices, Field, field_validator, model_validator

from planwave.fleet_file.field_types import Name, Names, Tags
from planwave.options import Approval, CleanupOptions, Selection
from planwave.wording.durations import Seconds

_CLEANUP_ONLY = [name for name in CleanupOptions.model_fields if name not in Approval.model_fields]


class ScheduleFlags(Selection, Approval, CleanupOptions):
    """A file may write one name where a flag takes a list."""

    select: Names = ()
    exclude: Names = ()
    tag: Tags = Field((), validation_alias=AliasChoices("tag", "tags"))


class Schedule(ScheduleFlags):
    """An operation that `planwave serve` starts by the clock."""

    operation: Literal["plan", "apply", "promote", "drift", "cleanup"]
    name: Name | None = None
    cron: str | None = None  # five fields, such as "0 6 * * *"
    interval: Seconds | None = None  # a duration, in place of `cron`
    timezone: str | None = None  # such as Europe/Berlin

    @property
    def flags(self) -> ScheduleFlags:
        """Only those that were written count as given."""
        return ScheduleFlags.layered(self)

    @field_validator("operation", mode="before")
    @classmethod
    def _refuse_destroy(cls, operation: object) -> object:
        if operation == "destroy":
            raise ValueError("a destroy cannot be scheduled; start it by hand")
        return operation

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            if len(cron.split()) != 5:
                raise CronSimError("it needs five fields")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration, ValueError) as error:
            why = str(error).lower() or "it never comes"
            raise ValueError(f'{cron!r} is not a cron expression ({why}); write one such as "0 6 * * *"') from None
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        if timezone not in available_timezones():
            raise ValueError(f"{timezone!r} is not a time zone; write one such as Europe/Berlin or UTC")
        return timezone

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("needs either `cron` or `interval`")
        if self.bypass:
            raise ValueError("`bypass` cannot be scheduled; pass --bypass to the one apply that needs it")
        if self.interval == 0:
            raise ValueError("its `interval` must be longer than zero")
        if self.operation != "cleanup" and self.model_fields_set.intersection(_CLEANUP_ONLY):
            *others, last = (f"`{name}`" for name in _CLEANUP_ONLY)
            raise ValueError(f"{', '.join(others)} and {last} are for `operation: cleanup` only")
        return self
