"""Files of backend settings, as `init -backend-config=FILE` takes them."""

import json
from pathlib import Path

from pydantic import JsonValue

from planwave.hcl.literals import constants_in
from planwave.hcl.syntax import Block, parse_file
from planwave.modules.config_file import read_content


def read_backend_file(path: Path) -> dict[str, JsonValue]:
    """Raises ValueError, whose message never quotes the file."""
    if (content := read_content(path)) is None:
        raise ValueError("it is not a file that can be read, or is too large")
    try:
        text = content.decode("utf-8-sig")
        settings = json.loads(text) if path.suffix == ".json" else _settings_of(parse_file(text.replace("\r\n", "\n")))
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(settings, dict):
        raise ValueError("it must hold one JSON object")
    settings.pop("//", None)  # a comment
    return settings


def _settings_of(block: Block) -> dict[str, JsonValue]:
    settings = constants_in(block)
    for inner in block.blocks:
        if inner.labels or inner.kind == "terraform":
            raise inner.error("write the settings alone, with no block around them")
        settings[inner.kind] = _settings_of(inner)
    return settings
