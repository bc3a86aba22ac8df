"""Combinations of flags that cannot work."""

from collections.abc import Callable, Mapping, Sequence, Set

from planwave.option_parsing import flag_for
from planwave.options import Approval, Options
from planwave.vocabulary import Confirmer, Operation
from planwave.workspace import HcpSpec, Origin, Workspace


def conflicts(options: Options, *, can_ask: bool) -> list[str]:
    """Those that show before any workspace is known."""
    operation = options.operation
    if not operation.applies:
        given = [name for name in Approval.model_fields if name != "force" and getattr(options, name)]
        problems = [f"{flag_for(name)} has no meaning for `{operation}`, which applies nothing." for name in given]
    else:
        problems = _approval_conflicts(options, can_ask=can_ask)
    if options.replace and operation in (Operation.DESTROY, Operation.DRIFT):
        problems.append(f"--replace cannot be used with `{operation}`.")
    if options.refresh_only and options.replace:
        problems.append("--refresh-only changes no resource, so it cannot --replace one. Drop one of the two.")
    if options.refresh_only and options.approve_from:
        problems.append(
            "--approve-from takes the report of `plan`, which holds no refresh-only plans. "
            "With --refresh-only, approve each plan yourself or pass --auto-approve."
        )
    if options.no_lock and operation.applies:
        problems.append(f"--no-lock cannot be used with `{operation}`, which writes the state.")
    if options.since is not None and operation is Operation.DESTROY:
        problems.append("--since cannot be used with `destroy`. Name what to destroy with --select or --tag.")
    if options.at is not None and (options.since is not None or options.adopt_waiting):
        other = (
            "--adopt-waiting, whose runs have their code"
            if options.adopt_waiting
            else "--since, which compares the working tree"
        )
        problems.append(f"--at cannot be used with {other}. Drop one of the two.")
    if options.changed and operation is Operation.DESTROY:
        problems.append("--changed cannot be used with `destroy`. Name what to destroy with --select or --tag.")
    if options.backoff_min > options.backoff_max and {"backoff_min", "backoff_max"} <= options.model_fields_set:
        problems.append("--backoff-min is longer than --backoff-max. Swap them.")
    return problems


def order_conflicts(options: Options, after: Mapping[str, Set[str]]) -> list[str]:
    waiting = next((name for name, others in after.items() if others), None)
    if not options.no_wait or waiting is None:
        return []
    return [
        f"--no-wait cannot keep an order, and {waiting} waits for {min(after[waiting])}. "
        "Drop --no-wait, or select workspaces that do not depend on each other."
    ]


def trigger_conflicts(
    options: Options, chosen: Sequence[Workspace], has_policy: Callable[[Workspace], bool]
) -> list[str]:
    """A run that applies itself waits for no person, review, policy or wave."""
    names = {workspace.name for workspace in chosen}
    must_wait = options.waves or options.approve_from or not options.auto_approve
    return [
        f"{workspace.name} would apply itself unseen as soon as {edge.upstream} is applied. "
        'Switch off "Auto-apply run triggers" in its settings.'
        for workspace in (chosen if options.operation is Operation.APPLY else ())
        if isinstance(workspace.spec, HcpSpec) and workspace.spec.applies_triggered_runs
        for edge in workspace.edges
        if edge.origin is Origin.RUN_TRIGGER and edge.upstream in names and (must_wait or has_policy(workspace))
    ]


def _approval_conflicts(options: Options, *, can_ask: bool) -> list[str]:
    unguarded = options.no_wait and options.auto_approve and options.operation is Operation.APPLY
    rules = [
        (
            options.manual_confirm and (options.auto_approve or options.approve_from),
            "--manual-confirm leaves the confirmation to a person. Drop it, or drop --auto-approve and --approve-from.",
        ),
        (
            options.no_wait and not (options.auto_approve or options.manual_confirm),
            "--no-wait needs somebody to confirm the runs: add --auto-approve or --manual-confirm.",
        ),
        (
            unguarded and not options.allow_deletes,
            "With --auto-approve --no-wait the service applies each plan unseen, so no guard can hold a delete. "
            "Add --allow-deletes to accept that, or drop --no-wait.",
        ),
        (options.no_wait and options.approve_from, "--no-wait sees no plan, so it cannot honour --approve-from."),
        (options.no_wait and options.waves, "--no-wait cannot wait between waves. Drop one of the two."),
        (
            options.approve_from and options.operation is Operation.DESTROY,
            "--approve-from takes the report of `plan`, which holds no destroy plans. Use it with `apply`.",
        ),
        (
            options.confirmer is Confirmer.PERSON and not can_ask,
            "Nobody can approve the plans: there is no terminal to ask at. Pass --auto-approve"
            + (", or --approve-from with a reviewed report." if options.operation is Operation.APPLY else "."),
        ),
    ]
    return [message for broken, message in rules if broken]
