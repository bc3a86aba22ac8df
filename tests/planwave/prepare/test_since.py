"""`--since`, on real git repositories."""

import json
import os
import shutil

import pytest

from planwave.errors import BadInput
from planwave.options import Options
from planwave.prepare import connect_to, load, select
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from tests.recovery.site import Rollout
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all, git

NO_CONSENT = {"auto_approve": False, "allow_deletes": False}
FILES = {
    "planwave.yaml": """
tofu: {version: 1.11.5}
defaults: {vars: {owner: platform}}
workspaces:
  - matrix: {env: [dev, prod]}
    name: app-{env}
    path: app
    workspace: "{env}"
    var_files: ["app/envs/{env}.tfvars"]
  - {path: iam, watch: ["shared/*.txt"], vars: {owner: security}, retries: 1}
  - {path: dns, vars: {owner: network}, tofu: {version: 1.9.1}}
""",
    "app/main.tf": 'module "child" { source = "../modules/child" }\n',
    "app/envs/dev.tfvars": "size = 1\n",
    "app/envs/prod.tfvars": "size = 2\n",
    "modules/child/main.tf": "# child\n",
    "modules/child/more.tf": "# more\n",
    "iam/main.tf": 'output "o" { value = file("${path.module}/../policies/p.json") }\n',
    "dns/main.tf": "# dns\n",
    "dns/.config/zones.json": "{}\n",
    "policies/p.json": "{}\n",
    "shared/a.txt": "a\n",
    "README.md": "words\n",
    ".gitignore": "*.secret.auto.tfvars\n",
    ".gitattributes": "dns export-ignore\n",
}
APPS = {"app-dev", "app-prod"}


@pytest.fixture(autouse=True)
def _engine(tofu, monkeypatch):
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")


