"""An estate that Terragrunt applied is taken over as it is, and handed back: two environments, S3 on moto, hooks."""

import os

import httpx
import pytest
from moto.server import ThreadedMotoServer

from tests.support.modules import blocked_until, module
from tests.support.units import by_hand, dependency, hook, terragrunt_binary, unit
from tests.support.waiting import wait_until

UNITS = ["live/dev/net", "live/dev/app", "live/prod/net", "live/prod/app"]
ROOT = """
remote_state {
  backend  = "s3"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config = {
    bucket    = "states"
    key       = "${path_relative_to_include()}/terraform.tfstate"
    region    = "us-east-1"
    endpoints = { s3 = "ENDPOINT" }

    use_lockfile                = true
    use_path_style              = true
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
  }
}
inputs = { env = dirname(path_relative_to_include()) }
"""


@pytest.fixture
def s3(monkeypatch):
    """The address of an S3 on loopback, with the bucket `states`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    httpx.put(f"{address}/states", trust_env=False).raise_for_status()
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    for name, value in {"ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing", "ENDPOINT_URL": address}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    yield address
    server.stop()


@pytest.mark.extended
def test_an_estate_goes_from_terragrunt_to_planwave_and_back(planwave, fleet, tmp_path, s3, monkeypatch):
    monkeypatch.setenv("PATH", f"{terragrunt_binary().parent}{os.pathsep}{os.environ['PATH']}")
    hooks, applies, gate = tmp_path / "hooks", tmp_path / "applies", tmp_path / "gate"
    run = f"echo ${{var.env}} >> {applies}; [ ${{var.env}} = dev ] || ({blocked_until(gate)})"

    def write_network(version):
        extra = f'resource "terraform_data" "{version}" {{\nprovisioner "local-exec" {{ command = "{run}" }}\n}}'
        module(fleet / "modules" / "net", value=version, inputs=["env"], extra=extra)

    write_network("v1")
    module(fleet / "modules" / "app", inputs=["env", "net"])
    (fleet / "live").mkdir()
    (fleet / "live" / "root.hcl").write_text(ROOT.replace("ENDPOINT", s3))
    for name in UNITS:
        reads = dependency("net", 'mock_outputs = { id = "mock" }') + "inputs = { net = dependency.net.outputs.id }"
        after = hook("after", ["apply"], f"echo {name} >> {hooks}")
        unit(fleet / name, f"../../../modules//{name[-3:]}", reads if name.endswith("app") else "", terraform=after)
    gate.touch()
    first = by_hand(fleet / "live", "--all", "--", "apply")
    assert first.returncode == 0, first.stderr
    for file in (hooks, applies, gate):
        file.unlink()

    taken_over = planwave("plan", "--json")
    assert taken_over.outcomes == dict.fromkeys(UNITS, "no_changes"), taken_over
    assert "bucket=states key=prod/app/terraform.tfstate" in taken_over.rows["live/prod/app"]["state"]

    write_network("v2")
    started = planwave.start("apply", "--auto-approve", "--allow-deletes", "--waves", "2,100%")
    wait_until(lambda: applies.exists() and "prod" in applies.read_text(), "the second wave's apply", 120)
    assert hooks.read_text().split() == UNITS[:2]
    started.process.kill()
    started.wait()
    gate.touch()

    resumed = planwave("resume", "--auto-approve", "--allow-deletes", "--json")
    assert (resumed.code, resumed.outcomes) == (0, dict.fromkeys(UNITS, "applied")), resumed
    assert [resumed.rows[name]["wave"] for name in UNITS] == [1, 1, 2, 2]
    assert (applies.read_text().split(), hooks.read_text().split()) == (["dev", "prod"], UNITS)

    clean = by_hand(fleet / "live", "--all", "--", "plan", "-detailed-exitcode")
    assert clean.returncode == 0 and clean.stdout.count("No changes") == len(UNITS), clean.stdout + clean.stderr
