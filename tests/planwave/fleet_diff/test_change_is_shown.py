"""If two values differ, so do their renderings, at the place where they differ."""

import json
import random
import re
from copy import deepcopy

import pytest
from rich.console import Console

from flows.runtime.approval_text import describe, render_diffs
from planwave.fleet_diff.changes import WorkspaceChanges, read_changes
from planwave.fleet_diff.comparison import differences
from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.fleet_diff.merge import merge
from planwave.fleet_diff.outliers import in_values
from planwave.model.setting_changes import SettingChange
from planwave.plan.spelling import parse_number
from planwave.report.facts.settings import setting_changes
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.report.terminal import print_summary
from planwave.ui import Question
from planwave.vocabulary import Operation
from tests.support.samples.fleet_diffs import plan_with, resource, roll_out
from tests.support.samples.reports import make_row

LONG = "x" * 900
SCALARS = (
    *(None, "", " ", "  ", "\t", "null", "(null)", "1", 1, 0, True, False, "true", 2**64, 2**64 + 1, 0.1),
    *(parse_number("0.10000000000000000000001"), parse_number("0.10000000000000000000002")),
    *("allow", "deny", "de\u200bny", "deny\ufe0f", "d\u0435ny", "de ny", "de\xa0ny", "\xe9", "e\u0301"),
    *("a\nb", "a\nb\n", "b\na\n", "a\r\nb\n", "a\nb\na\n", LONG, LONG + "y", "y" + LONG, f"{LONG}y{LONG}"),
)
KEYS = ("a", "b", "a.b", "0", "a\u200d", "a\u3164", LONG + "1", LONG + "2")


def random_value(dice, depth=2):
    kind = dice.randrange(5 if depth else 1)
    if kind < 2:
        return dice.choice(SCALARS)
    if kind == 2:
        return {dice.choice(KEYS): random_value(dice, depth - 1) for _ in range(dice.randrange(4))}
    if kind == 3:
        return [random_value(dice, depth - 1) for _ in range(dice.randrange(4))]
    return [dice.choice(("allow", "deny", "log")) for _ in range(dice.choice((1, 2, 3, 5, 210)))]


def edited(dice, value):
    """One small edit. A new part is a scalar: a new block does not list its attributes that are unset."""
    value, new = deepcopy(value), dice.choice(SCALARS)
    if not isinstance(value, dict | list) or dice.random() < 0.1:
        return new
    keys = list(value) if isinstance(value, dict) else range(len(value))
    edit = dice.randrange(4) if keys else 0
    if edit == 0 and isinstance(value, dict):
        value[dice.choice(KEYS)] = new
    elif edit == 0:
        value.insert(dice.randint(0, len(value)), dice.choice((new, "deny")))
    elif edit == 1:
        del value[dice.choice(keys)]
    elif edit == 2 and isinstance(value, list):
        value.insert(dice.randrange(len(value)), value.pop(dice.choice(keys)))
    else:
        key = dice.choice(keys)
        value[key] = edited(dice, value[key])
    return value


def changes(before, after, **marks):
    return WorkspaceChanges((), plan_with(resource({"x": after}, {"x": before}, **marks)).resource_diffs)


def merged(*plans):
    return merge({f"w{number}": plan for number, plan in enumerate(plans)})


def renderings(before, after, **marks):
    plan = changes(before, after, **marks)
    return [value.line for value in plan.resources[0].values], [each.strip() for each in shape_lines(merged(plan))[1:]]


def as_seen(text):
    return re.sub("[\u200b\u200d\ufe0f\u3164]", "", text).translate({0xA0: " ", 0x435: "e"}).replace("e\u0301", "\xe9")


def is_same(one, other):
    def normal(value):
        if isinstance(value, dict):
            return sorted((key, normal(part)) for key, part in value.items()), "map"
        return list(map(normal, value)) if isinstance(value, list) else repr(value)

    return normal(one) == normal(other)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: json.dumps({"in": value})], ids=["plain", "json"])
def test_a_change_is_shown_and_no_other_change_reads_alike_or_is_approved_by_it(seed, wrap):
    dice = random.Random(seed)
    for _ in range(150):
        start = random_value(dice)
        before, one, other = wrap(start), wrap(edited(dice, start)), wrap(edited(dice, start))
        if is_same(before, one):
            continue
        for lines in renderings(before, one):
            assert lines, (before, one)
            for line in lines:
                old, arrow, new = as_seen(line).partition(" = ")[2].partition(" -> ")
                assert not arrow or old != new, (before, one)
        if is_same(one, other) or is_same(before, other):
            continue
        first, second = changes(before, one), changes(before, other)
        assert as_seen(str(renderings(before, one)[0])) != as_seen(str(renderings(before, other)[0]))
        assert list(differences(second, merged(first))), (before, one, other)
        assert any(value.varies for value in merged(first, second).resources[0].values), (before, one, other)


