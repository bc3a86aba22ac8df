"""Records of format 1 are converted whole and once, wherever the conversion is killed."""

import fcntl
import itertools
import json
import os
import shutil

import pytest

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.record import maintenance
from planwave.record.documents import WorkspaceRecord
from planwave.record.history import history_of
from planwave.record.leases import lease_holders
from planwave.record.migration import open_record
from planwave.record.periods import periods
from planwave.record.rollouts import journals
from tests.recovery.samples import WHOLE_FLEET, WITH_WAVES, relocate

ROLLOUT = "20270102-084500-5a3f1c"


class Killed(BaseException):
    pass


def unpack(sample, fleet):
    relocate(sample, fleet, fleet)
    return (fleet / "records").rename(fleet / ".planwave")


@pytest.fixture
def home(fleet):
    return unpack(WITH_WAVES, fleet)


def contents(folder):
    """Without the drafts of writes that were cut short."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def unchecked_canaries(home):
    record = open_record(Home(home))
    found = (periods(record.read(path, WorkspaceRecord).applies) for path in record.paths("workspaces/"))
    return {last.canary.workspace for each in found for last in each[-1:] if last.canary and not last.checked_at}


def test_everything_is_carried_over(fleet, home):
    before = contents(home)

    (journal,) = journals(Home(home))

    rows = {row.name: row.outcome for row in journal.report().workspaces}
    assert rows == {"network": "applied", "computed": "applied", "live/unit": "applied", "queue": None, "dns": None}
    assert journal.read_record("queue").attempt.confirmed
    assert [(each.id, each.workspace) for each in lease_holders(journal.store)[0]] == [(ROLLOUT, "queue")]
    assert unchecked_canaries(home) == {"network", "computed", "live/unit", "queue"}
    assert [(each.outcome, each.started_by) for each in history_of(Home(home), "live/unit")[1]] == [
        ("applied", "ci@runner")
    ]
    network = journal.store.workspace(journal.header().workspaces[0].key)
    assert (network.marks.secret, network.last_state.has_resources, network.success.seconds) == (
        ["password"],
        True,
        1.24,
    )
    assert contents(home).keys() | contents(home / "format-1").keys() >= before.keys() - {"claims/lock"}
    shared = b"".join(contents(home / "record").values()).decode()
    for local in (f"local:{fleet}", f"local:{journal.store.host}:{fleet}"):
        shared = shared.replace(local, "")
    assert str(fleet) not in shared and "eu" not in shared.split('"')
    assert b'"eu"' not in b"".join(contents(home / "format-1").values())


@pytest.mark.extended
def test_a_kill_at_any_point_loses_nothing(fleet, home, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # a kill loses no write; only a power cut does
    for run_folder in home.glob("rollouts/*/workspaces/*/run-*"):
        shutil.rmtree(run_folder / "commands")
    original = shutil.copytree(home, fleet / "original")
    open_record(Home(home))
    expected = contents(home)

    def killed_at(point):
        effects = itertools.count()

        def or_die(real):
            def call(*arguments, **options):
                if next(effects) >= point:
                    raise Killed
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, name, or_die(getattr(os, name)))
            try:
                open_record(Home(home))
            except Killed:
                return True
        return False

    for point in itertools.count():
        shutil.rmtree(home)
        shutil.copytree(original, home)
        was_killed = killed_at(point)
        # An older release is either kept out, or still finds all that it wrote.
        assert (home / "claims" / "lock").is_dir() or contents(original).keys() - contents(home).keys() <= {
            "claims/lock"
        }
        open_record(Home(home), to_write=True)
        assert contents(home) == expected, point
        if not was_killed:
            break
    assert point > 100


@pytest.mark.parametrize("lock", [f"rollouts/{ROLLOUT}/owner.lock", "exec-locks/app"])
def test_nothing_is_touched_while_an_earlier_release_is_at_work(home, lock):
    (home / lock).parent.mkdir(exist_ok=True)
    with (home / lock).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before = contents(home)
        with pytest.raises(BadInput, match="still using them"):
            journals(Home(home))
    assert contents(home) == before | {"migration.lock": b""}
    assert len(journals(Home(home))) == 1


@pytest.mark.parametrize("pattern", ["claims/*.json", "rollouts/*/workspaces/q*/record.json"])
def test_what_was_damaged_blocks_until_it_is_released(home, pattern):
    next(home.glob(pattern)).write_text("{")
    (journal,) = journals(Home(home))
    entry = journal.header().workspaces[3]

    def read_all():
        journal.record(entry)
        journal.lease(entry).try_take()

    with pytest.raises(RecordError, match="is damaged"):
        read_all()
    assert maintenance.release(Home(home), entry)
    read_all()


def test_what_an_earlier_release_did_after_a_way_back_is_not_passed_over(tmp_path, home):
    original = shutil.copytree(home, tmp_path / "original")
    open_record(Home(home))
    (home / "record").rename(original / "record")

    with pytest.raises(BadInput, match="since its records were converted"):
        open_record(Home(original))


def test_a_check_is_still_owed_after_its_rollout_was_pruned(home):
    shutil.rmtree(home / "rollouts")
    assert unchecked_canaries(home) == {"network", "computed", "live/unit", "queue"}


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_the_first_releases_rollouts_and_successes_still_guard_a_state(site, fleet, is_pruned):
    home = unpack(WHOLE_FLEET, fleet)
    if is_pruned:
        shutil.rmtree(home / "rollouts")
        (fleet / "network" / "terraform.tfstate").unlink()
    else:
        (fleet / "network" / "terraform.tfstate").rename(fleet / "aside.tfstate")
        backend = {"terraform": {"backend": {"local": {"path": "new.tfstate"}}}}
        (fleet / "network" / "backend.tf.json").write_text(json.dumps(backend))

    row = (await site.rollout(select=["network"]).run()).rows["network"]

    assert (row.outcome, "network/terraform.tfstate" in row.reason) == ("held", True)
