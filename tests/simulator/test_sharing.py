"""A HIP program's own memory reaches the daemon through IPC handles."""

import subprocess

from support.daemon import BUILD, SIMULATE


def test_the_first_example_on_gfx942(start_daemon):
    daemon = start_daemon(simulate="gfx942")
    command = [SIMULATE, "gfx942", BUILD / "tests/simulator/simulated_example"]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "igemm:" in done.stdout and "\n0 of 9216 outputs are wrong" in done.stdout
