"""Each command's flags and help. The work is in the module that it imports."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from flows.cli.engine_arguments import unpack
from flows.cli.flags import (
    Display,
    DisplayFlags,
    FleetArgument,
    FleetFlag,
    GivenOptions,
    JsonFlag,
    ReportFlag,
    RolloutId,
    takes,
    with_options,
)
from planwave.errors import BadInput
from planwave.options import LAST_ROLLOUT

HERE = Path()
WorkspaceName = Annotated[str, Parameter(help="The workspace's name.")]


def _roll_out(operation: str, fleet: Path, options: GivenOptions, display: Display | None) -> int:
    from flows.cli import rollout as rollout_commands

    return rollout_commands.start(dict(options or {}, operation=operation, fleet=fleet), display or Display())


@with_options
def plan(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Plan everything selected. Changes nothing.

    For example: planwave plan stacks/ --tag prod --report review.json
    """
    return _roll_out("plan", fleet, options, display)


@with_options
def apply(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Plan, approve and apply each workspace, in dependency order.

    For example: planwave apply stacks/ --waves 1,10%,100% --auto-approve
    """
    return _roll_out("apply", fleet, options, display)


@with_options
def destroy(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Destroy everything selected, in reverse order.

    For example: planwave destroy stacks/ --select 'preview-*'
    """
    return _roll_out("destroy", fleet, options, display)


@with_options
def drift(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Find where reality has left the state. Exits 2 if it has.

    For example: planwave drift --organization acme --all --report drift.html
    """
    return _roll_out("drift", fleet, options, display)


@with_options
def promote(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Give each wave the newest commit that the wave before it has soaked and passed. Never waits.

    For example: planwave promote --auto-approve
    """
    from flows.cli import rollout as rollout_commands

    return rollout_commands.promote(dict(options or {}, operation="apply", fleet=fleet), display or Display())


@with_options
def rollback(
    rollout: Annotated[
        str | None, Parameter(name="id", help="A rollout's id (default: the last that applied anything).")
    ] = None,
    /,
    *,
    fleet: FleetFlag = HERE,
    options: GivenOptions = None,
    display: DisplayFlags = None,
) -> int:
    """Return each workspace that a rollout applied to its commit before, last wave first.

    For example: planwave rollback --auto-approve
    """
    if rollout == "":
        raise BadInput("The rollout's id is empty. Give one, or none for the last that applied anything.")
    return _roll_out("apply", fleet, dict(options or {}, rollback_of=rollout or LAST_ROLLOUT), display)


@with_options
def resume(
    rollout: Annotated[str | None, Parameter(name="id", help="A rollout's id (default: the unfinished one).")] = None,
    /,
    *,
    fleet: FleetFlag = HERE,
    organization: Annotated[str | None, takes("ORG", "Where to look for its runs if its records are lost.")] = None,
    options: GivenOptions = None,
    display: DisplayFlags = None,
) -> int:
    """Continue a rollout: reattach to what is in flight, and run what did not succeed.

    For example: planwave resume --auto-approve
    """
    from flows.cli import rollout as rollout_commands

    return rollout_commands.resume(rollout, fleet, organization, options or {}, display or Display())


def cancel(
    rollout: Annotated[str | None, Parameter(name="id", help="A rollout's id (default: the running one).")] = None,
    /,
    *,
    fleet: FleetFlag = HERE,
    drain: Annotated[bool, Parameter(help="Let running applies finish.")] = False,
    force: Annotated[bool, Parameter(help="Force-cancel or kill what will not stop. This can lose state.")] = False,
    json: JsonFlag = False,
) -> int:
    """Stop a rollout, alive or dead, and wait until it has stopped.

    For example: planwave cancel --drain
    """
    from flows.cli import cancel as cancel_commands

    return cancel_commands.cancel(rollout, fleet, drain=drain, force=force, as_json=json)


def release(workspace: WorkspaceName, /, *, fleet: FleetFlag = HERE, json: JsonFlag = False) -> None:
    """Let rollouts use a workspace again, after you have checked an apply whose end is unknown.

    For example: planwave release app-eu
    """
    from flows.cli import journal as journal_commands

    journal_commands.release(workspace, fleet, as_json=json)


@with_options
def cleanup(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, json: JsonFlag = False) -> int:
    """List stuck, queued and orphaned runs, and end them if you say so.

    For example: planwave cleanup --organization acme --older-than 2h --auto-approve
    """
    from flows.cli import cleanup as cleanup_commands

    return cleanup_commands.clean_up(dict(options or {}, fleet=fleet), as_json=json)


def prune(
    *,
    fleet: FleetFlag = HERE,
    older_than: Annotated[str, takes("DURATION", "Only rollouts that ended at least this long ago (30d).")] = "30d",
    json: JsonFlag = False,
) -> None:
    """Remove the records, logs and flow runs of old rollouts.

    For example: planwave prune --older-than 7d
    """
    from flows.cli.prune import prune_old

    prune_old(fleet, older_than, as_json=json)


@with_options
def overview(
    fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, json: JsonFlag = False, report: ReportFlag = None
) -> None:
    """Show what runs where, and what needs attention. Reads the record and git, and plans nothing.

    For example: planwave overview --tag prod --report overview.html
    """
    from flows.cli import overview as overview_commands

    overview_commands.show_overview(dict(options or {}, fleet=fleet), report or (), as_json=json)


@with_options
def freeze(
    fleet: FleetArgument = HERE,
    /,
    *,
    reason: Annotated[str, takes("TEXT", "Shown to whoever tries to apply.")],
    until: Annotated[str | None, takes("TIME", "When it ends by itself, such as 2030-01-02T09:00Z or 36h.")] = None,
    options: GivenOptions = None,
    json: JsonFlag = False,
) -> None:
    """Hold every new apply and destroy of the selection, from any clone.

    For example: planwave freeze --tag prod --reason "end of the quarter" --until 3d
    """
    from flows.cli import overview as overview_commands

    overview_commands.freeze(dict(options or {}, fleet=fleet), reason, until, as_json=json)


@with_options
def unfreeze(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, json: JsonFlag = False) -> None:
    """End the freezes of the selection.

    For example: planwave unfreeze --tag prod
    """
    from flows.cli import overview as overview_commands

    overview_commands.unfreeze(dict(options or {}, fleet=fleet), as_json=json)


def status(
    rollout: RolloutId = None,
    /,
    *,
    fleet: FleetFlag = HERE,
    all: Annotated[bool, Parameter(help="List every recorded rollout.")] = False,
    json: JsonFlag = False,
    report: ReportFlag = None,
    no_diffs: Annotated[bool, Parameter(help="Leave values out of Markdown and HTML.")] = False,
) -> None:
    """Show a rollout's report, live or final.

    For example: planwave status --json
    """
    from flows.cli import journal as journal_commands

    if all and report:
        raise BadInput("--report writes one rollout's report. Drop --all, and give an id if it is not the latest.")
    if all:
        journal_commands.list_rollouts(fleet, as_json=json)
    else:
        journal_commands.show_status(rollout, fleet, report or (), as_json=json, no_diffs=no_diffs)


def logs(
    workspace: WorkspaceName,
    /,
    *,
    fleet: FleetFlag = HERE,
    rollout: Annotated[str | None, takes("ID", "A rollout's id (default: the latest with this workspace).")] = None,
    follow: Annotated[bool, Parameter(alias="-f", help="Keep printing until the workspace is done.")] = False,
) -> None:
    """Print a workspace's whole log.

    For example: planwave logs app-eu --follow
    """
    from flows.cli import journal as journal_commands

    journal_commands.show_log(workspace, fleet, rollout, follow=follow)


def history(workspace: WorkspaceName, /, *, fleet: FleetFlag = HERE, json: JsonFlag = False) -> None:
    """Show a workspace's applies, newest first: the commit, who started each, and how it was approved.

    For example: planwave history app-eu
    """
    from flows.cli import history as history_commands

    history_commands.show_history(workspace, fleet, as_json=json)


@with_options
def list_(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, json: JsonFlag = False) -> None:
    """Show what a selection means: names, order and waves.

    For example: planwave list --select 'app-*' --with-upstream
    """
    from flows.cli import fleet as fleet_commands

    fleet_commands.show_list(dict(options or {}, fleet=fleet), as_json=json)


@with_options
def validate(fleet: FleetArgument = HERE, /, *, options: GivenOptions = None, json: JsonFlag = False) -> None:
    """Check the fleet file and parse each module. Runs no plan.

    For example: planwave validate stacks/planwave.yaml
    """
    from flows.cli import fleet as fleet_commands

    fleet_commands.validate(dict(options or {}, fleet=fleet), as_json=json)


@with_options
def graph(
    fleet: FleetArgument = HERE,
    /,
    *,
    format: Annotated[Literal["mermaid", "dot"], Parameter(help="The language (mermaid).")] = "mermaid",
    workspace: Annotated[str | None, takes("NAME", "Draw this workspace's resources instead.")] = None,
    options: GivenOptions = None,
    json: JsonFlag = False,
) -> None:
    """Draw the workspaces and where each edge came from.

    For example: planwave graph --format dot | dot -Tsvg > fleet.svg
    """
    from flows.cli import fleet as fleet_commands

    fleet_commands.draw(dict(options or {}, fleet=fleet), workspace, "json" if json else format)


@with_options
def exec_(
    workspace: Annotated[str | None, Parameter(help="The workspace's name, unless flags select several.")] = None,
    /,
    *,
    fleet: Annotated[Path, takes("FLEET", "A fleet file, or a folder (default: the current one).")] = HERE,
    engine_arguments: Annotated[str, Parameter(show=False)] = "[]",
    options: GivenOptions = None,
    json: JsonFlag = False,
) -> int:
    """Run the engine by hand in a workspace. Its arguments follow `--`.

    For example: planwave exec app-eu -- state list
    """
    from flows.cli import by_hand

    return by_hand.execute(workspace, unpack(engine_arguments), dict(options or {}, fleet=fleet), as_json=json)


@with_options
def outputs(
    fleet: FleetArgument = HERE,
    /,
    *,
    reveal: Annotated[bool, Parameter(help="Show sensitive values too.")] = False,
    options: GivenOptions = None,
    json: JsonFlag = False,
) -> int:
    """Print the outputs that each workspace has now. Plans nothing.

    For example: planwave outputs --select 'network-*' --json
    """
    from flows.cli import by_hand

    return by_hand.show_outputs(dict(options or {}, fleet=fleet), reveal=reveal, as_json=json)


def serve(
    fleet: FleetArgument = HERE,
    /,
    *,
    organization: Annotated[str | None, takes("ORG", "Serve this HCP Terraform organization.")] = None,
    name: Annotated[str, takes("NAME", "The deployments are NAME/apply and so on (planwave).")] = "planwave",
    host: Annotated[str | None, takes("ADDRESS", "Where to listen (127.0.0.1). Others need a password.")] = None,
    port: Annotated[int | None, takes("PORT", "The port of the UI and the API (4200); 0 is any free one.")] = None,
) -> None:
    """Offer this fleet in Prefect's UI and run its schedules, until Ctrl-C.

    For example: planwave serve stacks/ --port 8080
    """
    from flows.cli import serve as serve_commands

    serve_commands.serve(fleet, organization, name, host, port)


def simulate(
    *,
    port: Annotated[int, takes("PORT", "The port on 127.0.0.1 (any free one).")] = 0,
    workspaces: Annotated[int, takes("N", "How many workspaces it has (30).")] = 30,
    slots: Annotated[int, takes("N", "How many runs can work at once (10).")] = 10,
    plan_seconds: Annotated[float, takes("SECONDS", "How long a plan takes (2).")] = 2.0,
    apply_seconds: Annotated[float, takes("SECONDS", "How long an apply takes (3).")] = 3.0,
    organization: Annotated[str, takes("ORG", "Its organization's name (acme).")] = "acme",
    token: Annotated[str, takes("TOKEN", "The token that it accepts (simulated.token).")] = "simulated.token",
) -> None:
    """Serve a simulated HCP Terraform on loopback, until Ctrl-C.

    For example: planwave simulate --port 8800 --workspaces 200
    """
    settings = dict(locals())
    from flows.cli import demo as demo_commands

    demo_commands.serve_simulator(settings)


@with_options
def demo(*, options: GivenOptions = None, display: DisplayFlags = None) -> int:
    """Roll out the bundled example fleet in a scratch folder. Needs no account.

    For example: planwave demo --verbose
    """
    from flows.cli import demo as demo_commands

    return demo_commands.demo(options or {}, display or Display())
