"""Takes a step through planwave: this checkout in this process, or any planwave by its command."""

import asyncio
import json
import os
import re
import subprocess
from dataclasses import dataclass
from unittest import mock

import yaml

from planwave.errors import BadInput
from planwave.exit_codes import EXIT_BAD_INPUT
from tests.differential.cases import APP, UPSTREAM
from tests.differential.values import as_json
from tests.recovery.site import CONSENT, Rollout


@dataclass(frozen=True)
class Ending:
    how: str  # succeeded, refused or failed
    reason: str = ""


def take_through_planwave(case, number, folder, command=None, added=None):
    """`added` has further keys for the entry."""
    fleet, step = _fleet(case), case.steps[number]
    for key, value in (added or {}).items():
        entry = fleet["workspaces"][-1]
        entry[key] = value + entry.get(key, []) if isinstance(value, list) else value
    (folder / "planwave.yaml").write_text(as_json(fleet), encoding="utf-8")
    number += len(case.steps) * bool(added)  # the same number would resume
    env = case.shell_for(step) | case.environment("TF_VAR_")
    return roll_out(folder, step.operation, env, number=number, var=case.given["--var"], command=command)


def lines_to_write(refusal):
    """The keys that a refusal offers for the entry, unless it leaves out a value."""
    keys = {}
    for quoted, indented in re.findall(r"Write `(\w+: [^`]*)` in its entry|^    (\w+: .*)", refusal, re.MULTILINE):
        for key, value in yaml.safe_load(quoted or indented).items():
            keys[key] = keys.get(key, {}) | value if isinstance(value, dict) else value
    return {} if "..." in str(keys) else keys


def roll_out(folder, operation, env, *, number=0, var=None, command=None):
    if command:
        return _by_command(command, operation, var or {}, folder, env)
    with mock.patch.dict(os.environ, env):
        try:
            rollout = asyncio.run(Rollout(folder, number, operation=operation, var=var).run())
        except BadInput as error:
            return Ending("refused", str(error))
    return _ending(rollout.report.model_dump(mode="json"))


def _fleet(case):
    entry = {
        "path": APP,
        "workspace": case.place.workspace,
        "backend_config": case.place.backend_config,
        "env": case.environment("env") | case.env,
        "var_files": case.var_files,
        "vars": case.given["vars"],
        "inputs": {name: f"{UPSTREAM}.{name}" for name in case.given["inputs"]},
    }
    return {
        "tofu": {"binary": str(case.engine.binary)},
        "rollout": {"retries": 0},
        "workspaces": [*[{"path": UPSTREAM}] * bool(entry["inputs"]), {key: it for key, it in entry.items() if it}],
    }


def _by_command(command, operation, text_vars, folder, env):
    done = subprocess.run(
        [*command, operation, *CONSENT, "--json", *(f"--var={name}={text}" for name, text in text_vars.items())],
        cwd=folder,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode == EXIT_BAD_INPUT:
        return Ending("refused", done.stderr.strip())
    if done.returncode == 0:
        return Ending("succeeded")
    if '"workspaces"' in done.stdout and (ending := _ending(json.loads(done.stdout))).how != "succeeded":
        return ending
    return Ending("failed", done.stderr[-2000:])


def _ending(report):
    rows = [row for row in report["workspaces"] if row["outcome"] in ("held", "failed", "unknown")]
    if report["status"] == "succeeded" and not rows:
        return Ending("succeeded")
    reason = "; ".join(f"{row['name']} {row['outcome']}: {row['reason']}" for row in rows)
    is_refusal = rows and all(row["outcome"] == "held" or "only `apply` creates" in row["reason"] for row in rows)
    return Ending("refused" if is_refusal else "failed", reason)
