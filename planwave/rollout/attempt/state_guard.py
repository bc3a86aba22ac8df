"""Finds out which state a workspace points at, for the state check, and records which one each apply used."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from planwave.checks.rules import new_state
from planwave.checks.rules.new_state import FormerState, StateFacts
from planwave.errors import RecordError, RunEnded
from planwave.model.backend import Backend, Run, RunsInFolders
from planwave.plan import Plan
from planwave.plan.states import NO_STATE, StateContents, contents_of_file
from planwave.record.documents import LastState
from planwave.record.last_states import LastStates
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.states.address import address_of
from planwave.states.names import LOCAL, local_file_of, state_name
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec, Workspace


def local_contents_at(identity: str) -> StateContents:
    """As far as it can be told without the engine."""
    return contents_of_file(Path(path)) if (path := local_file_of(identity)) else StateContents()


async def contents_at(identity: str) -> StateContents:
    return await asyncio.to_thread(local_contents_at, identity)


class StateGuard:
    """For one attempt. A local state is judged before the plan, and any other from the copy in the saved plan."""

    def __init__(
        self,
        workspace: Workspace,
        spec: RolloutSpec,
        backend: Backend,
        recorder: WorkspaceRecorder,
        last_states: LastStates,
    ) -> None:
        self._workspace = workspace
        self._spec = spec
        self._options = spec.options
        self._backend = backend
        self._recorder = recorder
        self._last_states = last_states
        self._identity, self._name = workspace.identity, state_name(workspace)
        self._contents = StateContents()
        self._last: LastState | None = None
        self._renamed: list[LastState] = []
        self._formers: list[FormerState] = []
        self._is_judged = False

    async def before_plan(self, run: Run) -> StateFacts | None:
        await self._recall()
        self._contents = await contents_at(self._identity)
        # `init` may stumble over a state left in the folder, and a service may apply its plan before we see it.
        is_left = any(former.is_left_in_folder for former in self._formers)
        cannot_wait = is_left or (self._formers and self._workspace.folder is None)
        if self._contents.resources is None and cannot_wait:
            try:
                is_empty = await self._backend.is_empty(run)
            except RunEnded as error:
                if not is_left:
                    raise
                return replace(self._to_judge(), open_error=error.reason)
            self._contents = NO_STATE if is_empty else self._contents
            self._is_judged = not is_empty
        return None if self._contents.resources is None else self._to_judge()

    async def without_plan(self) -> StateFacts | None:
        """For a workspace that is passed over because its state is empty."""
        await self._recall()
        self._learn_computed_address()
        self._contents = replace(await contents_at(self._identity), resources=0)
        return self._to_judge()

    async def after_plan(self, run: Run, plan: Plan) -> StateFacts | None:
        if self._workspace.folder is None:
            return None
        await self._recall()
        self._learn_computed_address()
        if self._contents.resources is None:
            self._contents = new_state.without_imports(plan.state, plan)
        if self._is_judged or self._recorder.is_confirmed:
            return None
        is_in_doubt = any(former.last.has_resources is not False for former in self._formers)
        if self._contents.resources is None and is_in_doubt:  # the plan is encrypted
            planned_as = Operation.DRIFT if self._options.refresh_only else self._options.operation
            ask = new_state.could_hide_an_empty_state(plan, planned_as)
            if ask and await self._backend.is_empty(run):
                self._contents = replace(await contents_at(self._identity), resources=0)
        return self._to_judge()

    def note_apply_begins(self) -> None:
        """An apply whose end we never see may have created resources all the same."""
        if self._workspace.folder:
            self._record(True if self._contents.resources else self._known_before() or None, self._contents)

    async def note_success(self, plan: Plan | None) -> None:
        if plan is None or not self._options.operation.applies or not (self._workspace.folder or self._formers):
            return
        # With no changes, the state is as we have just read it.
        contents = await contents_at(self._identity) if plan.has_changes else self._contents
        if contents.resources is not None:
            has_resources: bool | None = contents.resources > 0
        else:
            destroys_all = self._options.operation is Operation.DESTROY and not self._options.target
            has_resources = new_state.has_resources_after(plan, self._contents.resources, destroys_all=destroys_all)
            if has_resources is None and not (plan.counts.destroy or plan.counts.forget):
                has_resources = self._known_before()
            if contents.lineage is None:
                was_written = bool(plan.counts.add or plan.counts.destroy)
                contents = replace(self._contents, serial=self._contents.serial + was_written)
        self._record(has_resources, contents)

    async def note_partly_applied(self) -> None:
        contents = await contents_at(self._identity)
        if contents.resources is not None:
            self._record(contents.resources > 0, contents)

    def _known_before(self) -> bool | None:
        return self._last.has_resources if self._last and self._last.identity == self._identity else None

    def _record(self, has_resources: bool | None, contents: StateContents) -> None:
        last = LastState(
            workspace=self._workspace.name,
            folder=self._workspace.folder,
            identity=self._identity,
            state=self._name,
            has_resources=has_resources,
            lineage=contents.lineage,
            serial=contents.serial,
            written_at=datetime.now(UTC),
        )
        # The recorder reports a full disk.
        with suppress(RecordError):
            self._last_states.put(self._workspace, last)
            for renamed in self._renamed:
                self._last_states.retire(renamed)

    async def _recall(self) -> None:
        if self._formers or self._workspace.spec is None:
            return
        workspace, fleet, last_states = self._workspace, self._spec.workspaces, self._last_states
        self._last = last = last_states.of(workspace)
        if last is None and workspace.folder:
            gone = last_states.under_other_names(workspace.folder, self._spec.names)
            self._renamed = [each for each in gone if not self._belongs_to_another(each.identity)]
            self._renamed = [each for each in self._renamed if each.identity == self._identity] or self._renamed
        # A service keeps its workspaces' states itself, so only a move from a folder to it counts.
        for each in [last] if last and last.folder else self._renamed:
            has_moved = each.identity != self._identity
            self._formers.append(FormerState(each, await contents_at(each.identity) if has_moved else StateContents()))
        if isinstance(spec := fleet[workspace.name].spec, TofuSpec) and not (last and last.identity == self._identity):
            await self._look_for_left_state(spec)

    async def _look_for_left_state(self, spec: TofuSpec) -> None:
        """From before the module had a backend block."""
        address = address_of(LOCAL, spec.workspace, spec)
        if address is None or address.identity == self._identity:
            return
        contents = await contents_at(address.identity)
        if contents.resources and not self._belongs_to_another(address.identity):
            left = LastState(workspace=self._workspace.name, identity=address.identity, state=address.place)
            self._formers.insert(0, FormerState(left, contents, is_left_in_folder=True))

    def _belongs_to_another(self, identity: str) -> bool:
        others = self._spec.workspaces.values()
        return identity != self._identity and any(other.identity == identity for other in others)

    def _learn_computed_address(self) -> None:
        """Only `init` can say where a computed backend leads."""
        if isinstance(self._backend, RunsInFolders) and (in_use := self._backend.state_in_use(self._workspace)):
            self._identity, self._name = in_use.identity, self._recorder.redactor(in_use.name)
            self._recorder.set_state(self._name)
            for former in self._formers:
                if former.last.identity == self._workspace.identity:  # a journal knows no more than that
                    former.last.identity = in_use.identity

    def _to_judge(self) -> StateFacts:
        self._is_judged = True
        return StateFacts(self._identity, self._name, self._contents, tuple(self._formers))
