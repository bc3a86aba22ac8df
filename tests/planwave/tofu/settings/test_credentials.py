import asyncio
import base64
from dataclasses import replace

import psutil
import pytest

from planwave.errors import BadInput, RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.options import Options
from planwave.secrets.redaction import Redactor
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.settings.credentials import fetch_credentials
from planwave.vocabulary import Operation, Outcome
from planwave.workspace import Edge, EnvCommand, Origin, OutputRef, TofuSpec
from tests.support.rollouts import Rollout
from tests.support.runs import MemoryRun
from tests.support.waiting import eventually

COUNTING = """echo x >> logins; printf '{"SESSION": "session-%s-kq7z"}' $(wc -l < logins)"""
PRINTING = """
resource "terraform_data" "a" {
  provisioner "local-exec" {
    command = <<-EOT
      echo "$SESSION $ROLE" > seen
      while [ -e wait ]; do sleep 0.05; done
      echo "got $SESSION and $ROLE, or $(printf %s "$SESSION" | base64)."
    EOT
  }
}
output "id" { value = "fixed" }
"""


def command(folder, script, **fields):
    return EnvCommand(("sh", "-c", script), folder, **fields)


def files_with(folder, *texts):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path.name for path in files if any(text.encode() in path.read_bytes() for text in texts)]


async def fetch(folder, script, **fields):
    spec = TofuSpec(folder, env={"OWN": "own"}, env_command=command(folder, script, **fields))
    return await fetch_credentials("app", spec, RunDirectory(folder / "run", Redactor()), {})


async def test_credentials_are_fresh_for_the_apply_masked_and_never_stored(bench, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "role-of-the-day")
    login = command(bench.root, COUNTING)
    app = bench.workspace(PRINTING, from_env={"ROLE": "DEPLOY_TOKEN"}, env_command=login)
    (app.folder / "wait").touch()
    rollout = Rollout(bench.home, bench.backend, [app])
    running = rollout.start()
    await eventually((app.folder / "seen").exists, "the provisioner")
    assert list(bench.home.rglob("digests.json"))
    assert files_with(bench.home, "kq7z", "role-of-the-day") == []
    (app.folder / "wait").unlink()
    assert (await running).outcomes == {"app": Outcome.APPLIED}
    assert (app.folder / "seen").read_text() == "session-2-kq7z role-of-the-day\n"
    assert files_with(bench.home, "got (sensitive) and (sensitive), or (sensitive).") == ["log"]
    assert files_with(bench.home, "kq7z", "role-of-the-day") == []


async def test_other_credentials_need_no_init_and_are_no_change(bench, monkeypatch):
    monkeypatch.setenv("DEPLOY_ROLE", "first-role")
    app = bench.workspace(from_env={"ROLE": "DEPLOY_ROLE"}, env_command=command(bench.root, COUNTING))
    await bench.plan(bench.run(app, Operation.PLAN))
    before = await bench.backend.sources(app)
    bench.take_calls()
    monkeypatch.setenv("DEPLOY_ROLE", "second-role")
    await bench.plan(bench.run(app, Operation.PLAN))
    assert "init" not in bench.take_calls()
    assert before and await bench.backend.sources(app) == before
    assert await bench.backend.outputs(bench.run(app), reveal=True) == {}
    assert (bench.root / "logins").read_text() == "x\n" * 3


@pytest.mark.parametrize("is_damaged", [False, True])
async def test_a_later_process_masks_the_rest_of_an_apply_without_logging_in(bench, is_damaged):
    app = bench.workspace(PRINTING, env={"ROLE": "plain"}, env_command=command(bench.root, COUNTING))
    (app.folder / "wait").touch()
    first = bench.run(app)
    await bench.plan(first)
    await bench.backend.confirm(first)
    if is_damaged:
        (first.directory / "digests.json").write_text("{")
    (app.folder / "wait").unlink()
    resumed, backend = MemoryRun(app, first.directory), bench.new_backend()
    await backend.confirm(resumed)
    await backend.await_apply(resumed)
    assert (bench.root / "logins").read_text() == "x\n" * 2
    assert "kq7z" not in resumed.log
    assert base64.b64encode(b"session-2-kq7z").decode() not in resumed.log
    assert ("got (sensitive) and plain, or (sensitive)." in resumed.log) is not is_damaged


async def test_a_variable_may_get_a_new_value_between_plan_and_apply(either):
    code = 'variable "key" { sensitive = true }\nresource "terraform_data" "a" { input = var.key }'
    app = either.workspace(code, env_command=command(either.root, COUNTING.replace("SESSION", "TF_VAR_key")))
    run = either.run(app)
    await either.apply(run)
    assert "session-1-kq7z" in (app.folder / "terraform.tfstate").read_text()
    assert "secrets.json" not in files_with(run.directory, "kq7z")
    assert b"kq7z" not in run.redactor.export()


