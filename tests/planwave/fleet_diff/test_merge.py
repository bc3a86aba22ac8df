import json

import pytest

from planwave.fleet_diff.variants import largest_rare
from tests.support.samples.fleet_diffs import lines_of, resource

SAFE, OPEN = "10.1.0.0/16", "0.0.0.0/0"
SIX = [f"app-{number}" for number in range(6)]


async def test_the_third_workspace_stands_out(tmp_path):
    cidrs = {"dev": SAFE, "staging": SAFE, "prod": OPEN}
    plans = {name: resource({"cidr": cidr, "name": f"fw-{name}", "port": 22}) for name, cidr in cidrs.items()}
    outliers, [lines] = await lines_of(tmp_path, plans)
    assert outliers == ['! prod: fw.main: cidr = "0.0.0.0/0"  (2 others: "10.1.0.0/16")']
    assert lines == [
        "+ fw.main (create)",
        "    + cidr = (2 variants)",
        '!       "0.0.0.0/0" in prod',
        '        "10.1.0.0/16" in 2: dev, staging',
        '    + name = "fw-{workspace}"',
        "    + port = 22",
    ]


@pytest.mark.parametrize(
    ("sizes", "rare"),
    [
        ([1, 2], 1),
        ([1, 1], 0),
        ([1, 1, 2], 0),
        ([2, 3], 0),
        ([250, 250], 0),
        ([1, 249, 250], 1),
        ([10, 490], 10),
        ([100, 400], 0),
        ([1, 3, 496], 3),
        ([1] * 500, 0),
        ([1] * 100 + [400], 0),
        ([1] + [2] * 250, 0),
        ([500], 0),
    ],
)
def test_what_counts_as_rare(sizes, rare):
    assert largest_rare(sizes) == rare


async def test_names_matrix_values_and_tags_fold_in_values_and_in_keys(tmp_path):
    plans, fields = {}, {}
    for name, env, team, zone in (
        ("x/api", "dev", "red", "east"),
        ("x/web", "prod", "red", "west"),
        ("y/db", "prod", "blue", "east"),
    ):
        short = name[2:]
        after = {
            "a": f"s3://{name}",
            "b": f"fw-{short}-eu",
            "c": f"st{env}01",
            "d": team,
            "e": zone,
            "tags": {f"k8s/{short}": "1"},
        }
        plans[name] = resource(after, address=f'fw.main["{short}"]')
        fields[name] = {"matrix": {"env": env, "region": "eu"}, "tags": (f"team={team}", zone, "all")}
    assert await lines_of(tmp_path, plans, fields) == (
        [],
        [
            [
                '+ fw.main["{basename}"] (create)',
                '    + a = "s3://{workspace}"',
                '    + b = "fw-{basename}-eu"',
                '    + c = "st{env}01"',
                '    + d = "{tag:team}"',
                '    + e = "{tag}"',
                '    + tags["k8s/{basename}"] = "1"',
            ]
        ],
    )


@pytest.mark.parametrize("names", ["abc", "012"])
async def test_a_short_name_that_matches_by_accident_changes_nothing(tmp_path, names):
    def plan(name):
        after = {"cidr": SAFE, "kind": "a-b-c", "name": f"a-1-data-{name}", "size": 1}
        return [resource(after, address=f'fw.main["{key}"]') for key in ("a", "1", f"own-{name}")]

    outliers, [lines] = await lines_of(tmp_path, {name: plan(name) for name in names})
    assert outliers == []
    assert {line.strip() for line in lines} == {
        *(f'+ fw.main["{key}"] (create)' for key in ("a", "1", "own-{workspace}")),
        *(f'+ cidr = "{SAFE}"', '+ kind = "a-b-c"', '+ name = "a-1-data-{workspace}"', "+ size = 1"),
    }


@pytest.mark.parametrize("odd", ["fw-dev", "fw-{workspace}", "fw-prod-old"])
async def test_the_odd_one_among_patterned_values(tmp_path, odd):
    names = {"dev": "fw-dev", "test": "fw-test", "prod": odd}
    outliers, _ = await lines_of(tmp_path, {name: resource({"name": value}) for name, value in names.items()})
    assert outliers == [f'! prod: fw.main: name = "{odd}"  (2 others: "fw-{{workspace}}")']


