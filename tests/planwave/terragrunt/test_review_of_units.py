"""Policies and reviews, on real Terragrunt."""

import shutil

import pytest

from tests.recovery.site import Rollout
from tests.support.modules import fleet_file
from tests.support.units import unit

NO_CONSENT = {"auto_approve": False, "allow_deletes": False}
HOOK = 'after_hook "notify" {\n commands = ["apply"]\n execute = ["sh", "${get_terragrunt_dir()}/notify.sh"]\n}\n'


@pytest.mark.extended
async def test_units_meet_the_policies_and_a_review_binds_their_hooks_in_another_clone(fleet, live, tmp_path):
    for name in ("same", "edited", "denied"):
        (unit(live / name, "../../modules/base", terraform=HOOK) / "notify.sh").write_text("true")
    policy = {"name": "no", "command": ["sh", "-c", "! grep -q terraform_data"], "select": ["live/denied"]}
    fleet_file(fleet, [{"terragrunt": "live/**"}], policies=[policy])
    clone = shutil.copytree(fleet, tmp_path / "other" / "clone")
    (clone / "live" / "edited" / "notify.sh").write_text("echo other")

    planned = await Rollout(fleet, operation="plan", **NO_CONSENT).run()
    (review := tmp_path / "review.json").write_text(planned.report.model_dump_json())
    applied = await Rollout(clone, approve_from=review, **NO_CONSENT).run()

    assert applied.outcomes == {"live/same": "applied", "live/edited": "held", "live/denied": "held"}
    assert "its other files changed" in applied.rows["live/edited"].reason
    assert applied.rows["live/denied"].reason == "denied by the policy no:\nit exited with 1"
