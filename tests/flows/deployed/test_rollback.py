"""Old code, from Prefect's UI alone."""

import pytest

from tests.flows.deployed.serving import outcomes
from tests.old_code.conftest import IGNORED, Repository, module
from tests.support.repositories import git


@pytest.mark.extended
def test_a_deployment_rolls_back_and_takes_only_an_ancestor(served, folder):
    repository = Repository(folder, "")
    for value in ("one", "two"):
        repository.commit({"app/main.tf": module(value), ".gitignore": IGNORED})
        served.run("apply", fleet=folder.name, auto_approve=True).end()

    assert served.run("rollback", fleet=folder.name, auto_approve=True).end()[0] == "COMPLETED"

    assert (outcomes(folder), repository.value("app")) == ({"app": "applied"}, "one")
    git(folder, "checkout", "--detach", "HEAD~1")
    state, message = served.run("plan", fleet=folder.name, at="main").end()
    assert (state, "only an ancestor of its own commit" in message) == ("FAILED", True)
