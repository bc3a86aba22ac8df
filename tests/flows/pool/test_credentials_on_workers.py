"""Only the runner has the variable, as on another machine."""

from planwave.vocabulary import Outcome
from tests.flows.pool.test_jobs import launcher, log_of, rollout_of, until_blocked  # noqa: F401
from tests.planwave.tofu.settings.test_credentials import COUNTING, files_with
from tests.support.modules import blocked_until, module


async def test_a_worker_gets_the_credentials_and_none_is_stored(rollout_of, launcher, fleet, monkeypatch):  # noqa: F811
    launch = launcher.launch

    def launch_with_variable(job):
        with monkeypatch.context() as patch:
            patch.setenv("DEPLOY_ROLE", "role-of-the-day")
            return launch(job)

    launcher.launch = launch_with_variable
    module(fleet / "app", run=f"echo $SESSION $ROLE > seen; ({blocked_until(fleet / 'go')}); echo got $SESSION $ROLE")
    entry = {"path": "app", "env": {"ROLE": {"from_env": "DEPLOY_ROLE"}}, "env_command": ["sh", "login"]}
    (fleet / "login").write_text(COUNTING)
    rollout = await rollout_of([entry])
    running = rollout.start()
    await until_blocked(rollout, "app")
    assert list(launcher.home.rglob("order.json"))
    assert files_with(launcher.home, "kq7z", "role-of-the-day") == []
    (fleet / "go").touch()
    assert (await running).outcomes == {"app": Outcome.APPLIED}
    assert (fleet / "app/seen").read_text() == "session-2-kq7z role-of-the-day\n"
    assert "got (sensitive) (sensitive)" in log_of(rollout, "app")
