import json
import subprocess

import pytest

from planwave.plan import Action, OutputChange
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import Output


def resource(actions, before=None, after=None, address="a.b", **marks):
    return {"address": address, "change": {"actions": actions, "before": before, "after": after, **marks}}


def read(*resources, redactor=None, **document):
    return read_plan({"format_version": "1.2", "resource_changes": resources, **document}, redactor or Redactor())


@pytest.mark.parametrize(
    ("actions", "heading"),
    [
        (["delete", "create"], "-/+ a.b (replace)"),
        (["create", "delete"], "-/+ a.b (replace, created first)"),
        (["create", "forget"], "+ a.b (create, the old one is forgotten)"),
    ],
)
def test_a_replacement_says_what_becomes_of_the_old_object(actions, heading):
    assert read(resource(actions, {"v": 1}, {"v": 2})).diff[0] == heading


def test_a_real_plan_with_every_kind_of_change(tofu, tmp_path):
    def run(*arguments):
        return subprocess.run([tofu, *arguments], cwd=tmp_path, check=True, capture_output=True).stdout

    def data(name, body=""):
        return f'resource "terraform_data" "{name}" {{ {body} }}\n'

    def planned():
        run("plan", "-out=plan")
        return read_plan(json.loads(run("show", "-json", "plan")), Redactor())

    before = [data(name) for name in ("same", "gone", "old_name", "forgotten", "replaced", "tainted")]
    (tmp_path / "main.tf").write_text("".join(before) + data("updated", 'input = sensitive("SECRET-old")'))
    run("apply", "-auto-approve")
    run("taint", "terraform_data.tainted")
    (tmp_path / "main.tf").write_text(
        "".join(data(name) for name in ("same", "new_name", "created", "tainted", "imported"))
        + data("replaced", "triggers_replace = 1")
        + data("updated", 'input = sensitive("SECRET-new")')
        + "moved {\nfrom = terraform_data.old_name\nto = terraform_data.new_name\n}\n"
        + "removed {\nfrom = terraform_data.forgotten\nlifecycle { destroy = false }\n}\n"
        + 'import {\nto = terraform_data.imported\nid = "x"\n}\n'
        + 'output "known" { value = [1] }\noutput "partly" { value = [1, terraform_data.created.id] }\n'
        + 'output "secret" {\nvalue = "SECRET-output"\nsensitive = true\n}\n'
    )
    plan = planned()
    actions = {change.address.partition(".")[2]: change.action for change in plan.changes if not change.is_output}
    assert actions == {
        "created": Action.CREATE,
        "forgotten": Action.FORGET,
        "gone": Action.DELETE,
        "imported": Action.IMPORT,
        "new_name": Action.MOVE,
        "replaced": Action.REPLACE,
        "tainted": Action.REPLACE,
        "updated": Action.UPDATE,
    }
    assert [change.address for change in plan.changes if change.tainted] == ["terraform_data.tainted"]
    assert plan.counts.model_dump() == {"add": 3, "change": 1, "destroy": 3, "import": 1, "forget": 1}
    assert plan.outputs == {
        "known": OutputChange(Output([1])),
        "partly": OutputChange(),
        "secret": OutputChange(Output("SECRET-output", True)),
    }
    assert "    ~ input = (sensitive) -> (sensitive)" in plan.diff
    assert "SECRET" not in "\n".join(plan.diff) + repr(plan)
    assert planned() == plan


def test_the_diff_shows_only_what_differs():
    before = {"same": 1, "tags": {"a": "1", "b c": "2"}, "list": [1, 2], "id": "x"}
    after = {"same": 1, "tags": {"a": "2"}, "list": [1, 2, 3]}
    plan = read(resource(["update"], before, after, after_unknown={"id": True}))
    assert plan.changes[0].attributes == ("id", "list", "tags")
    assert plan.diff == (
        "~ a.b (update)",
        '    ~ id = "x" -> (known after apply)',
        "    + list[2] = 3",
        '    ~ tags.a = "1" -> "2"',
        '    - tags["b c"] = "2"',
    )


def test_the_digest_follows_changed_values_and_the_shape_does_not():
    def update(new, untouched=0):
        return read(resource(["update"], {"x": 0, "y": untouched}, {"x": new, "y": untouched}))

    assert update(1).digest == update(1, untouched=5).digest != update(2).digest
    assert update(1).shape == update(2).shape
    one, other = resource(["create"], after={}), resource(["delete"], {}, address="a.c")
    assert read(one, other).digest == read(other, one).digest


@pytest.mark.parametrize("marked", [True, False])
def test_only_the_last_digits_of_a_digest_depend_on_a_secret(marked):
    def digest(secret, **options):
        (redactor := Redactor()).add("something else" if marked else secret)
        change = resource(["create"], after={"x": secret}, after_sensitive={"x": marked})
        return read_plan({"resource_changes": [change]}, redactor, **options).digest

    assert digest("first") == digest("first") != digest("second")
    assert digest("first")[:-4] == digest("second")[:-4]
    assert digest("first", lineage="known to the state's readers") != digest("first")


def test_a_redacted_plan_withholds_its_stand_ins():
    outputs = {"key": {"actions": ["create"], "after": "stand-in", "after_sensitive": True}}
    plan = read_plan({"plan_format_version": "1.0", "output_changes": outputs}, redactor := Redactor())
    assert plan.outputs == {"key": OutputChange(Output(None, True, True))}
    assert not redactor


def test_an_action_that_we_do_not_know_counts_as_destructive():
    assert read(resource(["unheard-of"])).changes[0].deletes


@pytest.mark.parametrize("document", [{}, [], {"format_version": "1", "resource_changes": [{"address": "a.b"}]}])
def test_something_else_is_never_an_empty_plan(document):
    with pytest.raises(ValueError, match="JSON plan"):
        read_plan(document, Redactor())


@pytest.mark.parametrize(
    ("before", "after", "is_drift"),
    [
        ({"tags": None, "rules": [{"note": None}]}, {"tags": {}, "rules": [{"note": ""}]}, False),
        ({"tags": None}, {"tags": {"team": "other"}}, True),
        ({"tags": {}}, {"tags": {"team": ""}}, True),
        ({"tags": None, "size": 1}, {"tags": {}, "size": 2}, True),
        ({"public": None}, {"public": False}, True),
    ],
)
def test_a_blank_that_a_refresh_fills_in_is_not_drift(before, after, is_drift):
    drifted = {"address": "a.b", "change": {"actions": ["update"], "before": before, "after": after}}
    document = {"format_version": "1.2", "resource_drift": [drifted]}
    assert read_plan(document, Redactor(), has_changes=True, refresh_only=True).has_changes is is_drift
