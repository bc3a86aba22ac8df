"""What a check is given."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from planwave.checks.results import Hold, PlanAgain
from planwave.checks.rules.commits import Commits
from planwave.checks.rules.new_state import StateFacts
from planwave.checks.rules.pin import CodePin
from planwave.fleet_file.policies import Policy
from planwave.model.backend import Backend, Run
from planwave.model.report import PolicyResult, Row
from planwave.model.setting_changes import SettingChange
from planwave.model.sources import Sources
from planwave.model.waiting_runs import WaitingRun
from planwave.options import Options
from planwave.plan import Plan
from planwave.record.fleetwide.freezes import Freezes
from planwave.record.rollout_documents import RunRecord
from planwave.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Facts:
    workspace: Workspace
    options: Options
    root: Path  # the fleet's folder
    policies: Sequence[Policy]  # the whole fleet's
    records: Mapping[str, RunRecord]  # of this rollout's workspaces, to be read only
    reviewed: Mapping[str, Row] | None  # the report behind `--approve-from`
    waiting_run: WaitingRun | None  # for `--adopt-waiting`
    sharing_code: Sequence[str]  # the workspaces whose code a service fetches from the same place
    backend: Backend
    pin: CodePin
    freezes: Freezes
    commits: Commits
    ask_waves: Callable[[], Awaitable[Hold | PlanAgain | None]]
    say: Callable[[str, int], None]  # in the workspace's log, at a level of the logging module
    keep_policy_results: Callable[[tuple[PolicyResult, ...]], None]

    # What the attempt has learned by now.
    run: Run | None = None
    sources: Sources | None = None  # as they were right after the plan; also before a new attempt
    plan: Plan | None = None

    # What is found out for one moment.
    state: StateFacts | None = None  # as soon as it is known what the state holds
    settings: Sequence[SettingChange] = ()  # before the plan, with secrets masked
    ask_person: Callable[[], Awaitable[Hold | None]] | None = None  # at the approval, if a person gives it
    unreviewed_sources: Sequence[str] = ()  # at the approval: see `rules.previews`
    has_outdated_inputs: bool = False  # before the apply

    @property
    def record(self) -> RunRecord:
        return self.records[self.workspace.name]

    @property
    def row(self) -> Row:
        return self.record.row

    @property
    def seen(self) -> Row | None:
        """The workspace's row in the reviewed report."""
        return (self.reviewed or {}).get(self.workspace.name)

    @property
    def is_confirmed(self) -> bool:
        """Its apply may have begun, by a person on the service or by an earlier process, so a hold is too late."""
        return self.record.attempt is not None and self.record.attempt.confirmed

    @property
    def has_changes(self) -> bool:
        return self.plan is not None and self.plan.has_changes

    @property
    def changes_settings(self) -> bool:
        """Then the workspace changes even if its plan is empty."""
        return self.run is not None and self.run.request.changes_settings