async def test_an_odd_instance_key_stands_out_and_an_unrelated_one_is_another_shape(tmp_path):
    plans = {name: resource({}, address=f'fw.main["{name}"]') for name in SIX}
    plans["app-5"] = plans["app-0"]
    outliers, [_] = await lines_of(tmp_path, plans)
    assert outliers == ['! app-5: + fw.main["app-0"] (create)  (5 others: + fw.main["{workspace}"] (create))']
    users = {"dev": resource({}, address='user.all["alice"]'), "prod": resource({}, address='user.all["bob"]')}
    assert len((await lines_of(tmp_path, users))[1]) == 2


async def test_ids_take_one_line_and_do_not_hide_an_odd_new_value(tmp_path):
    def plan(number):
        own = f"{number * 7919 + 4096:x}"
        return resource({"image": "b" if number == 7 else "a", "id": own, "map": {own: 1}}, {"image": own, "map": {}})

    outliers, [lines] = await lines_of(tmp_path, {f"app-{number}": plan(number) for number in range(12)})
    assert outliers == ['! app-7: fw.main: image = "b"  (11 others: "a")']
    assert '    + id = (differs in each of the 12, such as "16445")' in lines
    assert len(lines) == 6


async def test_an_even_split_is_listed_and_not_flagged(tmp_path):
    plans = {name: resource({"size": 1 if name < "app-3" else 2}) for name in SIX}
    outliers, [lines] = await lines_of(tmp_path, plans)
    assert outliers == []
    assert [line.strip() for line in lines[2:]] == ["1 in 3: app-0, app-1, app-2", "2 in 3: app-3, app-4, app-5"]


RULES = [{"port": 443, "cidrs": [SAFE]}, {"port": 80, "cidrs": [SAFE]}]


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        ({"a": 1}, {"a": 1, "public": True}, ["public = true  (not in 5 others)"]),
        ({"a": 1, "kms": "k"}, {"a": 1}, ['does not set kms  (5 others: "k")']),
        ({"l": [SAFE]}, {"l": [OPEN, SAFE]}, [f'l[] = "{OPEN}"  (not in 5 others)']),
        ({"l": ["x", "y"]}, {"l": ["y", "x"]}, ['l[] = "y", "x"  (5 others: "x", "y")']),
        ({"l": []}, {"l": [OPEN]}, [f'l[] = "{OPEN}"  (not in 5 others)']),
        ({"p": '{"a": 1, "b": 2}'}, {"p": "none"}, ['p = "none"  (not in 5 others)']),
        ({"l": ["x"]}, {"l": ["x", "x"]}, ['l[] = "x", "x"  (5 others: "x")']),
        (
            {"rule": RULES},
            {"rule": [{"port": 22, "cidrs": [OPEN], "note": ""}, *RULES]},
            [f'rule[2] = {{ port = 22, cidrs[] = "{OPEN}" }}  (not in 5 others)'],
        ),
        (
            {"p": json.dumps({"Effect": "Deny"})},
            {"p": '{"Effect":"Allow"}'},
            ['p.Effect = "Allow"  (5 others: "Deny")'],
        ),
        ({"sh": "a\nb\n"}, {"sh": "rm\na\nb\n"}, ['sh (lines) = "rm"  (not in 5 others)']),
    ],
)
async def test_what_only_one_workspace_has_or_lacks(tmp_path, usual, odd, expected):
    outliers, _ = await lines_of(tmp_path, {name: resource(odd if name == "app-0" else usual) for name in SIX})
    assert outliers == [f"! app-0: fw.main: {text}" for text in expected]


async def test_a_change_that_only_some_make_takes_one_line(tmp_path):
    _, [lines] = await lines_of(tmp_path, {name: resource({"l": [SAFE, *[OPEN] * (name == "app-1")]}) for name in SIX})
    assert lines[1:] == [f'    + l[] = "{SAFE}"', f'!   + l[] = "{OPEN}"  (only in app-1)']


async def test_an_extra_element_stands_out_among_lists_that_all_differ(tmp_path):
    plans = {name: resource({"l": [f"10.{7 * at}.0.0/16", *[OPEN] * (at == 2)]}) for at, name in enumerate(SIX)}
    [outlier], _ = await lines_of(tmp_path, plans)
    assert outlier.startswith("! app-2: ")
    assert OPEN in outlier


@pytest.mark.parametrize("written_as", [list, "\n".join])
async def test_an_odd_element_stands_out_beside_one_that_differs_everywhere(tmp_path, written_as):
    plans = {
        f"app-{at}": resource({"l": written_as([f"i{at * 7919:x}", OPEN if at == 2 else SAFE])}) for at in range(12)
    }
    [outlier], _ = await lines_of(tmp_path, plans)
    assert outlier.startswith("! app-2: ")
    assert outlier.endswith(f'"{OPEN}"  (the others have "{SAFE}")')


