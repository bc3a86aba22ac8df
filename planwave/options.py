"""Every option, declared once, and how the flags, the fleet file and the defaults combine.

A field with an `Option` becomes a flag and a field of the run forms. Unless it is one of the `Overrides`, also add it
to the signature of `flows.rollout` or `flows.cleanup`.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from planwave.vocabulary import Confirmer, Operation
from planwave.wording.durations import Seconds

APPLYING = ("apply", "destroy")
ROLLOUTS = ("plan", "drift", *APPLYING)
_FREEZING = ("freeze", "unfreeze")
FLOWS = (*ROLLOUTS, *_FREEZING, "cleanup")
LISTING = ("list", "validate", "graph")
LAST_ROLLOUT = "last"
BY_HAND = ("exec", "outputs")
_ORDERING = (*ROLLOUTS, *LISTING)
_SELECTING = (*_ORDERING, "overview", *_FREEZING, *BY_HAND)
_SCOPED = (*_SELECTING, "cleanup")
_APPROVING = (*APPLYING, "resume")
_SETTING = ("plan", "apply")
_RUNNING_AN_ENGINE = (*_SELECTING, "demo")


@dataclass(eq=False)
class Option:
    """How a field is offered to people. Its default is added to the help text."""

    title: str  # its label in a run form
    help: str
    metavar: str | None = None
    _: KW_ONLY
    commands: tuple[str, ...] = ROLLOUTS  # those that have the flag
    forms: tuple[str, ...] | None = None  # the deployments that have the field, if not the same as `commands`
    form_help: str | Mapping[str, str] | None = None  # where `help` does not fit a form; a mapping is by deployment
    advanced: bool = False  # goes to the end of a form


def _parse_share(value: object) -> int | str:
    text = str(value).replace(" ", "")
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) and float(text[:-1]) <= 100:
        return text
    raise ValueError(f"{value!r} is neither a count such as 5 nor a percentage such as 10%")


Share = Annotated[int | str, BeforeValidator(_parse_share)]


def share_of(share: int | str, total: int) -> int:
    """A count, or a percentage of the total, rounded up."""
    return share if isinstance(share, int) else math.ceil(round(float(share[:-1]) * total / 100, 9))


class Settings(BaseModel):
    """Remembers which fields were given, so that layers can be stacked."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def given(self, group: type["Settings"] | None = None) -> dict[str, object]:
        fields = (group or type(self)).model_fields
        return {name: getattr(self, name) for name in self.model_fields_set if name in fields}

    @classmethod
    def layered(cls, *layers: "Settings") -> Self:
        """Later layers beat earlier ones, and anything given beats a default."""
        return cls.model_validate({name: value for layer in layers for name, value in layer.given(cls).items()})


class Limits(Settings):
    """Set per rollout or per workspace."""

    retries: Annotated[int, Option("Retries", "Further attempts after a failed run.", "N")] = Field(2, ge=0, le=100)
    backoff_min: Annotated[
        Seconds, Option("Shortest backoff", "The shortest wait before a retry.", "DURATION", advanced=True)
    ] = 1.0
    backoff_max: Annotated[
        Seconds, Option("Longest backoff", "The longest wait before a retry.", "DURATION", advanced=True)
    ] = 30.0
    queue_timeout: Annotated[Seconds, Option("Queue timeout", "How long a run may be queued.", "DURATION")] = 3600.0
    plan_timeout: Annotated[Seconds, Option("Plan timeout", "How long a plan may take.", "DURATION")] = 3600.0
    apply_timeout: Annotated[
        Seconds, Option("Apply timeout", "How long an apply may take.", "DURATION", forms=APPLYING)
    ] = 4 * 3600.0
    approval_timeout: Annotated[
        Seconds, Option("Approval timeout", "How long a plan may wait for a person.", "DURATION", forms=APPLYING)
    ] = 24 * 3600.0
    stall_after: Annotated[
        Seconds, Option("Stalled after", "Flag a workspace after this much silence.", "DURATION", advanced=True)
    ] = 600.0
    stop_grace: Annotated[
        Seconds, Option("Time to stop", "How long an interrupted run gets to stop.", "DURATION", advanced=True)
    ] = 300.0


