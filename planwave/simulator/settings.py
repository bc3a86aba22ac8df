"""How the simulated service behaves as a whole."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self


@dataclass(slots=True)
class Settings:
    """Every field but the first three may be changed while the simulator runs."""

    organization: str = "acme"
    token: str = "simulated.atlasv1.token"
    api_base: str = "/api/v2/"
    app_name: str | None = "HCP Terraform"
    discovery: Literal["relative", "absolute", "absent"] = "relative"
    operations: bool = True
    slots: int = 10
    max_page_size: int = 100
    # Paths beneath the API base, as regular expressions, that answer 404.
    absent_endpoints: tuple[str, ...] = ()

    # Seconds. A step is a passing status or a check.
    plan_seconds: float = 0.1
    apply_seconds: float = 0.1
    step_seconds: float = 0.01
    action_delay: float = 0.03
    cancel_seconds: float = 0.05
    force_cancel_cool_off: float = 1.0
    outputs_delay: float = 0.0
    log_url_seconds: float = 25 * 3600

    # None lifts a limit.
    requests_per_second: int | None = 30
    run_lists_per_minute: int | None = 30

    # What the service's documentation leaves open.
    rate_window: Literal["sliding", "fixed"] = "sliding"
    run_list_bucket: Literal["user", "endpoint", "workspace"] = "user"
    queue_counts_as_run_list: bool = False
    logs_count_toward_limit: bool = False
    retry_after_header: bool = False
    pending_allows: Literal["cancel", "discard", "both"] = "cancel"
    gates_are_discardable: bool = True
    queued_is_cancelable: bool = True
    confirmable_while_auto_applying: bool = False
    force_cancel_status: Literal["force_canceled", "canceled"] = "force_canceled"
    force_unlock_ends_run: bool = False
    included_runs_have_actions: bool = True
    org_list_shows_plan_only: bool = False
    org_list_newest_first: bool = True
    search_matches: Literal["substring", "word"] = "substring"
    search_lag: float = 0.0
    message_limit: int | None = None
    destroy_refusal: int = 404
    local_mode_refusal: int = 422
    redacted_plan: Literal["redirect", "inline", "absent"] = "redirect"
    redacted_plan_needs_admin: bool = False
    outputs_are_paged: bool = True
    null_counts: bool = False
    log_markers: bool = True
    log_chunk_bytes: int | None = None

    # How other servers differ.
    ignores_filters: bool = False
    ignored_run_attributes: tuple[str, ...] = ()  # such as "plan-only"
    drops_includes: bool = False
    rejected_includes: tuple[str, ...] = ()
    has_projects_and_bindings: bool = True
    forbidden_status: int = 404
    wrong_state_status: int = 409

    # New fields go last, as callers may pass the others by position.
    upload_url_seconds: float = 3600
    max_upload_bytes: int | None = None
    upload_redirects: bool = False
    upload_processing_fails: bool = False
    use_makes_configuration_current: bool = False  # even a speculative or provisional one
    has_provisional_configurations: bool = True
    # Without one, a run gets the newest of any kind, and `plan-only: false` overrides its being speculative.
    has_current_configuration: bool = True
    plain_logs: bool = False  # whatever the workspace's setting
    has_changes_covers: Literal["everything", "resources_and_outputs"] = "everything"  # not drift, nor imports
    stores_messages: bool = True  # if not, only the reply to a create has the message
    names_triggering_run: bool = True
    redacted_plan_version_key: Literal["plan_format_version", "format_version"] = "plan_format_version"
    unprocessed_outputs: Literal["unavailable", "empty"] = "unavailable"  # during `outputs_delay`
    ignores_sort: bool = False  # of the workspace list
    enterprise_version: str | None = None  # which only Terraform Enterprise announces
    terraform_versions: tuple[str, ...] = ()  # those on offer; none means any
    version_is_taken_at: Literal["creation", "plan"] = "creation"
    # Unless they are listed, the token lacks the permission to read all of the organization's variable sets.
    organization_varsets: Literal["listed", "hidden", "refused"] = "listed"

    @classmethod
    def unlimited(cls, **changes: Any) -> Self:
        return replace(cls(requests_per_second=None, run_lists_per_minute=None), **changes)

    @classmethod
    def like_otf(cls, **changes: Any) -> Self:
        otf = cls.unlimited(
            app_name=None,
            ignores_filters=True,
            drops_includes=True,
            has_projects_and_bindings=False,
            has_provisional_configurations=False,
            has_current_configuration=False,
            max_upload_bytes=10 * 2**20,
            forbidden_status=403,
            wrong_state_status=500,
            pending_allows="both",
            redacted_plan="absent",
            plain_logs=True,
            has_changes_covers="resources_and_outputs",
            stores_messages=False,
            names_triggering_run=False,
            absent_endpoints=(
                r"organizations/[^/]+/(runs|capacity|projects)",
                r"projects/.*",
                r"runs/[^/]+/(plan.*|policy-checks|task-stages|actions/force-execute)",
                r"applies/[^/]+/errored-state",
                r"workspaces/[^/]+/(effective-)?tag-bindings",
            ),
        )
        return replace(otf, **changes)
