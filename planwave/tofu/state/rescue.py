"""Keeps a whole copy of a state that the engine could not save, even on a full disk.

The engine tries its backend, then `errored.tfstate`, and then prints the state. Its output is a file, so room is
reserved beforehand both there and for the copy.
"""

import contextlib
import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from planwave.engine_output.engine_log import STATE_DUMP
from planwave.modules.hand_use import recorded_backend, selected_workspace
from planwave.states.contents import state_in_plan
from planwave.states.errored_state import ERRORED_STATE, KEPT_STATES, StateDocument, parse_state, read_state
from planwave.system.files import file_name_for, make_private_folder, read_or_empty, write_private
from planwave.tofu.running import disk_space
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.target import Target

_SMALLEST_STATE, _ROOM_FOR_LOG = 16 * 1024, 64 * 1024
_PLACES, _SPARE = "state-places.json", "spare"
_SERIAL = re.compile(rb'("serial":\s*)\d+')


def prepare_rescue(target: Target) -> None:
    """Just before the apply starts. Raises `RunEnded` if a disk has too little room."""
    run_dir, module, local_state = target.run_dir, target.spec.path, local_state_of(target)
    # The JSON plan holds the old state and every new value that is known, several times over.
    shown = run_dir.command("show").folder / "out"
    size = _SMALLEST_STATE + max(path.stat().st_size for path in (shown, run_dir.plan_file) if path.exists())
    needs = [(run_dir.folder, 2 * size + _ROOM_FOR_LOG), (module, size)]
    disk_space.require_room([*needs, (local_state.parent, size)] if local_state else needs)

    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    kept_states = make_private_folder(target.data_dir.parent.parent / KEPT_STATES)
    kept = kept_states / f"{file_name_for(target.name)}-{stamp}.tfstate"
    # Relative, as another machine may mount the journal elsewhere.
    places = {"kept": os.path.relpath(kept, run_dir.folder), "local_state": local_state and str(local_state)}
    write_private(run_dir.folder / _PLACES, json.dumps(places | {"lineage": _lineage(run_dir.plan_file)}).encode())
    write_private(run_dir.folder / "module", bytes(module))
    run_dir.command("apply").reserve_output(disk_space.with_margin(size + _ROOM_FOR_LOG, run_dir.folder))
    disk_space.reserve(run_dir.folder / _SPARE, disk_space.with_margin(size, run_dir.folder))
    run_dir.room_in_module = disk_space.hold_room(module, disk_space.with_margin(size, module))


def free_reserved_room(run_dir: RunDirectory) -> None:
    run_dir.free_room_in_module()
    disk_space.give_back(run_dir.command("apply").folder / "out")
    with contextlib.suppress(OSError):
        (run_dir.folder / _SPARE).unlink()


