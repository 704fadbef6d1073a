"""The stem kernels round a filter row out to whole words and a tile to whole patches. What they read on that
account must not reach a result."""

import numpy as np
import pytest
from simulated import verify

# Output pixel (p, q) meets rows 2p to 2p + 2, and columns 2q - 1 to 2q + 1. The last row meets none.
PROBLEM = "convfp16 --layout NHWC -n 1 -c 3 -k 32 -H 12 -W 24 -y 3 -x 3 -u 2 -v 2 -q 1"
X, Y = (1, 3, 12, 24), (1, 32, 5, 12)


@pytest.mark.parametrize(
    ("direction", "operand", "shape", "infinities", "result", "reached"),
    [
        ("fwd", "x", X, [(0, 2, 1, 4), (0, 0, 1, 8)], "y", np.s_[0, :, 0, [2, 4]]),
        ("bwd_data", "dy", Y, [(0, 7, 2, 5)], "dx", np.s_[0, :, 4:7, 9:12]),
        ("bwd_weight", "x", X, [(0, 1, 10, 23), (0, 0, 11, 5)], "dw", np.s_[:, 1, 2, 2]),
    ],
)
def test_infinity_reaches_only_what_depends_on_it(
    start_daemon, tmp_path, direction, operand, shape, infinities, result, reached
):
    values = np.random.default_rng(0).uniform(-1, 1, shape)
    for index in infinities:
        values[index] = np.inf
    np.save(tmp_path / f"{operand}.npy", values)
    options = ["--first", "1", "--pass", direction, "--load", tmp_path, "--dump", tmp_path / "out"]
    status, results = verify(start_daemon(simulate="sm_80"), PROBLEM, "stem:", *options)
    assert status == 0, results
    got = np.load(tmp_path / "out" / f"{result}.npy")
    expected = np.zeros(got.shape, bool)
    expected[reached] = True
    assert (~np.isfinite(got) == expected).all()
