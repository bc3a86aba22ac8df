"""Reads a JSON report that a flag names."""

from pathlib import Path

from pydantic import ValidationError

from planwave.errors import BadInput
from planwave.model.report import Report
from planwave.system.input_files import read_limited

HOW_TO_MAKE_ONE = "Make one with `planwave plan --report REPORT.json`."
_MAX_REPORT_BYTES = 256 * 2**20


def read_saved_report(path: Path, flag: str) -> Report:
    """Raises `BadInput`, which never quotes the file."""
    try:
        content = read_limited(path, _MAX_REPORT_BYTES, if_too_large="plan and apply the fleet in parts")
        # PowerShell's `>` writes UTF-16.
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        return Report.model_validate_json(content.decode(encoding))
    except BadInput as error:
        raise BadInput(f"{flag} {error}. {HOW_TO_MAKE_ONE}") from None
    except OSError as error:
        raise BadInput(f"{flag}: cannot read {path}: {error.strerror}. {HOW_TO_MAKE_ONE}") from None
    except (ValidationError, UnicodeError):
        raise BadInput(f"{flag}: {path} is not a planwave report in JSON. {HOW_TO_MAKE_ONE}") from None
