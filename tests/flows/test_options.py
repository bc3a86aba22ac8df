"""Flags, flow parameters, run forms and fleet-file keys all follow the declarations in `planwave.options`."""

import inspect

import pytest
from prefect.exceptions import ParameterTypeError
from prefect.flows import load_flow_from_entrypoint

import flows
from flows import deployed
from flows.cli.app import make_app
from planwave.fleet_file.schedules import ScheduleFlags
from planwave.fleet_file.schema import RolloutSettings
from planwave.option_list import OPTIONS
from planwave.option_parsing import flag_for, misplaced_options, settings_from
from planwave.options import (
    BY_HAND,
    FLOWS,
    LISTING,
    Approval,
    CleanupOptions,
    Gate,
    Limits,
    Options,
    Overrides,
    Pacing,
    Selection,
)
from tests.release.internals import command_arguments

OUTPUT = {"--json", "--report", "--detailed-exitcode", "--quiet", "--verbose"}
OWN_FLAGS = {
    "exec": {"--fleet", "--engine-arguments"},
    "freeze": {"--reason", "--until"},
    "outputs": {"--reveal"},
    "resume": {"--id", "--fleet", "--organization"},
    "graph": {"--format", "--workspace"},
}


def names(*groups):
    return {declared.name for declared in OPTIONS if declared.group in groups}


def test_every_field_is_declared():
    for model in (Options, Overrides, CleanupOptions):
        declared = {each.name for each in OPTIONS if issubclass(model, each.group)}
        assert declared == set(model.model_fields) - {"operation", "rollback_of"}  # which a command sets


@pytest.mark.parametrize("command", [*FLOWS, *LISTING, *BY_HAND, "resume", "demo"])
def test_a_command_has_the_declared_flags(command):
    arguments = command_arguments()[command]
    flags = {name for each in arguments if not each.children for name in each.names if name.startswith("--")}

    declared = {flag_for(each.name) for each in OPTIONS if command in each.option.commands}

    assert flags - OUTPUT - OWN_FLAGS.get(command, set()) == declared


def test_a_command_receives_only_what_was_passed():
    _, bound, _ = make_app().parse_args(["apply", "--tag", "a", "--tag", "b", "--retries", "0", "--force"])
    assert bound.arguments["options"] == {"tag": ["a", "b"], "retries": "0", "force": True}


def test_the_rollout_flow_takes_every_option_and_gives_none_by_default():
    defaults = {name: each.default for name, each in inspect.signature(flows.rollout.fn).parameters.items()}

    assert set(defaults) == set(Options.model_fields)
    assert settings_from(Options, defaults).model_fields_set == {"operation", "fleet"}


def test_the_cleanup_flow_takes_its_options_with_their_defaults():
    defaults = {name: each.default for name, each in inspect.signature(flows.cleanup.fn).parameters.items()}

    assert set(defaults) == {each.name for each in OPTIONS if "cleanup" in (*each.option.commands, *each.forms)}
    assert settings_from(CleanupOptions, defaults).model_dump() == CleanupOptions().model_dump()


@pytest.mark.parametrize("name", FLOWS)
def test_a_form_has_the_declared_fields(name):
    fields = load_flow_from_entrypoint(f"flows.deployed.{name}").parameters.model_dump_for_openapi()["properties"]

    titles = {key: field["title"] for key, field in fields.items() if key not in ("confirm", "reason", "until")}

    assert titles == {each.name: each.option.title for each in OPTIONS if name in each.forms}
    assert all(field["description"] for field in fields.values())
    assert not set(fields) & {"organization", "work_pool", *Overrides.model_fields}


def test_the_apply_form_lacks_only_what_a_run_may_not_choose():
    missing = set(Options.model_fields) - set(deployed.apply.parameters.properties)
    assert missing == {"operation", "rollback_of", "organization", "work_pool", "no_lock"}  # an apply always locks


def test_prefect_validates_a_form():
    assert deployed.plan.validate_parameters({"retries": "3", "stop_grace": "1m"})["retries"] == 3
    with pytest.raises(ParameterTypeError):
        deployed.plan.validate_parameters({"retries": "many"})


def test_the_fleet_file_takes_the_declared_keys():
    no_flags = {*Gate.model_fields, "on_failure"}
    keys = {name: field.default for name, field in RolloutSettings.model_fields.items() if name not in no_flags}

    assert names(Limits, Pacing) <= set(keys)
    assert keys == {name: Options.model_fields[name].default for name in keys}
    assert set(ScheduleFlags.model_fields) == names(Selection, Approval, CleanupOptions)


def test_an_option_is_refused_for_an_operation_that_it_is_not_declared_for():
    assert misplaced_options(Options(operation="plan", force=True, fleet="x", waves="1")) == []
    assert misplaced_options(Options(operation="plan", no_wait=True)) == [
        "--no-wait has no meaning for `plan`. Leave it out."
    ]
