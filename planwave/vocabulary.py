"""The vocabulary that every part shares."""

from dataclasses import dataclass, field
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, JsonValue

SENSITIVE = "(sensitive)"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)


class Operation(StrEnum):
    PLAN = "plan"
    APPLY = "apply"
    DESTROY = "destroy"
    DRIFT = "drift"

    @property
    def applies(self) -> bool:
        return self in (Operation.APPLY, Operation.DESTROY)


class UnresolvedKind(StrEnum):
    """Why something may hide a dependency."""

    UNKNOWN = "unknown"  # its address cannot be evaluated
    OUTSIDE = "outside"  # its address is known, and no workspace of the fleet has it
    AMBIGUOUS = "ambiguous"  # several workspaces may have it
    UNREAD = "unread"  # a file that could not be read


class Phase(StrEnum):
    WAITING = "waiting"
    PREPARING = "preparing"
    QUEUED = "queued"
    PLANNING = "planning"
    AWAITING_APPROVAL = "awaiting_approval"
    APPLYING = "applying"
    RETRYING = "retrying"
    STOPPING = "stopping"
    DONE = "done"


class Outcome(StrEnum):
    APPLIED = "applied"  # the plan was applied, even if it was a destroy plan
    NO_CHANGES = "no_changes"  # there was nothing to do
    PLANNED = "planned"  # `plan` or `drift` found changes
    DEFERRED = "deferred"  # it reads an output that is not known until an upstream is applied
    STARTED = "started"  # `--no-wait` created the run and did not follow it
    HELD = "held"  # it was stopped before its apply, as by the guard, a policy, a freeze or a missing approval
    FAILED = "failed"  # the run failed or timed out
    SKIPPED = "skipped"  # an upstream, the failure budget or a check kept it from running
    CANCELLED = "cancelled"  # the rollout was told to stop
    UNKNOWN = "unknown"  # an apply began, and its end was never seen. Check the state, then `planwave release` it

    @property
    def is_success(self) -> bool:
        return not self.is_failure and self not in (Outcome.SKIPPED, Outcome.CANCELLED)

    @property
    def is_failure(self) -> bool:
        """Counts against the failure budget."""
        return self in (Outcome.FAILED, Outcome.HELD, Outcome.UNKNOWN)


class Confirmer(StrEnum):
    """Who confirms a run. The values are part of the marker on HCP runs."""

    NOBODY = "nobody"  # plan and drift
    PLANWAVE = "planwave"  # --auto-approve, --approve-from
    PERSON = "person"  # at our prompt or in Prefect's UI; planwave then confirms
    MANUAL = "manual"  # a person in HCP Terraform
    SERVICE = "service"  # --auto-approve --no-wait


@dataclass(frozen=True)
class Output:
    value: JsonValue
    sensitive: bool = False
    withheld: bool = False  # sensitive and not revealed to us, so `value` means nothing
    type: JsonValue = field(default=None, compare=False)  # in the engine's JSON form; None if nobody told us
    exact_json: str | None = None  # the value, where `value` has lost digits of a number

    def __repr__(self) -> str:
        return f"Output({SENSITIVE if self.sensitive else repr(self.value)})"


Outputs = dict[str, Output]


@dataclass(frozen=True, slots=True)
class LogLine:
    text: str
    level: int = 20  # a level of the logging module
