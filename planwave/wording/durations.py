"""Durations as people write and read them."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
_LONGEST = 3650 * _UNITS["d"]


def parse_duration(value: object) -> float:
    text = (f"{value:f}" if isinstance(value, float) else str(value)).replace(" ", "").lower()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"{value!r} is not a duration; write 90s, 15m, 1h30m or a number of seconds")
    if seconds > _LONGEST:
        raise ValueError(f"{value!r} is more than ten years; write a shorter duration")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [f"{count}{unit}" for count, unit in ((days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")) if count]
    return "".join(parts[:2])


def format_moment(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


Seconds = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
