"""Names the policies and run tasks that stand in a run's way."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from planwave.errors import TransientError
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import JsonApiDocument, Resource, dig
from planwave.hcp.api.transport import RequestRefused

_FAILED = ("failed", "errored")
_MOST_NAMES = 5


@dataclass
class FailedChecks:
    policies: list[str] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.policies or self.tasks)

    def __str__(self) -> str:
        groups = (("policy", self.policies), ("run task", self.tasks))
        named = [f"{kind} {', '.join(sorted(set(names))[:_MOST_NAMES])}".strip() for kind, names in groups if names]
        return " and ".join(named) or "a policy or run task"


async def failed_checks(client: Client, run_id: str) -> FailedChecks:
    """As much as the server will tell: not all have these endpoints."""
    failed = FailedChecks()
    for check in (await _optional(client, "runs", run_id, "policy-checks")).items:
        if check.text("status") in ("soft_failed", "hard_failed"):
            failed.policies += list(_sentinel_policies(check)) or ["check"]
    for stage in (await _optional(client, "runs", run_id, "task-stages")).items:
        if stage.text("status") in (*_FAILED, "awaiting_override") and stage.text("stage") != "post_apply":
            await _add_stage(client, stage, failed)
    return failed


async def _add_stage(client: Client, stage: Resource, failed: FailedChecks) -> None:
    details = await _optional(client, "task-stages", stage.id, extras="task_results,policy_evaluations")
    tasks = [
        result.text("task-name") + (f" ({result.text('message')[:200]})" if result.text("message") else "")
        for result in details.all_related(details.item, "task-results")
        if result.text("status") in (*_FAILED, "unreachable")
        if result.text("workspace-task-enforcement-level") != "advisory"
    ]
    policies = []
    for evaluation in details.all_related(details.item, "policy-evaluations"):
        if evaluation.text("status") in _FAILED:
            sets = await _optional(client, "policy-evaluations", evaluation.id, "policy-set-outcomes")
            policies += [name for outcomes in sets.items for name in _evaluated_policies(outcomes)] or ["evaluation"]
    failed.policies += policies
    failed.tasks += tasks or ([] if policies else [f"stage {stage.text('stage')}"])


def _sentinel_policies(check: Resource) -> Iterator[str]:
    sets = check.get("result", "sentinel", "data")
    for policy_set in sets.values() if isinstance(sets, dict) else ():
        for policy in dig(policy_set, "policies") or ():
            name = dig(policy, "policy", "name") or dig(policy, "policy")
            if dig(policy, "result") is False and not dig(policy, "allowed-failure") and isinstance(name, str):
                yield name


def _evaluated_policies(policy_set: Resource) -> Iterator[str]:
    for outcome in policy_set.get("outcomes") or ():
        if dig(outcome, "status") in _FAILED and dig(outcome, "enforcement_level") != "advisory":
            yield str(dig(outcome, "policy_name") or policy_set.text("policy-set-name"))


async def _optional(client: Client, *parts: str, extras: str = "") -> JsonApiDocument:
    try:
        return await client.get(path(*parts), extras=extras)
    except (RequestRefused, TransientError):
        return JsonApiDocument(data=[])
