"""Workspaces that would write to one state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from planwave.fleet.evaluated import with_evaluated_backend
from planwave.specs.module import EvaluatedModule, ParsedModule
from planwave.states.address import StateAddress, identity_of, told_apart
from planwave.workspace import TofuSpec, Workspace


@dataclass(frozen=True)
class Collision:
    workspaces: tuple[str, str]
    state: str
    where: str  # the second one's entry

    def __str__(self) -> str:
        first, second = self.workspaces
        return (
            f"{self.where}: {first!r} and {second!r} resolve to the same state ({self.state}); "
            "give each its own `workspace`, or its own `backend_config` for a backend that the module declares"
        )


def find_collisions(
    workspaces: Mapping[str, Workspace],
    modules: Mapping[str, ParsedModule],
    evaluated: Mapping[str, EvaluatedModule],
    where: Callable[[str], str],
) -> list[Collision]:
    """Each workspace that shares its state, paired with the first that has it."""
    firsts: dict[str, str] = {}
    collisions: dict[tuple[str, str], Collision] = {}
    for name, workspace in workspaces.items():
        spec, states = workspace.spec, [workspace.identity]
        if (
            isinstance(spec, TofuSpec)
            and name in evaluated
            and not spec.unit
            and evaluated[name].backend != modules[name].backend
        ):
            # The stored identity stays as it is: it follows the settings as written, not their values.
            module = with_evaluated_backend(modules[name], evaluated[name])
            states.insert(0, told_apart(identity_of(module, spec, {**workspace.vars, **workspace.inputs}), spec))
        if workspace.place and not workspace.possible_places:
            states.append(StateAddress(workspace.place, workspace.server).identity)
        for state in states:
            if (first := firsts.setdefault(state, name)) != name:
                collisions.setdefault((first, name), Collision((first, name), state, where(name)))
    return list(collisions.values())
