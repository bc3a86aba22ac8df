"""Changes a workspace's settings for one attempt, and puts them back unless its run earns them.

A run takes variables of its own, so the workspace's are written only at its confirmation. A run that can be applied
takes no version of its own, so the workspace has the new one while the run plans.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import takewhile

from planwave.errors import RunEnded, TransientError
from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import Resource
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, apply_began, apply_status_of
from planwave.hcp.api.transport import MayHaveArrived, RequestRefused
from planwave.hcp.runs.waiting import wait_in_queue
from planwave.hcp.settings.variables import (
    VERSION,
    StoredSetting,
    change_back,
    find_variable,
    own_variables,
    read_setting,
    stored_variable,
    stored_version,
    variable_change,
    write_setting,
)
from planwave.model.backend import ApplyStatus, Run, Settlement
from planwave.model.setting_changes import SettingChange, SettingKind, SettingResult
from planwave.options import Overrides
from planwave.record.owed_settings import (
    OwedSetting,
    OwedSettings,
    UnansweredWrite,
    read_owed_settings,
    write_owed_settings,
)
from planwave.system.locks import locked
from planwave.system.retries import polled
from planwave.vocabulary import Outcome, Phase

_MOST_LOST_WRITES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_STATE_CHANGED_AT = "latest-change-at"
# The first of these that a run has reached comes just after its variables are stored, or about then.
_VARIABLES_STORED_BY = ("confirmed-at", "apply-queued-at", "applying-at", "planned-and-finished-at")


class HcpSettingWriter:
    def __init__(self, client: Client, clear_blocker: Callable[[Run, Snapshot], Awaitable[None]], lag: float) -> None:
        self._client = client
        self._clear_blocker = clear_blocker
        self._lag = lag

    async def read(self, run: Run, overrides: Overrides) -> tuple[SettingChange, ...]:
        if owed := read_owed_settings(run.directory):
            return owed.changes
        workspace_id, changes = workspace_id_of(run.workspace), []
        if version := overrides.set_terraform_version:
            if not (old := (await stored_version(self._client, workspace_id)).value):
                raise RunEnded("the server does not say which Terraform version the workspace has")
            changes.append(SettingChange(kind=SettingKind.TERRAFORM_VERSION, name=VERSION, old=old, new=version))
        variables = await own_variables(self._client, workspace_id) if overrides.set_var else []
        for name, text in overrides.set_var.items():
            if (stored := stored_variable(variables, name)).is_sensitive:
                raise RunEnded(f"the variable {name} has become sensitive, so it could not be put back")
            if stored.value is None and find_variable(variables, name, "env"):
                run.say(f"{name} is an environment variable here, which --set-var leaves alone.", logging.WARNING)
            changes.append(variable_change(name, text, stored))
        for earlier in run.workspace.undoing.settings if run.workspace.undoing else ():
            changes.append(await change_back(self._client, workspace_id, earlier))
        write_owed_settings(run.directory, OwedSettings(settings=[OwedSetting(change=each) for each in changes]))
        return tuple(changes)

    async def before_create(self, run: Run) -> None:
        """Writes the version once the workspace is free, so that it is not in place while the run only queues."""
        if not (run.request.operation.applies and run.request.settings):
            return
        async with _editing(run) as owed:
            if (version := _version_in(owed)) and version.change.differs:
                if owed.run_before_version is None:
                    workspace = await self._await_free_workspace(run)
                    owed.run_before_version = workspace.related_id("current-run") or ""
                    owed.state_changed_at = workspace.text(_STATE_CHANGED_AT)
                await self._place(run, owed, version)
            for setting in owed.settings:
                if setting.change.new is None and setting.change.differs:  # no run can be told to do without it
                    await self._await_free_workspace(run)
                    await self._place(run, owed, setting)

    async def check_run(self, run: Run) -> None:
        """A server that ignored the settings would have planned without them, and might find nothing to change."""
        if not run.request.settings:
            return
        item = (await self._client.get(path("runs", run.run_id or ""))).item
        variables = item.get("variables")
        for change in run.request.settings:
            if change.kind is SettingKind.TERRAFORM_VERSION:
                if (used := item.text(VERSION)) not in ("", change.new):
                    raise RunEnded(f"the server planned with Terraform {used}, not with {change.new}")
            elif (
                change.new is not None
                and isinstance(variables, list)
                and not any(isinstance(each, dict) and each.get("key") == change.name for each in variables)
            ):
                raise RunEnded(f"the server planned without the run's variable {change.name}")

    async def withdraw(self, run: Run) -> None:
        async with _editing(run) as owed:
            for setting in owed.settings:
                if setting.change.new is None and not owed.is_settled:
                    await self._move(run, owed, setting, to_new=False)
            if (version := _version_in(owed)) is None or not (version.is_placed or version.unanswered):
                return
            if await self._has_another_applied(run, owed, version, []):
                return
            if apply_status_of(await self._client.run(run.run_id or "")) is ApplyStatus.UNCONFIRMED:
                await self._move(run, owed, version, to_new=False)

    async def place(self, run: Run) -> None:
        async with _editing(run) as owed:
            for setting in () if owed.is_settled else owed.settings:
                await self._place(run, owed, setting)

    async def settle(self, run: Run, apply_status: ApplyStatus, *, succeeded: bool) -> Settlement:
        """One write that fails does not keep the others from being made."""
        remarks: list[str] = []
        errors: list[Exception] = []
        async with _editing(run) as owed:
            if owed.is_settled:
                return Settlement(owed.changes)
            for setting in owed.settings:
                if setting.change.result is SettingResult.PENDING:
                    try:
                        result = await self._settle(run, owed, setting, apply_status, succeeded, remarks)
                    except (RequestRefused, TransientError) as error:
                        errors.append(error)
                    else:
                        setting.change = setting.change.ended_as(result)
            owed.is_settled = not errors
            write_owed_settings(run.directory, owed)
        if succeeded and (kept := [each for each in owed.changes if each.result is SettingResult.KEPT]):
            with suppress(RequestRefused, TransientError):
                remarks += await self._warnings_of_next_run(run, kept)
        return Settlement(owed.changes, tuple(remarks), errors[0] if errors else None)

    async def _settle(
        self,
        run: Run,
        owed: OwedSettings,
        setting: OwedSetting,
        apply_status: ApplyStatus,
        succeeded: bool,
        remarks: list[str],
    ) -> SettingResult:
        change = setting.change
        if not change.differs:
            return SettingResult.ALREADY_SET
        if not run.request.operation.applies:
            return SettingResult.PREVIEWED
        keeps = succeeded
        if change.kind is SettingKind.TERRAFORM_VERSION and not succeeded:
            # An older version may refuse the state that a newer one has written.
            if apply_status is not ApplyStatus.NOT_APPLIED:
                remarks.append(f"the workspace stays on Terraform {change.new}, as its apply had begun")
                keeps = True
            else:
                keeps = await self._has_another_applied(run, owed, setting, remarks)
        if keeps and setting.is_placed and not setting.unanswered:
            return SettingResult.KEPT
        if await self._move(run, owed, setting, to_new=keeps):
            return SettingResult.KEPT if keeps else SettingResult.NOT_KEPT
        return SettingResult.CHANGED_ELSEWHERE

    async def _has_another_applied(
        self, run: Run, owed: OwedSettings, version: OwedSetting, remarks: list[str]
    ) -> bool:
        """Whether somebody's run took the new version while it was in place, and has begun its apply."""
        if owed.run_before_version is None:
            return False
        workspace_id, new = workspace_id_of(run.workspace), version.change.new
        workspace = (await self._client.workspace(workspace_id)).item
        # A run that came between the write and ours is no longer the current one, but its apply changed the state.
        has_same_state = workspace.text(_STATE_CHANGED_AT) == owed.state_changed_at
        if has_same_state and workspace.related_id("current-run") in (None, run.run_id, owed.run_before_version):
            return False
        later = takewhile(lambda each: each.id != owed.run_before_version, await self._client.recent_runs(workspace_id))
        has_applied = False
        for other in later:
            took_it = other.terraform_version == new or (version.is_placed and not other.terraform_version)
            if other.id == run.run_id or other.plan_only or not took_it:
                continue
            if apply_began(other) or apply_status_of(other) is ApplyStatus.APPLYING:
                remarks.append(f"the workspace stays on Terraform {new}, as {other.id} has begun to apply with it")
                has_applied = True
            elif other.status not in FINAL:
                link = self._client.link(run.workspace, other.id)
                remarks.append(f"{other.id} was queued meanwhile and may use Terraform {new}: look at {link}")
        return has_applied

    async def _warnings_of_next_run(self, run: Run, kept: list[SettingChange]) -> list[str]:
        """Somebody's run that waited behind ours is pinned to the settings of the moment when it was queued."""
        other, _ = await self._client.current_run(workspace_id_of(run.workspace))
        if other is None or other.id == run.run_id or apply_status_of(other) is ApplyStatus.NOT_APPLIED:
            return []
        ours = (await self._client.get(path("runs", run.run_id or ""))).item
        if other.created_at < (ours.time("created-at") or other.created_at):
            return []
        stored_by = next(filter(None, (ours.time("status-timestamps", key) for key in _VARIABLES_STORED_BY)), None)
        # A run's times are cut to whole seconds.
        is_early = stored_by is not None and other.created_at < stored_by + timedelta(seconds=1)
        lacking = [
            each.label
            for each in kept
            if (is_early if each.kind is SettingKind.VARIABLE else other.terraform_version not in ("", each.new))
        ]
        link = self._client.link(run.workspace, other.id)
        warning = f"{other.id} was queued meanwhile, and may undo the change with the old {' and '.join(lacking)}"
        return [f"{warning}: look at {link}"] if lacking else []

    async def _place(self, run: Run, owed: OwedSettings, setting: OwedSetting) -> None:
        if not await self._move(run, owed, setting, to_new=True):
            raise RunEnded(f"the {setting.change.label} is no longer as planwave found it", outcome=Outcome.HELD)

    async def _move(self, run: Run, owed: OwedSettings, setting: OwedSetting, *, to_new: bool) -> bool:
        """Gives the workspace the new value or the old one. False if it has somebody else's, which then stays."""
        change, workspace_id = setting.change, workspace_id_of(run.workspace)

        def note_sending() -> None:
            setting.unanswered = UnansweredWrite(is_of_new_value=to_new, sent_at=time.time())
            write_owed_settings(run.directory, owed)

        for tries_left in reversed(range(_MOST_LOST_WRITES + 1)):
            if not (to_new or setting.is_placed or setting.unanswered):
                return True
            stored = await self._read_once_answered(workspace_id, setting)
            is_new, is_old = stored.is_new(change), stored.is_old(change)
            if is_new if to_new else is_old:
                setting.is_placed &= to_new
                break
            if not (is_old and not setting.is_placed if to_new else is_new):
                setting.is_placed, setting.change = False, change.ended_as(SettingResult.CHANGED_ELSEWHERE)
                break
            if not tries_left:
                raise TransientError(f"{self._client.host} keeps failing to change the {change.label}")
            try:
                await write_setting(self._client, workspace_id, change, stored, note_sending, to_new=to_new)
            except MayHaveArrived:
                note_sending()  # the lag counts from now
                continue
            except (RequestRefused, TransientError):
                setting.unanswered = None
                write_owed_settings(run.directory, owed)
                raise
            setting.is_placed, setting.unanswered = to_new, None
            run.say(f"{'Set the new' if to_new else 'Put back the old'} {change.label}.")
            break
        write_owed_settings(run.directory, owed)
        return setting.change.result is not SettingResult.CHANGED_ELSEWHERE

    async def _read_once_answered(self, workspace_id: str, setting: OwedSetting) -> StoredSetting:
        """A write that got no answer may yet arrive, so it is waited for as long as it could take to show."""
        change, write = setting.change, setting.unanswered
        read = partial(read_setting, self._client, workspace_id, change)
        if write is None:
            return await read()
        deadline = time.monotonic() + min(write.sent_at + self._lag - time.time(), self._lag)
        is_as_before = StoredSetting.is_old if write.is_of_new_value else StoredSetting.is_new
        stored = await polled(
            read, lambda now: not is_as_before(now, change), first_pause=2 * _FIRST_PAUSE, deadline=deadline
        )
        setting.is_placed, setting.unanswered = not stored.is_old(change), None
        return stored

    async def _await_free_workspace(self, run: Run) -> Resource:
        pause = _FIRST_PAUSE
        while True:
            document = await self._client.workspace(workspace_id_of(run.workspace))
            current = Snapshot.current_of(document.item, document)
            is_busy = current is not None and current.status not in FINAL
            if not (is_busy or document.item.get("locked") is True):
                return document.item
            if current and is_busy:
                await self._clear_blocker(run, current)
            wait = wait_in_queue("", document)
            run.report(Phase.QUEUED, waiting_for=wait.reason, needs_attention=wait.needs_attention)
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))


@asynccontextmanager
async def _editing(run: Run) -> AsyncIterator[OwedSettings]:
    """`cancel` and a later rollout may both be settling it."""
    async with locked(run.directory / "settings.lock"):
        if (owed := read_owed_settings(run.directory)) is None:
            raise RunEnded(f"the record of the workspace's old settings is gone from {run.directory}")
        yield owed


def _version_in(owed: OwedSettings) -> OwedSetting | None:
    return next((each for each in owed.settings if each.change.kind is SettingKind.TERRAFORM_VERSION), None)
