"""`prune`: old rollouts go from the journal, and their flow runs from a database that planwave's server owns."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path

from flows.cli.output import print_json
from flows.cli.run_flow import prefect_for_command, tell
from flows.server import Api, configured_api_url
from flows.server.discovery import find_published
from flows.server.process import without_credentials
from flows.server.user_settings import user_settings
from planwave.errors import BadInput, PlanwaveError
from planwave.fleet_file.home import Home, home_of
from planwave.prepare.checkout_folders import remove_unused_checkouts
from planwave.record import maintenance
from planwave.wording.durations import parse_duration


def prune_old(fleet: Path, older_than: str, *, as_json: bool) -> None:
    try:
        seconds = parse_duration(older_than)
    except ValueError as error:
        raise BadInput(f"--older-than: {error}") from None
    home = home_of(fleet)
    removed, flow_runs = maintenance.prune(home, seconds), 0
    remove_unused_checkouts(home)
    if not as_json:
        print(f"Removed the records of {len(removed)} rollout(s).", flush=True)
    try:
        if configured_api_url():
            tell("Prefect's history is left alone, as PREFECT_API_URL names a server that is not planwave's own.")
        elif find_published() or _has_a_database():
            flow_runs = _prune_history(home, seconds, removed)
            tell(f"Removed {flow_runs} flow run(s) from Prefect's history.")
    finally:
        if as_json:
            print_json({"format": 1, "pruned": removed, "flow_runs": flow_runs})


def _has_a_database() -> bool:
    """Without one, a server would be started only to create it."""
    prefect_home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    return any(prefect_home.glob("*.db")) or any("_DATABASE_" in name for name in user_settings())


def _prune_history(home: Home, seconds: float, removed: Collection[str]) -> int:
    async def prune(api: Api) -> int:
        import httpx

        from flows.service.history import prune_flow_runs

        await api.ready()
        try:
            return await prune_flow_runs(home, seconds, removed)
        except (httpx.HTTPError, TimeoutError) as error:
            cause = without_credentials(str(error)) or type(error).__name__
            raise PlanwaveError(f"Prefect's history was not pruned to the end ({cause}). Run this again.") from None

    with prefect_for_command() as api:
        return asyncio.run(prune(api))
