import asyncio

from planwave.errors import RunEnded
from planwave.plan import Counts, Detail, Plan
from planwave.ui import Answer
from tests.support.rollouts import Person, Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend, plan_of
from tests.support.waiting import eventually

TAGS = Script(plan=plan_of(("update", "role.ci", "tags")))


def asked(person):
    return [[row.name for row in question.rows] for question in person.questions]


def always(question):
    return Answer(frozenset(row.name for row in question.rows), frozenset(row.shape for row in question.rows))


async def test_one_question_covers_all_ready_plans_and_waiting_takes_no_slot(tmp_path):
    backend, person = ScriptedBackend(), Person(lambda question: Answer(frozenset("abd")))
    rollout = await Rollout(
        tmp_path, backend, [workspace(name) for name in "abcde"], person=person, concurrency=2
    ).run()
    assert asked(person) == [list("abcde")]
    assert list(rollout.outcomes.values()) == ["applied", "applied", "held", "applied", "held"]
    assert sorted(backend.names("discard")) == ["c", "e"]
    assert backend.most_working == 2


async def test_an_answer_covers_only_the_plans_shown(tmp_path):
    backend = ScriptedBackend(a=[Script(apply_error=RunEnded("throttled", retryable=True)), Script()])
    person = Person()
    await Rollout(tmp_path, backend, [workspace("a"), workspace("b", "a")], person=person).run()
    assert asked(person) == [["a"], ["a"], ["b"]]
    assert len({question.key for question in person.questions}) == 3


async def test_a_standing_shape_covers_retries_and_later_waves_but_no_other_shape(tmp_path):
    flaky = Script(plan=TAGS.plan, apply_error=RunEnded("throttled", retryable=True))
    backend, person = ScriptedBackend(a=[flaky, TAGS], b=TAGS, c=TAGS), Person(always)
    fleet = [workspace(name) for name in ("a", "b", "c", "odd")]
    rollout = await Rollout(tmp_path, backend, fleet, person=person, waves="1,100%").run()
    assert asked(person) == [["a"], ["odd"]]
    assert set(rollout.outcomes.values()) == {"applied"}


async def test_no_answer_is_extended_to_a_delete_or_on_counts_alone(tmp_path):
    for plan in (plan_of(("replace", "db.main")), Plan(True, Counts(add=1, change=0, destroy=0), Detail.COUNTS)):
        backend, person = ScriptedBackend(a=Script(plan=plan), b=Script(plan=plan)), Person(always)
        await Rollout(tmp_path, backend, [workspace("a"), workspace("b", "a")], person=person).run()
        assert asked(person) == [["a"], ["b"]]


async def test_an_unanswered_plan_is_held_and_discarded_at_its_timeout(tmp_path):
    backend, person = ScriptedBackend(), Person(lambda question: asyncio.Event().wait())
    rollout = await Rollout(tmp_path, backend, [workspace("a")], person=person, approval_timeout=0.5).run()
    assert rollout.outcomes == {"a": "held"}
    assert "approval timeout" in rollout.row("a").reason
    assert backend.events == [("a", "create"), ("a", "discard")]


async def test_applies_go_on_while_a_question_is_open(tmp_path):
    finish, answer = asyncio.Event(), asyncio.Event()

    async def slowly(question):
        await answer.wait()
        return Answer()

    backend, person = ScriptedBackend(slow=Script(holds={"apply": finish})), Person(always, slowly)
    backend.scripts["next"] = [TAGS]
    fleet = [workspace("slow"), workspace("quick"), workspace("next", "quick")]
    running = Rollout(tmp_path, backend, fleet, person=person).start()
    await eventually(lambda: len(person.questions) == 2)
    finish.set()
    await eventually(lambda: "slow" in backend.names("applied"))
    answer.set()
    assert (await running).outcomes == {"slow": "applied", "quick": "applied", "next": "held"}


async def test_a_broken_approver_approves_nothing(tmp_path):
    async def broken(question):
        raise ConnectionError("the dialog is gone")

    rollout = await Rollout(tmp_path, ScriptedBackend(), [workspace("a")], person=Person(broken)).run()
    assert rollout.outcomes == {"a": "held"}
    assert "the dialog is gone" in rollout.row("a").reason
