"""With real OpenTofu and git: files that git does not track, and records that are gone."""

from tests.recovery.pin.test_code_pin import commit, git
from tests.support.modules import fleet_file

SHARED = 'variable "v" { default = "one" }\nresource "terraform_data" "main" {\n  input = var.v\n%s\n}\n'


def shared_folder(fleet, *, check="true", run=None, **more):
    (fleet / "app").mkdir()
    (fleet / "app/main.tf").write_text(SHARED % (f'provisioner "local-exec" {{ command = "{run}" }}' if run else ""))
    entries = [{"name": name, "path": "app", "workspace": name, **more.get(name, {})} for name in ("dev", "prod")]
    fleet_file(fleet, entries, rollout={"waves": [{"select": ["dev"]}], "check": ["sh", "-c", check]})
    (fleet / ".gitignore").write_text("*.tfstate*\nterraform.tfvars\n*.out\n")
    git(fleet, "init", "-b", "main")
    return commit(fleet)


async def test_an_edit_of_ignored_variables_counts_and_a_removed_leftover_does_not(site, fleet):
    edit = """echo 'v = "two"' > app/terraform.tfvars"""
    shared_folder(fleet, check=edit, run="rm -f $(ls | grep out)")
    (fleet / "app/terraform.tfvars").write_text('v = "one"\n')
    (fleet / "app/old.out").touch()
    row = (await site.rollout().run()).rows["prod"]
    assert not (fleet / "app/old.out").exists()
    assert (row.outcome, "began: app/terraform.tfvars;" in row.reason) == ("held", True)


async def test_resume_with_since_takes_in_a_canary_that_it_had_left_out(site, fleet):
    (fleet / "prod.tfvars").write_text('v = "one"\n')
    base = shared_folder(fleet, check="test -e healthy", prod={"var_files": [str(fleet / "prod.tfvars")]})
    (fleet / "prod.tfvars").write_text('v = "two"\n')
    assert (await site.rollout(since=base).run()).outcomes == {"prod": "held"}
    (fleet / "app/more.tf").write_text('output "more" { value = 1 }\n')
    assert (await site.rollout(since=base).run()).outcomes == {"dev": "applied", "prod": "skipped"}


async def test_what_a_run_left_is_no_edit_at_a_second_resume(site):
    site.local("app")
    site.local("broken", then="test -e ../mended", depends_on=["app"])
    for _ in range(2):
        await site.rollout(retries=0).run()
        with (site.folder / "app" / "applies").open("a") as log:  # as a slow provisioner of its own might
            log.write("\n")
    (site.folder / "mended").touch()
    rollout = await site.rollout(retries=0).run()
    assert rollout.outcomes == {"app": "applied", "broken": "applied"} and site.applies("app") == 1
