"""Where a fleet keeps its work folder and its record."""

import os
from dataclasses import dataclass
from pathlib import Path

from planwave.fleet_file.record_address import RecordAddress, parse_address
from planwave.system.files import real_path

FILE_NAMES = ("planwave.yaml", "planwave.yml")
RECORD_VARIABLE = "PLANWAVE_RECORD"
OWN = "own"  # in a work folder with a team's record: this machine's rollouts, in full


@dataclass(frozen=True)
class Home:
    """This machine's work folder, and the team's record if there is one. Without one, the record is in the folder."""

    folder: Path
    fleet: Path | None = None
    record: RecordAddress | None = None

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def __str__(self) -> str:
        return str(self.folder)


def root_of(location: Path) -> Path:
    """The folder that a fleet's paths are relative to."""
    return real_path(location.parent if location.is_file() else location)


def work_folder_of(location: Path) -> Path:
    if home := os.environ.get("PLANWAVE_HOME"):
        return Path(home).expanduser().absolute()
    return root_of(location) / ".planwave"


def home_with(location: Path, record: str | None) -> Home:
    """`record` is the fleet file's."""
    folder, given = work_folder_of(location), os.environ.get(RECORD_VARIABLE)
    try:
        text = given or record
        address = parse_address(text, Path.cwd() if given else root_of(location)) if text else None
    except ValueError as error:
        raise _refusal(f"{RECORD_VARIABLE if given else f'{location}: record'}: {error}") from None
    is_own = address is not None and address.folder in (real_path(folder), real_path(folder / "record"))
    return Home(folder, location.absolute(), None if is_own else address)


def home_of(location: Path) -> Home:
    """For a command that does not load the fleet, and should work even while the rest of its file is wrong."""
    files = [location / name for name in FILE_NAMES] if os.path.isdir(location) else [location]  # noqa: PTH112
    file = next(filter(os.path.isfile, files), None)
    return home_with(location, _record_in(file) if file and not os.environ.get(RECORD_VARIABLE) else None)


def _record_in(file: Path) -> str | None:
    from planwave.errors import BadInput
    from planwave.fleet_file.encoding import read_text

    has_never_shared = (work_folder_of(file) / "record").is_dir() and not (work_folder_of(file) / OWN).exists()
    try:
        text = read_text(file)
        # Parsing a large fleet takes longer than the rest of `status`. Only an escape can spell the key otherwise.
        if has_never_shared and "record" not in text and "\\" not in text:
            return None
        from planwave.fleet_file.yaml_reader import read_document

        document = read_document(text, str(file))
    except BadInput:
        # A slip in the file must not keep anybody from stopping a rollout in a folder that has never shared its record.
        if has_never_shared:
            return None
        raise
    if not isinstance(document, dict) or "record" not in document:
        return None
    if not (isinstance(document["record"], str) and document["record"].strip()):
        raise _refusal(f"{file}: record: must be an address such as s3://bucket/planwave, or a folder")
    return str(document["record"])


def _refusal(problem: str) -> Exception:
    from planwave.errors import BadInput  # which brings pydantic with it

    return BadInput(problem)
