"""JSON:API building blocks, and the smaller resources."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from planwave.simulator.clock import timestamp
from planwave.simulator.script import Output, Verdict
from planwave.simulator.state import Actor, Configuration, Project, SimulatedRun, SimulatedWorkspace, TaskStage

Json = dict[str, Any]
_UNDECIDED = ("pending", "queued", "running", "canceled", "unreachable")


def resource(kind: str, identifier: str, attributes: Json, relationships: Json | None = None) -> Json:
    body = {"id": identifier, "type": kind, "attributes": attributes}
    return body | {"relationships": relationships} if relationships else body


def link(kind: str, identifier: str | None) -> Json:
    return {"data": {"id": identifier, "type": kind} if identifier else None}


def links_to(kind: str, identifiers: Iterable[str]) -> Json:
    return {"data": [{"id": identifier, "type": kind} for identifier in identifiers]}


def user(actor: Actor) -> Json:
    kind = {"user": "users", "team": "teams", "organization": "organizations"}[actor.kind]
    attributes = {"username": actor.name, "is-service-account": actor.kind != "user"}
    owner = link(kind, f"{actor.kind}-{actor.name}")
    return resource("users", actor.id, attributes, {"authenticated-resource": owner})


def lock_holder(actor: Actor) -> Json:
    return resource("teams", f"team-{actor.name}", {"name": actor.name}) if actor.kind == "team" else user(actor)


def organization(name: str) -> Json:
    return resource("organizations", name, {"name": name})


def project(item: Project) -> Json:
    return resource("projects", item.id, {"name": item.name})


def bindings(kind: str, workspace: SimulatedWorkspace, tags: Mapping[str, str]) -> list[Json]:
    return [resource(kind, f"tb{workspace.id[2:]}-{key}", {"key": key, "value": value}) for key, value in tags.items()]


def configuration(item: Configuration) -> Json:
    attributes = {"status": item.status, "speculative": item.speculative, "auto-queue-runs": item.auto_queue_runs}
    details = {
        "source": "github" if item.commit else "tfe-api",
        "provisional": item.provisional,
        "error-message": "The archive could not be unpacked" if item.status == "errored" else None,
        "status-timestamps": {"queued-at": timestamp(item.created)},
    }
    related = {"ingress-attributes": link("ingress-attributes", f"ia{item.id[2:]}")} if item.commit else None
    return resource("configuration-versions", item.id, attributes | details, related)


def ingress_attributes(item: Configuration) -> list[Json]:
    attributes = {"commit-sha": item.commit} | ({"sender-username": item.uploader.name} if item.uploader else {})
    return [resource("ingress-attributes", f"ia{item.id[2:]}", attributes)] if item.commit else []


def run_trigger(source: SimulatedWorkspace, target: SimulatedWorkspace) -> Json:
    attributes = {
        "sourceable-name": source.name,
        "workspace-name": target.name,
        "created-at": timestamp(target.created),
    }
    related = {"sourceable": link("workspaces", source.id), "workspace": link("workspaces", target.id)}
    return resource("run-triggers", f"rt{source.id[2:]}{target.id[2:]}", attributes, related)


def output(workspace: SimulatedWorkspace, name: str, item: Output, reveal: bool = False) -> Json:
    detailed = _type_of(item.value)
    attributes = {
        "name": name,
        "sensitive": item.sensitive,
        "value": None if item.sensitive and not reveal else item.value,
        "type": {"tuple": "array"}.get(detailed[0], detailed[0]) if isinstance(detailed, list) else detailed,
        "detailed-type": detailed,
    }
    return resource("state-version-outputs", f"wsout{workspace.id[2:]}-{name}", attributes)


def state_file(workspace: SimulatedWorkspace) -> bytes:
    """The uploaded one. What scripted runs leave has their outputs, and no resources."""
    outputs = {
        name: {"value": item.value, "type": _type_of(item.value), "sensitive": item.sensitive}
        for name, item in workspace.outputs.items()
    }
    scripted = {"version": 4, "serial": workspace.applies, "lineage": workspace.id, "outputs": outputs, "resources": []}
    return workspace.uploaded_state or json.dumps(scripted).encode()


def _type_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return ["object", {name: _type_of(item) for name, item in value.items()}]
    if isinstance(value, list | tuple):
        return ["tuple", [_type_of(item) for item in value]]
    return {bool: "bool", int: "number", float: "number", str: "string"}.get(type(value), "dynamic")


def cost_estimate(run: SimulatedRun) -> Json:
    attributes: Json = {"status": run.cost_status, "error-message": None}
    if run.cost_status == "errored":
        attributes["error-message"] = "The pricing service did not answer"
    if run.cost_status == "finished":
        cost, count = f"{run.script.monthly_cost:.2f}", len(run.diff.changes)
        attributes |= {"prior-monthly-cost": "0.0", "proposed-monthly-cost": cost, "delta-monthly-cost": cost}
        attributes |= {"resources-count": count, "matched-resources-count": count, "unmatched-resources-count": 0}
    return resource("cost-estimates", run.suffixed("ce"), attributes)


def policy_check(run: SimulatedRun, may_override: bool) -> Json:
    verdict, name, result = run.script.policy, run.script.policy_name, None
    if run.policy_status not in _UNDECIDED:
        policies = [
            {"policy": f"baseline/{name}", "result": verdict == "pass", "allowed-failure": verdict == "advisory"}
        ]
        result = {
            "result": verdict in ("pass", "advisory"),
            "passed": int(verdict == "pass"),
            "total-failed": int(verdict != "pass"),
            **{f"{level}-failed": int(verdict == level) for level in ("hard", "soft", "advisory")},
            "sentinel": {"schema-version": "1.0.0", "data": {"baseline": {"policies": policies}}},
        }
    attributes = {
        "status": run.policy_status,
        "scope": "organization",
        "result": result,
        "actions": {"is-overridable": run.policy_status == "soft_failed" and not run.is_final},
        "permissions": {"can-override": may_override},
    }
    return resource("policy-checks", run.suffixed("polchk"), attributes, {"run": link("runs", run.id)})


def policy_output(run: SimulatedRun) -> str:
    level = {"hard": "hard-mandatory", "advisory": "advisory"}.get(run.script.policy or "", "soft-mandatory")
    return (
        f"Sentinel Result: {str(run.script.policy in ('pass', 'advisory')).lower()}\n\n1 policies evaluated.\n\n"
        f"## Policy 1: baseline/{run.script.policy_name} ({level})\n\n"
        f"Result: {str(run.script.policy == 'pass').lower()}\n"
    )


def stage_id(prefix: str, run: SimulatedRun, stage: TaskStage) -> str:
    return f"{run.suffixed(prefix)}-{stage.name}"


def task_stage(run: SimulatedRun, stage: TaskStage, may_override: bool) -> Json:
    attributes = {
        "stage": stage.name,
        "status": stage.status,
        "created-at": timestamp(run.created),
        "updated-at": timestamp(run.history[-1][1]),
        "status-timestamps": {},
        "actions": {"is-overridable": stage.status == "awaiting_override"},
        "permissions": dict.fromkeys(("can-override", "can-override-policy", "can-override-tasks"), may_override),
    }
    related = {
        "run": link("runs", run.id),
        "task-results": links_to("task-results", [item["id"] for item in task_results(run, stage)]),
        "policy-evaluations": links_to("policy-evaluations", [item["id"] for item in policy_evaluations(run, stage)]),
    }
    return resource("task-stages", stage_id("ts", run, stage), attributes, related)


def _outcome(stage: TaskStage, verdict: Verdict) -> str:
    return stage.status if stage.status in _UNDECIDED else "passed" if verdict == "pass" else "failed"


def task_results(run: SimulatedRun, stage: TaskStage) -> list[Json]:
    if not stage.task:
        return []
    status = _outcome(stage, stage.task)
    attributes = {
        "status": status,
        "stage": stage.name,
        "task-name": "scanner",
        "message": f"The scan {status}" if status in ("passed", "failed") else None,
        "workspace-task-enforcement-level": "advisory" if stage.task == "advisory" else "mandatory",
    }
    return [resource("task-results", stage_id("taskrs", run, stage), attributes)]


def _result_count(stage: TaskStage) -> Json:
    verdict = None if stage.status in _UNDECIDED else stage.opa
    return {
        "passed": int(verdict == "pass"),
        "advisory-failed": int(verdict == "advisory"),
        "mandatory-failed": int(verdict in ("soft", "hard")),
        "errored": 0,
    }


def policy_evaluations(run: SimulatedRun, stage: TaskStage) -> list[Json]:
    if not stage.opa:
        return []
    status = _outcome(stage, "pass" if stage.opa == "advisory" else stage.opa)
    if stage.opa == "soft" and stage.status == "passed":
        status = "overridden"
    attributes = {"status": status, "policy-kind": "opa", "result-count": _result_count(stage)}
    return [resource("policy-evaluations", stage_id("poleval", run, stage), attributes)]


def policy_set_outcomes(run: SimulatedRun, stage: TaskStage) -> list[Json]:
    if not stage.opa or stage.status in _UNDECIDED:
        return []
    outcome = {
        "policy_name": run.script.policy_name,
        "status": _outcome(stage, stage.opa),
        "enforcement_level": "advisory" if stage.opa == "advisory" else "mandatory",
    }
    attributes = {
        "policy-set-name": "baseline",
        "overridable": stage.opa == "soft",
        "outcomes": [outcome],
        "result-count": _result_count(stage),
    }
    return [resource("policy-set-outcomes", stage_id("psout", run, stage), attributes)]