@pytest.mark.parametrize("length", [150, 900, 5000, 70_000])
def test_each_edit_of_a_long_text_is_shown(length):
    dice = random.Random(length)
    for alphabet in ("x", "ab ", "abcdefghijklmnopqrstuvwxyz0123456789+/"):
        letters = dice.choices(alphabet, k=length)
        before = "".join(letters)
        for at, word in zip(dice.sample(range(length), 3), ("ONE", "TWO", "THREE"), strict=True):
            letters[at] = word
        for lines in renderings(before, "".join(letters)):
            assert [word in lines[0] for word in ("ONE", "TWO", "THREE")] == [True] * 3
            assert len(lines[0]) < 4200


def test_an_element_says_where_it_goes_only_if_that_is_not_implied():
    assert renderings(["allow", "deny"], ["deny", "allow"])[1] == ['~ x[] = "deny" (at 1) -> "deny" (at 0)']
    assert renderings(["deny"], ["deny", "allow"])[1] == ['+ x[] = "allow" (last)']
    assert renderings(["a", "c"], ["a", "b", "c"])[1] == renderings(["c", "a"], ["c", "a", "b"])[1] == ['+ x[] = "b"']
    assert renderings("a\nb\n", "b\na\n")[1] == ['~ x (lines) = "b" (line 2) -> "b" (line 1)']


def test_what_changes_beside_a_secret_is_shown():
    marks = {"before_sensitive": {"x": [True]}, "after_sensitive": {"x": [True]}}
    assert renderings(["SECRET", 1], ["SECRET", True, None], **marks)[0] == ["~ x[1] = 1 -> true", "+ x[2] = (null)"]


def test_values_that_all_differ_still_show_their_change():
    plans = [changes(f"{number}{LONG}old", f"{number}{LONG}new") for number in range(12)]
    old, _, new = shape_lines(merged(*plans))[1].partition(" -> ")
    assert old.endswith('xold")')
    assert new.endswith('xnew")')


def test_new_values_show_where_they_differ_from_each_other():
    diff = merged(*(changes(None, f"{LONG * 4}{word}{LONG}") for word in ("usual", "usual", "odd")))
    for text in ("\n".join(shape_lines(diff)), *outlier_lines(list(in_values(diff)))):
        assert "xoddx" in text
        assert "xusualx" in text


def test_an_approval_covers_neither_another_order_nor_a_further_removal():
    approved = merged(*(changes(None, after) for after in (["allow", "x"], ["y", "allow"])))
    assert list(differences(changes(None, ["x", "allow"]), approved))
    approved = merged(*(changes([f"id-{number}", "keep", "z"], ["keep", "z"]) for number in range(3)))
    assert not list(differences(changes(["id-9", "keep", "z"], ["keep", "z"]), approved))
    assert list(differences(changes(["id-9", "keep", "z"], ["z"]), approved))


def test_a_review_binds_all_digits():
    plans = (plan_with(resource({"x": parse_number(f"0.1{'0' * 30}{last}")})) for last in "12")
    assert len({plan.digest for plan in plans}) == 2


def test_changes_that_a_release_stored_still_open(tmp_path):
    stored = {"format": 1, "labels": [], "resources": [["fw.main", "update", [], [[["x", 0], "1", "2", False]]]]}
    (path := tmp_path / "changes.json").write_text(json.dumps(stored))
    assert shape_lines(merged(read_changes(path)))[1] == "    ~ x[] = 1 -> 2"


def test_a_long_setting_shows_its_change():
    change = SettingChange(kind="variable", name="policy", old=LONG + "old", new=LONG + "new")
    (words,) = setting_changes([make_row("app", None).model_copy(update={"settings": [change]})])
    assert re.search('xold" -> .*xnew"', words)


async def test_every_view_shows_the_change(tmp_path):
    before = {"rules": ["allow", "deny"], "text": f"{LONG}old{LONG}"}
    words = {"a": "new", "b": "new", "c": "odd"}
    plans = {
        name: resource({"rules": ["deny", "allow"], "text": f"{LONG}{word}{LONG}"}, before)
        for name, word in words.items()
    }
    rollout = await roll_out(tmp_path, plans)
    report, journal = rollout.report, rollout.journal
    diff = journal.fleet_diff(report.workspaces)
    question = Question(Operation.APPLY, tuple(report.workspaces), journal.diff_of, "key", 1, fleet_diff=diff)
    console = Console(record=True, quiet=False)
    print_summary(report, console, diff)
    for view in (
        render_markdown(report, diff),
        render_html(report, diff),
        console.export_text(),
        render_diffs(question),
    ):
        assert all(part in view for part in ("xoldx", "xnewx", "xoddx", "(at 1)", "(at 0)"))
    assert "xoddx" in describe(question, None)
