"""Folders to upload."""

import io
import zipfile

from planwave.hcp.upload.bundles import Bundles
from planwave.simulator.tarballs import unpack
from planwave.workspace import HcpSpec, UploadSpec, Workspace

STATE = '{\n  "version": 4,\n  "terraform_version": "1.9.8",\n  "serial": 3,\n  "lineage": "l",\n  "outputs": {}\n}'


def write(folder, files):
    """ "-> TARGET" makes a link, and None deletes."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif content.startswith("-> "):
            path.symlink_to(content.removeprefix("-> "))
        else:
            path.write_text(content)
    return folder


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return content.getvalue()


def calling(source):
    return f'module "m" {{ source = "{source}" }}\n'


def uploading(root, folder=".", working_directory="", **more):
    upload = UploadSpec(root / folder, working_directory, **({"fleet_root": root} | more))
    return Workspace("app", "hcp", "hcp:host/ws-1", HcpSpec("acme", "ws-1", "app", upload=upload))


def archive_of(workspace):
    bundles = Bundles()
    try:
        assert bundles.problems_with(workspace, pack=True) == []
        return bundles.archive_of(workspace)
    finally:
        bundles.close()


def files_of(workspace):
    return unpack(archive_of(workspace))
