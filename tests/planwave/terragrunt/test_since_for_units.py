"""`--since`, on real Terragrunt."""

import pytest

from planwave.modules.parse import parse
from planwave.terragrunt.sources import unit_sources
from tests.planwave.prepare.test_since import selection
from tests.support.modules import fleet_file
from tests.support.repositories import commit_all
from tests.support.units import resolved_unit, terragrunt_binary, unit


async def test_a_unit_is_selected_by_its_module_and_its_includes(fleet, live):
    unit(live / "a", "${get_repo_root()}/modules/base")
    unit(live / "b", "../../modules/reader", "inputs = { up = 1 }")
    fleet_file(fleet, [{"terragrunt": "live/**"}])
    (fleet / "modules" / "base" / "more.tf").write_text("# more")
    commit_all(fleet)

    (fleet / "modules" / "base" / "more.tf").unlink()
    assert await selection(fleet) == ({"live/a"}, [])
    (live / "root.hcl").write_text((live / "root.hcl").read_text() + "inputs = { owner = 1 }")
    assert await selection(fleet) == ({"live/a", "live/b"}, [])


READERS = {
    "tfvars": 'inputs = jsondecode(read_tfvars_file("${get_repo_root()}/data/tfvars/x.tfvars"))',
    "fileset": 'inputs = { x = fileset("${get_repo_root()}/data/fileset", "**") }',
    "exists": 'inputs = { x = fileexists("../../data/exists/x.tfvars") }',
    "loop": 'inputs = { x = [for f in ["../../data/loop/x.tfvars"] : file(f)] }',
    "found": 'inputs = { x = [for f in fileset("../../data/found", "*") : file("../../data/found/${f}")] }',
    "command": 'inputs = { x = run_cmd("--terragrunt-quiet", "cat", "${get_repo_root()}/data/command/x.tfvars") }',
    "computed": 'inputs = { x = file(base64decode("Li4vLi4vZGF0YS9jb21wdXRlZC94LnRmdmFycw==")) }',
}


@pytest.mark.parametrize("name", [*READERS, "hook"])
async def test_what_a_unit_reads_or_runs_is_among_its_sources(fleet, live, name):
    """With no process but the listing: the pin has nothing else to go by."""
    (fleet / "run.sh").write_text("#!/bin/sh\ncat ../../data/hook/x.tfvars\n")
    runs = 'before_hook "h" {\ncommands = ["apply"]\nexecute = ["${get_repo_root()}/run.sh"]\n}\n'
    unit(live / "a", "../../modules/base", READERS.get(name, ""), terraform=runs * (name == "hook"))
    (file := fleet / "data" / name / "x.tfvars").parent.mkdir(parents=True)
    file.write_text("x = 1")
    commit_all(fleet)
    workspace = await resolved_unit(live / "a")

    sources = unit_sources(workspace, [await parse(live / "a")], engine="", terragrunt=terragrunt_binary(), home=fleet)

    assert str(file) in sources.files
    assert (str(fleet / "run.sh") in sources.read) == (name == "hook")


async def test_a_unit_is_selected_by_what_its_configuration_comes_to(fleet, live):
    unit(
        live / "a",
        "../../modules/base",
        'inputs = { x = run_cmd("sh", "-c", "cat ../../$(echo ATAD | rev | tr A-Z a-z)") }',
    )
    unit(live / "b", "../../modules/base", "inputs = { x = get_terragrunt_dir() }")
    fleet_file(fleet, [{"terragrunt": "live/**"}])
    (fleet / "data").write_text("one")
    commit_all(fleet)
    (fleet / "data").write_text("two")
    assert await selection(fleet) == ({"live/a"}, [])
