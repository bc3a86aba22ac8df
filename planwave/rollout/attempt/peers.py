"""Gathers what is known of the workspaces that have no plan, so that a lone plan can stand out too."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from pydantic import JsonValue

from planwave.checks.rules.pin import CodePin
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.known import against_applied, against_variables, encode_outliers
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.patterns import labels_of
from planwave.grouping import grouped
from planwave.model.report import Row
from planwave.modules.known_values import automatic_var_files, read_var_file
from planwave.plan.diff import Marked, value_changes
from planwave.plan.values import ResourceDiff
from planwave.record.documents import WorkspaceRecord
from planwave.record.rollout_documents import RunRecord
from planwave.record.rollouts import Journal
from planwave.rollout.spec import RolloutSpec
from planwave.secrets.redaction import Redactor
from planwave.system.files import write_private
from planwave.vocabulary import Operation, Outcome
from planwave.workspace import TofuSpec, Workspace

_MOST_PEERS = 100  # enough for an odd value to stand out; each costs a read of the record
_MOST_APPLIES = 10


class Peers:
    def __init__(self, spec: RolloutSpec, journal: Journal, records: Mapping[str, RunRecord], pin: CodePin) -> None:
        self._spec = spec
        self._journal = journal
        self._records = records
        self._pin = pin

    async def judge(self) -> list[Row]:
        """Keeps the outliers in the work folder, for every view. Returns the rows as they were judged."""
        rows = [record.row.model_copy() for record in self._records.values()]
        has_peers = 0 < sum(row.shape is not None for row in rows) < len(self._spec.workspaces)
        if has_peers and self._spec.options.operation in (Operation.PLAN, Operation.APPLY):
            await asyncio.to_thread(self._keep_outliers, rows)
        return rows

    def _keep_outliers(self, rows: Sequence[Row]) -> None:
        plans = {row.name: plan for row in rows if row.shape and (plan := self._journal.changes_of(row.name))}
        outliers = [*against_applied(plans, self._applied(rows)), *self._by_variables(plans)]
        if outliers or self._journal.known_outliers.exists():
            with suppress(OSError):
                write_private(self._journal.known_outliers, encode_outliers(outliers, rows))

    def _by_variables(self, plans: Mapping[str, WorkspaceChanges]) -> Iterator[Outlier]:
        """Workspaces are of one module if they share a folder, or else if they set the same variables."""
        fleet, given = self._spec.workspaces.values(), self._variables
        sharing = Counter(each.code_folder for each in fleet)
        modules = grouped(
            (each.code_folder if sharing[each.code_folder] > 1 else frozenset(given[each.name]), each) for each in fleet
        )
        for alike in modules.values():
            if 0 < sum(each.name in plans for each in alike) < len(alike):
                yield from against_variables(plans, {each.name: _as_changes(each, given[each.name]) for each in alike})

    @cached_property
    def _variables(self) -> dict[str, dict[str, JsonValue]]:
        return {name: _variables_of(workspace) for name, workspace in self._spec.workspaces.items()}

    def _applied(self, rows: Sequence[Row]) -> dict[str, list[WorkspaceChanges]]:
        if all(each == self._journal.folder for each in self._journal.folder.parent.glob("*")):
            return {}  # a fresh clone has no earlier values, and need not ask the record where they are
        fleet, planned = self._spec.workspaces, {row.name for row in rows if row.shape}
        folders = {fleet[name].code_folder for name in planned}
        peers = [each for each in fleet.values() if each.name not in planned]
        peers = sorted(peers, key=lambda each: each.code_folder not in folders)[:_MOST_PEERS]
        records = self._journal.store.all_hints(each.key for each in peers)
        staying = (each for each in peers if self._stays_as_it_is(each, records[each.key]))
        return {each.name: history for each in staying if (history := self._history(records[each.key]))}

    def _stays_as_it_is(self, workspace: Workspace, record: WorkspaceRecord) -> bool:
        """Otherwise every canary would be odd, for being the first to change."""
        own = self._records.get(workspace.name)
        if own is None or own.row.outcome is Outcome.NO_CHANGES:
            return True
        sources, last = self._pin.sources.get(workspace.name), record.last_run
        return bool(sources and last and last.sources == sources.digest(workspace.code_folder) and not workspace.edges)

    def _history(self, record: WorkspaceRecord) -> list[WorkspaceChanges]:
        """Back to the latest apply that failed, or whose values are on another machine."""
        history: list[WorkspaceChanges] = []
        for apply in reversed([each for each in record.applies if each.may_have_changed][-_MOST_APPLIES:]):
            plan = Journal(self._spec.config.home, apply.rollout_id).changes_of(apply.workspace)
            if plan is None or apply.outcome is not Outcome.APPLIED:
                break
            history.insert(0, plan)
        return history


def _variables_of(workspace: Workspace) -> dict[str, JsonValue]:
    files = automatic_var_files(workspace.code_folder) if workspace.code_folder else []
    files = [*files, *(workspace.spec.var_files if isinstance(workspace.spec, TofuSpec) else ())]
    return {name: value for path in files for name, value in (read_var_file(path) or {}).items()} | workspace.vars


def _as_changes(workspace: Workspace, variables: dict[str, JsonValue]) -> WorkspaceChanges:
    values = tuple(value_changes(Marked(), Marked(variables), Redactor())) if variables else ()
    return WorkspaceChanges(labels_of(workspace), (ResourceDiff("var", "create", (), values),))
