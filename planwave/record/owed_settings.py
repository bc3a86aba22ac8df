"""An attempt's changes to a workspace's settings, with the old values that it may have to put back.

They are a file in the attempt's folder, not part of its record, because a later rollout may settle them, and the
attempt's own rollout must then find that out.
"""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from planwave.errors import RecordError
from planwave.model.setting_changes import SettingChange
from planwave.record.rollout_documents import Document, read_document, write_document

_FILE = "settings.json"


class UnansweredWrite(BaseModel):
    model_config = ConfigDict(defer_build=True)

    is_of_new_value: bool
    sent_at: float


class OwedSetting(BaseModel):
    model_config = ConfigDict(defer_build=True)

    change: SettingChange
    is_placed: bool = False  # we have written the new value, and not taken it back
    unanswered: UnansweredWrite | None = None  # on disk before the request goes out


class OwedSettings(Document):
    settings: list[OwedSetting]
    # The workspace's current run when the new version was first written, or "" for none. Later runs may have taken it.
    run_before_version: str | None = None
    state_changed_at: str = ""  # by then, as the server writes it
    is_settled: bool = False

    @property
    def changes(self) -> tuple[SettingChange, ...]:
        return tuple(each.change for each in self.settings)


def read_owed_settings(run_folder: Path) -> OwedSettings | None:
    return read_document(run_folder / _FILE, OwedSettings)


def write_owed_settings(run_folder: Path, owed: OwedSettings) -> None:
    write_document(run_folder / _FILE, owed)


def forgive_settings(workspace_folder: Path) -> bool:
    """A person has taken them over, so no later `cancel` may write an old value. Returns whether any were owed."""
    was_owed = False
    for path in workspace_folder.glob(f"run-*/{_FILE}"):
        try:
            owed = read_owed_settings(path.parent)
        except RecordError:
            owed = OwedSettings(settings=[])
        if owed and not owed.is_settled:
            owed.is_settled = was_owed = True
            write_owed_settings(path.parent, owed)
    return was_owed
