"""No value is applied unseen, or against an answer. The workspaces are of one module, and one has an odd network."""

import json
import random

import pytest

from flows.runtime.approval_form import ContradictoryReply, DialogReply, answer_from, schema_for
from flows.runtime.approval_text import describe
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.lines import shape_lines
from planwave.fleet_diff.merge import merge
from planwave.fleet_diff.outliers import in_rare_shape
from planwave.fleet_diff.review import fleet_diff
from planwave.fleet_diff.shapes import group_by_shape
from planwave.fleet_diff.standing import StandingApprovals
from planwave.plan import NO_CHANGES
from planwave.plan.values import ResourceDiff, ValueChange
from planwave.report.answers import ShowDiff, UnclearAnswer, interpret
from planwave.report.html import render_html
from planwave.report.prompt import _diff_lines, _overview
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.report.terminal import print_lines
from planwave.ui import Answer, Question
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec
from tests.planwave.fleet_diff.test_views import printed
from tests.support.rollouts import Person, Rollout, workspace
from tests.support.samples.fleet_diffs import lines_of, plan_with, resource, roll_out
from tests.support.samples.reports import make_row
from tests.support.scripted import Script, ScriptedBackend

SAFE, OPEN = "10.0.0.0/16", "0.0.0.0/0"
NAMES = [f"app-{number}" for number in range(8)]


def networks(*odd, before=None):
    return {name: resource({"cidr": OPEN if name in odd else SAFE, "name": f"fw-{name}"}, before) for name in NAMES}


def views(question):
    prompt = printed(lambda console: print_lines(_overview(question, group_by_shape(question.rows)), console))
    return describe(question, None), prompt


def outliers(question):
    return [outlier.line for outlier in question.fleet_diff.outliers]


def in_the_form(**fields):
    def answer(question):
        reply = fields | {"standing": [question.rows[0].shape]}
        return answer_from(DialogReply(question="key", **reply), question, "key")

    return answer


def typing(line):
    return lambda question: interpret(line, question.rows, group_by_shape(question.rows), question.fleet_diff.odd_names)


def nothing(question):
    return Answer()


async def applying(home, plans, person, fields=None, **flags):
    return await roll_out(home, plans, fields, operation="apply", person=person, **flags)


@pytest.mark.parametrize("odd", ["app-0", "app-7"])
async def test_the_canary_is_judged_by_the_fleet_file_and_a_straggler_by_earlier_waves(tmp_path, odd):
    fields = {name: {"vars": {"network": OPEN if name == odd else SAFE, "token": "hush"}} for name in NAMES}
    await applying(tmp_path, networks(odd), person := Person(), fields, waves="1,7,100%")
    for question in person.questions:
        is_odd = question.rows[0].name == odd
        assert question.fleet_diff.odd_names == ({odd} if is_odd else set())
        for view in views(question):
            assert (OPEN if is_odd else SAFE) in view
            assert ("Outlier" in view, "hush" in view) == (is_odd, False)


@pytest.mark.parametrize("shares_a_folder", [True, False])
async def test_the_canary_is_judged_by_variable_files(tmp_path, shares_a_folder):
    def spec(name):
        (folder := tmp_path / ("module" if shares_a_folder else name)).mkdir(exist_ok=True)
        file = folder / (f"{name}.tfvars" if shares_a_folder else "terraform.tfvars")
        file.write_text(f'network = "{OPEN if name == "app-0" else SAFE}"')
        return TofuSpec(folder, var_files=(file,) * shares_a_folder)

    fields = {name: {"spec": spec(name)} for name in NAMES}
    await applying(tmp_path, networks("app-0"), person := Person(nothing), fields, waves="1,100%")
    assert outliers(person.questions[0]) == [f'app-0: fw.main: cidr = "{OPEN}"  (unlike the variables of 7 others)']


def question_with(values):
    """Each workspace creates one resource, with these values as a plan spells them."""
    changes = plan_with(resource({"a": 1})).changes
    plans = {
        name: WorkspaceChanges(
            (("workspace", name),),
            (
                ResourceDiff(
                    "fw.main", "create", (), tuple(ValueChange(at, None, text, False) for at, text in own.items())
                ),
            ),
        )
        for name, own in values.items()
    }
    rows = tuple(make_row(name, None, *changes) for name in plans)
    return Question(Operation.APPLY, rows, str, "", 60, fleet_diff(rows, plans.get).about(plans, plans.get))


