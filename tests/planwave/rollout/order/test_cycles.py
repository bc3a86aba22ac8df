"""Root modules that read each other's state."""

import json
import random
from itertools import pairwise

import pytest

from planwave.errors import BadInput, RunEnded
from planwave.model.graph import dependency_order
from planwave.plan import Action, OutputChange
from planwave.report.layout import lay_out
from planwave.rollout.order.cycles import MOST_TURNS
from planwave.workspace import Edge, Origin
from tests.recovery import site
from tests.support.modules import fleet_file
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import UNCHANGED, Script, ScriptedBackend, plan_of


def reading(name, *others, after=(), output="v"):
    return workspace(name, *after, edges=[Edge(each, Origin.REMOTE_STATE, frozenset([output])) for each in others])


def changes(output="v"):
    updates = [(Action.UPDATE, "thing.main"), (Action.UPDATE, f"output.{output}")]
    return Script(plan=plan_of(*updates, outputs={output: OutputChange()}))


PAIR = [reading("a", "b"), reading("b", "a")]


@pytest.mark.parametrize("seed", range(40))
def test_only_reads_that_close_a_cycle_are_left_out_of_the_order(seed):
    chance, names = random.Random(seed), [f"w{number}" for number in range(8)]
    ranked = chance.sample(names, len(names))
    declared = {name: chance.sample(ranked[:place], min(place, seed % 2)) for place, name in enumerate(ranked)}
    reads = {name: set(chance.sample(names, chance.randint(0, 2))) - {name} for name in names}
    waits = dependency_order({name: reading(name, *reads[name], after=declared[name]) for name in names})

    place = {name: number for number, name in enumerate(waits)}
    assert all(place[other] < place[name] for name in names for other in waits[name])
    for name in names:
        assert waits[name] >= set(declared[name])
        for ignored in reads[name] - waits[name]:
            found, size = {ignored}, 0
            while len(found) > size:
                size, found = len(found), found | {up for each in found for up in (*reads[each], *declared[each])}
            assert name in found


def test_a_cycle_that_somebody_asked_for_is_still_refused():
    with pytest.raises(BadInput, match="Dependency cycle: a -> b -> a"):
        dependency_order({"a": reading("a", "b", after=["b"]), "b": workspace("b", "a")})


async def test_they_take_turns_until_neither_changes_and_others_wait_for_that(tmp_path):
    backend = ScriptedBackend(a=[changes(), changes(), UNCHANGED], b=[changes(), changes("other")])
    rollout = await Rollout(tmp_path, backend, [*PAIR, reading("c", "a")]).run()

    assert backend.names("create") == ["a", "b", "a", "b", "c"] and backend.most_working == 1
    assert rollout.report.status == "succeeded"
    assert [line.after for line in lay_out(rollout.report).waves[0].lines] == [[], ["a"]]


async def test_a_row_shows_what_was_applied_although_its_last_plan_was_empty(tmp_path):
    backend = ScriptedBackend(a=[changes(), UNCHANGED], b=changes())
    rollout = await Rollout(tmp_path, backend, PAIR, waves=(1, 2)).run()

    row = rollout.row("a")
    assert backend.names("create") == ["a", "b", "a"] and rollout.journal.files("a").changes.exists()
    assert (row.outcome, row.changes.change, row.approval, row.earlier, row.attempts) == ("applied", 2, "auto", (), 2)


async def test_a_cycle_that_never_settles_fails_within_the_limit(tmp_path):
    backend = ScriptedBackend(a=changes(), b=changes())
    rollout = await Rollout(tmp_path, backend, [*PAIR, reading("c", "b")]).run()

    assert rollout.outcomes == {"a": "failed", "b": "applied", "c": "skipped"}
    assert backend.names("applied").count("a") == MOST_TURNS and "still change" in rollout.row("a").reason


async def test_the_other_goes_first_if_a_plan_fails_without_its_output(tmp_path):
    lacking = Script(plan_error=RunEnded("Unsupported attribute"))
    backend = ScriptedBackend(a=[lacking, changes("other")], b=changes())
    rollout = await Rollout(tmp_path, backend, [*PAIR, reading("c", "b")], waves=(1, 3)).run()
    assert backend.names("applied") == ["b", "a", "c"] and rollout.report.status == "succeeded"

    broken = await Rollout(tmp_path, ScriptedBackend(a=lacking, b=lacking), PAIR).run()
    assert sorted(broken.outcomes.values()) == ["failed", "skipped"]


