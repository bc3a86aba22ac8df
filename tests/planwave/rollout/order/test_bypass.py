"""`--bypass` needs a reason, which the history keeps."""

import pytest

from flows.cli.history import show_history
from planwave.errors import BadInput
from planwave.option_parsing import settings_from
from planwave.options import Approval
from planwave.rollout.start import recorded_flags
from tests.support.rollouts import workspace
from tests.support.versioned import VersionedBackend


@pytest.mark.parametrize("reason", ["", " \n"])
def test_a_blank_reason_is_refused(reason):
    with pytest.raises(BadInput, match="--bypass: needs a reason"):
        settings_from(Approval, {"bypass": reason})


async def test_the_history_shows_the_reason_and_resume_does_not_inherit_it(tmp_path, capsys):
    site = VersionedBackend(tmp_path, [workspace("app")])
    rollout = await site.rollout(bypass="incident [b]42").run()
    assert recorded_flags(rollout.journal.header(), Approval()).bypass is None
    (tmp_path / "planwave.yaml").write_text("workspaces: []")
    (tmp_path / ".planwave").symlink_to(tmp_path)
    show_history("app", tmp_path, as_json=False)
    assert f"{rollout.journal.id} used --bypass: incident [b]42" in capsys.readouterr().out
