"""Reads the report behind `--approve-from`, and binds each new plan to its workspace."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from planwave.decisions.review import offers_a_plan
from planwave.errors import BadInput
from planwave.fleet.state_names import local_file_of
from planwave.git import top_of
from planwave.model import Operation
from planwave.plan import Plan
from planwave.plan.binding import STATE, UPLOADED_CODE, published_hash
from planwave.report.model import Row
from planwave.report.saved import HOW_TO_MAKE_ONE, read_saved_report
from planwave.tofu.environment import credentials_in
from planwave.tofu.sources import credential_sources
from planwave.tofu.unshown_code import terragrunt_hooks
from planwave.workspace import TofuSpec, Workspace


def read_reviewed(path: Path) -> dict[str, Row]:
    report = read_saved_report(path, "--approve-from")
    if report.operation is Operation.APPLY and not any(map(offers_a_plan, report.workspaces)):
        raise BadInput(
            f"--approve-from: {path} is the report of `apply`, not of `plan`, and no plan in it awaits a review. "
            f"{HOW_TO_MAKE_ONE}"
        )
    if report.operation not in (Operation.PLAN, Operation.APPLY):
        raise BadInput(
            f"--approve-from: {path} is the report of `{report.operation}`, not of `plan`. {HOW_TO_MAKE_ONE}"
        )
    return {row.name: row for row in report.workspaces}


def review_warnings(reviewed: Mapping[str, Row] | None) -> list[str]:
    if not any(offers_a_plan(row) and row.binding is None for row in (reviewed or {}).values()):
        return []
    return [
        "The report for --approve-from was written by an earlier release, so only the plans are compared with it: "
        "not their states, provisioners, provider settings or actions. Plan again to have those checked."
    ]


def bind(plan: Plan, workspace: Workspace, state: str | None, root: Path) -> dict[str, str] | None:
    """`state` is the name in the workspace's row, which knows what `init` has made of a computed backend."""
    if not plan.has_changes:
        return {UPLOADED_CODE: plan.binding[UPLOADED_CODE]} if UPLOADED_CODE in plan.binding else None
    binding = plan.binding | {STATE: published_hash(_portable_name(state or "", workspace, root).encode())}
    # It chooses accounts and regions.
    env = workspace.spec.env if isinstance(workspace.spec, TofuSpec) else {}
    if settings := {name: value for name, value in env.items() if not credentials_in({name: value})}:
        binding["env settings"] = published_hash(json.dumps(settings, sort_keys=True).encode())
    if isinstance(workspace.spec, TofuSpec) and (origins := credential_sources(workspace.spec)):
        binding["source of credentials"] = published_hash(json.dumps(origins, sort_keys=True).encode())
    if (unit := workspace.unit) and unit.config_files and (hooks := terragrunt_hooks(unit.config_files)):
        binding["Terragrunt hooks"] = published_hash(hooks.encode())
    return binding


def _portable_name(state: str, workspace: Workspace, root: Path) -> str:
    """A local state that moves with the clone is named from the fleet's folder."""
    if (file := local_file_of(state)) is None or workspace.folder is None:
        return state
    root, folder = Path(os.path.realpath(root)), Path(os.path.realpath(workspace.folder))
    moves_along = any(Path(file).is_relative_to(top) for top in (top_of(root) or root, folder))
    return os.path.relpath(file, root) if moves_along else state