async def test_a_fleet_plan_does_not_call_the_first_reader_unchanged(tmp_path):
    rollout = await Rollout(tmp_path, ScriptedBackend(a=UNCHANGED, b=changes()), PAIR, operation="plan").run()
    assert rollout.outcomes == {"a": "deferred", "b": "planned"}


async def test_resume_plans_the_reader_that_a_crash_left_behind(tmp_path, monkeypatch):
    backend = ScriptedBackend(a=[UNCHANGED, changes("other")], b=changes())
    with monkeypatch.context() as patch, pytest.raises(ExceptionGroup):
        patch.setattr("planwave.rollout.recorder.WorkspaceRecorder.reopen_for_new_inputs", lambda self: 1 / 0)
        await (first := Rollout(tmp_path, backend, PAIR)).run()
    assert [first.row(name).outcome for name in "ab"] == ["no_changes", "applied"]

    resumed = await Rollout(tmp_path, backend, PAIR, journal=first.journal).run()
    assert resumed.outcomes == {"a": "applied", "b": "applied"} and backend.names("applied") == ["b", "a"]


@pytest.mark.parametrize("seed", range(30))
async def test_no_rollout_succeeds_with_a_reader_that_is_behind(tmp_path, seed):
    chance, names = random.Random(seed), [f"w{number}" for number in range(6)]
    reads = {name: set(chance.sample(names, chance.randint(0, 2))) - {name} for name in names}
    fleet = {name: reading(name, *reads[name]) for name in names}
    scripts = {name: [*chance.choices([changes(), changes("x"), UNCHANGED], k=2), UNCHANGED] for name in names}
    backend, flags = ScriptedBackend(**scripts), {"waves": (1, 3, 6)} if seed % 2 else {}
    rollout = await Rollout(tmp_path, backend, [fleet[name] for name in dependency_order(fleet)], **flags).run()

    assert rollout.report.status == "succeeded"
    turns, planned, changed = dict.fromkeys(names, -1), {}, {}
    for moment, (name, event) in enumerate(backend.events):
        if event == "create":
            turns[name], planned[name] = turns[name] + 1, moment
        elif event == "applied" and scripts[name][turns[name]] == changes():
            changed[name] = moment
    assert all(planned[name] > changed.get(other, -1) for name in names for other in reads[name])


@pytest.mark.parametrize("path", ["../{}/terraform.tfstate", '../${{trimspace(file("other"))}}/terraform.tfstate'])
@pytest.mark.extended
async def test_two_roots_end_as_if_applied_by_hand_until_neither_changes(tmp_path, path):
    def write(name, other, own, *, reads=True):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "other").write_text(other)
        (tmp_path / name / "main.tf").write_text(
            f'output "own" {{ value = "{own}" }}\n' + f'data "terraform_remote_state" "peer" {{\n backend = "local"\n'
            f'config = {{ path = "{path.format(other)}" }}\n}}\n'
            'output "seen" { value = data.terraform_remote_state.peer.outputs.own }\n' * reads
        )

    def seen():
        return [json.loads((tmp_path / n / "terraform.tfstate").read_text())["outputs"]["seen"]["value"] for n in "ab"]

    for name, other in pairwise("aba"):
        write(name, other, f"{name}1", reads=False)
    fleet_file(tmp_path, ["a", "b"])
    await site.Rollout(tmp_path, 1).run()
    for number in (2, 3):
        for name, other in pairwise("aba"):
            write(name, other, f"{name}{number}")
        rollout = await site.Rollout(tmp_path, number).run()
        assert rollout.outcomes == {"a": "applied", "b": "applied"} and seen() == [f"b{number}", f"a{number}"]

    write("b", "a", "b4")
    assert (await site.Rollout(tmp_path, 4, changed=True).run()).outcomes == {"a": "applied", "b": "applied"}
    assert seen() == ["b4", "a3"]
