"""The tables of what each engine accepts, and whether real engines agree with them."""

import subprocess

import pytest

from planwave.tofu.engine.features import evaluates_variables_in_init, has_json_init, takes_var_files
from planwave.tofu.engine.version import read_version
from tests.support.engines import RELEASES, engine_binary
from tests.support.marks import first_then_extended

READERS = ["show", "graph", "state pull"]
OTHERS = ["output", "workspace list"]


@pytest.mark.parametrize(
    ("name", "version", "json_init", "early", "with_variables"),
    [
        ("tofu", (1, 6, 3), False, False, []),
        ("tofu", (1, 7, 0), True, False, []),
        ("tofu", (1, 8, 0), True, True, READERS + OTHERS),
        ("tofu", (1, 10, 9), True, True, READERS + OTHERS),
        ("tofu", (1, 11, 0), True, True, ["apply", *READERS, *OTHERS]),
        ("tofu", (2, 0, 0), True, True, ["apply", *READERS, *OTHERS]),
        ("terraform", (1, 8, 5), False, False, []),
        ("terraform", (1, 9, 0), True, False, []),
        ("terraform", (1, 10, 0), True, False, ["apply"]),
        ("terraform", (1, 14, 9), True, False, ["apply"]),
        ("terraform", (1, 15, 0), True, True, ["apply", *READERS]),
    ],
)
def test_tables(name, version, json_init, early, with_variables):
    assert (has_json_init(name, version), evaluates_variables_in_init(name, version)) == (json_init, early)
    taken = [each for each in ["init", "plan", "apply", *READERS, *OTHERS] if takes_var_files(name, version, each)]
    assert taken == ["init", "plan", *with_variables]


@pytest.mark.parametrize("release", first_then_extended(*RELEASES))
def test_real_engines_refuse_exactly_what_the_tables_leave_out(release, tmp_path):
    def run(*arguments):
        return subprocess.run([engine_binary(release), *arguments], cwd=tmp_path, capture_output=True, text=True)

    engine = read_version(run("version").stdout)
    (tmp_path / "none.tfvars").touch()
    assert (run("init", "-json").returncode == 0) == has_json_init(*engine)
    for command in READERS + OTHERS:
        refused = "not defined: -var-file" in run(*command.split(), "-var-file=none.tfvars").stderr
        assert refused != takes_var_files(*engine, command), command
