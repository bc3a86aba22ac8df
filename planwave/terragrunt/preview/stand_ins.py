"""Plans a unit with what its upstreams' plans foresee.

Terragrunt knows no unknown values, so it is given a stand-in for each. Every part of an input that may depend on one is
then made unknown to the engine, as for a root module.
"""

import contextlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from planwave.errors import RunEnded
from planwave.hcl.literals import read_value
from planwave.modules.known_values import READ_AS_TEXT
from planwave.modules.pending_flow import NONE, Dependences, at, under, upstreams_at, whole
from planwave.plan.diff import Marked
from planwave.plan.foresight import Foreseen, Foresight, PendingInput, not_known
from planwave.specs.unit import CACHE_FOLDER, STACK_FILE, RenderedUnit, UnitSpec
from planwave.terragrunt.call import OutputsSeen
from planwave.terragrunt.config.scope import scopes_of
from planwave.terragrunt.dependencies import blocks_in
from planwave.terragrunt.known_outputs import KnownAnswer, as_answer
from planwave.terragrunt.preview.pending import pending_settings
from planwave.tofu.preview.spelling import type_of
from planwave.tofu.preview.tracing import (
    UNREADABLE,
    applied,
    pending_outputs,
    refuse_a_pending_backend,
    unreadable,
)
from planwave.tofu.target import Target
from planwave.vocabulary import Output

_STAND_IN = "known-after-apply"


def answers_for(foresight: Foresight) -> Iterator[KnownAnswer]:
    for state in foresight.states:
        if state.unit_folder and state.outputs is not None:
            outputs = {name: _with_stand_ins(each, state.examples.get(name)) for name, each in state.outputs.items()}
            folder = shlex.quote(str(state.unit_folder))
            proof = f'case "$(pwd -P)" in {folder} | {folder}/{CACHE_FOLDER}/*) ;; *) false ;; esac'
            given = {name: each for name, each in outputs.items() if each.value is not None}
            yield KnownAnswer(state.unit_folder, as_answer(given), proof, ())


def pending_inputs(
    unit: UnitSpec, rendered: RenderedUnit | None, env: Mapping[str, str], foresight: Foresight
) -> Dependences:
    """Before Terragrunt runs. Raises `RunEnded` if a stand-in would reach anything but an input."""
    states = [state for state in foresight.states if state.unit_folder and state.pending != {}]
    if not states:
        return NONE
    if rendered is None:
        raise unreadable()
    scopes, dependencies, found = scopes_of(unit.config_files, unit.read_files, env), NONE, NONE
    for block in blocks_in(unit, rendered, scopes):
        for state in states:
            assert state.unit_folder is not None
            if block.folder in (state.unit_folder, None):
                dependencies |= under(block.name, under("outputs", pending_outputs(state)))
            elif (
                block.folder and (block.folder / STACK_FILE).exists() and state.unit_folder.is_relative_to(block.folder)
            ):
                dependencies |= under(block.name, under("outputs", whole(pending_outputs(state))))
    try:
        for name, in_setting in pending_settings(scopes, len(unit.config_files), dependencies):
            if in_setting and (name != "inputs" or any(not each.path for each in in_setting)):
                raise RunEnded(f"its `{name}` is not known until {applied(upstreams_at((), in_setting))}")
            found |= in_setting
    except UNREADABLE:
        raise unreadable() from None
    if rendered.source:
        names = {each.path[0] for each in found if each.path[0]}
        variables = {name: PendingInput(tuple(upstreams_at([name], found)), not_known()) for name in names}
        refuse_a_pending_backend(rendered.source, replace(foresight, variables=variables | foresight.variables))
    return found


def refuse_other_outputs(foresight: Foresight, seen: Sequence[OutputsSeen]) -> None:
    """Terragrunt may read a state by itself, or in a download folder that does not say whose it is."""
    answered = {each.folder for each in seen}
    for state in foresight.states:
        if state.unit_folder and state.is_changed and state.unit_folder not in answered:
            raise RunEnded(f"Terragrunt did not ask planwave for the outputs of {state.upstream}")


def with_pending_inputs(target: Target, foresight: Foresight, inputs: Dependences) -> tuple[Target, Foresight]:
    """For the target that Terragrunt has handed over. The fleet's own values beat a unit's inputs."""
    given, variables, secrets = target.variables, {}, []
    for name, declared in target.module.variables.items():
        if name not in given.values | given.expressions and (found := at(name, inputs)):
            value: Any = target.env.get(f"TF_VAR_{name}")
            with contextlib.suppress(ValueError):
                value = value if value is None or declared.type in READ_AS_TEXT else read_value(value)
            foreseen = Foreseen(Output(value), _unknown_in(value, found))
            if Marked(unknown=foreseen.unknown).has_unknown:
                variables[name] = PendingInput(tuple(upstreams_at((), found)), foreseen)
                secrets += [name] if target.run_dir.redactor.finds(value) else []
    given = replace(
        given, values=given.values | dict.fromkeys(variables), pending_secrets=(*given.pending_secrets, *secrets)
    )
    return replace(target, variables=given), replace(foresight, variables=foresight.variables | variables)


def _unknown_in(value: Any, found: Dependences) -> Any:
    if found and all(each.path for each in found):
        if isinstance(value, dict):
            return {key: _unknown_in(part, at(key, found)) for key, part in value.items()}
        if isinstance(value, list):
            return [_unknown_in(part, at(index, found)) for index, part in enumerate(value)]
    return bool(found)


def _with_stand_ins(foreseen: Foreseen, example: Any) -> Output:
    """A mock, or the value of today, has the form that the configuration expects."""

    def filled(part: Marked, example: Marked) -> Any:
        if part.unknown is True:
            return _STAND_IN if example.value is None else example.value
        if not part.has_unknown:
            return part.value
        parts = {key: filled(part[key], example[key]) for key in part.keys}
        return list(parts.values()) if isinstance(part.value, list) else parts

    if not foreseen.unknown:
        return replace(foreseen.output, type=foreseen.output.type or type_of(foreseen.output.value))
    value = filled(Marked(foreseen.output.value, unknown=foreseen.unknown), Marked(example))
    return Output(value, type=type_of(value))
