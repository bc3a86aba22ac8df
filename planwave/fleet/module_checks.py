"""What `planwave validate` can tell from the modules without running anything."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

from planwave.fleet.resolve import Resolved
from planwave.modules.config_file import read_file
from planwave.modules.known_values import is_loaded_unasked
from planwave.specs.module import ParsedModule
from planwave.wording.suggestions import did_you_mean
from planwave.workspace import TofuSpec, Workspace

_HINT = "; did you mean {!r}?"


@dataclass(frozen=True)
class Findings:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_modules(resolved: Resolved, *, given: Collection[str] = ()) -> Findings:
    """Checks the selected workspaces. `given` names the variables that are passed with --var."""
    findings = Findings()
    read_once = cache(read_file)
    from_outside = {*given, *_from_environment(os.environ)}
    for name in resolved.selected:
        workspace, module = resolved.workspaces[name], resolved.modules.get(name)
        _check_outputs(workspace, resolved, findings)
        if module is None or not isinstance(workspace.spec, TofuSpec):
            continue
        findings.errors.extend(f"{name}: {problem}" for problem in module.problems)
        automatic = [path for path in sorted(module.path.glob("*.tfvars*")) if is_loaded_unasked(path.name)]
        files = {path: read_once(path) for path in (*automatic, *workspace.spec.var_files)}
        broken = [f"{name}: {path}: {facts.problem}" for path, facts in files.items() if facts.problem]
        findings.errors.extend(broken)
        if not (module.problems or broken):
            in_files = {variable for facts in files.values() for variable in facts.top_level_names}
            supplied = from_outside | in_files | _from_environment([*workspace.spec.env, *workspace.spec.from_env])
            _check_variables(workspace, module, supplied, findings)
    return findings


def _from_environment(names: Collection[str]) -> set[str]:
    return {name.removeprefix("TF_VAR_") for name in names if name.startswith("TF_VAR_")}


def _check_outputs(workspace: Workspace, resolved: Resolved, findings: Findings) -> None:
    wanted = [(findings.errors, f"input {key!r}", ref.workspace, ref.output) for key, ref in workspace.inputs.items()]
    # A state reference may have `defaults` or stand in a try(), so a missing output need not fail.
    for edge in workspace.edges:
        wanted += [(findings.warnings, edge.origin, edge.upstream, output) for output in sorted(edge.outputs or ())]
    for found, reader, upstream, output in wanted:
        module = resolved.modules.get(upstream)
        if module and not module.problems and output not in module.outputs:
            problem = f"{reader} reads the output {output!r}, which {upstream} does not declare"
            found.append(f"{workspace.name}: {problem}{did_you_mean(output, module.outputs, _HINT)}")


def _check_variables(workspace: Workspace, module: ParsedModule, supplied: set[str], findings: Findings) -> None:
    """Only warnings: a value may still come from the environment or the flags of the real run."""
    passed = [*workspace.vars, *workspace.inputs]
    for variable, declared in module.variables.items():
        if declared.required and variable not in supplied and variable not in passed:
            findings.warnings.append(
                f"{workspace.name}: the required variable {variable!r} has no value; "
                f"set it in `vars` or `inputs`, or pass --var or TF_VAR_{variable}"
            )
