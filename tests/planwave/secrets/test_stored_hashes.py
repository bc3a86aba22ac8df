"""Nothing that is stored confirms a guess at a secret."""

import hashlib
import json

from planwave.journal.pins import read_pin
from planwave.journal.rollouts import Journal
from planwave.journal.successes import Successes
from planwave.model import Output
from planwave.redaction import Redactor
from planwave.rollout.changed import hash_outputs
from planwave.sources import Sources
from planwave.tofu.run_dir import RunDirectory, ignore
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend

OUTPUTS = {"password": Output("opensesame", sensitive=True)}
PLAIN = hashlib.sha256(b'"opensesame"').hexdigest()


def stored(home):
    return "".join(path.read_text() for path in home.rglob("*.json"))


async def test_the_records_of_two_machines_share_no_hash_of_a_secret(tmp_path, monkeypatch):
    fleet = [workspace("db"), workspace("app", inputs={"password": "db.password"})]
    hashes = []
    for machine in ("one", "other"):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"user on {machine}"))
        await Rollout(home := tmp_path / machine, ScriptedBackend(db=Script(outputs=OUTPUTS)), fleet).run()
        assert PLAIN[:16] not in stored(home)
        hashes.append(Successes(home).get("state of app").read["db"]["password"])
    assert hashes[0] != hashes[1]


def test_jobs_can_share_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANWAVE_HASH_KEY", "from the CI service")
    first = hash_outputs(OUTPUTS)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert hash_outputs(OUTPUTS) == first and not list(tmp_path.iterdir())
    monkeypatch.setenv("PLANWAVE_HASH_KEY", "another")
    assert hash_outputs(OUTPUTS) != first


def test_a_releases_hashes_are_replaced_and_still_match(tmp_path):
    success = {"format": 1, "fingerprint": PLAIN, "read": {"up": {"p": PLAIN}}, "outputs": {"password": PLAIN}}
    marks = {"format": 1, "secret": [], "plain": {"part": PLAIN}, "secrets_above": "0" * 64}
    for name, record in {Successes(tmp_path)._path("db"): success, tmp_path / "output-marks/db.json": marks}.items():
        name.parent.mkdir()
        name.write_text(json.dumps(record))
    for _ in range(2):
        assert Successes(tmp_path).get("db").outputs == hash_outputs(OUTPUTS)
    assert PLAIN[:16] not in stored(tmp_path)


def test_a_releases_pin_is_keyed_and_still_matches(tmp_path):
    journal, now = Journal(tmp_path, "20260101-100000-000001"), {"db": Sources(settings={"variables": PLAIN})}
    for folder in (journal.folder, tmp_path / "successes"):
        folder.mkdir(parents=True)
    pin = {"format": 1, "files": [], "workspaces": {"db": {"files": [], "settings": {"variables": PLAIN}}}}
    (journal.folder / "pin.json").write_text(json.dumps(pin))
    Successes(tmp_path)
    assert PLAIN[:16] not in stored(tmp_path) and read_pin(journal, now) == now


def test_an_open_runs_hashes_of_credentials_tell_another_machine_nothing(tmp_path, monkeypatch):
    def opened():
        return RunDirectory(tmp_path / "run", Redactor(), lambda name: ignore)

    opened().learn_credentials(["opensesame"])
    assert opened().redactor("guess opensesame") == "guess (sensitive)"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    there = opened()
    assert there.redactor("opensesame") == there.redactor("a wrong guess") == "(sensitive)"
    there.remove_output()
    assert there.redactor("the next attempt") == "the next attempt"
