"""Takes a step with the plain engine, as a person would."""

import json
import os
import subprocess
from decimal import Decimal

from tests.differential.cases import APP, UPSTREAM
from tests.differential.values import as_json

_DECLARED = 'variable "{}" {{\n  type = {}\n  default = null\n}}\n'


class EngineFailed(Exception):
    pass


def take_by_hand(case, step, place, folder, shell):
    """What the place leaves unsaid stays as the folder has it from earlier use."""
    has_upstream = bool(case.given["inputs"])
    if has_upstream and step.operation == "apply":
        _run(case, folder / UPSTREAM, {}, "apply", "-auto-approve")
    app, env = folder / APP, shell | case.environment("TF_VAR_") | case.environment("env") | case.env
    # One command here does the work of `plan -out` and `apply`, so it gets the arguments of both.
    own = f"TF_CLI_ARGS_{step.operation}"
    env[own] = f"{env.get('TF_CLI_ARGS_plan', '').replace('-out=tfplan', '')} {env.get(own, '')}"
    variables = _variable_arguments(case, folder)
    early = variables if "variable in source" in case.kinds else []
    # No variable file can say that a value is a set, a list or a map, so a person would declare it.
    types = app / "input_types_override.tf"
    types.write_text("".join(_DECLARED.format(name, type_) for name, type_ in case.input_types.items()))
    for name in case.input_types:
        env.pop(f"TF_VAR_{name}", None)  # overridden, and written for the other type
    try:
        settings = [f"-backend-config={name}={value}" for name, value in place.backend_config.items()]
        if _needs_init(app / env.get("TF_DATA_DIR", ".terraform"), step):
            _run(case, app, env, "init", *settings, *early)
        if place.workspace and "TF_WORKSPACE" not in env:
            accepted = early if case.engine.package == "opentofu" else []
            _run(case, app, env, "workspace", "select", "-or-create", *accepted, place.workspace)
        _run(case, app, env, step.operation, "-auto-approve", *variables)
    finally:
        types.unlink()
    if has_upstream and step.operation == "destroy":
        _run(case, folder / UPSTREAM, {}, "destroy", "-auto-approve")


def _needs_init(data_dir, step):
    """Nobody repeats `init` without the settings of the first. Another one with them would change nothing."""
    return step.engine_refuses or not data_dir.exists()


def _variable_arguments(case, folder):
    paths = [folder / path for path in case.var_files]
    values = dict(case.given["vars"])
    if case.given["inputs"]:
        outputs = json.loads((folder / UPSTREAM / "terraform.tfstate").read_bytes(), parse_float=Decimal)["outputs"]
        # A state leaves out an output that is null.
        values |= {name: outputs.get(name, {}).get("value") for name in case.given["inputs"]}
    if values:
        paths.append(folder / "by-hand.tfvars.json")
        paths[-1].write_text(as_json(values), encoding="utf-8")
    flags = [f"-var={name}={text}" for name, text in case.given["--var"].items()]
    return [*(f"-var-file={path}" for path in paths), *flags]


def _run(case, folder, env, *arguments):
    done = subprocess.run(
        [case.engine.binary, *arguments],
        cwd=folder,
        env=os.environ | env | {"TF_INPUT": "0", "TF_CLI_ARGS": "-no-color"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        raise EngineFailed(f"{arguments[0]}: {done.stderr.strip()}")
