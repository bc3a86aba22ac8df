"""Each workspace's last successful apply: what `--changed` compares with, and how long it took."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from planwave.errors import RecordError
from planwave.files import file_name_for, make_private_folder
from planwave.journal.plain_hashes import replace_plain_hashes
from planwave.journal.records import Document, read_document, write_document

Hashes = dict[str, str]  # by output


class Success(Document):
    fingerprint: str | None
    read: dict[str, Hashes] = Field(default_factory=dict)  # by upstream
    outputs: Hashes | None = None
    seconds: float = 0.0
    fetched: dict[str, str] | None = None  # see `Sources`
    conditions: str | None = None  # see `KnowsConditions`


class Successes:
    """Losing one only costs a plan, so a damaged one counts as none."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "successes"
        replace_plain_hashes(home)

    def get(self, identity: str) -> Success | None:
        with suppress(RecordError):
            return read_document(self._path(identity), Success)
        return None

    def put(self, identity: str, success: Success) -> None:
        with suppress(RecordError, OSError):
            replace_plain_hashes(make_private_folder(self._folder).parent)
            write_document(self._path(identity), success, durable=False)

    def forget(self, identity: str) -> None:
        self._path(identity).unlink(missing_ok=True)

    def _path(self, identity: str) -> Path:
        return self._folder / f"{file_name_for(identity)}.json"
