"""`--changed` in a fresh clone, on a machine with another key, selects exactly what is behind."""

import asyncio
import hashlib
import json

import pytest

from planwave.model.sources import hash_of
from tests.recovery.conftest import simulator  # noqa: F401
from tests.support.modules import fleet_file, module
from tests.support.units import dependency, terragrunt_binary, unit
from tests.team.fleets import command, rolled_out, s3_backend, s3_settings

pytestmark = pytest.mark.usefixtures("tofu")


async def behind(clone, capsys):
    code, listing = await asyncio.to_thread(command, clone, capsys, "list", "--changed")
    assert code == 0, listing
    return {row["name"] for row in listing["workspaces"]}


async def test_root_modules_with_secrets_and_readers(team, bucket, capsys, monkeypatch):
    secret = 'output "password" {\nvalue = var.password\nsensitive = true\n}\n'
    module(team.origin / "db", inputs=["password"], extra=secret + s3_backend(bucket, "db"))
    module(team.origin / "app", inputs=["given"], extra=s3_backend(bucket, "app"))
    fleet_file(team.origin, ["db", {"name": "app", "path": "app", "inputs": {"given": "db.password"}}])
    team.push()
    monkeypatch.setenv("TF_VAR_password", "hunter2")
    assert (await rolled_out(team.clone("ana"))).outcomes == {"db": "applied", "app": "applied"}

    assert await behind(team.clone("job-1"), capsys) == set()
    stored = b"".join(bucket.documents().values()).decode()
    lineage = json.loads(bucket.ask("GET", f"/{bucket.name}/states/db").data)["lineage"]
    guesses = ("hunter2", hash_of("hunter2")[:16], hashlib.sha256(b"hunter2").hexdigest()[:16], lineage)
    assert not [guess for guess in guesses if guess in stored]

    # The reader is passed over in its turn, since what it reads stays the same.
    module(team.origin / "db", value="v2", inputs=["password"], extra=secret + s3_backend(bucket, "db"))
    team.push()
    assert (await rolled_out(team.clone("job-2"), changed=True)).outcomes == {"db": "applied"}

    monkeypatch.setenv("TF_VAR_password", "another")
    assert (await rolled_out(team.clone("job-3"), changed=True, select=["db"])).outcomes == {"db": "applied"}
    assert await behind(team.clone("job-4"), capsys) == {"app"}


@pytest.mark.extended
async def test_units(team, bucket, capsys):
    settings = json.dumps(s3_settings(bucket, "${path_relative_to_include()}"))
    generate = '{ path = "backend.tf", if_exists = "overwrite" }'
    root = f'remote_state {{\nbackend = "s3"\ngenerate = {generate}\nconfig = {settings}\n}}\n'
    team.push({"live/root.hcl": root})
    module(team.origin / "module", inputs=["given"])
    unit(team.origin / "live/db", "../../module", 'inputs = { given = "one" }')
    unit(team.origin / "live/app", "../../module", dependency("db") + "inputs = { given = dependency.db.outputs.id }")
    entries = [{"terragrunt": "live/*"}]
    fleet_file(team.origin, entries, terragrunt={"binary": str(terragrunt_binary())})
    team.push()
    rollout = await rolled_out(team.clone("ana"))
    assert rollout.outcomes == {"live/db": "applied", "live/app": "applied"}

    job = team.clone("job")
    assert await behind(job, capsys) == set()
    with (job.folder / "live/app/terragrunt.hcl").open("a") as file:
        file.write("# edited\n")
    assert await behind(job, capsys) == {"live/app"}
    _, overview = await asyncio.to_thread(command, job, capsys, "overview")
    assert {row["name"]: row["is_current"] for row in overview["workspaces"]} == {"live/db": True, "live/app": False}


async def test_uploads(team, simulator, capsys):  # noqa: F811
    for name in ("db", "app"):
        module(team.origin / name)
        simulator.add_workspace(name)
    simulator.add_workspace("elsewhere")
    entries = [{"hcp": name, "upload": name} for name in ("db", "app")]
    fleet_file(team.origin, [*entries, {"hcp": "elsewhere"}], hcp={"organization": "acme"})
    team.push()
    assert set((await rolled_out(team.clone("ana"))).outcomes.values()) == {"applied"}

    module(team.origin / "app", value="v2")
    team.push()
    job = team.clone("job")
    assert await behind(job, capsys) == {"app", "elsewhere"}
    _, overview = await asyncio.to_thread(command, job, capsys, "overview")
    current = {row["name"]: row["is_current"] for row in overview["workspaces"]}
    assert current == {"db": True, "app": False, "elsewhere": None}
