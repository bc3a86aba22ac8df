"""A reader gets an upstream's outputs as they are now, whoever changed them during the rollout."""

import json
import subprocess

from planwave.vocabulary import Output
from tests.recovery import site
from tests.support.modules import fleet_file
from tests.support.rollouts import Person, Rollout, approve_all, workspace
from tests.support.scripted import UNCHANGED, Script, ScriptedBackend

FLEET = [workspace("net"), workspace("slow"), workspace("app", "slow", inputs={"vpc": "net.vpc"})]


def given(backend):
    return [request.inputs["vpc"].value for request in backend.requests["app"]]


async def test_an_upstream_is_changed_by_hand_between_two_waves(tmp_path, tofu):
    for name, text in {"net": 'variable "v" { default = "old" }', "app": 'variable "v" {}'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.tf").write_text(text + '\noutput "v" { value = var.v }\n')
    by_hand = [str(tofu), "-chdir=net", "apply", "-auto-approve", "-var=v=new"]
    entries = ["net", {"path": "app", "inputs": {"v": "net.v"}}]
    fleet_file(tmp_path, entries, rollout={"waves": [1, 2], "check": by_hand})

    await site.Rollout(tmp_path).run()

    assert json.loads(subprocess.check_output([tofu, "output", "-json", "v"], cwd=tmp_path / "app")) == "new"


async def test_an_upstream_is_changed_while_its_reader_waits_for_another(tmp_path, monkeypatch):
    monkeypatch.setattr("planwave.rollout.outputs.FRESH_SECONDS", 0)
    net = Script(outputs={"vpc": Output("old")})
    backend = ScriptedBackend(net=net)
    confirm = backend.confirm

    async def change_net(run):
        if run.workspace.name == "slow":
            net.outputs = {"vpc": Output("new")}
        await confirm(run)

    backend.confirm = change_net
    await Rollout(tmp_path, backend, FLEET, concurrency=1).run()
    assert backend.names("applied")[0] == "net" and given(backend) == ["new"]


async def test_a_plan_that_waited_for_a_person_is_made_afresh_only_if_its_inputs_have_changed(tmp_path):
    net = Script(plan=UNCHANGED.plan, outputs={"vpc": Output("old")})

    def change_net(question):
        net.outputs = {"vpc": Output("new")}
        return approve_all(question)

    backend, person = ScriptedBackend(net=net, slow=UNCHANGED), Person(change_net)
    rollout = await Rollout(tmp_path, backend, FLEET, person=person).run()

    assert given(backend) == ["old", "new"] and len(person.questions) == 2
    assert backend.names("applied") == ["app"] and rollout.report.status == "succeeded"
