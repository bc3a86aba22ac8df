"""Which rollouts are a fleet's, among those of all that share the record. The newest are listed first."""

from pathlib import Path

from planwave.record.clones import Clone
from planwave.record.record import Record
from planwave.system.files import file_name_for

_BACKWARDS = str.maketrans("0123456789", "9876543210")


def backwards(rollout_id: str) -> str:
    """Sorts the other way round, and is its own inverse."""
    return rollout_id.translate(_BACKWARDS)


def index_path(clone: Clone, fleet: Path, rollout_id: str) -> str:
    return f"{_folder(clone, fleet)}{file_name_for(clone.label)}/{backwards(rollout_id)}.json"


def index_of(record: Record, limit: int | None) -> dict[str, str]:
    """The path of each rollout's entry, by its id. A repository with no origin could be any."""
    if not (record.is_shared and (home := record.home).fleet):
        return {}
    clone = Clone.around(home)
    folder = _folder(clone, home.fleet)
    if clone.label:
        prefixes = [f"{folder}{file_name_for(label)}/" for label in (clone.label, "")]
        paths = [path for found in record.each(lambda each: record.store.list(each, limit), prefixes) for path in found]
    else:
        paths = record.store.list(folder)
    return dict(sorted(((backwards(Path(path).stem), path) for path in paths), reverse=True)[:limit])


def _folder(clone: Clone, fleet: Path) -> str:
    return f"fleets/{file_name_for(clone.folder_of(fleet))}/"
