import os

import pytest


@pytest.fixture
def site(tmp_path, tofu, monkeypatch):
    """A folder for a fleet, with OpenTofu on PATH."""
    monkeypatch.setenv("PATH", os.pathsep.join([str(tofu.parent), os.environ["PATH"]]))
    return tmp_path
