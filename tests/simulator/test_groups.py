"""Groups that share a matrix product must not share their infinities."""

import numpy as np
import pytest
from simulated import verify

GROUPS, WIDTH = 8, 4
PROBLEM = f"convfp16 --layout NHWC -n 1 -g {GROUPS} -c 32 -k 32 -H 7 -W 6 -y 3 -x 3"


@pytest.fixture
def run(start_daemon, tmp_path):
    def run(target, direction, operand, values, result):
        np.save(tmp_path / f"{operand}.npy", values)
        options = ["--first", "1", "--pass", direction, "--load", tmp_path, "--dump", tmp_path / "out"]
        status, results = verify(start_daemon(simulate=target), PROBLEM, "grouped:", *options)
        assert status == 0, results
        return np.load(tmp_path / "out" / f"{result}.npy")

    return run


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_infinity_stays_in_its_group_and_window(run, target):
    x = np.random.default_rng(0).uniform(-1, 1, (1, GROUPS * WIDTH, 7, 6))
    x[0, WIDTH + 1, 3, 0] = np.inf
    reached = np.zeros((1, GROUPS * WIDTH, 5, 4), bool)
    reached[0, WIDTH : 2 * WIDTH, 1:4, 0] = True
    assert (~np.isfinite(run(target, "fwd", "x", x, "y")) == reached).all()


def test_infinity_reaches_only_the_taps_that_meet_it(run):
    x = np.random.default_rng(0).uniform(-1, 1, (1, GROUPS * WIDTH, 7, 6))
    x[0, WIDTH + 1, 6, 5] = np.inf
    reached = np.zeros((GROUPS * WIDTH, WIDTH, 3, 3), bool)
    reached[WIDTH : 2 * WIDTH, 1, 2, 2] = True
    dw = run("sm_80", "bwd_weight", "x", x, "dw")
    assert (np.isinf(dw) == reached).all() and not np.isnan(dw).any()
