"""The code that a rollout began with, or was last resumed with."""

from collections.abc import Mapping
from functools import cache

from pydantic import Field

from planwave.model.sources import Sources
from planwave.record.documents import Stored
from planwave.record.rollouts import Journal
from planwave.secrets.hashes import keyed_hash
from planwave.vocabulary import Frozen


class PinnedWorkspace(Frozen):
    files: tuple[int, ...]  # positions in `Pin.files`
    settings: dict[str, str]
    read: tuple[int, ...] = ()


class Pin(Stored):
    # Listed once, since thousands of workspaces may share a module. Paths are escaped, as they need not be text.
    files: list[tuple[str, str]] = Field(default_factory=list)
    workspaces: dict[str, PinnedWorkspace] = Field(default_factory=dict)
    is_converted: bool = False  # from format 1, which knew fewer settings: one that it lacks has not changed
    key_check: str | None = None  # tells whether its hashes have this machine's key


class Fetched(Stored):
    first: dict[str, str] = Field(default_factory=dict)  # by module or provider, the version that was first planned
    moved: list[str] = Field(default_factory=list)  # the modules that a later workspace got in another version


def read_pin(journal: Journal, now: Mapping[str, Sources]) -> dict[str, Sources] | None:
    """The stored hashes are keyed, so those that match the present ones are given as those.

    None if another machine has pinned a shared rollout, with a key of its own.
    """
    pin, keyed = journal.store.read(journal.path("pin"), Pin) or Pin(), cache(keyed_hash)
    if journal.is_shared and pin.key_check not in (None, keyed("pin")):
        return None
    show = journal.clone.show
    files = [(show(path.encode().decode("unicode_escape")), digest) for path, digest in pin.files]
    pinned = {show(name): each for name, each in pin.workspaces.items()}

    def plain(stored: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
        return {key: present[key] if each == keyed(present.get(key)) else each for key, each in stored.items()}

    def settings(stored: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
        return {**(present if pin.is_converted else {}), **plain(stored, present)}

    return {
        name: Sources(
            plain(dict(files[position] for position in each.files), now.get(name, Sources()).files),
            settings(each.settings, now.get(name, Sources()).settings),
            frozenset(files[position][0] for position in each.read),
        )
        for name, each in pinned.items()
    }


def write_pin(journal: Journal, sources: dict[str, Sources]) -> None:
    positions: dict[tuple[str, str], int] = {}
    keyed, hide = cache(keyed_hash), journal.clone.hide
    workspaces = {
        hide(name): PinnedWorkspace(
            files=tuple(positions.setdefault(file, len(positions)) for file in each.files.items()),
            settings={setting: keyed(digest) for setting, digest in each.settings.items()},
            read=tuple(positions[file] for file in each.files.items() if file[0] in each.read),
        )
        for name, each in sources.items()
    }
    files = [(hide(path).encode("unicode_escape").decode(), keyed(digest)) for path, digest in positions]
    journal.store.write(journal.path("pin"), Pin(files=files, workspaces=workspaces, key_check=keyed("pin")))


def read_fetched(journal: Journal) -> Fetched:
    return journal.store.read(journal.path("fetched"), Fetched) or Fetched()


def write_fetched(journal: Journal, fetched: Fetched) -> None:
    journal.store.write(journal.path("fetched"), fetched)
