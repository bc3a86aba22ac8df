"""`list`, `validate` and `graph`: what a fleet means, without running it."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.output import print_json
from flows.cli.run_flow import prefect_if
from flows.runtime.blocks import PrefectBlocks
from planwave.errors import BadInput
from planwave.fleet.module_checks import check_modules
from planwave.fleet.sources.discovery import WITH_STATE
from planwave.fleet.sources.terragrunt import UnitsNotEvaluated
from planwave.grouping import grouped
from planwave.hcp.upload.checks import upload_errors, upload_warnings
from planwave.model.capabilities import ChecksServer, ServerCheck
from planwave.prepare import PreparedRollout, connect_to, load, select
from planwave.prepare.connect import OpenBackends
from planwave.prepare.settings_preflight import settings_errors, settings_warnings
from planwave.prepare.spec import problems_of
from planwave.report.capabilities import server_check_lines
from planwave.report.console import make_console
from planwave.report.graphs import DrawnEdge, render_dot, render_mermaid
from planwave.report.terminal import Line, print_lines, print_listing, print_table
from planwave.rollout.order.check_command import missing_checks, unused_check
from planwave.specs.backend_settings import EngineSettings
from planwave.vocabulary import UnresolvedKind
from planwave.wording.text import count, some
from planwave.workspace import Unresolved, Workspace


def show_list(values: Mapping[str, Any], *, as_json: bool) -> None:
    try:
        prepared = asyncio.run(_selection(values))
    except UnitsNotEvaluated as error:
        prepared = asyncio.run(_selection(values, unevaluated=error))
    print_lines([[f"Warning: {warning}"] for warning in prepared.spec.warnings], make_console(stderr=True))
    if as_json:
        print_json(_listing(prepared))
    else:
        print_listing([entry.blank_row() for entry in prepared.spec.entries], _notes(prepared), make_console())
        print_lines(_remarks(prepared), make_console())


def validate(values: Mapping[str, Any], *, as_json: bool) -> None:
    prepared, servers = asyncio.run(_selection_and_servers(values))
    fleet, config = prepared.fleet, prepared.spec.config
    findings = check_modules(prepared.resolved, given=config.overrides.var)
    findings.errors.extend(asyncio.run(settings_errors(fleet, prepared.resolved, prepared.spec)))
    findings.warnings.extend(settings_warnings(fleet, prepared.spec))
    warnings = findings.warnings + prepared.inference_warnings
    warnings += prepared.spec.warnings
    warnings += [note for note in _collisions(prepared) if note not in prepared.collisions]
    warnings += [note for note in _notes(prepared) if note not in findings.errors]
    warnings += unused_check(config.gate, config.options) + upload_warnings(_uploading(prepared))
    findings.errors.extend(upload_errors(_uploading(prepared)))
    print_lines([[f"Warning: {warning}"] for warning in warnings], make_console(stderr=True))
    errors = prepared.refusals() + findings.errors + problems_of(prepared.spec)
    if errors := errors + missing_checks(config):
        raise BadInput(*errors)
    if as_json:
        checks = {key: check.model_dump(mode="json") for key, check in servers.items()}
        print_json(_listing(prepared) | {"warnings": warnings} | checks)
    else:
        rows = [[entry.name, entry.state or ""] for entry in prepared.spec.entries]
        print_table(("WORKSPACE", "STATE"), rows, make_console())
        for check in servers.values():
            print_lines(server_check_lines(check), make_console())
        print(f"The fleet is valid: {len(prepared.spec.entries)} workspace(s).")


def draw(values: Mapping[str, Any], workspace: str | None, language: str) -> None:
    if workspace is None:
        prepared = asyncio.run(_selection(values))
        entries, notes = prepared.spec.entries, _collisions(prepared) + _notes(prepared)
        nodes = [entry.name for entry in entries]
        edges = [DrawnEdge(other.name, entry.name, other.origin) for entry in entries for other in entry.depends_on]
    else:
        (nodes, edges), notes = asyncio.run(_resources(values, workspace)), []
    if language == "json":
        print_json({"format": 1, "nodes": nodes, "edges": [edge._asdict() for edge in edges], "notes": notes})
    else:
        # Both languages are read as UTF-8, whatever the locale.
        sys.stdout.buffer.write((render_dot if language == "dot" else render_mermaid)(nodes, edges, notes).encode())
        sys.stdout.flush()


@asynccontextmanager
async def _opened(
    values: Mapping[str, Any], *, runs_engine: bool, may_evaluate: bool = True
) -> AsyncIterator[tuple[PreparedRollout, OpenBackends]]:
    loaded = load(options_from(values), overrides_from(values))
    if not (runs_engine or loaded.config.options.changed):
        loaded = replace(loaded, fleet=replace(loaded.fleet, tofu=EngineSettings()))
    async with prefect_if(loaded.uses_blocks), connect_to(loaded, PrefectBlocks()) as opened:
        evaluates_units = may_evaluate and (runs_engine or not loaded.config.options.no_infer)
        yield await select(loaded, opened, evaluates_units=evaluates_units), opened


@asynccontextmanager
async def _selected(
    values: Mapping[str, Any], unevaluated: UnitsNotEvaluated | None = None
) -> AsyncIterator[PreparedRollout]:
    async with _opened(values, runs_engine=False, may_evaluate=unevaluated is None) as (prepared, _):
        units = sum(each.unit is not None for each in prepared.resolved.workspaces.values())
        found = f"{count(units, 'unit')} found by file name alone"
        if unevaluated:
            why = " ".join(unevaluated.problems)
            prepared.resolved.unresolved.append(Unresolved("Terragrunt", found, why, UnresolvedKind.UNREAD))
        elif units and prepared.spec.options.no_infer:
            note = f"Terragrunt: {found}. --no-infer shows neither order nor exclusions, but a rollout keeps to both."
            prepared = replace(prepared, warnings=[*prepared.warnings, note])
        prepared.refuse_if_strict()
        yield prepared


async def _selection(values: Mapping[str, Any], unevaluated: UnitsNotEvaluated | None = None) -> PreparedRollout:
    async with _selected(values, unevaluated) as prepared:
        return prepared


async def _selection_and_servers(values: Mapping[str, Any]) -> tuple[PreparedRollout, dict[str, ServerCheck]]:
    """The checks are by backend."""
    async with _selected(values) as prepared:
        chosen = [prepared.spec.workspaces[entry.name] for entry in prepared.spec.entries]
        return prepared, {
            key: check
            for key, backend in prepared.backends.items()
            if isinstance(backend, ChecksServer) and (check := await backend.check_server(chosen))
        }


async def _resources(values: Mapping[str, Any], name: str) -> tuple[list[str], list[DrawnEdge]]:
    async with _opened({**values, "select": [name]}, runs_engine=True) as (prepared, opened):
        workspace = prepared.spec.workspaces.get(name)
        if workspace is None or workspace.folder is None:
            raise BadInput(f"--workspace needs the name of one tofu workspace, and {name!r} is not one.")
        graph = await opened.tofu.resource_graph(workspace)
    return list(graph.nodes), [DrawnEdge(needed, resource) for resource, needed in graph.edges]


def _listing(prepared: PreparedRollout) -> dict[str, object]:
    return {
        "format": 1,
        "workspaces": [entry.blank_row().model_dump(mode="json") for entry in prepared.spec.entries],
        "uploads": {each.name: str(each.code_folder) for each in _uploading(prepared)},
        "unresolved": [asdict(item) for item in prepared.unresolved],
        "collisions": [{"workspaces": each.workspaces, "state": each.state} for each in prepared.resolved.collisions],
        "passed_over": [{"path": path, "why": why} for path, why in prepared.resolved.passed_over.items()],
    }


def _uploading(prepared: PreparedRollout) -> list[Workspace]:
    return [each for entry in prepared.spec.entries if (each := prepared.spec.workspaces[entry.name]).upload]


def _notes(prepared: PreparedRollout) -> list[str]:
    return [f"{item.workspace}: {item.what}: {item.why}" for item in prepared.unresolved]


def _collisions(prepared: PreparedRollout) -> list[str]:
    return [str(each) for each in prepared.resolved.collisions]


def _remarks(prepared: PreparedRollout) -> list[Line]:
    by_reason = defaultdict(list)
    for path, why in prepared.resolved.passed_over.items():
        has_state = why.endswith(WITH_STATE)
        by_reason[why.removesuffix(WITH_STATE).partition(":")[0] + WITH_STATE * has_state].append(path)
    by_folder = grouped((workspace.code_folder, workspace.name) for workspace in _uploading(prepared))
    sections = {
        "Uploads:": [f"{folder}: {some(names)}" for folder, names in by_folder.items()],
        "One state for two workspaces, so a rollout of either is refused:": _collisions(prepared),
        "Warnings:": prepared.warnings + prepared.inference_warnings,
        "Passed over (--json has every folder; a `path` entry brings one in):": [
            f"{len(paths):,} as {why}: {some(paths, 3)}" for why, paths in by_reason.items()
        ],
    }
    lines: list[Line] = []
    for title, notes in sections.items():
        if notes:
            lines += [[], [(title, "yellow")], *([f"  {note}"] for note in notes)]
    return lines
