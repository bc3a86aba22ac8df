from types import SimpleNamespace

from flows.runtime.deployment_checks import notifications_for
from tests.support.modules import fleet_file


def test_a_refused_run_finds_its_addresses_only_beneath_the_served_folder(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANWAVE_ROOT", str(fleet))
    for folder in (fleet, tmp_path):
        fleet_file(folder, [], notify=[{"url": "json://127.0.0.1"}])

    assert [each.url for each in notifications_for(SimpleNamespace(parameters={}))] == ["json://127.0.0.1"]
    assert notifications_for(SimpleNamespace(parameters={"fleet": str(tmp_path)})) == ()
