import contextlib
import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from planwave.errors import BadInput
from planwave.fleet.name_list import read_name_list
from planwave.fleet_file.field_types import typed
from planwave.fleet_file.schema import FleetFile, json_schema
from planwave.fleet_file.schema_errors import validate
from planwave.fleet_file.yaml_reader import UnquotedText, read_document
from planwave.model.graph import dependency_order, reachable, upstream_map, upstreams_among
from planwave.modules.module_reader import parse
from planwave.wording.durations import format_duration, parse_duration
from planwave.workspace import Edge, Origin, Workspace

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

MODELS = [json_schema(), *json_schema()["$defs"].values()]
KEYS = sorted({key for model in MODELS for key in model.get("properties", ())})


def trees(keys, leaves):
    return st.recursive(
        leaves, lambda kids: st.lists(kids, max_size=3) | st.dictionaries(keys, kids, max_size=3), max_leaves=8
    )


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=20).map("".join)


@seeded
@given(
    trees(st.text(max_size=5), st.none() | st.booleans() | st.integers() | st.text(max_size=8)),
    st.sampled_from([None, 2, "\t"]),
)
def test_json_reads_as_json(value, indent):
    text = json.dumps([value], indent=indent)
    assert json.dumps(typed(read_document(text, "f")), indent=indent) == text


@seeded
@given(st.text("0123456789.-+e_x", min_size=1, max_size=25))
def test_a_bare_value_keeps_its_spelling(text):
    assert str(typed(UnquotedText(text))) == text


@seeded
@given(soup(*"[]{}:,-?|>'\"#\n\t !%\x01", "a", ": ", "&a ", "*a", "<<", "---", "\\U", "\\ud800", "%YAML 9"))
def test_broken_yaml_is_refused_by_file_name(text):
    try:
        document = read_document(text, "f")
    except BadInput as refusal:
        assert str(refusal).startswith("f:")
    else:
        assert document is None or isinstance(document, str | list | dict)


@seeded
@given(
    st.sampled_from(["tofu", "rollout", "defaults", "workspaces", "schedules"]),
    st.dictionaries(st.sampled_from(KEYS), trees(st.sampled_from(KEYS), st.sampled_from([None, 1, "", "a.b", True]))),
)
def test_any_value_under_any_key_is_accepted_or_refused_by_line(section, body):
    content = {"workspaces": [{"path": "a"}], section: [body] if section in ("workspaces", "schedules") else body}
    try:
        assert isinstance(validate(read_document(json.dumps(content), "f"), "f"), FleetFile)
    except BadInput as refusal:
        assert refusal.problems[0].startswith("f:1: ")


@seeded
@given(
    st.dictionaries(st.text("ab01./é", min_size=1, max_size=6), st.text('xy,;\t|" ', max_size=6), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_gives_back_its_names(notes, delimiter, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([("note", "name"), *((note, name) for name, note in notes.items())])
    assert list(read_name_list(file.getvalue(), "f").names) == list(notes)


@seeded
@given(soup(*",;\t|\"'#= \n", "a", "name"))
def test_any_list_gives_real_names_or_a_refusal(text):
    with contextlib.suppress(BadInput):
        assert all(read_name_list(text, "f").names)


@seeded
@given(
    trees(
        st.sampled_from(
            [
                "terraform",
                "backend",
                "cloud",
                "data",
                "terraform_remote_state",
                "config",
                "module",
                "source",
                "variable",
            ]
        ),
        st.sampled_from([None, 1, "./x", "${a}"]),
    )
)
def test_parse_never_raises(tmp_path, body):
    document = {
        "terraform": body,
        "variable": {"v": body},
        "module": {"m": body},
        "data": {"terraform_remote_state": {"s": body}},
    }
    (tmp_path / "main.tf.json").write_text(json.dumps(document))
    assert parse(tmp_path).init_fingerprint


@seeded
@given(st.integers(0, 99), st.integers(0, 999), st.integers(0, 999))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds):
    total = hours * 3600 + minutes * 60 + seconds
    assert parse_duration(f"{hours}h {minutes}M{seconds}s") == parse_duration(total) == total
    assert parse_duration(format_duration(total)) == pytest.approx(total, rel=0.05)


@seeded
@given(st.text("0123456789.-dhmse ٣", max_size=12) | st.floats())
def test_a_duration_is_sane_or_refused(value):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_duration(value) <= 3650 * 86400


@seeded
@given(
    st.permutations("abcdefg"),
    st.sets(st.tuples(*[st.sampled_from("abcdefg")] * 2)),
    st.sets(st.sampled_from("abcdefg")),
)
def test_order_holds_through_workspaces_that_are_left_out(names, pairs, chosen):
    edges = {name: tuple(Edge(up, Origin.DEPENDS_ON) for up, down in pairs if up < down == name) for name in names}
    workspaces = {name: Workspace(name, "tofu", name, edges=edges[name]) for name in names}
    order, among = list(dependency_order(workspaces)), upstreams_among(workspaces, chosen)
    assert all(order.index(up) < order.index(down) for up, down in pairs if up < down)
    for name in chosen:
        assert reachable(among, [name]) == reachable(upstream_map(workspaces), [name]) & chosen
