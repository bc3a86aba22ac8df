"""What the runs of one workspace do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["create", "update", "delete", "replace", "import"]
StageName = Literal["pre_plan", "post_plan", "pre_apply", "post_apply"]
# A soft failure waits for an override; a hard one ends the run.
Verdict = Literal["pass", "advisory", "soft", "hard"]


@dataclass(frozen=True, slots=True)
class Change:
    """One resource in a plan. `unknown` and `sensitive` name attributes."""

    address: str
    action: Action = "create"
    before: Mapping[str, Any] = field(default_factory=dict)
    after: Mapping[str, Any] = field(default_factory=dict)
    unknown: Sequence[str] = ()
    sensitive: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Output:
    """Needed only for an output that is sensitive, or unknown until it is applied."""

    value: Any
    sensitive: bool = False
    unknown: bool = False


@dataclass(frozen=True, slots=True)
class Script:
    changes: Sequence[Change] = (Change("terraform_data.main", after={"input": "hello"}, unknown=("id",)),)
    # A function is given the run's variables, as HCL literals.
    outputs: Mapping[str, Any] | Callable[[Mapping[str, str]], Mapping[str, Any]] = field(default_factory=dict)
    drift: Sequence[Change] = ()
    # An applied change is not planned again until it or the run's variables differ, or it is destroyed.
    converges: bool = True
    plan_seconds: float | None = None
    apply_seconds: float | None = None
    plan_log: Sequence[str] = ()
    apply_log: Sequence[str] = ()

    # Further stages: fetching, run tasks, an OPA evaluation, a cost estimate and a Sentinel check.
    fetch: bool = False
    tasks: Mapping[StageName, Verdict] = field(default_factory=dict)
    opa: Verdict | None = None
    cost: Literal["finished", "errored"] | None = None
    monthly_cost: float = 12.5
    policy: Verdict | None = None
    policy_name: str = "require-tags"

    # These count the workspace's plans and applies from its first.
    fail_plans: int = 0
    fail_applies: int = 0
    error: str = "The provider returned an error"
    error_detail: str = ""
    errored_state: bool = False  # the failed apply cannot save its state
    hang: Literal["plan", "apply"] | None = None
    ignores_cancel: bool = False  # only a force-cancel ends the run
    # Shown after the last check. The run passes through it, rests in it for confirmation, or never leaves it.
    unknown_status: str | None = None
    unknown_is: Literal["passing", "confirmable", "stuck"] = "passing"
    jump_to_applied: bool = False  # nothing shows between the confirmation and `applied`
    # Of a failure: the line of main.tf and the resource that its error names, or a log that ends with no error.
    error_line: int | None = None
    error_address: str | None = None
    breaks_off: bool = False

    def outputs_for(self, variables: Mapping[str, str]) -> dict[str, Output]:
        values = self.outputs(variables) if callable(self.outputs) else self.outputs
        return {name: value if isinstance(value, Output) else Output(value) for name, value in values.items()}
