"""A rollout that an earlier release started is resumed by this one. A failure means the code must change."""

import json
import os
import subprocess

import pytest

from tests.recovery.samples import FORMAT_2, RECORDS_ONLY, WHOLE_FLEET, WITH_WAVES, relocate
from tests.support.modules import fleet_file, module
from tests.support.units import terragrunt_binary

COUNTED = "echo applied >> applies"


def states(fleet, *names):
    return {name: (fleet / name / "terraform.tfstate").read_bytes() for name in names}


def output(fleet, name):
    return json.loads(states(fleet, name)[name])["outputs"]["id"]["value"]


def test_an_apply_that_outlived_its_rollout_is_recorded_and_the_rest_follows(planwave, site, fleet, tofu):
    def apply_by_hand(name, *variables):
        command = [tofu, "apply", "-auto-approve", *(f"-var={variable}" for variable in variables)]
        subprocess.run(command, cwd=fleet / name, check=True, capture_output=True)

    module(fleet / "network")
    module(fleet / "app", inputs=["network_id", "region"])
    module(fleet / "dns", run=COUNTED)
    app = {"name": "app", "path": "app", "inputs": {"network_id": "network.id"}}
    fleet_file(fleet, ["network", app, {"name": "dns", "path": "dns", "depends_on": ["app"]}])
    apply_by_hand("network")
    apply_by_hand("app", f"network_id={output(fleet, 'network')}", "region=eu")
    relocate(RECORDS_ONLY, site.home, fleet)
    before = states(fleet, "network", "app")

    result = planwave("resume", "--auto-approve", "--json")

    assert (result.code, result.json["rollout_id"]) == (0, "20260101-100001-abcdef"), result
    # Planned again, the first two would have had no changes.
    assert result.outcomes == dict.fromkeys(["network", "app", "dns"], "applied")
    assert [result.rows[name]["attempts"] for name in ("network", "app", "dns")] == [1, 1, 1]
    assert "Reattached to attempt 1" in site.log("app")
    assert (states(fleet, "network", "app"), site.applies("dns")) == (before, 1)
    assert site.holders() == []


def test_a_killed_rollout_is_resumed_to_success(planwave, site, fleet):
    relocate(WHOLE_FLEET, fleet, fleet)
    (fleet / "records").rename(site.home)
    outcomes = {name: row.outcome for name, row in site.rows().items()}
    assert outcomes == {"network": "applied", "app": "failed", "queue": None, "dns": None}
    before = states(fleet, "network", "queue")
    (fleet / "quota").touch()  # `app` failed for want of this file, and left its resource tainted.

    result = planwave("resume", "--auto-approve", "--allow-deletes", "--json")

    assert (result.code, result.json["status"]) == (0, "succeeded"), result
    assert {name: (result.outcomes[name], site.applies(name)) for name in outcomes} == dict.fromkeys(
        outcomes, ("applied", 1)
    )
    assert states(fleet, "network", "queue") == before
    assert result.rows["queue"]["outputs"] == {"id": output(fleet, "queue")}
    # The hash of the upstream output and of the recorded `--var region=eu`.
    assert output(fleet, "app") == "1158154ff8a6978d5a43e99df3b15f7a"
    assert site.holders() == []


@pytest.mark.extended
@pytest.mark.parametrize("sample", [WITH_WAVES, FORMAT_2], ids=lambda sample: sample.name)
def test_a_killed_rollout_with_waves_still_owes_its_check(planwave, site, fleet, monkeypatch, sample):
    monkeypatch.setenv("PATH", str(terragrunt_binary().parent), prepend=os.pathsep)
    relocate(sample, fleet, fleet)
    (fleet / "records").rename(site.home)
    killed = site.journal.id

    later = planwave("apply", "--select", "dns", "--var", "region=eu", "--auto-approve", "--json")
    assert (later.outcomes, site.applies("dns")) == ({"dns": "skipped"}, 0), later
    assert killed in later.json["reason"]
    (fleet / "healthy").touch()

    result = planwave("resume", killed, "--auto-approve", "--json")

    assert (result.code, result.json["status"]) == (0, "succeeded"), result
    assert {name: site.applies(name) for name in result.rows} == dict.fromkeys(
        ["network", "computed", "live/unit", "queue", "dns"], 1
    )
    assert result.rows["dns"]["outputs"]["region"] == "eu"
    assert site.holders() == []
    assert all("applied" in [each.outcome for each in site.journal.store.applies(name)] for name in result.rows)


@pytest.mark.extended
def test_an_upgrade_is_not_taken_for_an_edit(planwave, site, fleet, monkeypatch):
    monkeypatch.setenv("PATH", str(terragrunt_binary().parent), prepend=os.pathsep)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")  # which that release did not pin
    relocate(WITH_WAVES, fleet, fleet)
    (fleet / "records").rename(site.home)
    (fleet / "healthy").touch()
    (fleet / "computed" / "edit.tf").write_text("# An edit still counts.\n")

    result = planwave("resume", "--auto-approve", "--json")

    assert "goes on with the new code: computed/edit.tf\n" in result.stderr, result
    unedited = dict.fromkeys(["network", "live/unit", "queue", "dns"], "applied")
    assert result.outcomes == unedited | {"computed": "no_changes"}
