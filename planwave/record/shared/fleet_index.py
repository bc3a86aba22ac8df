"""Which rollouts are a fleet's, among those of all that share the record. The newest are listed first."""

from pathlib import Path

from planwave.record.clones import Clone
from planwave.record.record import Record
from planwave.system.files import file_name_for

_BACKWARDS = str.maketrans("0123456789", "9876543210")


def index_path(clone: Clone, fleet: Path, rollout_id: str) -> str:
    return f"{_folder(clone, fleet)}{file_name_for(clone.label)}/{rollout_id.translate(_BACKWARDS)}.json"


def indexed(record: Record, clone: Clone, fleet: Path, limit: int | None) -> dict[str, str]:
    """The path of each rollout's entry, by its id. A repository with no origin could be any."""
    folder = _folder(clone, fleet)
    if clone.label:
        prefixes = [f"{folder}{file_name_for(label)}/" for label in (clone.label, "")]
        paths = [path for found in record.each(lambda each: record.store.list(each, limit), prefixes) for path in found]
    else:
        paths = record.store.list(folder)
    return dict(sorted(((Path(path).stem.translate(_BACKWARDS), path) for path in paths), reverse=True)[:limit])


def _folder(clone: Clone, fleet: Path) -> str:
    return f"fleets/{file_name_for(clone.folder_of(fleet))}/"
