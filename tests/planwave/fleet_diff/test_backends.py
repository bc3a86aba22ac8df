import pytest

from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.local.job import JobResult
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from planwave.simulator import Script
from planwave.simulator.script import Change
from tests.planwave.hcp.harness import quick, scene_with
from tests.support.rollouts import Rollout
from tests.support.samples.fleet_diffs import resource


@pytest.mark.extended
async def test_plans_from_hcp_terraform_are_merged(tmp_path):
    def script(name, cidr):
        after = {"cidr": cidr, "key": f"SECRET-{name}"}
        return Script(changes=[Change(f'fw.main["{name}"]', after=after, sensitive=["key"])])

    async with scene_with(quick(), tmp_path) as scene:
        cidrs = {"dev": "10.1.0.0/16", "staging": "10.1.0.0/16", "prod": "0.0.0.0/0"}
        fleet = [await scene.add(name, script(name, cidr)) for name, cidr in cidrs.items()]
        rollout = await Rollout(scene.folder, scene.backend, fleet, operation="plan").run()
    diff = rollout.journal.fleet_diff(rollout.report.workspaces)
    assert outlier_lines(diff.outliers) == [
        '! prod: fw.main["{workspace}"]: cidr = "0.0.0.0/0"  (2 others: "10.1.0.0/16")'
    ]
    assert [shape_lines(merged)[0] for merged in diff.shapes.values()] == ['+ fw.main["{workspace}"] (create)']
    assert "SECRET" not in repr(diff.shapes)


def test_a_workers_answer_carries_the_values():
    document = {"format_version": "1.2", "resource_changes": [resource({"rule": [{"0": "a"}], "script": "a\nb"})]}
    plan = read_plan(document, Redactor())
    assert plan.resource_diffs[0].values[0].path == ("rule", 0, "0")
    assert JobResult.model_validate_json(JobResult(plan=plan).model_dump_json()).plan == plan
