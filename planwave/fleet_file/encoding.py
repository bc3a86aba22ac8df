"""Text files as editors, shells and spreadsheets save them."""

import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from planwave.errors import BadInput
from planwave.fleet_file.limits import MAX_FILE_BYTES
from planwave.system.input_files import read_limited

# Without a byte-order mark, only its zero bytes show that a text is in a wide encoding.
_NARROW = ["utf_8", "utf_16", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
# Western text has an accent here and there. Whole words of high bytes belong to some other code page.
_OTHER_SCRIPT = re.compile(rb"^[^#\n]*[\x80-\x9f\xa1-\xff]{3}", re.MULTILINE)


def read_text(path: Path) -> str:
    """With no byte-order mark, and every line end as a line feed."""
    try:
        content = read_limited(path, MAX_FILE_BYTES, if_too_large="split it")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    found = from_bytes(content, cp_isolation=_WIDE if b"\0" in content else _NARROW, threshold=math.inf)
    best = next((each for each in found if "utf_8" in each.could_be_from_charset), found.best())
    if best is None or "\0" in (text := str(best)) or (best.encoding == "cp1252" and _OTHER_SCRIPT.search(content)):
        raise BadInput(f"{path}: not text in a known encoding; save it as plain text in UTF-8")
    return re.sub(r"\r\r\n|\r\n?", "\n", text.replace("\ufeff", "")).removesuffix("\x1a")
