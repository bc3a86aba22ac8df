import itertools
import json

import pytest

from planwave.plan.foresight import Preview
from planwave.plan.within import beyond, previewed_changes
from planwave.secrets.redaction import Redactor

PENDING = object()
CREATE, UPDATE, REPLACE, DELETE = ["create"], ["update"], ["delete", "create"], ["delete"]


def split(value):
    """As a JSON plan has it: the value, and what is not known of it."""
    if isinstance(value, dict):
        parts = {key: split(part) for key, part in value.items()}
        return {key: part[0] for key, part in parts.items() if part[1] is not True}, {k: p[1] for k, p in parts.items()}
    if isinstance(value, list):
        return [split(part)[0] for part in value], [split(part)[1] for part in value]
    return (None, True) if value is PENDING else (value, False)


def plan(actions, before, after, *, address="a.b", change=None, **resource):
    known, unknown = split(after)
    body = {"actions": actions, "before": before, "after": known, "after_unknown": unknown} | (change or {})
    return {"resource_changes": [{"address": address, "mode": "managed", "change": body} | resource]}


def published(document, *secrets):
    redactor = Redactor()
    redactor.add(list(secrets))
    return Preview(changes=previewed_changes(document, redactor, "lineage")).model_dump_json()


def outside(preview, real, *secrets):
    return list(beyond(real, Preview.model_validate_json(published(preview, *secrets)).changes, "lineage"))


@pytest.mark.parametrize(
    ("previewed", "real", "differs"),
    [
        (PENDING, {"any": ["thing"]}, None),
        (PENDING, PENDING, None),
        (PENDING, None, None),
        ("a", "b", "x"),
        ("a", PENDING, "x"),
        ("a", None, "x"),
        (None, "a", "x"),
        (1, True, "x"),
        ({"id": PENDING, "port": 80}, {"id": "i", "port": 80}, None),
        ({"id": PENDING, "port": 80}, {"id": "i", "port": 22}, "x.port"),
        ({"id": PENDING, "port": 80}, {"id": "i"}, "x"),
        ({"id": PENDING}, {"id": "i", "open": True}, "x.open"),
        ({"id": PENDING}, PENDING, "x"),
        ([PENDING, PENDING], ["a", "b", "c"], "x"),
        (["m", PENDING], ["a", "m"], None),
        (["m", PENDING], ["z", "m"], "x[0]"),
        (["m", "m", PENDING], ["a", "b", "m"], "x[0]"),
        (["b", "a"], ["a", "b"], "x"),
    ],
)
def test_a_value_fits_where_all_that_was_known_is_equal(previewed, real, differs):
    found = outside(plan(CREATE, None, {"x": previewed}), plan(CREATE, None, {"x": real}))

    assert found == ([f"a.b: {differs} differs from the preview"] if differs else [])


def test_the_elements_of_a_set_are_matched_one_to_one_in_any_order():
    previewed = [{"port": PENDING, "from": PENDING}, {"port": 80, "from": PENDING}, {"port": 22, "from": "office"}]
    preview = plan(CREATE, None, {"rules": previewed})
    rules = [{"port": 80, "from": "a"}, {"port": 443, "from": "b"}, {"port": 22, "from": "office"}]

    for order in map(list, itertools.permutations(rules)):
        assert not outside(preview, plan(CREATE, None, {"rules": order}))
        assert outside(preview, plan(CREATE, None, {"rules": [each | {"from": "anywhere"} for each in order]}))


@pytest.mark.parametrize(
    ("previewed", "real"),
    list(itertools.product([CREATE, UPDATE, REPLACE, REPLACE[::-1], DELETE, ["forget"]], repeat=2)),
)
def test_an_action_must_be_the_same_or_a_replacement_that_became_an_update(previewed, real):
    is_within = previewed == real or (len(previewed) == 2 and real == UPDATE)

    assert (not outside(plan(previewed, {"x": 1}, {"x": PENDING}), plan(real, {"x": 1}, {"x": 2}))) == is_within


def test_a_change_may_vanish_but_not_appear():
    update, nothing = plan(UPDATE, {"x": 1}, {"x": 2}), plan(["no-op"], {"x": 1}, {"x": 1})

    assert not outside(update, nothing)
    assert not outside(nothing, plan(["read"], None, {"x": 1}, mode="data"))
    assert outside(nothing, update) == ["it would update a.b (x), which the preview left alone"]


def test_what_an_update_changes_must_start_from_the_same_values():
    preview = plan(UPDATE, {"x": 1, "y": 1, "seen": "monday"}, {"x": PENDING, "y": 1, "seen": "monday"})

    def with_values(before, after):
        return outside(preview, plan(UPDATE, {"seen": "friday"} | before, {"seen": "friday"} | after))

    assert not with_values({"x": 1, "y": 1}, {"x": 2, "y": 1})
    assert with_values({"x": 5, "y": 1}, {"x": 2, "y": 1}) == ["a.b: x has changed since the preview"]
    assert "a.b: y differs from the preview" in with_values({"x": 1, "y": 5}, {"x": 2, "y": 1})


def test_an_update_that_was_a_replacement_keeps_what_a_new_resource_would_lack():
    preview = plan(REPLACE, {"id": "i", "x": 1, "tags": {}}, {"id": PENDING, "x": 2, "tags": None})

    assert not outside(preview, plan(UPDATE, {"id": "i", "x": 1, "tags": {}}, {"id": "i", "x": 2, "tags": {}}))
    assert outside(preview, plan(UPDATE, {"id": "i", "x": 1, "tags": {}}, {"id": "i", "x": 3, "tags": {}}))


def test_a_move_an_import_and_a_deposed_object_must_be_the_previewed_ones():
    moved = plan(UPDATE, {"x": 1}, {"x": PENDING}, previous_address="a.old")

    assert not outside(moved, plan(["no-op"], {"x": 1}, {"x": 1}, previous_address="a.old"))
    assert outside(moved, plan(UPDATE, {"x": 1}, {"x": 2}, previous_address="a.other"))
    assert outside(moved, plan(UPDATE, {"x": 1}, {"x": 2}, change={"importing": {"id": "i"}}))
    assert outside(plan(DELETE, {"x": 1}, None, deposed="01"), plan(DELETE, {"x": 1}, None, deposed="02"))


def test_a_preview_holds_no_value_and_only_check_digits_of_a_secret():
    def with_password(word, pending):
        after = {"url": f"db://{word}@host", "marked": word[::-1], "tags": {word: pending, "team": "payments"}}
        return plan(CREATE, None, after, address=f'a.b["{word}"]', change={"after_sensitive": {"marked": True}})

    preview = with_password("hunter-two", PENDING)
    text = published(preview, "hunter-two")
    ((address, change),) = json.loads(text)["changes"].items()

    assert not any(word in text for word in ("hunter", "retnuh", "payments", "team"))
    assert {
        len(each.removeprefix("secret:")) for each in (address, change["after"]["url"], change["after"]["marked"])
    } == {4}
    assert not outside(preview, with_password("hunter-two", "x"), "hunter-two")
    assert outside(preview, with_password("hunter-six", "x"), "hunter-two")
