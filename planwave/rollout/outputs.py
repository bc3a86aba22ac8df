"""Carries outputs down the graph. Values live in memory only."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from planwave.checks.results import Deferred, Finished
from planwave.checks.rules.output_changes import changed_outputs
from planwave.errors import PlanwaveError, RunEnded
from planwave.model.backend import Backend, FetchesOutputs, PlanRequest, Request, Run, RunsInFolders, StopLevel
from planwave.model.report import Row
from planwave.model.sources import hash_of
from planwave.plan import OutputChange
from planwave.record.documents import Hashes
from planwave.record.rollouts import Journal
from planwave.rollout.changed import hash_outputs, plain_hashes, source_map, sources_of, values_read, with_keys
from planwave.rollout.deferral import Pending, awaited_outputs
from planwave.rollout.known_secrets import KnownSecrets
from planwave.rollout.run_handles import DetachedRun
from planwave.rollout.spec import RolloutSpec
from planwave.secrets.redaction import Redactor, mark_secrets
from planwave.states.local_outputs import local_state, outputs_in_state
from planwave.states.names import local_file_of
from planwave.vocabulary import Confirmer, Operation, Outcome, Output, Outputs
from planwave.workspace import Origin, OutputRef, Workspace

_NOTHING_IN_STATE = Finished(Outcome.NO_CHANGES, "its state is empty")
# Anybody may apply an upstream during a rollout, so only readers that start about together share one reading.
FRESH_SECONDS = 2.0


def _learn_from_upstream(outputs: Outputs, redactor: Redactor) -> None:
    redactor.secret_outputs |= {name for name, output in mark_secrets(outputs, redactor).items() if output.sensitive}


class UpstreamOutputs:
    def __init__(self, spec: RolloutSpec, backends: Mapping[str, Backend], journal: Journal) -> None:
        self._spec = spec
        self._operation = spec.options.operation
        self._backends = backends
        self._journal = journal
        self._sources = source_map(spec.workspaces)
        self._read_upstreams = {name for entry in spec.entries for name in self._sources[entry.name]}
        self._current: dict[str, Outputs] = {}
        self._read_at: dict[str, float] = {}  # of those in `_current` that count as fresh
        self._known_secrets = KnownSecrets(journal.store, spec.workspaces)
        self._unjudged: dict[str, tuple[Outputs, Redactor]] = {}  # read, and waiting for their sources' secrets
        self._in_doubt: dict[str, set[str]] = {}  # outputs that may repeat a secret of a source that cannot be read
        self._pending: dict[str, Mapping[str, OutputChange] | None] = {}
        self._planned_in_full: set[str] = set()  # the engine has evaluated every output of these
        self._unapplied: dict[str, set[str] | None] = {}
        self._planning: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def pending(self) -> Pending:
        return self._pending

    def is_read(self, name: str) -> bool:
        return name in self._read_upstreams

    def can_read(self, name: str) -> bool:
        return self._spec.workspaces[name].backend in self._backends

    def publish(self, name: str, outputs: Outputs) -> None:
        self._known_secrets.record(name, outputs)
        if self.is_read(name):
            self._current[name], self._read_at[name] = outputs, time.monotonic()
            self._note_planned(name)

    def add_planned(self, name: str, changes: Mapping[str, OutputChange] | None, redactor: Redactor) -> None:
        """In a fleet plan: what an apply would do to this workspace's outputs."""
        if self._operation is Operation.PLAN:
            known = mark_secrets({key: c.after for key, c in (changes or {}).items() if c.after}, redactor)
            self._pending[name] = changes and {key: replace(c, after=known.get(key)) for key, c in changes.items()}
            if changes is not None:
                self._note_planned(name)

    def add_recorded(self, row: Row) -> None:
        """From an earlier process."""
        if row.outcome in (Outcome.PLANNED, Outcome.DEFERRED):
            self.add_planned(row.name, changed_outputs(row), Redactor())

    async def inputs_for(
        self, workspace: Workspace, redactor: Redactor, *, will_fetch: bool = False, stand_ins: Outputs | None = None
    ) -> Outputs | Deferred | Finished:
        """A result in place of inputs if the workspace must wait for an upstream's apply, or has nothing to do.

        With `will_fetch`, what Terragrunt is about to fetch is not read again. Ask `has_fetched_others` afterwards.
        With `stand_ins` for the inputs that are not known, it need not wait.
        """
        if stand_ins is None and (awaited := awaited_outputs(workspace, self._pending)):
            return Deferred.until(awaited)
        self._expire(workspace, will_fetch)
        await self.learn_secrets(workspace, redactor)
        inputs = {}
        for variable, source in workspace.inputs.items():
            output = (
                (stand_ins or {}).get(variable) or await self.value_of(source) or await self._without(source, workspace)
            )
            if not isinstance(output, Output):
                return output
            inputs[variable] = output
        return mark_secrets(inputs, redactor)

    async def hashes_read(self, workspace: Workspace) -> dict[str, Hashes] | None:
        """For `--changed`. A hash shows no secret, so a local state will do without the marks that a reading adds."""
        if awaited_outputs(workspace, self._pending):
            return None
        known = {}
        for name in sources_of(workspace):
            upstream = self._spec.workspaces[name]
            # Its code may have named another state since it last ran.
            may_look = name not in self._current and upstream.place == self._state_of(upstream)
            stored = await self._stored(upstream) if may_look else None
            hashes = plain_hashes(await self.current(name) if stored is None else stored)
            foreseen = {key: c.after for key, c in (self._pending.get(name) or {}).items() if c.after}
            known[name] = hashes | plain_hashes(foreseen)
        return values_read(workspace, known.get)

    def forget_readings(self) -> None:
        """After something that may have changed any state, however quickly."""
        self._read_at.clear()

    async def have_changed(self, workspace: Workspace, digest: str | None, redactor: Redactor) -> bool:
        """Reads them again, and compares them with an earlier `digest_of_read`."""
        if digest is None:
            return False
        for name in self._sources[workspace.name]:
            if name in self._current:
                self._read_at.pop(name, None)
                mark_secrets(await self.current(name), redactor)
        return digest != self.digest_of_read(workspace)

    async def has_fetched_others(self, run: Run, digest: str | None) -> bool:
        """Whether a unit's plan was given other outputs than those of that `digest_of_read`, as they have changed."""
        workspace, backend = run.workspace, self._backends[run.workspace.backend]
        if not ((names := self._fetched_by(workspace)) and isinstance(backend, FetchesOutputs)):
            return False
        by_folder, folders = backend.fetched_outputs(run), {name: self._spec.workspaces[name].folder for name in names}
        fetched = {name: by_folder[folder] for name, folder in folders.items() if folder in by_folder}
        given = values_read(workspace, lambda name: hash_outputs(fetched.get(name, self._current.get(name, {}))))
        if fetched.keys() != names or hash_of(given) != digest:
            with suppress(PlanwaveError):  # Terragrunt has read them, whether or not we can
                return await self.have_changed(workspace, digest, run.redactor)
        return False

    def _fetched_by(self, workspace: Workspace) -> set[str]:
        """The upstreams whose outputs reach it through Terragrunt alone, on a backend that tells what those were."""
        if not isinstance(self._backends.get(workspace.backend), FetchesOutputs):
            return set()
        others = replace(workspace, edges=tuple(e for e in workspace.edges if e.origin is not Origin.DEPENDENCY))
        return {*self._sources[workspace.name]} - sources_of(others).keys()

    def _may_repeat_secrets(self, name: str) -> bool:
        return any(each.sensitive for up in (name, *self._sources[name]) for each in self._current.get(up, {}).values())

    def _expire(self, workspace: Workspace, will_fetch: bool) -> None:
        fetched = self._fetched_by(workspace) if will_fetch else set()
        for name in self._sources[workspace.name]:
            # A secret that its state does not mark must be known before a hook can print it.
            if name in fetched and not self._may_repeat_secrets(name):
                continue
            if time.monotonic() - self._read_at.get(name, 0.0) > FRESH_SECONDS:
                self._read_at.pop(name, None)

    def hashes_as_read(self, workspace: Workspace) -> dict[str, Hashes] | None:
        """The upstream outputs that it reads, as `inputs_for` has found them."""
        return values_read(workspace, lambda name: plain_hashes(self._current.get(name, {})))

    def digest_of_read(self, workspace: Workspace) -> str:
        return hash_of(with_keys(self.hashes_as_read(workspace)))

    async def learn_secrets(self, workspace: Workspace, redactor: Redactor) -> None:
        # `terraform_remote_state` drops the sensitive mark, and a module may echo what it reads.
        for edge in workspace.edges:
            if edge.reads_state or (workspace.may_read_unknown_states and self.can_read(edge.upstream)):
                with suppress(PlanwaveError):
                    _learn_from_upstream(await self.current(edge.upstream), redactor)

    async def value_of(self, source: OutputRef) -> Output | None:
        if change := (self._pending.get(source.workspace) or {}).get(source.output):
            return change.after
        output = (await self.current(source.workspace)).get(source.output)
        if output and output.withheld:
            raise RunEnded(f"{source} is sensitive, and the token may not read its value")
        return output

    def _note_planned(self, name: str) -> None:
        if self._operation in (Operation.PLAN, Operation.APPLY) and not (
            self._spec.options.target or self._spec.options.refresh_only
        ):
            self._planned_in_full.add(name)

    async def _is_null(self, source: OutputRef) -> bool:
        """A state holds no null output, and none that has yet to be applied. A plan tells the two apart."""
        name, upstream = source.workspace, self._spec.workspaces[source.workspace]
        backend = self._backends.get(upstream.backend)
        if not (isinstance(backend, RunsInFolders) and await backend.declares_output(upstream, source.output)):
            return False
        if name in self._planned_in_full:
            return True
        async with self._planning[name]:
            if name not in self._unapplied:
                self._unapplied[name] = await self._unapplied_outputs(upstream)
        return (unapplied := self._unapplied[name]) is not None and source.output not in unapplied

    async def _unapplied_outputs(self, workspace: Workspace) -> set[str] | None:
        """Those that an apply would change. None if the workspace was never applied, or cannot be planned."""
        try:
            if not isinstance(inputs := await self.inputs_for(workspace, Redactor()), dict):
                return None
            async with self._detached_run(workspace, inputs) as (backend, run):
                is_empty = not self._current[workspace.name] and await backend.is_empty(run)
                await backend.create(run)
                plan = await backend.await_plan(run)
        except RunEnded as error:
            if error.retryable:
                reason = f"cannot plan {workspace.name} to learn which of its outputs are null: {error.reason}"
                raise RunEnded(reason, retryable=True) from None
            return None
        return None if plan.outputs is None or (is_empty and plan.has_changes) else set(plan.outputs)

    async def has_empty_plan(self, workspace: Workspace) -> bool:
        """Of one that the rollout does not apply, with the rollout's variables and targets."""
        redactor = Redactor()
        if not isinstance(inputs := await self.inputs_for(workspace, redactor), dict):
            return False
        async with self._detached_run(workspace, inputs) as (backend, run):
            run.request = replace(run.request, plan=replace(run.request.plan, targets=self._spec.options.target))
            run.redactor = redactor
            try:
                await backend.create(run)
                return not (await backend.await_plan(run)).has_changes
            except RunEnded as error:
                raise RunEnded(redactor(error.reason)) from None

    async def _without(self, source: OutputRef, workspace: Workspace) -> Output | Deferred | Finished:
        """For an output that is not in its upstream's state."""
        may_be_empty = self._operation in (Operation.DESTROY, Operation.DRIFT) or self._spec.options.refresh_only
        # An upstream with no outputs at all is probably destroyed, and its reader too: that spares a plan.
        if may_be_empty and not self._current[source.workspace] and await self._is_empty(workspace):
            return _NOTHING_IN_STATE
        if await self._is_null(source):
            return Output(None)
        if may_be_empty and self._current[source.workspace] and await self._is_empty(workspace):
            return _NOTHING_IN_STATE
        if self._operation is Operation.PLAN and source.workspace not in self._spec.after:
            return Deferred(f"waits on {source}, which has no value yet", (str(source),))
        known = ", ".join(sorted(self._current[source.workspace])) or "none: apply it first"
        if self._current[source.workspace] and source.workspace in self._unapplied:
            known += "; if the output is new or null, select that workspace too"
        raise RunEnded(f"{source.workspace} has no output {source.output!r} (it has {known})")

    async def _is_empty(self, workspace: Workspace) -> bool:
        async with self._detached_run(workspace, operation=self._operation) as (backend, run):
            return await backend.is_empty(run)

    async def to_show(self, name: str) -> Outputs:
        """One that may repeat a secret of an upstream that cannot be read counts as sensitive."""
        outputs, in_doubt = await self.current(name), self._in_doubt.get(name, ())
        return {key: replace(each, sensitive=True) if key in in_doubt else each for key, each in outputs.items()}

    async def current(self, name: str) -> Outputs:
        """Goes up the graph only as far as it must, and without recursion, as a chain may be very long."""
        pending, tried_above, unreadable = [name], set[str](), set[str]()
        while name not in self._read_at:
            reading = pending[-1]
            try:
                is_over = reading in unreadable or await self._read(reading, tried_sources=reading in tried_above)
            except PlanwaveError:
                if reading == name:
                    raise
                unreadable.add(reading)
                is_over = True
            if is_over:
                pending.pop()
            else:
                tried_above.add(reading)
                pending += self._sources[reading]
        return self._current[name]

    async def _read(self, name: str, *, tried_sources: bool) -> bool:
        """False if its sources must be read first: to find its state, or to tell which outputs repeat a secret."""
        async with self._reading[name]:
            if name in self._read_at:
                return True
            workspace, sources = self._spec.workspaces[name], self._sources[name]
            can_ask_above = not tried_sources and any(source not in self._current for source in sources)
            if name not in self._unjudged:
                is_new_to_us = workspace.folder and not self._known_secrets.has_judged(name)
                if can_ask_above and (is_new_to_us or await self._inputs_may_choose_state(workspace)):
                    return False
                try:
                    self._unjudged[name] = await self._still_stored(workspace) or await self._fetch(workspace)
                except RunEnded:
                    if can_ask_above and workspace.inputs:  # its modules' sources or its encryption may need them
                        return False
                    raise
            outputs, redactor = self._unjudged[name]
            known = len(redactor)
            self._learn_from_sources(name, redactor)
            if len(redactor) > known and workspace.folder and self._known_secrets.in_doubt(name, outputs):
                outputs, redactor = self._unjudged[name] = await self._fetch(workspace)  # to follow these too
            outputs = mark_secrets(self._known_secrets.marked(name, outputs), redactor)
            knows_sources = all(source in self._current and source not in self._in_doubt for source in sources)
            if not knows_sources and (in_doubt := self._known_secrets.in_doubt(name, outputs)):
                if can_ask_above:
                    return False
                self._in_doubt[name] = in_doubt
            else:
                self._known_secrets.record(name, outputs)
            if name not in self._read_at:  # its own apply may have published newer ones meanwhile
                self._current[name], self._read_at[name] = outputs, time.monotonic()
            del self._unjudged[name]
            return True

    async def _inputs_may_choose_state(self, workspace: Workspace) -> bool:
        backend = self._backends.get(workspace.backend) if workspace.inputs else None
        return isinstance(backend, RunsInFolders) and await backend.inputs_may_choose_state(workspace)

    def _learn_from_sources(self, name: str, redactor: Redactor) -> None:
        for source in self._sources[name]:
            _learn_from_upstream(self._current.get(source, {}), redactor)

    async def _still_stored(self, workspace: Workspace) -> tuple[Outputs, Redactor] | None:
        """The last reading, with its marks, if the state is a file on this machine that still holds just that."""
        if (last := self._current.get(workspace.name)) is None or (stored := await self._stored(workspace)) is None:
            return None
        if stored.keys() != last.keys() or hash_outputs(stored) != hash_outputs(last):
            return None
        return None if any(stored[key].sensitive > last[key].sensitive for key in last) else (last, Redactor())

    async def _stored(self, workspace: Workspace) -> Outputs | None:
        """None unless its state is a plain file on this machine."""
        if self._spec.options.work_pool or not local_file_of(identity := self._state_of(workspace)):
            return None
        stored = await asyncio.to_thread(lambda: outputs_in_state(local_state(identity)))
        return None if stored is None or await self._inputs_may_choose_state(workspace) else stored

    def _state_of(self, workspace: Workspace) -> str:
        backend = self._backends.get(workspace.backend)
        return (backend.state_in_use(workspace) or workspace).identity if isinstance(backend, RunsInFolders) else ""

    async def _fetch(self, workspace: Workspace) -> tuple[Outputs, Redactor]:
        inputs = {
            variable: output
            for variable, source in workspace.inputs.items()
            if (output := self._current.get(source.workspace, {}).get(source.output))
        }
        async with self._detached_run(workspace, inputs) as (backend, run):
            self._learn_from_sources(workspace.name, run.redactor)
            try:
                return await backend.outputs(run, reveal=True), run.redactor
            except RunEnded as error:
                reason = f"cannot read the outputs of {workspace.name}: {run.redactor(error.reason)}"
                raise RunEnded(reason, retryable=error.retryable) from None

    @asynccontextmanager
    async def _detached_run(
        self, workspace: Workspace, inputs: Outputs | None = None, operation: Operation = Operation.PLAN
    ) -> AsyncIterator[tuple[Backend, DetachedRun]]:
        text_vars = self._spec.config.overrides.var
        request = Request(
            self._journal.id,
            0,
            PlanRequest(operation, no_lock=self._spec.options.no_lock),
            Confirmer.NOBODY,
            datetime.now(UTC),
            text_vars=text_vars,
            fleet=self._spec.config.flags.fleet,
        )
        request = replace(request, inputs=inputs or {}) if workspace.folder else request
        folder = self._journal.files(workspace.name).folder / f"read-{os.urandom(4).hex()}"
        backend, run = self._backends[workspace.backend], DetachedRun(workspace, request, folder)
        try:
            yield backend, run
        finally:
            if not (await backend.stop(run, StopLevel.DISCARD)).is_going:
                await backend.close(run)
