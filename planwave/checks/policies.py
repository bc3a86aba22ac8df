"""Holds a plan that one of the fleet's policies denies. They come before any approver."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.policy_command import PolicyAnswer, run_policy
from planwave.environment.variables import credentials_in
from planwave.errors import RunEnded
from planwave.fleet_file.policies import Policy, policies_in_use
from planwave.model.backend import Backend, GivesPlanJson, Run
from planwave.model.report import PolicyResult
from planwave.options import Options
from planwave.system.commands import is_runnable
from planwave.vocabulary import Operation
from planwave.wording.text import clip, safe_lines
from planwave.workspace import Workspace

_MOST_MESSAGE_CHARACTERS = 4000
_MOST_LOGGED_LINES = 1000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NO_CONFTEST_RULES = "0 tests, 0 passed,"  # it exits with 0 for a namespace or a folder that is misspelt


async def check(facts: Facts) -> Hold | None:
    run, plan = facts.run, facts.plan
    policies = [policy for policy in facts.policies if policy.applies_to(facts.workspace)]
    if not (policies and run and plan and plan.has_changes) or facts.options.operation is Operation.DRIFT:
        return None
    if facts.is_confirmed and (facts.row.policies or not plan.confirmed_elsewhere):  # they have judged it
        return None
    results = await _ask(policies, facts.root, facts.backend, run)
    facts.keep_policy_results(results)
    denials = [f"denied by the policy {each.name}:\n{each.message}" for each in results if each.result == "denied"]
    if denials and facts.is_confirmed:
        run.say("The run was confirmed on the service, so no policy can hold it.", logging.WARNING)
        return None
    return Hold("\n".join(denials)) if denials else None


def policy_problems(policies: Sequence[Policy], root: Path, chosen: Sequence[Workspace], options: Options) -> list[str]:
    """Why the rollout must not start."""
    in_use = [] if options.operation is Operation.DRIFT else policies_in_use(policies, chosen)
    problems = [
        f"The policy {policy.name!r} runs {policy.command[0]!r}, which is not an executable file or on PATH. "
        f"Install it, or correct `command`, which is run in {root}."
        for policy in in_use
        if not is_runnable(policy.command[0], root)
    ]
    if in_use and options.no_wait:
        problems.append(
            f"--no-wait sees no plan, so the policy {in_use[0].name!r} could not judge any. Drop --no-wait."
        )
    return problems


async def _ask(policies: Sequence[Policy], root: Path, backend: Backend, run: Run) -> tuple[PolicyResult, ...]:
    """Every one of them is asked, so that a single plan shows all that is wrong."""
    try:
        if not isinstance(backend, GivesPlanJson):
            raise RunEnded("the workspace's backend has no plan in JSON")
        plan_json = await backend.plan_json(run)
    except RunEnded as error:
        answer = PolicyAnswer(failure=f"it cannot be given the plan: {error.reason}", is_verdict=False)
        return tuple(_judge(policy, answer, run) for policy in policies)
    run.redactor.add(credentials_in(os.environ))
    environment = {
        "PLANWAVE_ROLLOUT": run.request.rollout_id,
        "PLANWAVE_OPERATION": run.request.operation.value,
        "PLANWAVE_WORKSPACE": run.workspace.name,
        "PLANWAVE_TAGS": ",".join(run.workspace.tags),
        "PLANWAVE_IS_PREVIEW": "true" if (foresight := run.request.plan.foresight) and foresight.awaits else "false",
    }
    results = []
    for policy in policies:
        run.say(f"Asking the policy {policy.name}.")
        answer = await run_policy(policy, plan_json, root, run.directory / "policy", environment)
        results.append(_judge(policy, answer, run))
    return tuple(results)


def _judge(policy: Policy, answer: PolicyAnswer, run: Run) -> PolicyResult:
    # Masked before it is cut or respelled, either of which could hide a secret from the redactor.
    lines = [line for line in safe_lines(run.redactor(_COLOUR.sub("", answer.output))) if line.strip()]
    for line in lines[:_MOST_LOGGED_LINES]:
        run.say(f"{policy.name}: {line}")
    if answer.failure is None and any(line.startswith(_NO_CONFTEST_RULES) for line in lines):
        answer = PolicyAnswer(failure="it found no rule to test; check its --policy and --namespace", is_verdict=False)
    if answer.failure is None:
        run.say(f"The plan passed the policy {policy.name}.")
        message = clip("\n".join(lines), _MOST_MESSAGE_CHARACTERS)
        return PolicyResult(name=policy.name, result="passed", message=message or None)
    failure = run.redactor(answer.failure)
    words = lines if lines and answer.is_verdict else [failure, *lines]
    is_denial = policy.level == "deny"
    run.say(f"The policy {policy.name} {'denies' if is_denial else 'warns of'} the plan: {failure}.", logging.WARNING)
    message = clip("\n".join(words), _MOST_MESSAGE_CHARACTERS)
    return PolicyResult(name=policy.name, result="denied" if is_denial else "warned", message=message)
