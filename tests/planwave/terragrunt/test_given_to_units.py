"""What a unit and its job hand a module whose code is not in the repository, on real Terragrunt."""

import pytest

from planwave.errors import BadInput
from planwave.modules.parse import parse
from planwave.terragrunt.config.rendering import digest_in_any_clone
from planwave.terragrunt.source_map import mapped_source
from planwave.terragrunt.sources import unit_sources
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all
from tests.support.units import dependency, resolved_unit, rolled, terragrunt_binary, unit

REMOTE = "git::file:///nowhere/modules.git//app?ref=v1.0.0"
GIVEN = """
inputs = {
  policy  = "${get_repo_root()}/data/a policy.json"
  sources = [{ path = "${get_terragrunt_dir()}/../../data/src" }]
  command = "sh ${get_repo_root()}/data/run.sh --now"
  own     = get_terragrunt_dir()
}
generate "more" {
  path      = "more.tf"
  if_exists = "overwrite"
  contents  = "locals { x = file(\\"${get_repo_root()}/data/generated.txt\\") }"
}
"""


async def sources_of(folder):
    workspace = await resolved_unit(folder)
    modules = [await parse(each) for each in {folder, workspace.unit.rendered.source or folder}]
    return unit_sources(workspace, modules, engine="", terragrunt=terragrunt_binary(), home=folder.parent)


async def test_the_paths_that_a_unit_passes_on_are_among_its_sources(fleet, live):
    given = {fleet / "data" / name for name in ("a policy.json", "src/deep/main.py", "run.sh", "generated.txt")}
    (fleet / "data/src/deep").mkdir(parents=True)
    for file in (*given, fleet / "data/other.txt"):
        file.write_text("1")
    unit(live / "a", REMOTE, GIVEN)
    unit(live / "b", REMOTE, "inputs = { top = get_repo_root() }")
    commit_all(fleet)

    sources = await sources_of(live / "a")

    assert {file for file in sources.files if "/data/" in file} == set(map(str, given))
    assert not sources.gaps
    assert "a folder above" in (await sources_of(live / "b")).gaps[0]


async def test_any_variable_of_the_shell_may_be_one_of_a_remote_source(fleet, live, monkeypatch):
    unit(live / "a", REMOTE)
    monkeypatch.setenv("TF_VAR_image", "v1")
    before = await sources_of(live / "a")
    monkeypatch.setenv("TF_VAR_image", "v2")
    assert (await sources_of(live / "a")).digest(live) != before.digest(live)


async def test_a_mapped_source_counts_and_a_saved_plan_does_not(fleet, live, tmp_path, monkeypatch):
    module(tmp_path / "checkout" / "app")
    monkeypatch.setenv("TG_SOURCE_MAP", f"git::file:///nowhere/modules.git={tmp_path}/checkout")
    saves = 'extra_arguments "save" {\ncommands = ["plan"]\narguments = ["-out", "${get_terragrunt_dir()}/saved"]\n}\n'
    unit(live / "a", REMOTE, terraform=saves)
    (live / "a" / "saved").write_text("a plan")

    sources = await sources_of(live / "a")

    assert str(tmp_path / "checkout/app/main.tf") in sources.read
    assert str(live / "a/saved") not in sources.files


@pytest.mark.parametrize(
    ("source", "mapped"),
    [
        ("git::ssh://git@host/a.git//x/y?ref=v1.0.0", "/local//x/y"),
        ("git::ssh://git@host/a.git?ref=v1.0.0", "/local//a"),
        ("host/b//x?ref=v1.0.0", "git::https://host/b//x?ref=next"),
        ("git::ssh://git@host/a.git/x", "git::ssh://git@host/a.git/x"),
    ],
)
def test_a_source_is_mapped_as_terragrunt_maps_it(source, mapped):
    env = {"TG_SOURCE_MAP": "git::ssh://git@host/a.git=/local/,host/b=git::https://host/b?ref=next"}
    assert mapped_source(source, env) == mapped


def test_a_path_that_only_resembles_the_clones_is_the_same_in_every_clone(tmp_path):
    digests = set()
    for clone in (tmp_path / "live", tmp_path / "other"):
        module(clone)
        commit_all(clone)
        digests.add(digest_in_any_clone(f'"{clone}/a" "x\\n{clone}" {tmp_path}/live-states /mnt{tmp_path}/live', clone))
    assert len(digests) == 1


async def test_including_external_dependencies_is_refused_only_where_there_is_one(fleet, live, monkeypatch):
    unit(live / "a", "../../modules/base")
    unit(live / "b", "../../modules/base", dependency("a", "skip_outputs = true"))
    monkeypatch.setenv("TG_QUEUE_INCLUDE_EXTERNAL", "true")
    fleet_file(fleet, [{"terragrunt": "live/b"}])
    with pytest.raises(BadInput, match="TG_QUEUE_INCLUDE_EXTERNAL"):
        await rolled(fleet, "plan")
    fleet_file(fleet, [{"terragrunt": "live/*"}])
    assert (await rolled(fleet, "plan", select=["live/b"])).outcomes == {"live/b": "planned"}
