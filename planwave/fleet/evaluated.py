"""Each workspace's module, evaluated with that workspace's values."""

import os
from collections.abc import Mapping

from planwave.modules.evaluation import evaluate_module, needs_evaluation
from planwave.modules.known_values import known_values
from planwave.specs.module import EvaluatedModule, ParsedModule
from planwave.workspace import TofuSpec, Workspace


def evaluate_for(workspace: Workspace, module: ParsedModule, text_vars: Mapping[str, str]) -> EvaluatedModule:
    """`text_vars` are those of --var."""
    assert isinstance(workspace.spec, TofuSpec)
    values = {}
    if needs_evaluation(module):
        values = known_values(module, workspace, environment=os.environ, text_vars=text_vars)
    return evaluate_module(module, workspace.spec.workspace, values)


def with_evaluated_backend(module: ParsedModule, evaluated: EvaluatedModule) -> ParsedModule:
    return module if evaluated.backend == module.backend else module.model_copy(update={"backend": evaluated.backend})
