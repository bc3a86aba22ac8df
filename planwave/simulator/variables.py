"""Workspace variables and variable sets, and which value a run gets."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(slots=True)
class SimulatedVariable:
    id: str
    key: str
    value: str
    category: str = "terraform"
    hcl: bool = False
    sensitive: bool = False
    description: str | None = None


@dataclass(slots=True)
class SimulatedVariableSet:
    id: str
    name: str
    variables: list[SimulatedVariable]
    priority: bool = False
    is_global: bool = False
    workspace_ids: list[str] = field(default_factory=list)
    project_ids: list[str] = field(default_factory=list)

    def reaches(self, workspace_id: str, project_id: str) -> bool:
        return self.is_global or workspace_id in self.workspace_ids or project_id in self.project_ids


def effective_variables(
    own: Iterable[SimulatedVariable], sets: list[SimulatedVariableSet], of_run: Mapping[str, str]
) -> dict[str, str]:
    """As HCL literals. Weakest first: ordinary sets, the workspace's own, the run's, priority sets."""
    ordinary = (variable for each in sets if not each.priority for variable in each.variables)
    priority = (variable for each in sets if each.priority for variable in each.variables)
    return _literals(ordinary) | _literals(own) | dict(of_run) | _literals(priority)


def _literals(variables: Iterable[SimulatedVariable]) -> dict[str, str]:
    return {
        each.key: each.value if each.hcl else json.dumps(each.value, ensure_ascii=False)
        for each in variables
        if each.category == "terraform"
    }
