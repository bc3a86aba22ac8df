"""Runs and workspaces as JSON:API resources, as one caller sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from planwave.simulator import actions
from planwave.simulator.clock import short_timestamp, timestamp
from planwave.simulator.state import Actor, PlanOrApply, SimulatedRun, SimulatedWorkspace
from planwave.simulator.web.links import Links
from planwave.simulator.web.logs import VERSION
from planwave.simulator.web.resources import Json, link, links_to, resource, stage_id
from planwave.simulator.world import World

_COUNTS = ("resource-additions", "resource-changes", "resource-destructions", "resource-imports")


@dataclass(frozen=True, slots=True)
class Renderer:
    world: World
    links: Links
    actor: Actor

    def run(self, run: SimulatedRun) -> Json:
        world, sent, allows = self.world, run.attributes, run.workspace.allows
        may_apply = allows(self.actor, "write")
        attributes: dict[str, Any] = {
            "status": run.status,
            "status-timestamps": {f"{s.replace('_', '-')}-at": short_timestamp(at) for s, at in run.history[1:]},
            "actions": {
                "is-cancelable": actions.is_cancelable(world, run),
                "is-confirmable": actions.is_confirmable(world, run),
                "is-discardable": actions.is_discardable(world, run),
                "is-force-cancelable": actions.is_force_cancelable(world, run),
            },
            "permissions": {
                "can-apply": may_apply,
                "can-cancel": may_apply,
                "can-discard": may_apply,
                "can-force-execute": may_apply,
                "can-comment": True,
                "can-force-cancel": allows(self.actor, "admin"),
                "can-override-policy-check": self.may_override(run),
            },
            "has-changes": run.plan.status == "finished" and run.diff.has_changes,
            "message": run.message if world.settings.stores_messages else "",
            "created-at": timestamp(run.created),
            "canceled-at": None if run.canceled_at is None else timestamp(run.canceled_at),
            "source": run.source,
            "trigger-reason": "run_trigger" if run.triggered_by else "manual",
            "auto-apply": run.auto_apply,
            "plan-only": run.plan_only,
            "is-destroy": run.is_destroy,
            "refresh-only": run.refresh_only,
            "refresh": sent.get("refresh") is not False,
            "allow-empty-apply": bool(sent.get("allow-empty-apply")),
            "save-plan": False,
            "target-addrs": sent.get("target-addrs"),
            "replace-addrs": sent.get("replace-addrs"),
            "variables": [{"key": key, "value": value} for key, value in run.variables.items()],
        }
        if run.terraform_version:
            attributes["terraform-version"] = VERSION if run.terraform_version == "latest" else run.terraform_version
        if run.canceled_at is not None:
            attributes["force-cancel-available-at"] = timestamp(run.canceled_at + world.settings.force_cancel_cool_off)
        if run.triggered_by and world.settings.names_triggering_run:
            attributes["triggering-source-name"] = run.triggered_by.workspace.name
        return resource("runs", run.id, attributes, self._run_relationships(run))

    def may_override(self, run: SimulatedRun) -> bool:
        return self.actor.can_override and run.workspace.allows(self.actor, "write")

    def _run_relationships(self, run: SimulatedRun) -> Json:
        related = {
            "workspace": link("workspaces", run.workspace.id),
            "plan": link("plans", run.suffixed("plan")),
            "apply": link("applies", run.suffixed("apply")),
            "configuration-version": link("configuration-versions", run.configuration.id),
            "created-by": link("users", run.creator.id),
            "policy-checks": links_to("policy-checks", [run.suffixed("polchk")] if run.script.policy else []),
            "task-stages": links_to("task-stages", [stage_id("ts", run, stage) for stage in run.stages.values()]),
        }
        if run.script.cost:
            related["cost-estimate"] = link("cost-estimates", run.suffixed("ce"))
        if run.confirmed_by and run.waits_for != "confirmation":
            related["confirmed-by"] = link("users", run.confirmed_by.id)
        if run.triggered_by and self.world.settings.names_triggering_run:
            related["triggering-run"] = link("runs", run.triggered_by.id)
            related["triggering-source"] = link("workspaces", run.triggered_by.workspace.id)
        return related

    def phase(self, run: SimulatedRun, phase: PlanOrApply) -> Json:
        settings, phase_id, finished = self.world.settings, run.suffixed(phase.kind), phase.status == "finished"
        counts = run.diff.counts if finished and not settings.null_counts else (None,) * 4
        moments = {"started-at": phase.started, f"{phase.status}-at": phase.ended}
        attributes = {
            "status": phase.status,
            "status-timestamps": {name: short_timestamp(at) for name, at in moments.items() if at is not None},
            "log-read-url": self.links.sign("log", phase_id, self.world.now + settings.log_url_seconds),
            **dict(zip(_COUNTS, counts, strict=True)),
        }
        if phase.kind == "apply":
            return resource("applies", phase_id, attributes)
        attributes["has-changes"] = finished and run.diff.has_changes
        attributes["structured-run-output-enabled"] = run.workspace.structured_logs
        return resource("plans", phase_id, attributes)

    def workspace(self, workspace: SimulatedWorkspace) -> Json:
        may_plan, may_apply = workspace.allows(self.actor, "plan"), workspace.allows(self.actor, "write")
        attributes = {
            "name": workspace.name,
            "created-at": timestamp(workspace.created),
            "latest-change-at": timestamp(workspace.state_written or workspace.created),
            "locked": workspace.locked_by is not None,
            "locked-reason": workspace.lock_reason,
            "auto-apply": workspace.auto_apply,
            "auto-apply-run-trigger": workspace.auto_apply_run_trigger,
            "execution-mode": workspace.execution_mode,
            "operations": workspace.execution_mode != "local",
            "allow-destroy-plan": workspace.allow_destroy_plan,
            "tag-names": list(workspace.tags),
            "vcs-repo": {"identifier": workspace.repository} if workspace.repository else None,
            "working-directory": workspace.working_directory or None,
            "terraform-version": workspace.terraform_version,
            "structured-run-output-enabled": workspace.structured_logs,
            "global-remote-state": False,
            "resource-count": len(workspace.resources),
            "permissions": {
                "can-queue-run": may_plan,
                "can-queue-apply": may_apply,
                "can-queue-destroy": may_apply,
                "can-lock": may_apply,
                "can-unlock": may_apply,
                "can-force-unlock": workspace.allows(self.actor, "admin"),
                "can-read-state-outputs": True,
                "can-update": workspace.allows(self.actor, "admin"),
                "can-read-variable": True,
                "can-update-variable": may_apply,
            },
        }
        return resource("workspaces", workspace.id, attributes, dict(self._workspace_relationships(workspace)))

    def _workspace_relationships(self, workspace: SimulatedWorkspace) -> Iterator[tuple[str, Json]]:
        run, configuration, holder = workspace.current_run, workspace.configuration, workspace.locked_by
        yield "organization", link("organizations", self.world.settings.organization)
        yield "current-run", link("runs", run.id if run else None)
        if self.world.settings.has_current_configuration:
            yield (
                "current-configuration-version",
                link("configuration-versions", configuration.id if configuration else None),
            )
        if not self.world.settings.has_projects_and_bindings:
            return
        yield "project", link("projects", workspace.project.id)
        if isinstance(holder, SimulatedRun):
            yield "locked-by", link("runs", holder.id)
        elif holder:
            yield (
                "locked-by",
                link("teams", f"team-{holder.name}") if holder.kind == "team" else link("users", holder.id),
            )