@pytest.mark.parametrize("size", [12, 1200])
@pytest.mark.parametrize("path", [("cidr",), ("cidrs", 0)])
@pytest.mark.parametrize(
    ("own", "odd"),
    [("10.{}.{}.0/24", OPEN), ("203.0.{}.{}/32", OPEN), ("arn:aws:iam::1111:role/r{}x{}", "arn:aws:iam::2222:role/r")],
)
def test_where_each_has_its_own_value_the_one_of_another_kind_stands_out(size, path, own, odd):
    values = {f"w-{at:04}": own.format(*divmod(at * 7 + 600, 199)) for at in range(size)}
    assert outliers(question_with({name: {path: f'"{text}"'} for name, text in values.items()})) == []
    values["w-0005"] = odd
    question = question_with({name: {path: f'"{text}"'} for name, text in values.items()})
    assert question.fleet_diff.odd_names == {"w-0005"}
    assert "the others have values such as" in outliers(question)[0]
    whole = printed(lambda console: print_lines(_diff_lines(question, ShowDiff(question.rows)), console))
    assert all(text in whole for text in values.values())
    for view in views(question):
        assert odd in view
        assert all(text in view for text in values.values()) is (size == 12)


async def test_a_network_from_a_tag_is_shown_and_not_its_pattern(tmp_path):
    fields = {name: {"tags": (f"cidr={OPEN if name == 'app-5' else SAFE}",)} for name in NAMES}
    await applying(tmp_path, networks("app-5"), person := Person(), fields)
    (question,) = person.questions
    assert question.fleet_diff.odd_names == {"app-5"}
    assert all(OPEN in view for view in views(question))


async def test_a_lone_change_is_judged_by_the_kind_of_value_that_the_others_run(tmp_path):
    own = {f"app-{at:02}": {"cidr": f"10.{at + 20}.0.0/16"} for at in range(12)}
    await roll_out(tmp_path, {name: resource(each) for name, each in own.items()}, operation="apply")
    for cidr, expected in ((OPEN, {"app-00"}), ("10.99.0.0/16", set())):
        backend = ScriptedBackend(**dict.fromkeys(own, Script(plan=NO_CHANGES)))
        backend.scripts["app-00"] = [Script(plan=plan_with(resource({"cidr": cidr}, own["app-00"])))]
        plan = await Rollout(tmp_path, backend, list(map(workspace, own)), operation="plan").run()
        assert plan.journal.fleet_diff(plan.report.workspaces).odd_names == expected


@pytest.mark.parametrize(
    "before", [{(f"a{number}",): "1" for number in range(120)}, {("script",): f'"{"echo; " * 300}"'}]
)
def test_a_question_about_one_plan_shows_the_end_of_a_long_diff_and_of_a_long_value(before):
    *_, last = before
    question = question_with({"canary": before | {last: f'{before[last][:-1]}{OPEN}"'}})
    assert all(OPEN in view.replace("` `", "") for view in views(question))


@pytest.mark.parametrize(("known", "pending"), [(("cidr",),) * 2, (("cidr", 0),) * 2, (("cidr", 0), ("cidr",))])
def test_a_previews_pending_value_is_not_odd_and_hides_no_odd_one(known, pending):
    waits = {pending: "(known after network is applied)"}
    values = {name: {known: f'"{SAFE}"'} for name in (NAMES[:3] if known == pending else NAMES)} | {"reader": waits}
    question = question_with(values)
    assert outliers(question) == []
    assert not [line for diff in question.fleet_diff.shapes.values() for line in shape_lines(diff) if "!" in line]
    odd = {"app-0": {known: f'"{OPEN}"'}}
    assert question_with(values | odd).fleet_diff.odd_names == {"app-0"}
    assert question_with(dict.fromkeys(NAMES, waits) | odd).fleet_diff.odd_names == {"app-0"}


def test_a_preview_of_a_rare_shape_is_not_odd_for_its_pending_value():
    def plan(*values):
        return WorkspaceChanges((), (ResourceDiff("fw.main", "create", (), values),))

    usual = merge(dict.fromkeys(NAMES, plan(ValueChange(("cidr",), None, f'"{SAFE}"'))))
    own = plan(ValueChange(("cidr",), None, "(known after network is applied)"), ValueChange(("port",), None, "22"))
    assert [each.text for each in in_rare_shape({"reader": own}, [usual])] == ["+ port = 22"]