def write(folder, files):
    """None deletes a file, and a pair replaces a part of it."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(text if isinstance(text, str) else FILES[name].replace(*text))


@pytest.fixture
def repository(fleet):
    write(fleet, FILES)
    commit_all(fleet)
    git(fleet, "switch", "--create", "change")
    return fleet


async def selection(fleet, since="main", **flags):
    loaded = load(Options(operation="plan", fleet=fleet, since=since, **flags))
    async with connect_to(loaded) as opened:
        prepared = await select(loaded, opened)
    return {entry.name for entry in prepared.spec.entries}, list(prepared.spec.warnings)


@pytest.mark.parametrize(
    ("files", "selected"),
    [
        ({}, set()),
        ({"README.md": "more"}, set()),
        ({"app/envs/dev.tfvars": "size = 3"}, {"app-dev"}),
        ({"modules/child/main.tf": "# edited"}, APPS),
        ({"modules/child/more.tf": None}, APPS),
        ({"modules/child/more.tf": None, "dns/more.tf": "# more\n"}, APPS | {"dns"}),
        ({"policies/p.json": "[]"}, {"iam"}),
        ({"dns/.config/zones.json": "[]"}, {"dns"}),
        ({"dns/new é.tf": "# new"}, {"dns"}),
        ({"dns/my.secret.auto.tfvars": "x = 1", "README.md": "more"}, set()),
        ({"shared/b.txt": "b"}, {"iam"}),
        ({"shared/a.txt": None}, {"iam"}),
        ({"planwave.yaml": ("security", "audit")}, {"iam"}),
        ({"planwave.yaml": ("platform", "apps")}, APPS),
        ({"planwave.yaml": ("retries: 1", "retries: 5")}, set()),
        ({"planwave.yaml": ("1.11.5", "1.9.1")}, APPS | {"iam"}),
        ({"planwave.yaml": ("1.9.1", "1.11.5")}, {"dns"}),
        ({"planwave.yaml": ("dev, prod", "dev, prod, qa"), "app/envs/qa.tfvars": ""}, {"app-qa"}),
        ({"planwave.yaml": ("path: dns,", "path: dns, name: zones,")}, {"zones"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
async def test_what_a_change_selects(repository, files, selected):
    write(repository, files)
    before = git(repository, "status", "--porcelain")

    assert await selection(repository) == (selected, [])
    assert git(repository, "status", "--porcelain") == before


async def test_a_committed_rename_selects_both_ends(repository):
    git(repository, "mv", "modules/child/more.tf", "dns/more.tf")
    commit_all(repository)

    assert await selection(repository) == (APPS | {"dns"}, [])


async def test_what_the_other_branch_did_since_is_not_selected(repository):
    git(repository, "switch", "main")
    write(repository, {"dns/main.tf": "# theirs"})
    commit_all(repository)
    git(repository, "switch", "change")
    write(repository, {"iam/main.tf": "# ours"})

    assert await selection(repository) == ({"iam"}, [])


async def test_a_version_file_above_the_fleet_is_its_engine(tmp_path):
    module(tmp_path / "stacks" / "app")
    write(tmp_path, {".opentofu-version": "1.9.1"})
    commit_all(tmp_path)
    write(tmp_path, {"README.md": "words"})
    assert await selection(tmp_path / "stacks") == (set(), [])

    write(tmp_path, {".opentofu-version": "1.11.5"})
    assert await selection(tmp_path / "stacks") == ({"app"}, [])


async def test_a_path_that_cannot_be_known_selects_the_workspace_and_says_why(repository):
    write(repository, {"dns/main.tf": 'output "o" { value = file(data.a.b.path) }'})
    commit_all(repository)
    write(repository, {"README.md": "more"})

    assert await selection(repository, "HEAD") == (
        {"dns"},
        ["--since selects dns to be safe: main.tf, file(): its path is not known."],
    )


async def test_a_fleet_that_was_broken_at_the_merge_base_is_selected_whole(repository):
    write(repository, {"planwave.yaml": "workspaces: 7"})
    commit_all(repository)
    write(repository, FILES)

    selected, (warning,) = await selection(repository, "HEAD")

    assert selected == APPS | {"iam", "dns"} and f"{repository}/planwave.yaml:1" in warning


async def test_a_removed_workspace_is_named_in_the_report(fleet):
    for name in ("kept", "gone"):
        module(fleet / name)
    commit_all(fleet)
    shutil.rmtree(fleet / "gone")

    rollout = await Rollout(fleet, operation="plan", since="main", **NO_CONSENT).run()

    assert rollout.outcomes == {}
    for page in (render_markdown(rollout.report), render_html(rollout.journal.report())):
        assert "The change removes the workspace gone" in page


async def test_what_git_cannot_answer_is_bad_input(repository, tmp_path):
    commit_all(repository)
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", f"file://{repository}", "shallow")
    module(tmp_path / "plain" / "app")
    for fleet, ref, words in [
        (tmp_path / "shallow", "origin/main", "no commit in common in this shallow clone.*fetch-depth: 0"),
        (tmp_path / "shallow", "HEAD~1", "shallow clone.*git fetch --unshallow"),
        (repository, "mian", "knows no commit 'mian'"),
        (repository, "--help", "knows no commit '--help'"),
        (repository, "", "knows no commit ''"),
        (tmp_path / "plain", "main", "needs a git repository"),
    ]:
        with pytest.raises(BadInput, match=words):
            await selection(fleet, ref)


@pytest.mark.extended
async def test_a_reader_runs_only_if_an_output_that_it_reads_changes(fleet):
    def network(version):
        module(fleet / "network", value=version, extra='output "name" { value = "main" }')

    async def outcomes(number, **flags):
        return (await Rollout(fleet, number, since="main", **flags).run()).outcomes

    network("v1")
    for name in ("by-id", "by-name"):
        module(fleet / name, inputs=["x"])
    readers = [{"path": f"by-{output}", "inputs": {"x": f"network.{output}"}} for output in ("id", "name")]
    fleet_file(fleet, ["network", *readers])
    (fleet / ".gitignore").write_text(".planwave\n*.tfstate*\n")
    commit_all(fleet)
    await Rollout(fleet).run()
    shutil.rmtree(fleet / ".planwave")
    network("v2")

    assert await outcomes(2, operation="plan", **NO_CONSENT) == {"network": "planned", "by-id": "deferred"}
    assert (await selection(fleet, with_downstream=True))[0] == {"network", "by-id", "by-name"}
    assert await outcomes(3, select=("network",)) == {"network": "applied"}
    shutil.rmtree(fleet / ".planwave")
    assert await outcomes(4) == {"network": "no_changes", "by-id": "applied"}


async def test_changed_sees_the_same_sources(fleet, terraform):
    async def changed():
        return (await selection(fleet, None, changed=True))[0]

    module(fleet / "app", extra='variable "size" {}')
    module(fleet / "iam", extra='output "o" { value = file("${path.module}/../policies/p.json") }')
    files = {"app/envs/dev.tfvars": "size = 1", "app/envs/prod.tfvars": "size = 1", "policies/p.json": "{}"}
    write(fleet, files := files | {"iam/.config/a.json": "{}"})
    apps = [{"name": e, "path": "app", "workspace": e, "var_files": [f"app/envs/{e}.tfvars"]} for e in ("dev", "prod")]
    fleet_file(fleet, [*apps, "iam"])
    await Rollout(fleet).run()
    assert await changed() == set()

    for name, selected in {"app/envs/dev.tfvars": "dev", "policies/p.json": "iam", "iam/.config/a.json": "iam"}.items():
        write(fleet, files | {name: json.dumps([]) if name.endswith(".json") else "size = 2"})
        assert await changed() == {selected}
    write(fleet, files)
    fleet_file(fleet, [*apps, {"path": "iam", "tofu": {"binary": str(terraform)}}])
    assert await changed() == {"iam"}
