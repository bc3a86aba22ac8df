import textwrap

import pytest

from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.options import Selection


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("PLANWAVE_HOME", raising=False)


@pytest.fixture
def write(tmp_path):
    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        return tmp_path

    return write_files


@pytest.fixture
def resolved(write):
    """Resolves a fleet file. Each of the space-separated `modules` becomes an empty module."""

    async def resolve_text(text=None, modules="", files=None, catalog=None, organization=None, **flags):
        empty = {f"{name}/main.tf.json": "{}" for name in modules.split()}
        root = write(empty | (files or {}) | ({"planwave.yaml": text} if text else {}))
        return await resolve(load_fleet(root, organization=organization), Selection(**flags), catalog)

    return resolve_text
