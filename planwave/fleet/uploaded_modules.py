"""The states that uploaded code reads, found as they are for a module that runs here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from planwave.hcl.values import UNKNOWN
from planwave.hcp.upload.layout import CannotUpload, layout_of
from planwave.modules.evaluation import evaluate_module
from planwave.modules.known_values import known_values
from planwave.specs.module import ParsedModule
from planwave.states.inference import Inferred, infer_edges
from planwave.workspace import TofuSpec, Workspace


def infer_from_uploads(workspaces: Mapping[str, Workspace], parse: Callable[[Path], ParsedModule]) -> Inferred:
    as_if_local, modules, evaluated = {}, {}, {}
    for name, workspace in workspaces.items():
        if (upload := workspace.upload) is None:
            continue
        try:
            layout = layout_of(upload)
        except CannotUpload:
            continue  # refused if it is selected
        if (module := parse(layout.top / layout.module)).references:
            modules[name], as_if_local[name] = module, replace(workspace, spec=TofuSpec(module.path))
            known = known_values(module, as_if_local[name], environment={}, text_vars=upload.text_vars)
            # The workspace's own variables, which are not read here, beat defaults and files, but not a run's.
            given = {*workspace.vars, *upload.text_vars}
            values = {key: value if key in given else UNKNOWN for key, value in known.items()}
            evaluated[name] = evaluate_module(module, name, values)
    return infer_edges({**workspaces, **as_if_local}, modules, evaluated) if evaluated else Inferred()
