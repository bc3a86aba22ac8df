"""The plan operation."""

import asyncio
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from planwave.engine_output.values import load_exactly, output_from
from planwave.errors import RunEnded
from planwave.model.backend import LogStream, PlanRequest
from planwave.plan import NO_CHANGES, OutputChange, Plan
from planwave.plan.foresight import Preview
from planwave.plan.reader import read_plan
from planwave.plan.spelling import parse_number
from planwave.states.contents import contents_before_plan
from planwave.states.errored_state import find_errored_state
from planwave.system.files import make_private_folder, write_private
from planwave.system.links import shadow_folder
from planwave.tofu.derived_secrets import learn_from_plan, withhold_from_plan
from planwave.tofu.init import init
from planwave.tofu.plan_binding import bound
from planwave.tofu.preview.files import foreseeing_files
from planwave.tofu.preview.wording import worded_as_preview
from planwave.tofu.remote_execution import local_only_arguments, remote_execution_reason
from planwave.tofu.running import failures
from planwave.tofu.settings.given_settings import Asked
from planwave.tofu.settings.sets import files_keeping_sets, remove_leftover_overrides
from planwave.tofu.state.named_workspace import remove_folder_of_preview, target_for_plan
from planwave.tofu.state.reading import document_in
from planwave.tofu.state.real_state import link_real_state
from planwave.tofu.target import Target
from planwave.vocabulary import Operation

_CLEAN, _CHANGES = 0, 2
_SHADOW = "shadow"
_MODES = {Operation.DESTROY: ["-destroy"], Operation.DRIFT: ["-refresh-only"]}


@dataclass(frozen=True)
class PlanResult:
    plan: Plan
    seconds: float


async def plan(target: Target, log: LogStream | None = None, request: PlanRequest | None = None) -> PlanResult:
    """Make and save a plan, after `init`. Raises `RunEnded`."""
    await start_plan(target, request or PlanRequest(), log)
    return await finish_plan(target, request or PlanRequest(), log)


def refuse_over_errored_state(target: Target) -> None:
    """The engine ignores that file, and would create everything in it again."""
    if find_errored_state(target.spec.path):
        raise RunEnded(failures.errored_state_reason(target.spec.path, target.by_hand))


async def start_plan(target: Target, request: PlanRequest, log: LogStream | None = None, name: str = "plan") -> None:
    target.run_dir.refuse_if_discarded()
    refuse_over_errored_state(target)
    # Not sooner: init gives the engine's own diagnostic for a file that is really broken.
    if target.variables.refusals:
        raise RunEnded(" ".join(target.variables.refusals))
    assert request.operation is Operation.PLAN or not request.foresight, "no apply may follow such a plan"
    asked = Asked.for_plan(request)
    target.given.refuse(asked, target.pacing_arguments)
    make_private_folder(target.run_dir.inputs)
    if request.operation is Operation.DESTROY:
        target.destroy_marker.touch(0o600)
    link_real_state(target, will_write=False)
    await withhold_from_plan(target, name)
    target = await target_for_plan(target, request.operation, name)
    target = replace(target, env=target.given.environment_for(target.env, "plan", asked.commands[1:]))
    fixed = ["plan", "-json", "-input=false", "-no-color", "-detailed-exitcode", f"-out={target.run_dir.plan_file}"]
    pacing = [*target.pacing_arguments, *local_only_arguments(target.module, target.spec)]
    arguments = [*fixed, *_arguments_for(request), *pacing, *target.variable_arguments("plan")]
    remove_leftover_overrides(target.module)
    if (target.variables.set_types or request.foresight) and target.run_dir.command(name, log).is_unstarted:
        arguments.insert(0, f"-chdir={await asyncio.to_thread(_shadow_for, target, request)}")
    await target.start(name, arguments, log)


def _shadow_for(target: Target, request: PlanRequest) -> Path:
    types = target.variables.set_types
    files = files_keeping_sets(target.module, types, target.engine_data) if types else {}
    files |= foreseeing_files(target, request.foresight) if request.foresight else {}
    return shadow_folder(target.spec.path.resolve(), files, _shadows(target))