class Gate(Settings):
    """What happens between waves. It runs a command, so only a fleet file may set it."""

    soak: Seconds = 0.0  # the pause after a wave
    check: tuple[str, ...] = ()  # a command, as a list of words, that must exit 0 after the soak
    check_timeout: Seconds = 3600.0  # how long the check may take

    @property
    def is_set(self) -> bool:
        return bool(self.check or self.soak)


class WaveSelection(Gate):
    """Its soak and check follow this wave, in place of the rollout's."""

    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


def _parse_wave(value: object) -> object:
    if isinstance(value, dict | WaveSelection):
        return WaveSelection.model_validate(value)
    size = _parse_share(value)
    if share_of(size, 100) == 0:
        raise ValueError("a wave needs at least one workspace")
    return size


def _split_commas(value: object) -> object:
    return str(value).split(",") if isinstance(value, str | int) else value


Wave = Annotated[int | str | WaveSelection, BeforeValidator(_parse_wave)]


class Pacing(Settings):
    waves: Annotated[
        tuple[Wave, ...],
        BeforeValidator(_split_commas),
        Option("Waves", "Cumulative wave sizes, such as 1,10%,100%.", "SIZES", commands=_ORDERING, forms=APPLYING),
    ] = ()
    concurrency: Annotated[
        int, Option("Concurrency", "Workspaces queued or working at once.", "N", commands=(*ROLLOUTS, "outputs"))
    ] = Field(8, ge=1)
    max_failures: Annotated[
        Share | None,
        Option(
            "Failure budget",
            "Stop past N or N% failures (0 with waves).",
            "N",
            form_help="Start nothing more past this many failures, such as 2 or 10%.",
        ),
    ] = None
    # In no form: it chooses where the credentials are used.
    work_pool: Annotated[
        str | None, Option("Work pool", "Run tofu workspaces on this Prefect work pool.", "NAME", forms=())
    ] = None


class Location(Settings):
    """Where the workspaces are listed."""

    # Commands take it as an argument.
    fleet: Annotated[
        Path,
        Option(
            "Fleet",
            "A fleet file or folder, relative to the served folder and beneath it.",
            commands=(),
            forms=FLOWS,
            advanced=True,
        ),
    ] = Path()
    # In no form: it chooses where the credentials are used.
    organization: Annotated[
        str | None,
        Option("Organization", "Select from this HCP Terraform organization.", "ORG", commands=_SCOPED, forms=()),
    ] = None


class Selection(Settings):
    select: Annotated[
        tuple[str, ...],
        Option(
            "Select",
            "Workspaces whose name matches this glob.",
            "GLOB",
            commands=_SCOPED,
            form_help="Names or globs of workspaces, such as app-eu. Empty: the whole fleet.",
        ),
    ] = ()
    exclude: Annotated[
        tuple[str, ...], Option("Exclude", "Leave out workspaces that match a glob.", "GLOB", commands=_SCOPED)
    ] = ()
    tag: Annotated[
        tuple[str, ...],
        Option("Workspace tags", "Only those with all these tags, each a name or key=value.", "TAG", commands=_SCOPED),
    ] = ()
    project: Annotated[
        str | None,
        Option("Project", "Only those in this HCP Terraform project.", "NAME", commands=_SCOPED, advanced=True),
    ] = None
    workspaces_from: Annotated[
        Path | None,
        Option(
            "Workspaces from a file",
            "A file of names: plain, CSV, TSV or a JSON report.",
            "FILE",
            commands=_SCOPED,
            form_help="A .txt, .csv or .tsv file of names, relative to the served folder.",
            advanced=True,
        ),
    ] = None
    all: Annotated[
        bool,
        Option(
            "Whole organization",
            "Every workspace of the organization.",
            commands=_SCOPED,
            form_help="Needed when an organization is served and nothing is selected.",
            advanced=True,
        ),
    ] = False
    with_upstream: Annotated[
        bool, Option("With upstream", "Add what the selection depends on.", commands=_SELECTING)
    ] = False
    with_downstream: Annotated[
        bool, Option("With downstream", "Add what depends on the selection.", commands=_SELECTING)
    ] = False
    changed: Annotated[
        bool,
        Option(
            "Only changed",
            "Only workspaces that may have changed since their last apply.",
            commands=_SELECTING,
            forms=("plan", "apply", "drift"),
        ),
    ] = False
    applied_in: Annotated[
        str | None,
        Option("Applied in", "Only those that this rollout applied.", "ID", commands=_SELECTING, advanced=True),
    ] = None
    since: Annotated[
        str | None,
        Option(
            "Changed since",
            "Only what differs from the merge base with this git ref.",
            "REF",
            commands=_SELECTING,
            forms=("plan", "apply", "drift"),
            advanced=True,
        ),
    ] = None
    no_infer: Annotated[
        bool,
        Option(
            "Declared dependencies only",
            "Use declared dependencies only.",
            commands=_SELECTING,
            form_help="Infer none from remote state or run triggers.",
            advanced=True,
        ),
    ] = False
    strict: Annotated[
        bool,
        Option(
            "Refuse unresolved references",
            "Refuse a reference that cannot be resolved, or a file that cannot be read.",
            commands=_SELECTING,
            advanced=True,
        ),
    ] = False


