"""`exec` and `outputs`."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.output import print_json
from flows.cli.run_flow import prefect_if
from flows.runtime.blocks import PrefectBlocks
from planwave.by_hand.arguments import EngineArguments
from planwave.by_hand.execution import Execution
from planwave.by_hand.foreground import Foreground
from planwave.by_hand.reading import current_outputs
from planwave.engine_output.values import as_exact_json, exact_value, hcl_literal
from planwave.errors import BadInput, PlanwaveError
from planwave.exit_codes import EXIT_CANCELLED, EXIT_FAILED
from planwave.local.backend import LocalBackend
from planwave.options import Selection
from planwave.prepare import PreparedRollout, connect_to, load, select
from planwave.prepare.state_preflight import check_states
from planwave.record.rollout_documents import Entry
from planwave.tofu.settings.given_settings import Asked
from planwave.vocabulary import SENSITIVE, Operation, Output, Outputs
from planwave.wording.text import safe_lines

_NO_SELECTION = ("no_infer",)


def execute(name: str | None, words: Sequence[str], values: Mapping[str, Any], *, as_json: bool) -> int:
    arguments = EngineArguments(tuple(words))
    selects = any(values.get(key) for key in Selection.model_fields if key not in _NO_SELECTION)
    if name is not None and selects:
        raise BadInput("Give `exec` a workspace's name or selection flags, not both.")
    if name is None and not selects:
        raise BadInput("Name a workspace, as in `planwave exec app -- state list`, or pass --select, --tag or --all.")
    # This only puts the workspaces in order, and says what a missing output means.
    operation = Operation.DESTROY if arguments.destroys else Operation.APPLY
    chosen = {**values, "operation": operation} | ({} if name is None else {"select": [name]})
    try:
        return asyncio.run(_execute(name, arguments, chosen, as_json=as_json))
    except asyncio.CancelledError:
        return EXIT_CANCELLED


def show_outputs(values: Mapping[str, Any], *, reveal: bool, as_json: bool) -> int:
    try:
        found = asyncio.run(_read_outputs(values))
    except asyncio.CancelledError:
        return EXIT_CANCELLED
    if as_json:
        rows = [_outputs_row(name, outputs, reveal=reveal) for name, outputs in found.items()]
        print(as_exact_json({"format": 1, "workspaces": rows}), flush=True)
    for name, outputs in found.items():
        if isinstance(outputs, PlanwaveError):
            _say(f"Error: {outputs}")
            continue
        if not as_json:
            print("\n".join(safe_lines("\n".join([f"{name}:", *_outputs_lines(outputs, reveal=reveal)]))))
        if reveal and (withheld := sorted(key for key, output in outputs.items() if output.withheld)):
            _say(f"Warning: {name}: the token may not read the value of {', '.join(withheld)}.")
    return EXIT_FAILED if any(isinstance(outputs, PlanwaveError) for outputs in found.values()) else 0


@asynccontextmanager
async def _selected(values: Mapping[str, Any]) -> AsyncIterator[PreparedRollout]:
    loaded = load(options_from(values), overrides_from(values))
    async with prefect_if(loaded.uses_blocks), connect_to(loaded, PrefectBlocks()) as opened:
        yield await select(loaded, opened)


async def _check(prepared: PreparedRollout, asked: Asked) -> None:
    spec, backend = prepared.spec, prepared.backends["tofu"]
    assert isinstance(backend, LocalBackend)
    chosen = [spec.workspaces[entry.name] for entry in spec.entries]
    problems = check_states(prepared.fleet, prepared.resolved, spec, asked) if asked.commands else []
    if problems := problems or await backend.preflight(chosen, spec.options, asked):
        raise BadInput(*problems)


async def _read_outputs(values: Mapping[str, Any]) -> dict[str, Outputs | PlanwaveError]:
    with Foreground().listening():
        async with _selected(values) as prepared:
            await _check(prepared, Asked(("init", "output")))
            return await current_outputs(prepared.spec, prepared.backends)


async def _execute(name: str | None, arguments: EngineArguments, values: Mapping[str, Any], *, as_json: bool) -> int:
    foreground = Foreground()
    with foreground.listening():
        async with _selected(values) as prepared:
            entries = prepared.spec.entries
            if name is not None and len(entries) > 1:
                raise BadInput(f"{name!r} matches {len(entries)} workspaces. To run in each, pass it to --select.")
            if remote := [entry.name for entry in entries if entry.folder is None]:
                raise BadInput(
                    f"`exec` runs the engine on this machine, and HCP Terraform runs {', '.join(remote)}. Leave that "
                    "out, and use `planwave outputs`, a rollout, or the engine in a folder with a `cloud` block."
                )
            await _check(prepared, Asked(("init",) if arguments.opens_state else ()))
            execution = Execution(prepared.spec, prepared.backends, arguments, foreground)
            if name is not None and not as_json:
                return await execution.run(entries[0], _say)
            return await _in_turn(execution, entries, as_json=as_json)


async def _in_turn(execution: Execution, entries: Sequence[Entry], *, as_json: bool) -> int:
    rows: list[dict[str, Any]] = []
    codes: list[int] = []
    for entry in entries:
        if execution.foreground.was_signalled or (any(codes) and execution.arguments.may_change_state):
            _say(f"{entry.name}: not run, as an earlier workspace failed or was interrupted.")
            rows.append({"name": entry.name, "exit_code": None, "stdout": "", "stderr": ""})
            continue
        out: list[str] = []
        err: list[str] = []
        say = partial(_say, prefix=f"{entry.name}: ")
        readers = (out.append, err.append) if as_json else (partial(_print, prefix=f"{entry.name}: "), say)
        try:
            codes.append(await execution.run(entry, say, readers))
        except PlanwaveError as error:
            if isinstance(error, BadInput) and not codes and len(entries) == 1:
                raise
            say(f"Error: {error}")
            err.append(f"Error: {error}")
            codes.append(EXIT_FAILED)
        rows.append({"name": entry.name, "exit_code": codes[-1], "stdout": _text(out), "stderr": _text(err)})
    if as_json:
        print_json({"format": 1, "workspaces": rows})
    if len(codes) < len(entries) and execution.foreground.was_signalled:
        return EXIT_CANCELLED
    # A failure counts for more than the 2 of `plan -detailed-exitcode`.
    return EXIT_FAILED if EXIT_FAILED in codes else max(codes, default=0)


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _print(line: str, prefix: str) -> None:
    print(prefix + line, flush=True)


def _say(text: str, prefix: str = "") -> None:
    print("\n".join(prefix + line for line in safe_lines(text) or [""]), file=sys.stderr)


def _is_hidden(output: Output, *, reveal: bool) -> bool:
    return output.withheld or (output.sensitive and not reveal)


def _outputs_row(name: str, outputs: Outputs | PlanwaveError, *, reveal: bool) -> dict[str, object]:
    if isinstance(outputs, PlanwaveError):
        return {"name": name, "outputs": None, "error": str(outputs)}
    shown = {
        key: SENSITIVE if _is_hidden(output, reveal=reveal) else exact_value(output) for key, output in outputs.items()
    }
    return {"name": name, "outputs": shown, "sensitive": sorted(key for key, each in outputs.items() if each.sensitive)}


def _outputs_lines(outputs: Outputs, *, reveal: bool) -> list[str]:
    width = max(map(len, outputs), default=0)
    return [
        f"  {key:{width}} = {SENSITIVE if _is_hidden(output, reveal=reveal) else hcl_literal(exact_value(output))}"
        for key, output in sorted(outputs.items())
    ] or ["  (no outputs)"]
