"""The Python names that the manual shows. A program that uses them must keep working."""

import dataclasses
import inspect
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

OPERATIONS = "parse init plan apply graph"
RESULTS = "ParsedModule InitResult PlanResult ApplyResult ResourceGraph"
NAMES = {
    "flows": "rollout cleanup RolloutFailed",
    "flows.deployed": "plan apply destroy drift cleanup",
    "tasks": f"create await_plan confirm await_apply {OPERATIONS}",
    "tasks.opentofu": OPERATIONS,
    "planwave.tofu.operations": f"{OPERATIONS} {RESULTS} PlanRequest",
    "blocks": "OpenTofu HcpTerraform",
    "blocks.opentofu": "OpenTofu",
    "planwave.workspace": "Workspace TofuSpec",
    "planwave.errors": "BadInput RunEnded",
    "planwave.simulator": "Simulator Settings Script Change Output Fault FakeClock",
}
PARAMETERS = {
    "planwave.tofu.operations:init": "target log",
    "planwave.tofu.operations:plan": "target log request",
    "planwave.tofu.operations:apply": "target log",
    "planwave.tofu.operations:graph": "target log from_plan",
    "tasks:plan": "target request",
    "tasks:graph": "target from_plan",
    "planwave.workspace:Workspace": "name backend identity spec",
    "planwave.workspace:TofuSpec": "path",
}
SIMULATOR_MEMBERS = {
    "Simulator": """address token organization app add_workspace set_script tag_project set_variable add_variable_set
        add_token finish_configuration inject hold release queue_run push_commit confirm discard cancel override lock
        unlock backdate upload set_commit runs run status applies refused_confirms peak_active snapshot configurations
        requests archive_requests rate_limited token_reached_archive counters variables workspace""",
    "Script": """changes outputs drift converges plan_seconds apply_seconds plan_log apply_log tasks opa policy fetch
        cost fail_plans fail_applies error errored_state error_line error_address breaks_off hang ignores_cancel
        unknown_status unknown_is jump_to_applied""",
    "Fault": "method path status after_effect skip times delay",
    "Settings": """slots unlimited like_otf action_delay rate_window run_list_bucket queue_counts_as_run_list
        logs_count_toward_limit retry_after_header pending_allows queued_is_cancelable gates_are_discardable
        confirmable_while_auto_applying force_cancel_cool_off force_cancel_status force_unlock_ends_run
        included_runs_have_actions org_list_shows_plan_only org_list_newest_first search_matches search_lag
        outputs_are_paged destroy_refusal local_mode_refusal message_limit version_is_taken_at terraform_versions
        organization_varsets max_upload_bytes upload_url_seconds upload_redirects upload_processing_fails
        use_makes_configuration_current redacted_plan redacted_plan_needs_admin null_counts log_markers log_chunk_bytes
        redacted_plan_version_key has_changes_covers outputs_delay unprocessed_outputs plain_logs stores_messages
        names_triggering_run ignores_sort""",
}


@pytest.mark.parametrize("module", NAMES)
def test_each_name_can_be_imported(module):
    assert all(callable(resolve_name(f"{module}:{name}")) for name in NAMES[module].split())


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_parameters_keep_their_names_and_order(name):
    value, expected = resolve_name(name), PARAMETERS[name].split()
    assert list(inspect.signature(getattr(value, "fn", value)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("name", RESULTS.split())
def test_every_result_has_its_seconds(name):
    result = resolve_name(f"planwave.tofu.operations:{name}")
    assert "seconds" in (getattr(result, "model_fields", None) or [each.name for each in dataclasses.fields(result)])


@pytest.mark.parametrize("name", SIMULATOR_MEMBERS)
def test_the_simulator_keeps_its_members(name):
    kind = resolve_name(f"planwave.simulator:{name}")
    members = dir(kind() if name == "Simulator" else kind)
    assert set(SIMULATOR_MEMBERS[name].split()) <= set(members)


def test_the_package_runs_as_a_program():
    assert find_spec("flows.__main__")