def _parse_reason(text: str) -> str:
    if not text.strip():
        raise ValueError('needs a reason for the record, such as "hotfix for incident 42"')
    return " ".join(text.split())


class Approval(Settings):
    """Never recorded: `resume` takes these anew."""

    auto_approve: Annotated[
        bool,
        Option(
            "Approve automatically",
            "Confirm every plan that passes the delete guard.",
            commands=_APPROVING,
            form_help={
                "apply": "Confirm every plan that deletes nothing. Off: the run pauses and asks.",
                "destroy": "Destroy without showing the plans. Off: the run pauses and asks.",
            },
        ),
    ] = False
    approve_from: Annotated[
        Path | None,
        Option(
            "Approve from a report",
            "Confirm exactly the plans in this report, or folder of reports.",
            "REPORT",
            commands=_APPROVING,
            forms=("apply",),
            form_help="Confirm exactly the plans in this .json report beneath the served folder.",
            advanced=True,
        ),
    ] = None
    allow_deletes: Annotated[
        bool,
        Option(
            "Allow deletes", "Lift the guard against deletes and replacements.", commands=_APPROVING, forms=("apply",)
        ),
    ] = False
    allow_code_change: Annotated[
        bool,
        Option(
            "Allow a code change",
            "Apply a workspace whose code has changed since the rollout began.",
            commands=_APPROVING,
            advanced=True,
        ),
    ] = False
    bypass: Annotated[
        Annotated[str, AfterValidator(_parse_reason)] | None,
        Option(
            "Bypass, with a reason",
            "Apply despite a freeze, the rule for waves or a newer commit. The reason is recorded.",
            "REASON",
            commands=_APPROVING,
            advanced=True,
        ),
    ] = None
    manual_confirm: Annotated[
        bool,
        Option(
            "Confirm in HCP Terraform",
            "A person confirms each run in HCP Terraform.",
            commands=_APPROVING,
            advanced=True,
        ),
    ] = False
    no_wait: Annotated[
        bool, Option("Do not wait", "Return once the HCP Terraform runs exist.", commands=_APPROVING, advanced=True)
    ] = False
    force: Annotated[
        bool,
        Option(
            "Force",
            "Kill a run that will not stop. This can lose state.",
            commands=_APPROVING,
            forms=ROLLOUTS,
            advanced=True,
        ),
    ] = False


class RunArguments(Settings):
    target: Annotated[tuple[str, ...], Option("Target", "Limit each run to these resource addresses.", "ADDRESS")] = ()
    replace: Annotated[
        tuple[str, ...],
        Option("Replace", "Replace the resources at these addresses.", "ADDRESS", forms=("plan", "apply")),
    ] = ()
    refresh_only: Annotated[
        bool,
        Option(
            "Refresh only", "Accept drift into the state, and change no resource.", commands=("apply",), advanced=True
        ),
    ] = False
    upgrade: Annotated[
        bool, Option("Upgrade", "Let init take newer providers and modules, within their constraints.", advanced=True)
    ] = False
    no_lock: Annotated[
        bool,
        Option(
            "No state lock", "Take no state lock, so as to hold up no apply.", commands=("plan", "drift"), advanced=True
        ),
    ] = False
    allow_new_state: Annotated[
        bool,
        Option(
            "Allow a new state",
            "Go on although a workspace that had resources now points at an empty state.",
            commands=(*ROLLOUTS, "resume"),
            forms=ROLLOUTS,
            advanced=True,
        ),
    ] = False
    adopt_waiting: Annotated[
        bool,
        Option(
            "Adopt waiting runs",
            "Create no run: judge those that already wait in HCP Terraform.",
            commands=("plan", *APPLYING),
            advanced=True,
        ),
    ] = False
    message: Annotated[
        str | None,
        Option(
            "Message",
            "A message for each HCP Terraform run.",
            "TEXT",
            form_help="Shown on each HCP Terraform run. Stored in clear.",
        ),
    ] = None


