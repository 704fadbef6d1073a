import pytest
from support.daemon import Daemon, needs_simulator


@pytest.fixture(
    scope="module",
    params=[False, pytest.param(True, marks=needs_simulator)],
    ids=["device", "simulator"],
)
def client(request, tmp_path_factory):
    """Of the tests' own device, and then of the target that the module calls SIMULATED."""
    target = request.module.SIMULATED if request.param else None
    with Daemon(tmp_path_factory.mktemp("daemon"), simulate=target) as daemon, daemon.connect() as client:
        yield client
