"""The value of `record`: a bucket with a prefix, or a folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl

from planwave.system.files import real_path

_OPTIONS = {"s3": ("region", "profile", "endpoint"), "gs": ("endpoint",), "az": ("account", "endpoint")}
_BUCKET = re.compile(
    r"(?P<bucket>[A-Za-z0-9][\w.-]*)(?P<prefix>(?:/(?!\.\.?(?:[/?]|$))[\w.=+-]+)*)/?(?:\?(?P<query>.*))?"
)


@dataclass(frozen=True)
class RecordAddress:
    folder: Path | None = None
    scheme: str = ""
    bucket: str = ""
    prefix: str = ""
    options: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return str(self.folder or f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/"))


def parse_address(text: str, beside: Path) -> RecordAddress:
    """Raises `ValueError`, whose message never quotes the text: a mistaken one may hold a key."""
    if not (written := re.fullmatch(r"([A-Za-z][A-Za-z0-9+]*):+(/*)(.*)", text.strip(), re.DOTALL)):
        return RecordAddress(real_path(beside / os.path.expanduser(text)))  # noqa: PTH111 (Path.expanduser may raise)
    scheme = written[1].lower()
    if scheme not in _OPTIONS or written[2] != "//":
        raise ValueError("must begin with s3://, gs:// or az://, or be the path of a folder")
    if not (parts := _BUCKET.fullmatch(written[3])):
        raise ValueError(f"must be {scheme}://BUCKET/PREFIX, in letters, digits and . _ - only, with no credentials")
    options = parse_qsl(parts["query"] or "", keep_blank_values=True)
    for name, value in options:
        if name not in _OPTIONS[scheme] or not value:
            raise ValueError(f"after the ?, {scheme}:// takes only {', '.join(f'{o}=…' for o in _OPTIONS[scheme])}")
        if name == "endpoint" and not re.fullmatch(r"https?://[^@\s]+", value):
            raise ValueError("its endpoint must begin with https:// or http://, and hold no credentials")
    return RecordAddress(None, scheme, parts["bucket"], parts["prefix"].lstrip("/"), tuple(options))
