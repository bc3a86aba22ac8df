"""Nothing that is stored confirms a guess at a secret."""

import hashlib
import json

from planwave.fleet_file.home import Home
from planwave.model.sources import Sources
from planwave.record.migration import open_record
from planwave.record.pins import read_pin
from planwave.record.rollouts import Journal
from planwave.rollout.changed import hash_outputs
from planwave.secrets.redaction import Redactor
from planwave.system.files import file_name_for, write_private
from planwave.tofu.running.run_dir import RunDirectory, ignore
from planwave.vocabulary import Output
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
        hashes.append(open_record(Home(home)).workspace("state of app").success.read["db"]["password"])
    assert hashes[0] != hashes[1]


def test_jobs_can_share_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANWAVE_HASH_KEY", "from the CI service")
    first = hash_outputs(OUTPUTS)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert hash_outputs(OUTPUTS) == first and not list(tmp_path.iterdir())
    monkeypatch.setenv("PLANWAVE_HASH_KEY", "another")
    assert hash_outputs(OUTPUTS) != first


def test_a_releases_hashes_are_replaced_and_still_match(tmp_path):
    rollout_id, name = "20260101-100000-000001", f"{file_name_for('db')}.json"
    header = {"id": rollout_id, "operation": "apply", "started_at": "2026-01-01T10:00:00Z", "fleet": str(tmp_path)}
    header |= {"flags": {}, "workspaces": [{"name": "db", "backend": "tofu", "identity": "db"}]}
    attempt = {"number": 1, "confirmer": "planwave", "deadline": header["started_at"], "fingerprint": PLAIN}
    documents = {
        f"successes/{name}": {"fingerprint": PLAIN, "read": {"up": {"p": PLAIN}}, "outputs": {"password": PLAIN}},
        f"output-marks/{name}": {"secret": [], "plain": {"part": PLAIN}, "secrets_above": "0" * 64},
        f"rollouts/{rollout_id}/rollout.json": header,
        f"rollouts/{rollout_id}/pin.json": {"workspaces": {"db": {"files": [], "settings": {"variables": PLAIN}}}},
        f"rollouts/{rollout_id}/workspaces/{name[:-5]}/record.json": {
            "row": {"name": "db", "backend": "tofu"},
            "attempt": attempt | {"read": PLAIN},
        },
    }
    for path, document in documents.items():
        write_private(tmp_path / path, json.dumps({"format": 1} | document, separators=(",", ":")).encode())

    for _ in range(2):
        assert open_record(Home(tmp_path)).workspace("db").success.outputs == hash_outputs(OUTPUTS)

    now = {"db": Sources(settings={"variables": PLAIN})}
    assert PLAIN[:16] not in stored(tmp_path) and read_pin(Journal(Home(tmp_path), rollout_id), now) == now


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
