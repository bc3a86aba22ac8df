"""Rollouts without Prefect in a forked process, which can die at a chosen write or side effect."""

import asyncio
import functools
import json
import multiprocessing
import os
import re
from collections import Counter
from pathlib import Path

import httpx
from pydantic import BaseModel

from planwave.hcp import backend as hcp
from planwave.record.rollout_files import WorkspaceFiles
from tests.recovery.site import Rollout
from tests.support.forks import Forked

CRASHED = 77
multiprocessing.set_forkserver_preload([__name__])


class Points:
    """Each is named such as "after replace leases/X.json 3", so that it means the same in every run."""

    def __init__(self, fatal):
        self.passed = []
        self._fatal = fatal
        self._counts = Counter()

    def arm(self, folder):
        def in_fleet(verb, path):
            name = "/".join(re.sub(r".*-[0-9a-f]{10}|^\d{8}-.*-abcdef", "X", part) for part in Path(path).parts[-2:])
            return str(path).startswith(str(folder)) and f"{verb} {name}"

        self._wrap(Path, "replace", lambda _, target: in_fleet("replace", target))
        self._wrap(Path, "touch", lambda path, *_: in_fleet("touch", path))
        self._wrap(Path, "unlink", lambda path, **_: path.exists() and in_fleet("unlink", path))
        self._wrap(os, "rmdir", lambda path, **_: in_fleet("rmdir", path))
        self._wrap(os, "posix_spawn", lambda _, argv, *rest, **more: f"spawn {Path(argv[4]).name}")
        self._wrap(WorkspaceFiles, "append_log", lambda *_: "append log")
        send = httpx.AsyncClient.send

        async def sending(client, request, **options):
            point = self._enter(request.method == "POST" and f"post {Path(request.url.path).name}")
            response = await send(client, request, **options)
            self._pass("after", point)
            return response

        httpx.AsyncClient.send = sending

    def _wrap(self, owner, name, describe):
        real = getattr(owner, name)

        def wrapped(*arguments, **options):
            point = self._enter(describe(*arguments, **options))
            result = real(*arguments, **options)
            self._pass("after", point)
            return result

        setattr(owner, name, wrapped)

    def _enter(self, effect):
        self._counts[effect] += 1
        point = effect and f"{effect} {self._counts[effect]}"
        self._pass("before", point)
        return point

    def _pass(self, side, point):
        if point:
            self.passed.append(f"{side} {point}")
            if self.passed[-1] == self._fatal:
                os._exit(CRASHED)


def start(folder, *, die_at=None, **flags):
    return Forked(_roll_out, folder, dict(os.environ), die_at, flags)


def _roll_out(folder, environment, die_at, flags):
    os.environ.clear()
    os.environ.update(environment)
    # The simulator shows a new run at once, so there is no need to look for a lost one for ten seconds.
    hcp.open_hcp = functools.partial(hcp.open_hcp, lag=0.3)
    points = Points(die_at)
    points.arm(folder)
    asyncio.run(Rollout(folder, **flags).run())
    (folder / "points.json").write_text(json.dumps(points.passed))


def _warm_up(model=BaseModel):
    for each in model.__subclasses__():
        if each.__module__.startswith("planwave."):
            each.model_rebuild()
        _warm_up(each)


_warm_up()
