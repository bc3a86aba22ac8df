"""What is packed, what never is, and what is refused."""

import io
import os
import subprocess
import tarfile

import pytest

from planwave.hcp.upload import archive
from planwave.hcp.upload.bundles import Bundles
from planwave.simulator import Settings, Simulator
from tests.planwave.hcp.upload.folders import STATE, archive_of, calling, files_of, uploading, write, zipped

IGNORED = """
# a comment
*.log
!keep.log
/only-at-top.txt
docs/drafts/
  padded.txt
bare-folder
fixture?.json
report[0-9].csv
deep/**/cache.bin
vendor/
!vendor/needed/
\\#odd
children/*
*.(pem|key)
v[0-9]+.zip
"""
NAMES = """
a.log keep.log sub/b.log only-at-top.txt sub/only-at-top.txt docs/drafts/a.md sub/docs/drafts/b.md docs/final.md
padded.txt bare-folder/inside.txt fixture1.json fixture12.json report1.csv reportx.csv deep/cache.bin deep/a/b/cache.bin
vendor/a.txt vendor/needed/b.txt #odd children/a.txt children/more/b.txt .git/config sub/.git/config .gitignore
sub/.terraform/providers/p sub/.terraform/modules/m/main.tf sub/.terraformignore sub/prod.tfvars .hidden/é.txt run.sh
a.pem sub/b.key a.(pem|key) v12.zip v1+.zip
"""


def members(packed):
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        return {
            each.name: (each.type, each.linkname, each.mode, each.isfile() and tar.extractfile(each).read())
            for each in tar
            if not each.isdir()
        }


@pytest.mark.parametrize(("engine", "working_directory"), [("tofu", ""), ("terraform", "stacks/app")])
def test_the_archive_has_the_same_files_as_the_clis(request, tmp_path, engine, working_directory):
    write(tmp_path, {"outside/a.txt": "a", "outside/b.log": "b", "outside/more/c.txt": "c"})
    links = {"in": "-> docs/final.md", "sub/up": "-> ../docs", "out": "-> ../outside", "one": "-> ../outside/a.txt"}
    top = write(tmp_path / "top", {name: name for name in NAMES.split()} | links)
    write(top, {".terraformignore": IGNORED, "sub/.terraformignore": "*\n", f"long/{'n' * 120}": "long"})
    (top / "run.sh").chmod(0o755)
    with Simulator(Settings.unlimited(plan_seconds=0, step_seconds=0)) as served:
        served.add_workspace("a", working_directory=working_directory, structured_logs=False)
        host = served.address.removeprefix("http://")
        settings = f'credentials "{host}" {{ token = "{served.token}" }}\n'
        settings += f'host "{host}" {{\n  services = {{ "tfe.v2" = "{served.api_url}" }}\n}}\n'
        cloud = f'hostname = "{host}"\norganization = "{served.organization}"\nworkspaces {{ name = "a" }}\n'
        module = write(top / working_directory, {"main.tf": f"terraform {{\ncloud {{\n{cloud}}}\n}}\n"})
        environment = os.environ | {"TF_CLI_CONFIG_FILE": str(write(tmp_path, {"cli.tfrc": settings}) / "cli.tfrc")}
        command = [request.getfixturevalue(engine), "-chdir=" + str(module)]
        subprocess.run([*command, "init"], env=environment, check=True, capture_output=True)
        ours = members(archive_of(uploading(top, working_directory, working_directory)))
        subprocess.run([*command, "plan"], env=environment, check=True, capture_output=True)

        assert ours == members(served.run("a").configuration.archive)
    assert {"keep.log", "vendor/needed/b.txt", "out/more/c.txt", "in"} <= ours.keys() and "a.log" not in ours


