import json
import subprocess
import sys

import pytest

from planwave.errors import BadInput
from planwave.fleet_file import limits
from planwave.fleet_file.home import home_of
from planwave.fleet_file.load import load_fleet
from planwave.options import Options

ONE = "workspaces: [{path: a}]\n"
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.fixture
def load(write):
    return lambda text, **options: load_fleet(write({"planwave.yaml": text}), **options)


@pytest.mark.parametrize("word", ["no", "007", "1.10", "1e3", "true", "2026-01-01", "null"])
def test_text_stays_as_written(load, word):
    fleet = load(f"workspaces: [{{name: {word}, path: {word}, tags: [{word}], env: {{A: {word}}}}}]")
    (entry,) = fleet.entries
    assert (entry.name, entry.path, entry.tags, entry.env) == (word, word, (word,), {"A": word})


def test_vars_are_typed_only_where_no_spelling_is_lost(load):
    fleet = load(ONE + "defaults: {vars: {a: [42, -0.5, true, ~, '1', no, 007, 1.10, 1.0, 1e3, .inf, {b: 1}]}}")
    expected = [42, -0.5, True, None, "1", "no", "007", "1.10", "1.0", "1e3", ".inf", {"b": 1}]
    assert json.dumps(fleet.defaults.vars["a"]) == json.dumps(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "planwave.yaml").write_text("workspaces:\n  - path: zürich \n", encoding=encoding, newline=newline)
    assert load_fleet(tmp_path).entries[0].path == "zürich"


def test_another_code_page_is_not_guessed(tmp_path):
    (tmp_path / "planwave.yaml").write_text(ONE + "defaults: {vars: {a: привет}}", encoding="cp1251")
    with pytest.raises(BadInput, match="UTF-8"):
        load_fleet(tmp_path)


def test_all_problems_come_at_once_with_line_and_nearest_key(load, tmp_path):
    with pytest.raises(BadInput) as refusal:
        load("rollout:\n  concurency: 2\nworkspaces:\n  - path: a\n    depend_on: [b]\n    retries: many\n")
    assert [problem.removeprefix(str(tmp_path / "planwave.yaml")) for problem in refusal.value.problems] == [
        ":2: unknown key 'concurency'; did you mean 'concurrency'?",
        ":5: unknown key 'depend_on'; did you mean 'depends_on'?",
        ":6: workspaces[0].retries: must be a whole number",
    ]


REFUSED = {
    "": "a fleet file is a YAML mapping",
    "tofu: {}": "workspaces: is required",
    "workspaces:\n\xa0\xa0- path: a": ":2: holds a no-break space",
    "workspaces: []": "is empty",
    ONE + "rollout: {waves: [{tags: [dev], on_failure: rollback}]}": "unknown key 'on_failure'",
    "workspaces: [a]": "must be a mapping",
    "workspaces: [{name: a}]": "needs one of",
    "workspaces: [{discovr: a}]": "did you mean 'discover'",
    "workspaces: [{hcp: a, path: b}]": "does not go with `hcp`",
    "workspaces: [{hcp: a}]": "need an organization",
    "workspaces: [{hcp: {}}]": "selects by nothing",
    "workspaces: [{hcp: {select: , tags: a}}]": "must not be empty",
    "workspaces: [{hcp: {selct: a}}]": "did you mean 'select'",
    "workspaces: [{path: a, inputs: {x: y}}]": "WORKSPACE.OUTPUT",
    "workspaces: [{path: a, inputs: {x: y.z}, vars: {x: 1}}]": "both `vars` and `inputs`",
    'workspaces: [{path: a, name: "a\\e[2J"}]': "control characters",
    "workspaces:\n\t- path: a": ":2: .*not tabs",
    "workspaces: [{discover: *a}]": "in quotes",
    ONE + ONE: ":2: duplicate key",
    ONE + "---\n" + ONE: "second YAML document",
    ONE + "version: 2": "reads version 1",
    ONE + "x-a: !!python/name:os.getcwd x": "tags are not supported",
    ONE + "rollout: {auto_approve: true}": "pass --auto-approve",
    ONE + "rollout: {soak: soon}": "not a duration",
    ONE + "rollout: {waves: [{tag: [a]}]}": "did you mean 'tags'",
    ONE + "schedules: [{operation: destroy, interval: 1h}]": "destroy cannot be scheduled",
    ONE + "schedules: [{operation: plan}]": "either `cron` or `interval`",
    ONE + "schedules: [{operation: plan, cron: 61 * * * *}]": "not a cron expression",
    ONE + "schedules: [{operation: plan, interval: 1h, timezone: Mars}]": "not a time zone",
    ONE + "schedules: [&s {operation: plan, interval: 1h, name: a}, *s]": "two schedules",
    ONE + "x-a: " + "[" * 200: "limit of 50 levels",
    ONE + "x-a: &a [*a]": "no anchor",
    ONE + BOMB: "aliases expanded",
    "#" * (limits.MAX_FILE_BYTES + 1): "limit of 4 MiB",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=REFUSED.values())
