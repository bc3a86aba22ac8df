"""Only an apply creates a named workspace."""

import os

import httpx
import pytest
from moto.server import ThreadedMotoServer

from planwave.errors import RunEnded
from planwave.tofu import operations
from planwave.vocabulary import Operation
from tests.support.modules import fleet_file, module
from tests.support.units import rolled

LOCAL = 'terraform {\n  backend "local" { workspace_dir = "spaces" }\n}\n'
S3 = """terraform {
  backend "s3" {
    bucket                      = "states"
    key                         = "app"
    region                      = "us-east-1"
    use_path_style              = true
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
  }
}
"""
CODE = 'resource "terraform_data" "a" {}\noutput "name" { value = terraform.workspace }\n'


@pytest.fixture
def bucket(monkeypatch):
    """Gives the listing of an S3 bucket on loopback."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "http://{}:{}".format(*server.get_host_and_port())
    httpx.post(f"{address}/moto-api/reset", trust_env=False).raise_for_status()
    httpx.put(f"{address}/states", trust_env=False).raise_for_status()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"ENDPOINT_URL": address}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    yield lambda: httpx.get(f"{address}/states", trust_env=False).text
    server.stop()


async def journey(bench, backend, stored):
    staging, slip = (bench.workspace(backend + CODE, name, "app", workspace=name) for name in ("staging", "stagin"))
    await bench.apply(bench.run(staging))
    assert "staging/" in stored()

    for operation in (Operation.DESTROY, Operation.DRIFT):
        with pytest.raises(RunEnded, match=r"There are: default, staging\. Did you mean `workspace: staging`"):
            await bench.plan(bench.run(slip, operation))
    preview = await bench.plan(bench.run(slip, Operation.PLAN))
    assert (preview.counts.add, preview.outputs["name"].after.value) == (1, "stagin")
    assert await bench.backend.outputs(bench.run(slip), reveal=True) == {}
    assert await bench.backend.is_empty(bench.run(slip))
    assert (await bench.backend.resource_graph(slip)).nodes == ("terraform_data.a",)
    assert "stagin/" not in stored()
    assert (await bench.plan(bench.run(staging, Operation.DESTROY))).counts.destroy == 1


def files_of(folder):
    return " ".join(f"{path.name}/" for path in folder.rglob("*"))


@pytest.mark.parametrize("backend", ["", LOCAL], ids=["no block", "local"])
async def test_a_local_backend(each, backend):
    await journey(each, backend, lambda: files_of(each.root / "app"))


@pytest.mark.extended
async def test_a_remote_backend(either, bucket):
    await journey(either, S3, bucket)


async def test_a_preview_is_never_applied(bench):
    async with bench.backend.open(bench.workspace(LOCAL + CODE, workspace="new")) as target:
        await operations.init(target)
        await operations.plan(target, request=operations.PlanRequest(Operation.PLAN))
        with pytest.raises(RunEnded, match="only previews"):
            await operations.apply(target)


async def test_a_name_that_an_apply_has_selected_is_no_slip(fleet, tofu):
    module(fleet / "net", run="false")
    module(fleet / "app")
    fleet_file(fleet, ["net", {"path": "app", "workspace": "eu", "depends_on": ["net"]}], tofu={"binary": str(tofu)})
    assert (await rolled(fleet, "destroy")).outcomes["app"] == "failed"
    assert (await rolled(fleet)).outcomes == {"net": "failed", "app": "skipped"}
    assert (await rolled(fleet, "destroy")).outcomes["app"] == "no_changes"
    assert "eu/" not in files_of(fleet / "app")


async def test_a_slip_is_found_though_its_upstream_is_empty(fleet, tofu):
    module(fleet / "net")
    module(fleet / "app", inputs=["net"])
    app = {"path": "app", "workspace": "eu", "inputs": {"net": "net.id"}}
    fleet_file(fleet, ["net", app], tofu={"binary": str(tofu)})
    assert "'eu' does not exist" in (await rolled(fleet, "destroy")).rows["app"].reason


@pytest.mark.extended
async def test_the_review_of_a_preview_approves_the_apply(fleet, tofu, with_providers):
    module(fleet / "app" / "child")
    module(fleet / "app", extra=LOCAL + 'module "child" { source = "./child" }\nresource "random_pet" "a" {}')
    fleet_file(fleet, [{"path": "app", "workspace": "eu"}], tofu={"binary": str(tofu)})
    review = fleet / "review.json"
    review.write_text((await rolled(fleet, "plan")).journal.report().model_dump_json())
    assert not (fleet / "app" / "spaces").exists()
    assert (await rolled(fleet, auto_approve=False, approve_from=review)).outcomes == {"app": "applied"}
    assert (fleet / "app" / "spaces" / "eu" / "terraform.tfstate").exists()