async def test_a_variable_that_the_plan_hides_is_not_quoted(tmp_path):
    plans = {name: resource({"key": f"hush-{name == 'app-0'}"}, after_sensitive={"key": True}) for name in NAMES}
    fields = {name: {"vars": {"key": f"hush-{name == 'app-0'}"}} for name in NAMES}
    await applying(tmp_path, plans, person := Person(nothing), fields, waves="1,100%")
    assert outliers(person.questions[0]) == []


@pytest.mark.parametrize(("as_written", "name"), [(str, "cidr"), (lambda cidr: ["192.168.0.0/24", cidr], "cidr[]")])
async def test_a_lone_change_is_judged_by_what_the_others_run_but_a_canary_is_not_odd(tmp_path, as_written, name):
    old, new = {"cidr": as_written(SAFE)}, {"cidr": as_written(OPEN)}
    await roll_out(tmp_path, dict.fromkeys(NAMES, resource(old)), operation="apply")
    backend = ScriptedBackend(**dict.fromkeys(NAMES, Script(plan=NO_CHANGES)))
    backend.scripts["app-0"] = [Script(plan=plan_with(resource(new, old)))]
    fleet, running = list(map(workspace, NAMES)), json.dumps(old["cidr"]).strip("[]")
    expected = [f'app-0: fw.main: {name} = "{OPEN}"  (7 others run {running} now)']
    plan = await Rollout(tmp_path, backend, fleet, operation="plan").run()
    assert [each.line for each in plan.journal.fleet_diff(plan.report.workspaces).outliers] == expected
    await Rollout(tmp_path, backend, fleet, person=(person := Person(nothing)), waves="1,100%").run()
    assert outliers(person.questions[0]) == expected

    backend.fingerprints.update(dict.fromkeys(NAMES, "new code for all"))
    await Rollout(tmp_path, backend, fleet, person=(person := Person(nothing)), waves="1,100%").run()
    assert outliers(person.questions[0]) == []


@pytest.mark.parametrize(
    "answer",
    [
        in_the_form(approve="selected", workspaces=[name for name in NAMES[:5] if name != "app-2"]),
        in_the_form(approve="selected"),
        in_the_form(approve="except", workspaces=["app-2"]),
        in_the_form(approve="usual"),
        typing("always 1 except app-2"),
        typing("always 1; except outliers"),
    ],
)
async def test_the_usual_ones_from_now_on_but_not_this_one(tmp_path, answer):
    person = Person(answer, nothing)
    rollout = await applying(tmp_path, networks("app-2", "app-6"), person, waves="5,100%", max_failures=5)
    assert rollout.outcomes == dict.fromkeys(NAMES, "applied") | {"app-2": "held", "app-6": "held"}
    first, second = person.questions
    assert "usual" in schema_for(first, "key")["properties"]["approve"]["enum"]
    assert second.not_covered == {"app-6": [f'fw.main: + cidr = "{OPEN}"']}
    assert all(f'fw.main: + cidr = "{OPEN}"' in view for view in views(second))


async def test_two_odd_values_are_both_shown(tmp_path):
    plans = networks() | {"app-3": resource({"cidr": OPEN, "name": "shared"})}
    await applying(tmp_path, plans, person := Person())
    assert describe(person.questions[0], None).count("**Outlier** in `app-3`") == 2


async def test_what_does_not_fit_is_counted(tmp_path):
    plans = {
        f"w{shape}-{copy}": resource({"a": copy == 2, "b": copy == 2}, address=f"fw.n{shape}")
        for shape in range(4)
        for copy in range(3)
    }
    await applying(tmp_path, plans, person := Person())
    assert "Not shown: 5 outliers, 3 other shapes, 28 diff lines." in describe(person.questions[0], None)


async def test_a_refusal_is_remembered_on_resume_and_no_standing_approval_overrules_it(tmp_path):
    plans = networks("app-6")
    first = await applying(tmp_path, plans, Person(typing("all except app-1"), nothing), waves="6,100%")
    assert [name for name, outcome in first.outcomes.items() if outcome == "held"] == ["app-1", "app-6", "app-7"]
    await applying(
        tmp_path, plans, person := Person(typing("always 1"), nothing), waves="6,100%", journal=first.journal
    )
    assert [question.refused for question in person.questions] == [("app-1",), ("app-6", "app-7")]
    question = person.questions[1]
    assert outliers(question) == [f'app-6: fw.main: cidr = "{OPEN}"  (7 others: "{SAFE}")']
    assert all("Refused before" in view for view in views(question))
    labels = schema_for(question, "key")["properties"]["workspaces"]["items"]["x-enum-varnames"]
    assert labels == ["app-6 (outlier) (refused before)", "app-7 (refused before)"]


