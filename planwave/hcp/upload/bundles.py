"""Each workspace's upload: checked, packed once for all who share its folder, and described as its sources."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from planwave.hcp.upload.archive import ArchiveStore, PackedArchive, check_size
from planwave.hcp.upload.contents import Contents, ItemKind
from planwave.hcp.upload.ignore_rules import FILE_NAME
from planwave.hcp.upload.layout import ArchiveLayout, CannotUpload, layout_of
from planwave.hcp.upload.needs import Needs, NeedsFinder
from planwave.model.binding import UPLOADED_CODE
from planwave.model.sources import Sources, hash_of
from planwave.modules.fingerprint import hash_file
from planwave.workspace import Workspace


@dataclass
class _SharedFolder:
    contents: Contents
    finder: NeedsFinder
    archive: PackedArchive | None = None

    def hash_of(self, name: PurePosixPath) -> str:
        if (item := self.contents.items[name]).kind is ItemKind.LINK:
            return hash_of(item.target)
        return self.archive.hashes[name] if self.archive else hash_file(item.origin)


class Bundles:
    """Looks at each folder once, so what it says and packs stays the same whatever is edited later."""

    def __init__(self) -> None:
        self._store = ArchiveStore()
        self._folders: dict[Path, _SharedFolder | CannotUpload] = {}
        self._layouts: dict[tuple[Path, str], ArchiveLayout] = {}
        self._hashed = cache(self._hash_all)

    def problems_with(self, workspace: Workspace, *, pack: bool) -> list[str]:
        try:
            folder, needs = self._look_at(workspace)
            if not pack:
                check_size(folder.contents)
            elif not (needs.problems or folder.archive):
                folder.archive = self._store.pack(folder.contents)
        except CannotUpload as error:
            return [f"{error}."]
        return [f"{problem}." for problem in needs.problems]

    def archive_of(self, workspace: Workspace) -> bytes:
        archive = self._look_at(workspace)[0].archive
        assert archive is not None, "`problems_with` packs it"
        return self._store.read(archive)

    def describe(self, workspace: Workspace) -> str:
        contents = self._look_at(workspace)[0].contents
        files = sum(item.kind is not ItemKind.FOLDER for item in contents.items.values())
        withheld = ", ".join(map(str, contents.withheld[:10])) + (" and more" if contents.withheld[10:] else "")
        return f"{files:,} file(s) of {contents.top}" + (f", without {withheld}" if withheld else "")

    def sources_of(self, workspace: Workspace) -> Sources:
        try:
            folder, needs = self._look_at(workspace)
        except CannotUpload as error:
            return Sources(gaps=(f"its upload: {error}",))
        upload = workspace.upload
        assert upload is not None
        files, read, code = self._hashed(folder.contents.top, needs)
        inputs = {variable: str(source) for variable, source in workspace.inputs.items()}
        settings = {
            UPLOADED_CODE: code,
            "variables": hash_of(upload.text_vars),
            "entry in the fleet file": hash_of([workspace.vars, inputs, upload.working_directory]),
        }
        gaps = tuple(f"its upload: {problem}" for problem in needs.problems)
        return Sources(files, settings, read, gaps=gaps, moving=needs.moving)

    def close(self) -> None:
        self._store.close()

    def _look_at(self, workspace: Workspace) -> tuple[_SharedFolder, Needs]:
        upload = workspace.upload
        assert upload is not None
        key = upload.folder, upload.working_directory
        layout = self._layouts[key] = self._layouts.get(key) or layout_of(upload)
        if layout.top not in self._folders:
            try:
                contents = Contents(layout.top, layout.confined_to)
                self._folders[layout.top] = _SharedFolder(contents, NeedsFinder(contents))
            except CannotUpload as error:
                self._folders[layout.top] = error
        if isinstance(folder := self._folders[layout.top], CannotUpload):
            raise folder
        return folder, folder.finder.needs(layout.module, workspace.name)

    def _hash_all(self, top: Path, needs: Needs) -> tuple[dict[str, str], frozenset[str], str]:
        """Every file's hash, the files that are read, and one hash of those that is the same in any clone."""
        folder = self._folders[top]
        assert isinstance(folder, _SharedFolder)
        hashes = {name: folder.hash_of(name) for name in needs.read | needs.beside}
        files = {str(top / name): each for name, each in hashes.items()}
        if (rules := top / FILE_NAME).exists():
            files[str(rules)] = hash_file(rules)
        read = frozenset(str(top / name) for name in needs.read)
        return files, read, hash_of({str(name): hashes[name] for name in needs.read})
