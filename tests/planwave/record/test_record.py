"""The record: its keys, its history, and its use from another clone."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from planwave.errors import BadInput
from planwave.fleet.resolve import resolve
from planwave.fleet_file.home import Home
from planwave.fleet_file.load import load_fleet
from planwave.options import Selection
from planwave.record import maintenance
from planwave.record.clones import Clone
from planwave.record.documents import Apply
from planwave.record.history import applied_in, history_of
from planwave.record.migration import open_record
from planwave.record.rollouts import journals
from tests.support.modules import fleet_file, module
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import ScriptedBackend
from tests.support.units import terragrunt_binary, unit
from tests.support.versioned import VersionedBackend


def s3(key):
    return f'variable "stage" {{}}\nterraform {{\n  backend "s3" {{\n    bucket = "b"\n    key = "{key}"\n  }}\n}}'


async def keys_in(clone):
    (clone / ".git").mkdir(parents=True)
    root = clone / "infra"
    module(root / "computed", extra=s3("${var.stage}/app"))
    module(root / "unknown", extra=s3("${var.stage}/other"))
    module(root / "local")
    (root / "some.tfvars").touch()
    unit(root / "unit", "../local", 'remote_state {\nbackend = "s3"\nconfig = { bucket = "b", key = "unit" }\n}')
    unit(root / "bare", "../local")
    entries = [
        {"path": "computed", "vars": {"stage": "prod"}},
        {"path": "unknown", "inputs": {"stage": "local.id"}, "var_files": ["some.tfvars"]},
        *({"path": "local"}, {"terragrunt": "unit"}, {"terragrunt": "bare"}),
    ]
    file = fleet_file(root, entries, terragrunt={"binary": str(terragrunt_binary())})
    found = (await resolve(load_fleet(file), Selection(), None)).workspaces
    return {name: open_record(Home(root / ".planwave")).with_host(each.key) for name, each in found.items()}


async def test_one_state_has_one_key_from_two_clones(tmp_path, tofu, monkeypatch):
    monkeypatch.setenv("PATH", str(tofu.parent), prepend=":")
    one, other = await keys_in(tmp_path / "one"), await keys_in(tmp_path / "elsewhere" / "other")

    host = open_record(Home(tmp_path)).host
    assert one.pop("local") == f"local:{host}:{tmp_path}/one/infra/local/terraform.tfstate" != other.pop("local")
    assert one == other
    assert (one["computed"], one["unit"], one["bare"]) == ("s3:b/prod/app", "s3:b/unit", "terragrunt:infra/bare")
    assert one["unknown"].startswith("module:infra/unknown#")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("/srv/fleet", "<clone>"),
        ("see /srv/fleet/app/main.tf, or /srv/fleet.", "see <clone>/app/main.tf, or <clone>."),
        ("terragrunt:/srv/fleet/unit", "terragrunt:<clone>/unit"),
        ("local:/srv/fleet/app/terraform.tfstate", None),
        ("/srv/fleet-2/app /srv/fleet.old /mnt/srv/fleet", None),
    ],
)
def test_a_clones_path_is_hidden_and_shown_again(tmp_path, text, hidden):
    clone = Clone(tmp_path.joinpath("/srv/fleet"))
    assert (clone.hide(text), clone.show(clone.hide(text))) == (hidden or text, text)


def test_repositories_that_share_a_home_keep_their_fleets_apart(tmp_path):
    for name in ("one", "other"):
        (tmp_path / name / ".git").mkdir(parents=True)
    names = {
        Clone.of(tmp_path / name, Home(tmp_path / "home")).name_of_fleet(tmp_path / name) for name in ("one", "other")
    }
    assert len(names) == 2


async def test_another_clone_needs_the_store_alone(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    (here / ".git").mkdir(parents=True)
    site = VersionedBackend(here, [workspace("dev"), workspace("prod")])
    site.failing = {"prod"}
    first = await site.rollout(waves="1,100%").run()
    (there / ".git").mkdir(parents=True)
    shutil.copytree(here / "record", there / "record")

    (journal,) = journals(Home(there))

    assert not any(str(here) in path.read_text() for path in (there / "record").rglob("*.json"))
    assert {row.name: row.outcome for row in journal.report().workspaces} == first.outcomes
    assert (journal.header().fleet, applied_in(Home(there), journal.id)[0]) == (there, "dev")
    assert history_of(Home(there), "dev") == history_of(Home(here), "dev")


async def test_a_rollout_is_not_resumed_without_its_variables(tmp_path):
    rollout = Rollout(tmp_path, ScriptedBackend(), [workspace("app")], var={"token": "hunter2"})
    rollout.stop.cancel("enough")
    await rollout.run()
    assert not any("hunter2" in path.read_text() for path in (tmp_path / "record").rglob("*.json"))
    shutil.rmtree(rollout.journal.folder)

    with pytest.raises(BadInput, match="Resume it there"):
        rollout.journal.private_flags()


async def test_applies_and_their_checks_outlive_prune(tmp_path):
    site = VersionedBackend(tmp_path, [workspace("dev"), workspace("prod")])
    rollout = await site.rollout(waves="1,100%").run()
    before = history_of(Home(tmp_path), "dev")

    assert maintenance.prune(Home(tmp_path), 0) == [rollout.journal.id]

    assert history_of(Home(tmp_path), "dev") == before and not list((tmp_path / "record").glob("r*/*"))
    (dev,), (prod,) = map(open_record(Home(tmp_path)).applies, ("dev", "prod"))
    assert (dev.outcome, dev.rollout_id, dev.may_have_changed) == ("applied", rollout.journal.id, True)
    assert dev.sources and dev.at <= dev.checked_at <= prod.at and prod.checked_at is None


async def test_resume_with_new_code_leaves_the_earlier_apply_as_it_was(tmp_path):
    site = VersionedBackend(tmp_path, [workspace("dev"), workspace("prod")])
    site.failing = {"prod"}
    first = await site.rollout(waves="1,100%").run()
    (before,) = open_record(Home(tmp_path)).applies("dev")
    site.code["shared"] = "v2"

    await site.rollout(waves="1,100%", journal=first.journal).run()

    earlier, later = open_record(Home(tmp_path)).applies("dev")
    assert before.checked_at and earlier == before and later.sources not in (None, before.sources)


def test_racing_writers_lose_no_apply_and_the_document_stays_small(tmp_path):
    record = open_record(Home(tmp_path))
    record.note_name("app", "key", None)

    def note(number):
        apply = Apply(workspace="app", rollout_id=str(number), turn=0, operation="apply", at=datetime.now(UTC))
        record.note_apply("key", apply)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(note, range(70)))

    assert sorted(int(each.rollout_id) for each in record.applies("app")) == list(range(70))
    assert len(record.workspace("key").applies) <= 40


async def test_a_damaged_document_stops_its_workspace_alone_until_it_is_released(tmp_path):
    fleet = [workspace("app"), workspace("other")]
    first = await Rollout(tmp_path, ScriptedBackend(), fleet).run()
    document = tmp_path / "record" / first.journal.store.path_of("workspaces", fleet[0].key)
    document.write_text("{")

    second = await Rollout(tmp_path, ScriptedBackend(), fleet, max_failures=1).run()

    assert (second.outcomes["app"], second.outcomes["other"].is_success) == ("failed", True)
    assert f"{document} is damaged" in second.row("app").reason
    assert maintenance.release(Home(tmp_path), first.journal.header().workspaces[0])
    assert (await Rollout(tmp_path, ScriptedBackend(), fleet).run()).report.status == "succeeded"