@pytest.mark.parametrize(
    ("devs", "own"),
    [
        ("vpc-0a1b2c3d", "vpc-9f8e7d6c"),
        ("vpc-dev", "vpc-staging"),
        (["10.1.0.0/16"], ["10.2.0.0/16"]),
        ("arn:aws:iam::111111111111:role/ci", "arn:aws:iam::222222222222:role/ci"),
        ("7c9e6679-7425-40de-944b-e07fc1f90ae7", "16fd2706-8baf-433b-82eb-8c7fada847da"),
    ],
)
async def test_among_three_the_one_with_an_id_of_its_own_is_not_blamed(tmp_path, devs, own):
    ids = {"app-dev": devs, "app-staging": own, "app-prod": devs}
    found, [lines] = await lines_of(tmp_path, {name: resource({"network": each}) for name, each in ids.items()})
    assert found == []
    assert lines[-1].endswith("in 2: app-dev, app-prod")


async def test_outliers_are_links(tmp_path):
    rollout = await roll_out(tmp_path, networks("app-3"))
    diff = rollout.journal.fleet_diff(rollout.report.workspaces)
    assert '<a href="#w3">! app-3: fw.main' in render_html(rollout.report, diff)
    page = RolloutPage(rollout.report, Surroundings(lambda name: {"plan": f"/logs/{name}"}), diff).plans()
    assert ")` · [plan of `app-3`](/logs/app-3)" in page


def random_values(dice, name):
    usual = {"cidr": SAFE, "name": f"fw-{name}", "port": 443}
    odd = {"cidr": [OPEN, f"10.{dice.randrange(99)}.0.0/16"], "name": ["shared", "fw-app-0"], "port": [22, 8443]}
    return {key: dice.choice(odd[key]) if dice.random() < 0.15 else value for key, value in usual.items()}


def random_answer(dice, question):
    """With the names that it clearly leaves out."""
    names, shape = [row.name for row in question.rows], question.rows[0].shape
    picked = dice.sample(names, dice.randint(1, len(names)))
    if dice.random() < 0.4:
        return typing(f"{dice.choice(('all', 'always 1'))} except {' '.join(picked)}")(question), picked
    choice = dice.choice(("selected", "except", "usual", "all"))
    fields = {"workspaces": picked * (choice in ("selected", "except")), "standing": [shape] * dice.randrange(2)}
    left_out = {"selected": set(names) - set(picked), "except": picked, "usual": question.fleet_diff.odd_names}
    return answer_from(DialogReply(question="", approve=choice, **fields), question, ""), left_out.get(choice, ())


@pytest.mark.parametrize("seed", range(4))
def test_no_answers_apply_a_value_that_was_not_both_shown_and_approved(seed):
    dice, covered = random.Random(seed), 0
    for _ in range(25):
        values = {name: random_values(dice, name) for name in (f"app-{number}" for number in range(14))}
        plans = {name: plan_with(resource(own)) for name, own in values.items()}
        read = {name: WorkspaceChanges((("workspace", name),), plan.resource_diffs) for name, plan in plans.items()}.get
        rows = [make_row(name, None, *plan.changes) for name, plan in plans.items()]
        standing, granted, refused = StandingApprovals(read), set(), set()

        def forms(name, values=values):
            return [
                {(key, json.dumps(each)), (key, json.dumps(each).replace(name, "{workspace}"))}
                for key, each in values[name].items()
            ]

        for _ in range(6):  # a workspace may come again, as after a retry
            batch = dice.sample(rows, dice.choice((1, 1, 2, 5)))
            for row in filter(standing.covers, batch):
                covered += 1
                assert row.name not in refused
                assert [either for either in forms(row.name) if not either & granted] == []
            if not (asked := tuple(row for row in batch if not standing.covers(row))):
                continue
            diff = fleet_diff(rows, read).about({row.name for row in asked}, read)
            question = Question(Operation.APPLY, asked, str, "", 60, diff)
            try:
                answer, left_out = random_answer(dice, question)
            except (ContradictoryReply, UnclearAnswer):
                continue
            assert answer.approved.isdisjoint(left_out)
            for view in views(question):
                assert all(
                    any(text in view for _, text in either) for name in answer.approved for either in forms(name)
                )
            if answer.standing:
                seen = describe(question, None)
                granted |= {
                    form for name in answer.approved for each in forms(name) for form in each if form[1] in seen
                }
            refused = (refused | {row.name for row in asked}) - answer.approved
            standing.add(answer.approved, answer.standing, asked, diff, read)
    assert covered > 10