async def test_where_a_name_sorts_in_a_set_is_no_difference(tmp_path):
    outliers, [lines] = await lines_of(tmp_path, {name: resource({"l": sorted([name, "app-4x"])}) for name in SIX})
    assert (outliers, lines[1:]) == ([], ['    + l[] = "{workspace}"', '    + l[] = "app-4x"'])


@pytest.mark.parametrize("split_by", ["another resource", "another attribute", "an id as key", "two halves"])
async def test_an_odd_value_stands_out_although_other_changes_split_the_fleet(tmp_path, split_by):
    def plan(at):
        after, before = {"cidr": OPEN if at == 2 else SAFE}, {"cidr": "none"}
        return {
            "another resource": [resource(after, before), resource({}, address=f"vm.number{at}")],
            "another attribute": resource(after | {f"setting{at % 3}{at % 2}": 1}, before),
            "an id as key": resource(after, address=f'fw.main["i{at * 7919:x}"]'),
            "two halves": [resource(after, before), resource({}, address=f"vm.number{at % 2}")],
        }[split_by]

    [outlier], shapes = await lines_of(tmp_path, {f"app-{at}": plan(at) for at in range(12)})
    assert len(shapes) > 1
    assert outlier.startswith("! app-2: fw.main")
    assert f'cidr = "{OPEN}"' in outlier


async def test_a_rare_shape_is_compared_with_the_one_that_it_is_most_like(tmp_path):
    plans = {f"web-{at}": resource({"size": 2}, address="vm.main") for at in range(7)}
    plans |= {name: resource({"port": 2, "public": name == "app-1"}, {"port": 1, "public": False}) for name in SIX}
    outliers, _ = await lines_of(tmp_path, plans)
    assert outliers == ["! app-1: fw.main: ~ public = false -> true  (unlike 5 others)"]


async def test_an_unrelated_plan_is_not_flagged_for_what_it_does_not_do_or_know_yet(tmp_path):
    zone = resource({"ttl": 5}, address="zone.main", after_unknown={"id": True, "arn": True})
    plans = {name: resource({"port": 2}) for name in SIX} | {"dns": zone}
    outliers, _ = await lines_of(tmp_path, plans)
    assert outliers == [
        "! dns: + zone.main (create)  (unlike 6 others)",
        "! dns: zone.main: + ttl = 5  (unlike 6 others)",
    ]


async def test_long_values_that_differ_only_at_their_ends_are_not_merged(tmp_path):
    plans = {name: resource({"blob": "x" * 5000 + "ab"[name == "app-3"]}) for name in SIX}
    [outlier], _ = await lines_of(tmp_path, plans)
    assert outlier.startswith("! app-3: fw.main: blob = …")


async def test_a_shape_of_its_own_is_shown_by_how_it_differs(tmp_path):
    plans = {name: [resource({"name": f"fw-{name}", "cidr": SAFE}, {"name": "", "cidr": SAFE})] for name in SIX}
    plans["app-4"] = [
        resource({"name": "fw-app-4", "cidr": OPEN}, {"name": "", "cidr": SAFE}),
        resource(None, {"a": 1}, "db.main"),
    ]
    outliers, shapes = await lines_of(tmp_path, plans)
    assert len(shapes) == 2
    assert outliers == [
        f'! app-4: fw.main: ~ cidr = "{SAFE}" -> "{OPEN}"  (unlike 5 others)',
        "! app-4: - db.main (delete)  (unlike 5 others)",
    ]


async def test_equal_and_unequal_secrets_look_the_same(tmp_path):
    def plans(secrets):
        return {name: resource({"key": next(secrets)}, after_sensitive={"key": True}) for name in SIX}

    same = await lines_of(tmp_path, plans(iter(["SECRET-a"] * 6)))
    assert same == await lines_of(tmp_path, plans(iter(["SECRET-a"] * 5 + ["SECRET-b"])))
    assert same == ([], [["+ fw.main (create)", "    + key = (sensitive)"]])
    files = list(tmp_path.rglob("changes.json"))
    assert len(files) == 12
    assert all(b"SECRET" not in file.read_bytes() and file.stat().st_mode & 0o777 == 0o600 for file in files)
