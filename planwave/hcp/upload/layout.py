"""Where an archive begins, given the folder in the fleet file and the workspace's working directory."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from planwave.errors import PlanwaveError
from planwave.modules.config_file import configuration_files
from planwave.system.git import top_of
from planwave.workspace import UploadSpec


class CannotUpload(PlanwaveError):
    """Names the cause and the fix."""


@dataclass(frozen=True)
class ArchiveLayout:
    top: Path  # a real path
    module: PurePosixPath  # the root module's folder, from the top
    confined_to: Path | None = None


def layout_of(upload: UploadSpec) -> ArchiveLayout:
    """The folder is the root module, as for the CLI, or else the top from which the working directory counts."""
    folder, module = upload.folder, PurePosixPath(os.path.normpath(upload.working_directory.strip("/") or "."))
    depth = len(module.parts)
    if ".." in module.parts:
        raise CannotUpload(f"the working directory {module} leaves the upload. Change it in the workspace's settings")
    if depth and folder.parts[-depth:] == module.parts and _is_a_module(folder):
        top = Path(os.path.realpath(folder.parents[depth - 1]))
        _check_is_the_project(top, upload)
    elif _is_a_module(folder / module):
        top = Path(os.path.realpath(folder))
    elif depth:
        raise CannotUpload(
            f"the workspace's working directory is {module}, but {folder} neither is a module at that path nor holds "
            "one there. Change `upload`, or the working directory in the workspace's settings"
        )
    else:
        raise CannotUpload(f"{folder} holds no .tf file. Name the root module's folder in `upload`")
    if upload.confined_to and not top.is_relative_to(upload.confined_to):
        raise CannotUpload(f"{top} is outside the served folder, {upload.confined_to}. Serve a folder that holds it")
    return ArchiveLayout(top, module, upload.confined_to)


def _is_a_module(folder: Path) -> bool:
    try:
        return bool(configuration_files(path.name for path in folder.iterdir()))
    except OSError:
        return False


def _check_is_the_project(top: Path, upload: UploadSpec) -> None:
    """The working directory is a setting on the server, and must not make us pack somebody's home."""
    real = os.path.realpath(upload.folder)
    project = (top_of(upload.folder), Path(os.path.commonpath([real, upload.fleet_root])))
    if not any(each and top.is_relative_to(each) for each in project):
        raise CannotUpload(
            f"by the workspace's working directory, {upload.working_directory}, all of {top} would be packed, which "
            "is above both the repository and the fleet file. If that is meant, name that folder in `upload`"
        )
