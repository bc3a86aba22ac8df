"""Where a variable's type would turn a set into a tuple."""

import pytest

from planwave.modules.set_types import loses_a_set, read_constraint

SET = ["set", "string"]


@pytest.mark.parametrize(
    ("value_type", "written", "lost"),
    [
        (SET, None, True),
        (SET, "any", True),
        (SET, "set(any)", False),
        (SET, "list(any)", False),
        (SET, "list(", True),
        (["list", "string"], "any", False),
        (["object", {"set": "string"}], "any", False),
        (["map", SET], "map(any)", True),
        (["map", SET], "map(set(string))", False),
        (["map", SET], "object({a = any})", True),
        (["tuple", ["bool", SET]], "tuple([any, set(any)])", False),
        (["tuple", ["bool", SET]], "tuple([bool, any])", True),
        (["list", SET], "tuple([set(string), any])", True),
        (
            ["object", {"a": SET, "dropped": SET}],
            'object({\n# any\na = optional(set(string), [")"])\nb: any\n})',
            False,
        ),
        (["object", {"a": SET}], "object({b = string, a = optional(any)})", True),
        (None, "any", False),
    ],
)
def test_loses_a_set(value_type, written, lost):
    assert loses_a_set(value_type, read_constraint(written)) is lost