async def test_a_failed_login_before_the_apply_fails_that_workspace_alone(bench):
    once = command(bench.root, "if [ -e done ]; then echo session expired >&2; exit 3; fi; touch done; echo {}")
    fleet = [bench.workspace(env_command=once), bench.workspace(name="other")]
    rollout = await Rollout(bench.home, bench.backend, fleet).run()
    assert rollout.outcomes == {"app": Outcome.FAILED, "other": Outcome.APPLIED}
    assert "exited with status 3: session expired" in rollout.row("app").reason
    assert bench.take_calls().count("apply") == 1


async def test_an_unset_variable_matters_only_where_it_is_needed(bench, monkeypatch):
    monkeypatch.delenv("DEPLOY_ROLE", raising=False)
    net = bench.workspace(name="net", from_env={"ROLE": "DEPLOY_ROLE"})
    app = replace(bench.workspace(inputs={"text": OutputRef("net", "text")}), edges=(Edge("net", Origin.INPUTS),))
    fleet = [net, app, bench.workspace(name="lone")]
    for selected in ("net", "app"):
        with pytest.raises(BadInput, match=r"net: `env` takes ROLE from .* DEPLOY_ROLE, which is not set"):
            await Rollout(bench.home, bench.backend, fleet, selected=[selected]).run()
    assert bench.take_calls() == []
    rollout = await Rollout(bench.home, bench.backend, fleet, selected=["lone"], operation="plan").run()
    assert rollout.outcomes == {"lone": Outcome.PLANNED}


async def test_a_missing_program_is_bad_input(bench):
    app = bench.workspace(env_command=EnvCommand(("./login.sh",), bench.root))
    [problem] = await bench.backend.preflight([app], Options(operation="plan"))
    assert "'./login.sh' is not an executable file" in problem


async def test_the_command_runs_in_its_folder_and_may_leave_a_daemon(tmp_path):
    (tmp_path / "stay").touch()
    daemon = "while [ -e stay ]; do sleep 0.05; done &"
    script = f"""{daemon} printf '{{"A": "%s", "B": 1.10, "C": true}}' "$PLANWAVE_WORKSPACE $OWN $PWD" """
    try:
        assert await fetch(tmp_path, script) == {"A": f"app own {tmp_path}", "B": "1.10", "C": "true"}
    finally:
        (tmp_path / "stay").unlink()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("""echo '{"A": "kq7z"'; echo "kq7z was refused" >&2; exit 1""", "status 1: (sensitive) was refused"),
        ("echo A=kq7z", "must print one JSON object"),
        ("""echo '["kq7z"]'""", "must print one JSON object"),
        ("""echo '{"A": {"B": "kq7z"}}'""", "must print text as the value of A"),
        ("""echo '{"A=kq7z": ""}'""", "a name that an environment variable cannot have"),
        ("""echo '{"TF_WORKSPACE": "kq7z"}'""", "may not set TF_WORKSPACE"),
        ("yes kq7z", "more than 1 MiB"),
    ],
)
async def test_a_bad_answer_is_explained_and_never_quoted(tmp_path, script, expected):
    with pytest.raises(RunEnded) as ending:
        await fetch(tmp_path, script)
    assert expected in ending.value.reason
    assert "kq7z" not in ending.value.reason


async def test_a_command_that_hangs_times_out(tmp_path):
    with pytest.raises(RunEnded, match=r"`env_command_timeout` of 0\.2s"):
        await fetch(tmp_path, "sleep 600", timeout=0.2)


@pytest.mark.parametrize("how", ["cancel", "discard"])
async def test_a_stop_ends_the_command_and_nothing_is_applied(bench, how):
    script = "if [ -e done ]; then echo $$ > new; mv new pid; sleep 600; fi; touch done; echo {}"
    run = bench.run(bench.workspace(env_command=command(bench.root, script)))
    await bench.plan(run)
    confirming = asyncio.create_task(bench.backend.confirm(run))
    await eventually((bench.root / "pid").exists, "the second login")
    if how == "cancel":
        confirming.cancel()
    assert await bench.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    with pytest.raises(asyncio.CancelledError if how == "cancel" else RunEnded):
        await confirming
    assert not psutil.pid_exists(int((bench.root / "pid").read_text()))
    assert "apply" not in bench.take_calls()


@pytest.mark.parametrize("can_log_in", [True, False])
async def test_a_later_process_logs_in_to_learn_what_the_apply_generated(bench, can_log_in):
    code = PRINTING + 'output "made" {\n  value = terraform_data.a.id\n  sensitive = true\n}'
    app = bench.workspace(code, env_command=command(bench.root, f"[ -e refuse ] && exit 1; {COUNTING}"))
    (app.folder / "wait").touch()
    first = bench.run(app)
    await bench.plan(first)
    await bench.backend.confirm(first)
    if not can_log_in:
        (bench.root / "refuse").touch()
    resumed, backend = MemoryRun(app, first.directory), bench.new_backend()
    await backend.confirm(resumed)
    (app.folder / "wait").unlink()
    await backend.await_apply(resumed)
    assert (bench.root / "logins").read_text() == "x\n" * (3 if can_log_in else 2)
    assert "kq7z" not in resumed.log