def _shadows(target: Target) -> Path:
    return target.run_dir.inputs.resolve() / _SHADOW


def _arguments_for(request: PlanRequest) -> list[str]:
    """The engine refuses -replace in the other modes."""
    mode = _MODES.get(Operation.DRIFT if request.refresh_only else request.operation)
    mode = mode or [f"-replace={address}" for address in request.replacements]
    locking = ["-lock=false"] if request.no_lock or _is_preview(request) else []
    return [*mode, *(f"-target={each}" for each in request.targets), *locking]


def _is_preview(request: PlanRequest) -> bool:
    return bool(request.foresight and request.foresight.awaits)


async def finish_plan(target: Target, request: PlanRequest, log: LogStream | None = None) -> PlanResult:
    run_dir = target.run_dir
    command = run_dir.command("plan", log)
    status = await command.follow()
    if status.code == 1 and failures.needs_init(command.errors) and not run_dir.is_discarded:
        if not run_dir.has("plan-again"):
            await init(target, log, force=True)
            await start_plan(target, request, log, "plan-again")
        command = run_dir.command("plan-again", log)
        status = await command.follow()
    remove_folder_of_preview(target)
    shutil.rmtree(_shadows(target), ignore_errors=True)
    if reason := remote_execution_reason(command.errors, target.module, target.spec):
        raise RunEnded(reason)
    # A crash of the engine, or a flag that it does not know, may exit with 2 as well.
    if status.code not in (_CLEAN, _CHANGES) or command.log.errors or command.was_interrupted:
        raise target.failure(command, status)
    run_dir.refuse_if_discarded()
    unchanged = replace(NO_CHANGES, preview=Preview()) if _is_preview(request) else NO_CHANGES
    if not run_dir.plan_file.exists():
        if status.code == _CLEAN:
            return PlanResult(unchanged, command.seconds)
        raise target.failure(command, status)
    run_dir.plan_file.chmod(0o600)
    return PlanResult(unchanged if status.code == _CLEAN else await _show(target, request, log), command.seconds)


async def _show(target: Target, request: PlanRequest, log: LogStream | None) -> Plan:
    run_dir = target.run_dir
    shown = await target.capture(
        "show", ["show", "-json", "-no-color", *target.variable_arguments("show"), str(run_dir.plan_file)], log
    )
    if request.foresight and (prefix := json.dumps(str(_shadows(target)))[1:-1].encode()) in shown:
        shown = shown.replace(prefix, b"")
        write_private(run_dir.command("show").folder / "out", shown)  # policies read it there
    try:
        document = json.loads(document_in(shown), parse_float=parse_number)
        await learn_from_plan(target, document)
        before = await asyncio.to_thread(contents_before_plan, run_dir.plan_file)
        read = read_plan(
            document,
            run_dir.redactor,
            has_changes=True,
            refresh_only=request.operation is Operation.DRIFT,
            accepts_drift=request.refresh_only,
            lineage=before.lineage or "",
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RunEnded("The saved plan could not be read as JSON.", retryable=True) from error
    if request.operation in (Operation.PLAN, Operation.APPLY):
        read = await asyncio.to_thread(bound, read, target, request, document, document_in(shown))
    if request.foresight and _is_preview(request):
        read = await asyncio.to_thread(worded_as_preview, read, document, target, request.foresight)
    return _with_exact_outputs(read, shown)


def _with_exact_outputs(read: Plan, shown: bytes) -> Plan:
    """Only the planned values have types, and tell an output that becomes null from one that is removed."""
    if not read.outputs:
        return read
    planned = (load_exactly(document_in(shown)).get("planned_values") or {}).get("outputs") or {}
    outputs = dict(read.outputs)
    for name, change in read.outputs.items():
        if "value" in (entry := planned.get(name, {})):
            sensitive = entry.get("sensitive") or (change.after and change.after.sensitive)
            outputs[name] = OutputChange(output_from(entry | {"sensitive": sensitive}))
    return replace(read, outputs=outputs)