@dataclass(frozen=True)
class StateRescue:
    """Where the copies of one apply's state are, or would be."""

    folder: Path  # the attempt's
    errored: Path  # in the module's folder, which other workspaces may share
    kept: Path  # this apply's alone, and never removed
    local_state: Path | None
    lineage: str | None = None  # of the state before the apply, if that is known

    @classmethod
    def of(cls, folder: Path) -> Self:
        """For an attempt whose apply was started."""
        module = os.fsdecode(read_or_empty(folder / "module")) or folder / "module"  # no folder, if that file is gone
        errored = Path(module, ERRORED_STATE)
        try:
            places = json.loads((folder / _PLACES).read_bytes())
        except (FileNotFoundError, ValueError):  # an earlier release started it
            name = f"{ERRORED_STATE}.{hashlib.sha256(bytes(folder)).hexdigest()[:8]}.backup"
            return cls(folder, errored, errored.with_name(name), None)
        kept = Path(os.path.normpath(folder / places["kept"]))
        local_state = Path(places["local_state"]) if places["local_state"] else None
        return cls(folder, errored, kept, local_state, places["lineage"])

    @classmethod
    def all_in(cls, workspace_folder: Path) -> list[Self]:
        """For a workspace's folder in the journal of a rollout."""
        return [cls.of(marker.parent) for marker in sorted(workspace_folder.glob("run-*/module"))]

    @property
    def copy(self) -> Path | None:
        return next((path for path in (self.kept, self.folder / ERRORED_STATE) if path.exists()), None)

    @property
    def kept_output(self) -> Path:
        """The engine's raw output, if there was no room to take the state out of it."""
        return self.kept.with_suffix(".out")

    @property
    def is_in_module(self) -> bool:
        """`errored.tfstate` is whole, and is this apply's."""
        return self.copy is not None and read_or_empty(self.errored) == self.copy.read_bytes()

    @property
    def is_unpushed(self) -> bool:
        """The local state is known to be behind the kept copy."""
        if self.local_state is None or (kept := read_state(self.kept)) is None:
            return False
        current = read_state(self.local_state)
        return current is None or bool(current.get("serial", 0) < kept.get("serial", 0))

    def rescue(self, created_ids: Collection[str], *, was_killed: bool) -> None:
        """After an apply that may not have saved its state. What a full disk prevents is tried at the next call."""
        if self.copy:
            return
        # A killed engine writes no `errored.tfstate`, so one that is there is another workspace's.
        if found := _dumped_state(self._output) or (not was_killed and self._errored_state(created_ids)):
            try:
                self._keep(self._pushable(found))
            except OSError:
                with contextlib.suppress(OSError):
                    self.kept_output.hardlink_to(self._output)  # which takes no block

    def restore_in_module(self) -> None:
        """Makes `errored.tfstate` whole. One that is gone has been released, and a whole one may be another's."""
        with contextlib.suppress(OSError):
            if self.copy and self.errored.exists() and not self.is_in_module:
                there, ours = self.errored.read_bytes(), self.copy.read_bytes()
                if parse_state(there) is None or _SERIAL.sub(b"", there, 1) == _SERIAL.sub(b"", ours, 1):
                    write_private(self.errored, ours, durable=True)

    def push_command(self, engine_command: str) -> str:
        push = f"{engine_command} state push {shlex.quote(str(self.copy))}"
        if self.local_state is None:
            return push
        is_encrypted = self.copy is not None and "encrypted_data" in (read_state(self.copy) or {})
        if is_encrypted:  # `state push` reads only plain files
            push = shlex.join(["cp", str(self.copy), str(self.local_state)])
        # The engine refuses to push over what it cannot read.
        if read_or_empty(self.local_state) and (is_encrypted or read_state(self.local_state) is None):
            return f"{shlex.join(['mv', str(self.local_state), f'{self.local_state}.incomplete'])} && {push}"
        return push

    @property
    def _output(self) -> Path:
        return self.folder / "commands" / "apply" / "out"

    def _errored_state(self, created_ids: Collection[str]) -> bytes | None:
        """Unless another workspace in the folder wrote it."""
        for path in (self._output.with_name(ERRORED_STATE), self.errored):
            state = parse_state(content := read_or_empty(path))
            if state and self.lineage in (None, state.get("lineage")) and _records(state, created_ids):
                return content
        return None

    def _pushable(self, content: bytes) -> bytes:
        """A write to a local state can fail before the serial is raised, and `state push` refuses an equal one."""
        state, current = parse_state(content), self.local_state and read_state(self.local_state)
        if state and current and "encrypted_data" not in state and state.get("serial") == current.get("serial"):
            return _SERIAL.sub(rb"\g<1>%d" % (state["serial"] + 1), content, 1)
        return content

    def _keep(self, content: bytes) -> None:
        spare, copy = self.folder / _SPARE, self.folder / ERRORED_STATE
        disk_space.give_back(self._output)
        try:
            with spare.open("r+b") as file:  # in place, into the reserved blocks
                file.write(content)
                file.truncate()
                file.flush()
                os.fsync(file.fileno())
            spare.rename(copy)
            self.kept.hardlink_to(copy)
        except OSError:
            write_private(self.kept, content, durable=True)


def _dumped_state(output: Path) -> bytes | None:
    """The very text that the engine printed: reading and writing it as JSON would round its numbers."""
    with contextlib.suppress(OSError, ValueError), output.open("rb") as lines:
        for line in lines:
            if STATE_DUMP in line:
                text = line.partition(STATE_DUMP)[2].partition(b'"state":')[2].decode(errors="replace")
                content = text[: json.JSONDecoder().raw_decode(text)[1]].encode() + b"\n"
                return content if parse_state(content) else None
    return None


def _records(state: StateDocument, created_ids: Collection[str]) -> bool:
    instances = (instance for item in state.get("resources") or () for instance in item.get("instances") or ())
    ids = {str((instance.get("attributes") or {}).get("id")) for instance in instances}
    return "encrypted_data" in state or ids.issuperset(created_ids)


def _lineage(plan_file: Path) -> str | None:
    state = parse_state(state_in_plan(plan_file)) or {}
    return (state.get("lineage") or None) if state.get("serial") else None


def local_state_of(target: Target) -> Path | None:
    """By the engine's own record of its backend. None if the state is not a file."""
    location = recorded_backend(target.engine_data)
    if location and location.backend != "local":
        return None
    config = location.config if location else {}
    workspace = target.env.get("TF_WORKSPACE") or selected_workspace(target.engine_data) or "default"
    if workspace == "default":
        return target.spec.path / str(config.get("path") or "terraform.tfstate")
    return (
        target.spec.path / str(config.get("workspace_dir") or "terraform.tfstate.d") / workspace / "terraform.tfstate"
    )
