"""Where a fleet keeps its work folder and its record."""

import os
import re
from contextlib import suppress
from pathlib import Path, PosixPath

from planwave.fleet_file.record_address import RecordAddress, parse_address
from planwave.system.files import real_path

FILE_NAMES = ("planwave.yaml", "planwave.yml")
RECORD_VARIABLE = "PLANWAVE_RECORD"
_RECORD_KEY = re.compile(r"""(?:^|[{,])[ \t]*["']?record["']?[ \t]*:""", re.MULTILINE)


class Home(PosixPath):
    """A work folder that knows its fleet, and the team's record if there is one. Pass it on as it is."""

    fleet: Path | None = None
    record: RecordAddress | None = None


def root_of(location: Path) -> Path:
    """The folder that a fleet's paths are relative to."""
    return real_path(location.parent if location.is_file() else location)


def work_folder_of(location: Path) -> Path:
    if home := os.environ.get("PLANWAVE_HOME"):
        return Path(home).expanduser().absolute()
    return root_of(location) / ".planwave"


def home_with(location: Path, record: str | None) -> Home:
    """`record` is the fleet file's."""
    home = Home(work_folder_of(location))
    home.fleet = location.absolute()
    given = os.environ.get(RECORD_VARIABLE)
    try:
        if text := given or record:
            address = parse_address(text, Path.cwd() if given else root_of(location))
            home.record = None if address.folder in (real_path(home), real_path(home / "record")) else address
    except ValueError as error:
        raise _refusal(f"{RECORD_VARIABLE if given else f'{location}: record'}: {error}") from None
    return home


def home_of(location: Path) -> Home:
    """For a command that does not load the fleet, and should work even while the rest of its file is wrong."""
    files = [location / name for name in FILE_NAMES] if os.path.isdir(location) else [location]  # noqa: PTH112
    file = next(filter(os.path.isfile, files), None)
    return home_with(location, _record_in(file) if file and not os.environ.get(RECORD_VARIABLE) else None)


def _record_in(file: Path) -> str | None:
    with suppress(OSError):  # most files have no such key, and `status` starts sooner without their readers
        if b"record" not in file.read_bytes().replace(b"\0", b""):
            return None
    from planwave.fleet_file.encoding import read_text
    from planwave.fleet_file.yaml_reader import read_document

    text = read_text(file)
    document = read_document(text, str(file)) if _RECORD_KEY.search(text) else None
    if not isinstance(document, dict) or "record" not in document:
        return None
    if not (isinstance(document["record"], str) and document["record"].strip()):
        raise _refusal(f"{file}: record: must be an address such as s3://bucket/planwave, or a folder")
    return str(document["record"])


def _refusal(problem: str) -> Exception:
    from planwave.errors import BadInput  # which brings pydantic with it

    return BadInput(problem)
