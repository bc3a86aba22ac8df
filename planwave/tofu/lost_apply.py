"""A confirmed apply counts as started unless its folder proves otherwise, which deleting files can never do."""

from planwave.backend import Run
from planwave.tofu.run_dir import RunDirectory


def expect_apply(run: Run, run_dir: RunDirectory) -> None:
    """After the plan, and so before the confirmation is recorded."""
    if run.request.operation.applies and not run.request.is_confirmed:
        run_dir.command("apply").expect()


def notice_lost_apply(run: Run, run_dir: RunDirectory) -> None:
    """Before anything reads the folder."""
    if run.request.is_confirmed:
        run_dir.command("apply").count_as_started_unless_expected()
