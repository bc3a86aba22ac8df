"""One answer for a whole chain, with the real engine."""

from dataclasses import replace

import pytest

from flows.runtime.approval_text import describe, render_diffs
from planwave.record.rollouts import journals
from planwave.ui import Answer
from tests.support.rollouts import Person, approve_all
from tests.support.samples.previews import NETWORK, fleet_of, reads, write
from tests.support.units import FleetRollout

APP = """
variable "vpc" {}
resource "terraform_data" "app" { input = { vpc = var.vpc, size = "small" } }
output "id" { value = terraform_data.app.id }
"""
WEB = reads("app") + 'resource "terraform_data" "web" { input = data.terraform_remote_state.app.outputs.id }'


@pytest.fixture
def chain(tmp_path, tofu):
    write(tmp_path / "network", NETWORK)
    write(tmp_path / "app", APP)
    write(tmp_path / "web", WEB)
    return fleet_of(tmp_path, tofu, {"network": {}, "app": {"inputs": {"vpc": "network.id"}}, "web": {}})


async def applied(fleet, person):
    rollout = FleetRollout(fleet, auto_approve=False, allow_deletes=False)
    rollout.hooks = replace(rollout.hooks, approver=person)
    return await rollout.run()


async def test_one_answer_applies_the_chain(chain):
    rollout = await applied(chain, person := Person())
    assert rollout.outcomes == dict.fromkeys(("network", "app", "web"), "applied")
    [question] = person.questions
    assert question.previews == ("app", "web")
    for view in (describe(question, None), render_diffs(question)):
        assert all(text in view for text in ('"small"', "(known after network is applied)"))
    assert [each.id for each in journals(rollout.prepared.spec.config.home)] == [rollout.journal.id]


@pytest.mark.extended
async def test_a_plan_beyond_its_preview_is_asked_about_and_so_is_one_that_was_left_out(chain, tmp_path):
    def resize(size):
        state = {"version": 4, "lineage": "sizes", "serial": 1, "outputs": {"size": {"value": size, "type": "string"}}}
        write(tmp_path / "sizes", state, "terraform.tfstate")

    def all_but_web(question):
        resize("huge")
        return Answer(approve_all(question).approved - {"web"})

    resize("small")
    size = "data.terraform_remote_state.sizes.outputs.size"
    write(tmp_path / "app", reads("sizes") + APP.replace('"small"', size))
    rollout = await applied(
        chain, person := Person(all_but_web, lambda question: Answer(frozenset({"app"})), lambda question: Answer())
    )
    assert rollout.outcomes == {"network": "applied", "app": "applied", "web": "held"}
    _, second, third = person.questions
    assert second.not_covered == {
        "app": [
            "terraform_data.app: input.size differs from the preview",
            "data.terraform_remote_state.sizes.size has changed since the preview, "
            "and goes into a value that was pending",
        ]
    }
    assert '"huge"' in describe(second, None)
    assert third.refused == ("web",)
