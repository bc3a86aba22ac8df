"""The files in deployments/, given to Prefect's own command line and to a real server."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import PREFECT_API_URL, temporary_settings
from ruamel.yaml import YAML

from tests.flows.deployed.serving import Run, call
from tests.support import prefect_api as stored
from tests.support.modules import module
from tests.support.waiting import wait_until

FILES = Path(__file__).parents[3] / "deployments"


def prefect(*arguments, cwd, **env):
    command = [sys.executable, "-m", "prefect", "--no-prompt", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.extended
def test_prefect_yaml_deploys_and_a_worker_runs_it(in_prefect, tofu, fleet, tmp_path):
    api = in_prefect
    module(fleet / "one")
    call(api, "POST", "/work_pools/", {"name": "planwave", "type": "process", **_process_template()})
    prefect("deploy", "--all", "--prefect-file", FILES / "prefect.yaml", cwd=tmp_path, PLANWAVE_ROOT=str(fleet))
    found = {d["name"]: d for d in stored.rows(api, "deployments") if d["work_pool_name"] == "planwave"}
    try:
        crons = {name: [each["schedule"]["cron"] for each in found[name]["schedules"]] for name in found}
        unscheduled = {name: [] for name in ("plan", "apply", "promote", "rollback", "destroy", "freeze", "unfreeze")}
        assert crons == {**unscheduled, "drift": ["0 3 * * *"], "cleanup": ["30 * * * *"]}
        parameters = found["cleanup"]["schedules"][0]["parameters"]
        runs = [
            Run(api, call(api, "POST", f"/deployments/{found[name]['id']}/create_flow_run", body)["id"])
            for name, body in {"plan": {}, "cleanup": {"parameters": parameters}}.items()
        ]
        path = f"{tofu.parent}{os.pathsep}{os.environ['PATH']}"
        prefect("worker", "start", "--pool", "planwave", "--run-once", cwd=tmp_path, PATH=path)
        assert runs[0].end() == ("COMPLETED", "1 planned")
        assert runs[1].end()[0] == "COMPLETED"
    finally:
        for deployment in found.values():
            call(api, "DELETE", f"/deployments/{deployment['id']}")
        call(api, "DELETE", "/work_pools/planwave")


def _process_template():
    from prefect.workers.process import ProcessWorker

    return {"base_job_template": ProcessWorker.get_default_base_job_template()}


@pytest.mark.extended
def test_the_automations_notify_and_mark_a_silent_run_crashed(served, folder, tmp_path):
    posted = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    notify, crashed = (YAML(typ="safe").load(FILES / f"automation-{name}.yaml") for name in ("notify", "crashed"))
    crashed["trigger"]["within"] = 10  # the least that Prefect allows
    served.simulator.add_workspace("silent")
    served.hcp_fleet(folder, "silent")
    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        with temporary_settings({PREFECT_API_URL: served.api}):
            url, body = f"http://127.0.0.1:{webhook.server_port}", {"text": "{{body}}"}
            block = CustomWebhookNotificationBlock(name="chat", url=url, json_data=body)
            notify["actions"][0]["block_document_id"] = str(block.save("chat"))
        run = served.run("apply", fleet=folder.name, body={"state": {"type": "PENDING"}})
        # With so short a window, any other run would be marked too.
        crashed["trigger"]["match"]["prefect.resource.id"] = f"prefect.flow-run.{run.id}"
        (tmp_path / "both.json").write_text(json.dumps([notify, crashed]))
        prefect("automation", "create", "--from-file", "both.json", cwd=tmp_path, PREFECT_API_URL=served.api)
        # No runner watches this process, as none would if its machine had died.
        process = served.execute(run)
        try:
            wait_until(lambda: posted, "the notification")
            process.kill()
            assert "Waiting for approval of 1 plan: silent" in posted[0]["text"]
            assert run.end() == ("CRASHED", crashed["actions"][0]["message"])
            assert served.simulator.status("silent") == "planned"
        finally:
            process.kill()
            process.wait()
            webhook.shutdown()
            for automation in stored.rows(served.api, "automations"):
                call(served.api, "DELETE", f"/automations/{automation['id']}")
