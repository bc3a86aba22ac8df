from planwave.fleet_file.home import Home
from planwave.record.rollouts import Journal


def test_a_new_owner_removes_what_a_killed_read_left_and_keeps_open_runs(tmp_path):
    journal = Journal(Home(tmp_path), "20260101-100000-abcdef")
    workspace = journal.files("network").folder
    for name in ("read-0a1b2c3d", "run-1"):
        (workspace / name).mkdir(parents=True)
        (workspace / name / "secrets.json").write_text("[]")

    with journal.owned():
        assert [path.name for path in workspace.iterdir()] == ["run-1"]
