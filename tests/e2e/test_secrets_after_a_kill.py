"""The real command is killed while an apply generates a secret, and `resume` reports the error that quotes it."""

import json
import re

import pytest

from tests.planwave.tofu.test_generated_secrets import GENERATING
from tests.support import prefect_api as api
from tests.support.modules import fleet_file
from tests.support.waiting import wait_until


@pytest.mark.extended
def test_it_is_in_no_log_artifact_or_report(planwave, fleet, prefect_api, mirror, tmp_path):
    (app := fleet / "app").mkdir()
    (app / "main.tf").write_text(GENERATING.replace("= 24", "= 64"))
    (app / "wait").touch()
    fleet_file(fleet, ["app"])
    env = {"TF_CLI_CONFIG_FILE": str(mirror)}
    applying = planwave.start("apply", "--auto-approve", "--retries", "0", env=env)
    wait_until((app / "waiting").exists, "the provisioner")
    applying.process.kill()
    killed = applying.wait()
    (app / "wait").unlink()
    result = planwave("resume", "--auto-approve", "--json", "--report", tmp_path / "r.html", env=env)

    assert result.outcomes == {"app": "failed"}, result
    assert "found (sensitive)" in planwave.log("app")
    runs = [run["id"] for run in api.flow_runs(prefect_api, name=result.json["rollout_id"])]
    wait_until(lambda: any("""'"(sensitive)"'""" in api.log_text(prefect_api, run) for run in runs), "the error")
    stored = [
        (api.logs(prefect_api, run), api.artifacts(prefect_api, run), api.task_runs(prefect_api, run)) for run in runs
    ]
    places = {
        "the terminal": killed.stdout + killed.stderr + result.stdout + result.stderr,
        "the report": (tmp_path / "r.html").read_text(),
        "the record": "".join(path.read_text() for path in fleet.glob(".planwave/record/**/*") if path.is_file()),
        "the journal": "".join(path.read_text() for path in fleet.glob(".planwave/rollouts/**/*") if path.is_file()),
        "Prefect": json.dumps(stored),
    }
    password = (app / "password").read_text()
    # However a special character is spelled, the letters around it stay.
    telltale = max(re.split("[&<>]", password), key=len)
    assert [place for place, text in places.items() if telltale in text] == []
