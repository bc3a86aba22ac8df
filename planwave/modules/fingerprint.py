"""The files in a module's folders, and their hashes."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from planwave.model.sources import hash_of
from planwave.modules.config_file import TEMPORARY_OVERRIDE, configuration_files
from planwave.specs.module import ParsedModule
from planwave.system.files import real_path

UNREADABLE = "unreadable"

# A run writes these, so counting them would make every run look like an edit.
_WRITTEN_BY_A_RUN = re.compile(r".*\.tfstate(\..*)?|\.terraform.*|\.planwave|\.terragrunt-cache|__pycache__", re.DOTALL)
_WRITTEN_BY_OTHER_TOOLS = re.compile(
    r"\.(git|hg|svn|jj|idea|vscode|venv|direnv|cache|\w+_cache|DS_Store)|.*(\.log|\.sw[op]|~)|nohup\.out", re.DOTALL
)
_VERSION_FILE = ".terraform-version"
_SETTLED_NANOSECONDS = 2 * 10**9  # a file that is younger could change again without a change in its times


def sources_digest(module: ParsedModule) -> str:
    """Covers every file of the module and of its local children, templates and scripts included."""
    root = os.path.realpath(module.path)
    return hash_of({os.path.relpath(file, root): hash_file(file) for file in module_files(module)})


def module_files(module: ParsedModule, further_children: Iterable[Path] = ()) -> Iterator[Path]:
    root = real_path(module.path)
    folders = list(dict.fromkeys((root, *module.local_modules, *further_children)))
    seen, left_out = set(folders), _state_paths(module, root)
    if home := os.environ.get("PLANWAVE_HOME"):
        left_out.add(real_path(home))
    for folder in folders:
        yield from _files_beneath(folder, seen, left_out)


def files_in(folder: Path) -> Iterator[Path]:
    return _files_beneath(folder, {folder}, set())


def is_written_by_a_run(name: str) -> bool:
    return name != _VERSION_FILE and any(each.fullmatch(name) for each in (_WRITTEN_BY_A_RUN, TEMPORARY_OVERRIDE))


def hash_file(file: Path) -> str:
    """Many workspaces share a module, so a file is read again only if it has changed."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would block
            return "not a file"
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return (_hash_version if is_settled else _hash_version.__wrapped__)(file, version)
    except OSError:
        return UNREADABLE


@lru_cache(maxsize=65536)
def _hash_version(file: Path, version: tuple[int, ...]) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _state_paths(module: ParsedModule, root: Path) -> set[Path]:
    config = module.backend.config if module.backend and module.backend.backend == "local" else {}
    names = [f"{config[key]}{end}" for key in ("path", "workspace_dir") if config.get(key) for end in ("", ".backup")]
    paths = {Path(os.path.normpath(root / name)) for name in names}
    return paths | {path.parent / f".{path.name}.lock.info" for path in paths}


def _files_beneath(top: Path, seen: set[Path], left_out: set[Path]) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top, followlinks=True):
        here = Path(folder)
        if here != top:
            real = real_path(here)
            if real in seen or configuration_files(files):  # a child module has its own turn; any other is not ours
                subfolders.clear()
                continue
            seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if _counts(here / name, left_out))
        yield from (here / name for name in sorted(files) if _counts(here / name, left_out))


def _counts(path: Path, left_out: set[Path]) -> bool:
    return not (path in left_out or is_written_by_a_run(path.name) or _WRITTEN_BY_OTHER_TOOLS.fullmatch(path.name))