def test_refusals(load, text, message):
    with pytest.raises(BadInput, match=message):
        load(text)


def test_a_message_never_quotes_a_value_that_may_be_secret(load):
    for text in ("defaults: {env: {A: [hunter2]}}", "defaults: {vars: hunter2}", 'defaults: {vars: {a: "hunter2}}'):
        with pytest.raises(BadInput) as refusal:
            load(ONE + text)
        assert "hunter2" not in str(refusal.value)


def test_settings_stack_under_the_flags(load, tmp_path):
    text = "tofu: {binary: bin/tofu, version: 1.10}\nhcp: {organization: a}\nrollout: {concurrency: 2, retries: 5}\n"
    fleet = load(text + "workspaces: [{hcp: x}]", organization="b")
    options = Options.layered(fleet.rollout, Options(operation="plan", retries=0))
    assert (options.concurrency, options.retries) == (2, 0)
    assert fleet.rollout.model_fields_set == {"concurrency", "retries"}
    assert (fleet.tofu.binary, fleet.tofu.version, fleet.hcp.organization) == (str(tmp_path / "bin/tofu"), "1.10", "b")
    assert load_fleet(fleet.location, organization="b") == fleet


def test_a_schedule_carries_only_its_own_flags(load, tmp_path):
    fleet = load(ONE + "schedules: [{operation: apply, interval: 1h, tags: a, auto_approve: yes, workspaces_from: x}]")
    assert fleet.schedules[0].flags.given() == {"tag": ("a",), "auto_approve": True, "workspaces_from": tmp_path / "x"}


def test_organization_does_not_silently_mean_a_local_fleet(load):
    with pytest.raises(BadInput, match="--organization does not apply"):
        load(ONE, organization="acme")


def test_within_sees_through_links(write):
    root = write({"in/ok/planwave.yaml": ONE, "in/file/x": "", "out/planwave.yaml": ONE})
    (root / "in/folder").symlink_to(root / "out")
    (root / "in/file/planwave.yaml").symlink_to(root / "out/planwave.yaml")
    assert load_fleet(root / "in/ok", within=root / "in").root == root / "in/ok"
    for location in ("in/../out", "in/folder", "in/file"):
        with pytest.raises(BadInput, match="is outside"):
            load_fleet(root / location, within=root / "in")


def test_a_missing_fleet_is_not_replaced_by_discovery(tmp_path):
    (tmp_path / "planwave.yaml").symlink_to("gone")
    with pytest.raises(BadInput, match="cannot be read"):
        load_fleet(tmp_path)
    with pytest.raises(BadInput, match="no such fleet"):
        load_fleet(tmp_path / "other.yaml")


def test_home(write, monkeypatch):
    root = write({"f.yaml": ""})
    assert home_of(root).folder == home_of(root / "f.yaml").folder == root / ".planwave"
    monkeypatch.setenv("PLANWAVE_HOME", str(root / "h"))
    assert home_of(root).folder == root / "h"


def test_home_imports_nothing_heavy():
    code = "import sys, planwave.fleet_file.home; print({'pydantic', 'ruamel.yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
