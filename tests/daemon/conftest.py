import pytest
from support.daemon import wait_until


class Hold:
    """A host daemon whose instance test:held runs until it is let go, so that no test depends on timing."""

    def __init__(self, start_daemon, path):
        self.path = path
        path.touch()
        self.daemon = start_daemon(device="host", instances="held", env={"CKD_TEST_HOLD": str(path)})
        self.daemon.expects_restarts = False

    def wait_until_held(self):
        wait_until(self.path.with_suffix(".entered").exists)

    def let_go(self):
        self.path.unlink(missing_ok=True)


@pytest.fixture
def hold(start_daemon, tmp_path):
    hold = Hold(start_daemon, tmp_path / "hold")
    yield hold
    hold.let_go()