class Revision(Settings):
    """Code from a commit, in place of the working tree's."""

    at: Annotated[
        str | None,
        Option(
            "At commit",
            "Use this commit's code, and leave the working tree alone.",
            "REF",
            commands=("plan", "apply"),
            form_help="Use the code of this commit, which must be an ancestor of the served one.",
            advanced=True,
        ),
    ] = None
    # Set exactly in a rollback: the id of the rollout that it undoes, or at first `LAST_ROLLOUT`.
    rollback_of: str | None = Field(None, min_length=1)


class Reporting(Settings):
    no_diffs: Annotated[
        bool,
        Option(
            "No diffs",
            "Leave values out of Markdown, HTML and artifacts.",
            commands=(*ROLLOUTS, "resume"),
            forms=ROLLOUTS,
            advanced=True,
        ),
    ] = False


class Overrides(Settings):
    """Flags that may hold a secret or choose a program. They never pass through Prefect's parameters or a form."""

    var: Annotated[
        dict[str, str],
        Option("Variables", "Set a variable for this rollout's runs.", "NAME=VALUE", commands=_RUNNING_AN_ENGINE),
    ] = Field(default={}, repr=False)
    binary: Annotated[
        str | None, Option("Program", "The tofu or terraform program to run.", "PATH", commands=_RUNNING_AN_ENGINE)
    ] = None
    tofu_version: Annotated[
        str | None,
        Option(
            "OpenTofu version",
            "An OpenTofu version to install and run, or terraform-VERSION.",
            "VERSION",
            commands=_RUNNING_AN_ENGINE,
        ),
    ] = None
    set_var: Annotated[
        dict[str, str],
        Option("Set variables", "Change an HCP workspace's variable for good.", "NAME=VALUE", commands=_SETTING),
    ] = Field(default={}, repr=False)
    set_terraform_version: Annotated[
        str | None,
        Option(
            "Set the version", "Change an HCP workspace's Terraform version for good.", "VERSION", commands=_SETTING
        ),
    ] = None


class CleanupOptions(Settings):
    """Which runs `cleanup` ends. Its `auto_approve` and `force` mean something else than a rollout's."""

    older_than: Annotated[
        Seconds, Option("Older than", "Only runs created at least this long ago.", "DURATION", commands=("cleanup",))
    ] = 3600.0
    auto_approve: Annotated[
        bool,
        Option("End the runs", "End the runs without asking.", commands=("cleanup",), form_help="Off: only list them."),
    ] = False
    any_source: Annotated[
        bool, Option("Any source", "Include runs that planwave did not create.", commands=("cleanup",))
    ] = False
    include_applying: Annotated[
        bool, Option("Include applying", "Interrupt applies too. This can leave them half done.", commands=("cleanup",))
    ] = False
    force: Annotated[
        bool,
        Option(
            "Force",
            "Force-cancel or kill what will not stop. This can lose state.",
            commands=("cleanup",),
            advanced=True,
        ),
    ] = False


class Options(Limits, Pacing, Selection, Approval, RunArguments, Revision, Reporting, Location):
    """The flags of one rollout. Those not given fall back on the fleet file: see `layered`."""

    operation: Operation

    @property
    def confirmer(self) -> Confirmer:
        if not self.operation.applies:
            return Confirmer.NOBODY
        if self.manual_confirm:
            return Confirmer.MANUAL
        if self.no_wait:
            return Confirmer.SERVICE
        return Confirmer.PLANWAVE if self.auto_approve or self.approve_from else Confirmer.PERSON
