"""A run at one instant."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from planwave.hcp.api.jsonapi import JsonApiDocument, Resource
from planwave.plan import Counts

LONG_AGO = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class PlanOrApplySnapshot:
    """The plan or the apply of a run."""

    status: str
    started: bool = False
    counts: Counts = field(default_factory=Counts)
    log_url: str = field(default="", repr=False)

    @classmethod
    def read(cls, resource: Resource) -> Self:
        return cls(
            status=resource.text("status"),
            started=resource.time("status-timestamps", "started-at") is not None,
            counts=Counts(
                add=resource.count("resource-additions"),
                change=resource.count("resource-changes"),
                destroy=resource.count("resource-destructions"),
                imports=resource.count("resource-imports"),
            ),
            log_url=resource.text("log-read-url"),
        )


@dataclass(frozen=True)
class Snapshot:
    id: str
    status: str
    confirmable: bool = False
    discardable: bool = False
    cancelable: bool = False
    force_cancelable: bool = False
    auto_apply: bool = False
    plan_only: bool = False
    is_destroy: bool = False
    has_changes: bool | None = None
    reached: frozenset[str] = frozenset()  # the keys of its status timestamps, such as "applying-at"
    message: str = ""
    source: str = ""
    terraform_version: str = ""
    created_at: datetime = LONG_AGO
    applied_at: datetime | None = None
    cancel_requested: bool = False
    force_cancel_at: datetime | None = None
    workspace_id: str | None = None
    triggering_run: str | None = None
    configuration_id: str | None = None
    plan_id: str | None = None
    apply_id: str | None = None
    plan: PlanOrApplySnapshot | None = None  # None if the server did not include it
    apply: PlanOrApplySnapshot | None = None
    cost_estimate: Resource | None = None
    commit: str | None = None  # None for uploaded code, or if the server did not include it
    has_speculative_code: bool = False

    @classmethod
    def read(cls, run: Resource, document: JsonApiDocument) -> Self:
        plan, apply = document.related(run, "plan"), document.related(run, "apply")
        version = document.related(run, "configuration-version")
        ingress = version and document.related(version, "ingress-attributes")
        stamps, has_changes = run.get("status-timestamps"), run.get("has-changes")
        force_cancel_at = run.time("force-cancel-available-at")
        return cls(
            id=run.id,
            status=run.text("status"),
            confirmable=run.get("actions", "is-confirmable") is True,
            discardable=run.get("actions", "is-discardable") is True,
            cancelable=run.get("actions", "is-cancelable") is True,
            force_cancelable=run.get("actions", "is-force-cancelable") is True,
            auto_apply=run.get("auto-apply") is True,
            plan_only=run.get("plan-only") is True,
            is_destroy=run.get("is-destroy") is True,
            has_changes=has_changes if isinstance(has_changes, bool) else None,
            reached=frozenset(key for key in stamps if stamps[key]) if isinstance(stamps, dict) else frozenset(),
            message=run.text("message"),
            source=run.text("source"),
            terraform_version=run.text("terraform-version"),
            created_at=run.time("created-at") or LONG_AGO,
            applied_at=run.time("status-timestamps", "applied-at"),
            cancel_requested=bool(run.time("canceled-at") or force_cancel_at),
            force_cancel_at=force_cancel_at,
            workspace_id=run.related_id("workspace"),
            triggering_run=run.related_id("triggering-run"),
            configuration_id=run.related_id("configuration-version"),
            plan_id=run.related_id("plan"),
            apply_id=run.related_id("apply"),
            plan=PlanOrApplySnapshot.read(plan) if plan else None,
            apply=PlanOrApplySnapshot.read(apply) if apply else None,
            cost_estimate=document.related(run, "cost-estimate"),
            commit=(ingress and ingress.text("commit-sha")) or None,
            has_speculative_code=version is not None and version.get("speculative") is True,
        )

    @classmethod
    def current_of(cls, workspace: Resource, document: JsonApiDocument) -> Self | None:
        """The workspace's active run, else its last finished one."""
        run = document.related(workspace, "current-run")
        return cls.read(run, document) if run else None

    @property
    def is_triggered(self) -> bool:
        return self.triggering_run is not None or "run-trigger" in self.source
