"""`overview`, `freeze` and `unfreeze`: they read or mark the record, and run nothing."""

import asyncio
import gc
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.output import print_json
from flows.cli.run_flow import prefect_if
from flows.runtime.blocks import PrefectBlocks
from planwave.overview import freezing
from planwave.overview.gathering import Gatherer, selected
from planwave.overview.standing import Overview
from planwave.overview.views import render, terminal_lines
from planwave.prepare import PreparedRollout, load
from planwave.report.console import make_console
from planwave.report.files import check_report_paths, write_file
from planwave.report.terminal import print_lines
from planwave.rollout.started_by import local_user


def show_overview(values: Mapping[str, Any], reports: Sequence[Path], *, as_json: bool) -> None:
    async def gather() -> Overview:
        async with _selected(values) as prepared:
            return await Gatherer(prepared, list(prepared.spec.after)).overview()

    check_report_paths(reports)
    gc.disable()  # Nearly all that it reads stays in use, and searching that took a fifteenth of its time.
    try:
        overview = asyncio.run(gather())
    finally:
        gc.enable()
    for path in reports:
        write_file(path, partial(render, overview))
    if as_json:
        print_json(overview.model_dump(mode="json"))
    else:
        print_lines(terminal_lines(overview), make_console())


def freeze(values: Mapping[str, Any], reason: str, until: str | None, *, as_json: bool) -> None:
    notice = freezing.notice_from(reason, until, local_user())
    _print(freezing.freeze(asyncio.run(_selection(values)), notice), as_json=as_json)


def unfreeze(values: Mapping[str, Any], *, as_json: bool) -> None:
    _print(freezing.unfreeze(asyncio.run(_selection(values))), as_json=as_json)


def _selected(values: Mapping[str, Any], *, to_write: bool = False) -> AbstractAsyncContextManager[PreparedRollout]:
    return selected(load(options_from(values), overrides_from(values)), PrefectBlocks(), prefect_if, to_write=to_write)


async def _selection(values: Mapping[str, Any]) -> PreparedRollout:
    async with _selected(values, to_write=True) as prepared:
        return prepared


def _print(result: freezing.FreezeResult, *, as_json: bool) -> None:
    if as_json:
        notice = result.notice.model_dump(mode="json") if result.notice else {}
        print_json({"format": 1, "workspaces": result.workspaces, **notice, "message": result.message})
    else:
        print_lines([[result.message]], make_console())
