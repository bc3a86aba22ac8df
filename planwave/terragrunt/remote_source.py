"""A unit's remote `source`, as it lies in Terragrunt's cache, where Terragrunt leaves it until its address changes."""

import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import parse_qs

from planwave.errors import RunEnded
from planwave.model.sources import hash_of
from planwave.modules.config_file import configuration_files
from planwave.modules.fetched import commit_in, forget_moving_modules, may_move
from planwave.modules.fingerprint import hash_file
from planwave.modules.module_reader import parse
from planwave.specs.unit import COPIED_FILE, INIT_DUE_FILE, VERSION_FILE, RenderedUnit
from planwave.states.unit_cache import cached_files, download_folder, files_beneath, is_signed
from planwave.system.checkout_paths import checkout_name_of
from planwave.system.git import run_git
from planwave.terragrunt.config.files import config_file_in

_FETCH_TIMEOUT = 600.0


def address_of(rendered: RenderedUnit | None) -> str | None:
    """None if the source is local."""
    source = (rendered.document.get("terraform") or {}).get("source") if rendered and not rendered.source else None
    return str(source) if source else None


def generated_paths(rendered: RenderedUnit | None) -> list[str]:
    document = rendered.document if rendered else {}
    blocks = [*(document.get("generate") or {}).values()]
    blocks.append((document.get("remote_state") or {}).get("generate") or {})
    return [str(block["path"]) for block in blocks if block.get("path") and not block.get("disable")]


def is_generated(file: Path) -> bool:
    return file.suffix in (".tf", ".tofu") and is_signed(file)


def fetched_version(working_folder: Path, unit: Path, rendered: RenderedUnit) -> str | None:
    """The commit, or else a hash of the code without what the unit adds to it. None if nothing was fetched."""
    if (download := download_folder(working_folder)) is None:
        return None
    if (download / ".git" / "index").exists() and (commit := commit_in(download)):
        return commit
    added = {working_folder / name for name in generated_paths(rendered)}
    added |= {working_folder / file.relative_to(unit) for file in _code_in(unit)}
    return hash_of({str(file.relative_to(download)): hash_file(file) for file in set(_code_in(download)) - added})


def fetch_again(unit: Path, working_folder: Path | None, rendered: RenderedUnit | None, env: Mapping[str, str]) -> None:
    """Whatever may have moved, child modules included. `--source-update` would delete a state in the cache."""
    if working_folder is None or checkout_name_of(working_folder) != checkout_name_of(unit):  # it ran elsewhere
        copies = [file.parent for file in cached_files(unit, COPIED_FILE) if config_file_in(file.parent)]
        working_folder = max(copies, key=lambda folder: (folder / COPIED_FILE).stat().st_mtime, default=None)
    if not (working_folder and working_folder.is_dir() and (download := download_folder(working_folder))):
        return
    if forget_moving_modules(parse(working_folder), working_folder / ".terraform"):
        (working_folder / INIT_DUE_FILE).touch()
    if not ((address := address_of(rendered)) and may_move(address)):
        return
    query = parse_qs(address.partition("?")[2])
    is_clone = (download / ".git" / "index").exists() and "sshkey" not in query
    if is_clone and _update_clone(download, working_folder, query.get("ref", ["HEAD"])[0], env):
        return
    # Terragrunt may empty the folder when it fetches.
    if not any(".tfstate" in file.name for file in files_beneath(download)):
        (download / VERSION_FILE).write_text("outdated")
        for file in list(_code_in(download)):
            file.unlink()
    elif is_clone:
        raise RunEnded(f"Its source cannot be fetched again. Run `git fetch` in {download} to see why.", retryable=True)


def _update_clone(download: Path, working_folder: Path, ref: str, env: Mapping[str, str]) -> bool:
    def git(*arguments: str) -> bytes:
        done = run_git(download, *arguments, timeout=_FETCH_TIMEOUT, env={**env, "GIT_TERMINAL_PROMPT": "0"})
        done.check_returncode()
        return done.stdout

    try:
        git("fetch", "--quiet", "--end-of-options", "origin", ref)
        if git("rev-parse", "FETCH_HEAD^{commit}") != git("rev-parse", "HEAD"):
            (working_folder / INIT_DUE_FILE).touch()
            # A repository may hold a state file where the unit keeps its own.
            git("restore", "--source=FETCH_HEAD", "--staged", "--worktree", "--", ".", ":!*.tfstate", ":!*.tfstate.*")
            git("submodule", "update", "--quiet", "--init", "--recursive")
            git("reset", "--quiet", "--soft", "FETCH_HEAD")
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _code_in(folder: Path) -> Iterator[Path]:
    return (file for file in files_beneath(folder) if configuration_files([file.name]))