def test_states_plans_and_records_are_never_packed(tmp_path, monkeypatch):
    secret = {
        **dict.fromkeys(["terraform.tfstate", "terraform.tfstate.backup", "sub/errored.tfstate", "a.tfplan"], "x"),
        **dict.fromkeys(["terraform.tfstate.d/dev/x", ".terraform.tfstate.lock.info", ".planwave/a.tf"], "x"),
        **dict.fromkeys(["records/vars.json", "~planwave-0123abcd_override.tf", ".terraform/terraform.tfstate"], "x"),
        "pulled.json": STATE,
        "review": zipped("tfplan", "tfstate"),
        "shown.json": '{"format_version":"1.2","terraform_version":"1.9.8","planned_values":{}}',
        "innocent.txt": "-> ../elsewhere/prod.tfstate",
        "linked": "-> ../elsewhere/.planwave",
    }
    kept = {"main.tf": "", "remote.tfstate.tf": "", "lambda.zip": zipped("main.py"), "ids.json": '{"serial": 1}'}
    write(tmp_path / "elsewhere", {"prod.tfstate": "x", ".planwave/pin.json": "x"})
    top = write(tmp_path / "top", secret | kept | {".terraformignore": "!**\n!.planwave/\n!*.tfstate\n"})
    monkeypatch.setenv("PLANWAVE_HOME", str(top / "records"))

    assert files_of(uploading(top)).keys() == {*kept, ".terraformignore"}


def test_the_same_files_give_the_same_bytes_whatever_is_left_out(tmp_path):
    first = archive_of(uploading(write(tmp_path, {"main.tf": "", "sub/a.txt": "a"})))
    os.utime(write(tmp_path, {".planwave/record": "x", "sub/terraform.tfstate": "x"}) / "sub", (1, 1))
    assert archive_of(uploading(tmp_path)) == first


def test_an_absolute_link_that_stays_inside_still_works_when_unpacked(tmp_path):
    write(tmp_path, {"main.tf": "", "a.txt": "a", "sub/b.txt": f"-> {tmp_path}/a.txt"})
    assert files_of(uploading(tmp_path))["sub/b.txt"] == "-> ../a.txt"


@pytest.mark.parametrize(("folder", "directory"), [("stacks/app", "stacks/app"), (".", "./stacks/app/")])
def test_the_folder_is_the_module_or_the_top_of_its_working_directory(tmp_path, folder, directory):
    files = {"stacks/app/main.tf": calling("../../modules/m"), "modules/m/main.tf": ""}
    assert files_of(uploading(write(tmp_path, files), folder, directory)) == files


def test_a_link_brings_in_modules_from_above(tmp_path):
    files = {"modules/m/main.tf": calling("../n"), "modules/n/main.tf": ""}
    write(tmp_path, files | {"app/main.tf": calling("./modules/m"), "app/modules": "-> ../modules"})
    assert files_of(uploading(tmp_path, "app")).keys() == {"main.tf", *files}


BEHIND_A_LINK = {"app/main.tf": calling("./m"), "app/m": "-> ../modules/m", "modules/m/main.tf": calling("../n")}


@pytest.mark.parametrize(
    ("files", "directory", "expected"),
    [
        ({"app/main.tf": calling("../m"), "m/main.tf": ""}, "", "Set the workspace's working directory to app, so"),
        (BEHIND_A_LINK | {"modules/n/main.tf": "", "app/n/main.tf": ""}, "", "modules/n, which an upload of"),
        ({"app/main.tf": calling("./gone")}, "", "gone, which does not exist"),
        ({"app/main.tf": calling("./m"), "app/m/a.tf": "", "app/.terraformignore": "m/"}, "", "leaves out the module"),
        ({"app/a.tf": "-> x/a", "app/x/a": "", "app/.terraformignore": "x/"}, "", "a file that is not packed"),
        ({"app/main.tf": 'locals { a = fileset("../p", "*") }', "p/a.json": ""}, "", "its code reads"),
        ({"app/main.tf": "", "app/up": "-> .."}, "", "leads to a folder that holds it"),
        ({"app/main.tf": "", "app/x": "-> ../gone"}, "", "leads nowhere"),
        ({"app/main.tf": "", "app/.terraformignore": "\n[z-a]"}, "", ".terraformignore:2: '[z-a]' is no valid"),
        ({"app/main.tf": "", "app/big/file": "x" * 2000}, "", "most of it in big"),
        ({"app/README": ""}, "", "holds no .tf file"),
        ({"app/main.tf": ""}, "other", "the workspace's working directory is other, but"),
        ({"app/main.tf": ""}, "../app", "leaves the upload"),
        ({"app/main.tf": ""}, "fleet/app", "above both the repository and the fleet file"),
    ],
)
def test_an_upload_that_would_not_work_is_refused(tmp_path, monkeypatch, files, directory, expected):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    workspace = uploading(write(tmp_path / "fleet", files), "app", directory)
    for pack in (False, True):
        (problem,) = Bundles().problems_with(workspace, pack=pack)
        assert expected in problem
