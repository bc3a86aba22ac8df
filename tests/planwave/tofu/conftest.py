import pytest

from tests.planwave.tofu.bench import Bench
from tests.planwave.tofu.state_server import state_server
from tests.support.engines import RELEASES, engine_binary
from tests.support.marks import first_then_extended


@pytest.fixture
async def bench(tmp_path, tofu):
    bench = Bench(tmp_path, tofu)
    yield bench
    await bench.end_leftovers()


@pytest.fixture(params=first_then_extended("tofu", "terraform"))
def either(request, bench):
    """The bench, once with each engine."""
    bench.use(request.getfixturevalue(request.param))
    return bench


@pytest.fixture(params=first_then_extended(*RELEASES))
def each(request, bench):
    """The bench, once with each of the releases."""
    bench.use(engine_binary(request.param))
    return bench


@pytest.fixture
def with_providers(mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))


@pytest.fixture
def states():
    with state_server() as server:
        yield server
