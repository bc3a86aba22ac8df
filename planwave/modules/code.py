"""What a workspace runs, in a form that the record can hold and any clone can compare with its own.

What a commit holds is no secret from the team, so its hash is stored as it is. Any other content may be one, so its
hash is keyed, and a machine with another key cannot tell whether it has the same.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from planwave.model.sources import Sources, hash_of
from planwave.modules.fingerprint import hash_file
from planwave.modules.sources import credential_sources
from planwave.secrets.hashes import keyed_hash
from planwave.specs.module import LOCK_FILE
from planwave.system import git
from planwave.system.checkout_paths import in_checkout_of
from planwave.system.files import real_path
from planwave.workspace import TofuSpec, Workspace

Code = dict[str, str]  # a hash of each file, by its path from the workspace's folder, and one of the `ENTRY`
ENTRY = "its entry in the fleet file"
_DIGITS = 16


@dataclass(frozen=True)
class Comparison:
    """The names are those of `Code`."""

    differing: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # no commit held these when they were applied, on another machine

    @property
    def is_same(self) -> bool:
        return not (self.differing or self.unknown)


class CodeReader:
    """Asks git once for each repository, so make a new one after a commit. Its calls may block."""

    def __init__(self, fleet: Path) -> None:
        self._fleet = fleet
        self._top_of, self._committed = cache(git.top_of), cache(_committed_files)
        self._is_public, self._real_path = cache(self._judge), cache(os.path.realpath)

    def code_of(self, workspace: Workspace, sources: Sources) -> Code:
        """To store. Left-overs and the machine's own files are not part of it, as each clone has others."""
        code = {
            name: _stored(sources.files[path], is_public=self._is_public(path, sources.files[path]))
            for name, path in self._named(workspace, sources).items()
            if self._is_code(path, sources)
        }
        entry, has_values = _entry(workspace)
        fleet = in_checkout_of(workspace.code_folder, self._fleet)
        is_public = not has_values or self._is_public(str(fleet), hash_file(fleet))
        return code | {ENTRY: _stored(entry, is_public=is_public)}

    def compare(self, code: Mapping[str, str], workspace: Workspace, sources: Sources) -> Comparison:
        """`code` was stored for this workspace by any clone, and `sources` are its sources in this one."""
        paths = self._named(workspace, sources)
        now = {name: sources.files[path] for name, path in paths.items()} | {ENTRY: _entry(workspace)[0]}
        names = code.keys() | {name for name, path in paths.items() if self._is_code(path, sources)}
        verdicts = {name: _matches(code.get(name), now.get(name)) for name in sorted(names)}
        return Comparison(
            differing=tuple(name for name, verdict in verdicts.items() if verdict is False),
            unknown=tuple(name for name, verdict in verdicts.items() if verdict is None),
        )

    def _named(self, workspace: Workspace, sources: Sources) -> dict[str, str]:
        folder = real_path(workspace.code_folder or "/")
        top = self._top_of(folder) or real_path(self._fleet if self._fleet.is_dir() else self._fleet.parent)
        own = (path for path in sources.files if path not in sources.private or path.startswith(f"{top}/"))
        # A name need not be text.
        return {os.fsencode(os.path.relpath(path, folder)).decode(errors="backslashreplace"): path for path in own}

    def _is_code(self, path: str, sources: Sources) -> bool:
        return path in sources.read or self._blob_of(path) is not None

    def _blob_of(self, path: str) -> str | None:
        real = self._real_path(path)
        top = self._top_of(Path(real).parent)
        return self._committed(top).get(real) if top else None

    def _judge(self, path: str, digest: str) -> bool:
        """By content, since `git status` passes a file that a filter decrypts or that git is told not to look at."""
        file = Path(path)
        if file.name == LOCK_FILE or (file.is_symlink() and digest != hash_file(file)):
            return True  # the hash is of the providers' versions, or of where the link leads
        if blob := self._blob_of(path):
            with suppress(OSError):
                content = file.read_bytes()
                found = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % len(content) + content)
                return found.hexdigest() == blob and hashlib.sha256(content).hexdigest() == digest
        return False


def _committed_files(top: Path) -> dict[str, str]:
    """The blob of each file of HEAD, by its absolute path."""
    lines = (line.partition("\t") for line in git.git_lists(top, "ls-tree", "-r", "HEAD") or ())
    return {f"{top}/{name}": about.split()[2] for about, _, name in lines}


def _entry(workspace: Workspace) -> tuple[str, bool]:
    """Its hash, and whether it has values. Where the backend's settings lead is told by the record's key."""
    values: list[object] = [workspace.vars]
    names: list[object] = [{variable: str(source) for variable, source in workspace.inputs.items()}]
    if isinstance(spec := workspace.spec, TofuSpec):
        values += [spec.env, credential_sources(spec)]
        names.append([os.path.relpath(path, spec.path) for path in spec.var_files])
    return hash_of([values, names]), any(values)


def _stored(digest: str, *, is_public: bool) -> str:
    return digest[:_DIGITS] if is_public else f"{keyed_hash('which key')[:6]}:{keyed_hash(digest)[:_DIGITS]}"


def _matches(stored: str | None, digest: str | None) -> bool | None:
    if stored is None:
        return False
    key = stored.rpartition(":")[0]
    if key and not _stored("", is_public=False).startswith(key):
        return None
    return digest is not None and stored == _stored(digest, is_public=not key)
