"""`exec` and `outputs` with the shell's settings, and with a workspace that does not exist."""

import pytest

from tests.support.modules import fleet_file, module


@pytest.mark.extended
def test_only_an_apply_creates_the_workspace(site, command, monkeypatch):
    app = module(site.folder / "app")
    fleet_file(site.folder, [{"path": "app", "workspace": "eu"}])
    for words in (["destroy", "-auto-approve"], ["state", "list"], ["plan", "-destroy", "-out=saved"]):
        refused = command("exec", "app", "--", *words)
        assert refused.code == 1 and "only `apply` creates one" in refused.stderr, refused
    assert [command("exec", "app", "--", word).code for word in ("init", "plan")] == [0, 0]
    assert "(no outputs)" in command("outputs").stdout
    assert not (app / "terraform.tfstate.d" / "eu").exists()

    monkeypatch.setenv("TF_CLI_ARGS_apply", "-auto-approve")
    monkeypatch.setenv("TF_CLI_ARGS_state_rm", "-dry-run")
    monkeypatch.setenv("TF_CLI_ARGS_plan", "-var-file=unread.tfvars")
    assert command("exec", "app", "--", "apply").code == 0
    assert "Would remove" in command("exec", "app", "--", "state", "rm", "terraform_data.main").stdout
    assert "id = " in command("outputs").stdout

    monkeypatch.setenv("TF_WORKSPACE", "us")
    for words in (["outputs"], ["validate"], ["exec", "app", "--", "state", "list"]):
        refused = command(*words)
        assert refused.code == 3 and "workspace: us" in refused.stderr, refused
