"""packed_sm90 stores no padding, and rounds a filter row out to eight elements. The neighbours that it reads
on that account must not reach a result."""

import numpy as np
import pytest
from simulated import verify


@pytest.mark.parametrize(
    ("direction", "channels", "infinities", "result", "reached"),
    [
        ("fwd", 9, [(0, 0, 2, 0), (0, 8, 5, 7)], "y", [np.s_[0, :, 1:4, :2], np.s_[0, :, 4:, 6:]]),
        ("bwd_weight", 10, [(0, 1, 5, 0), (1, 2, 2, 7)], "dw", [np.s_[:, 1, 1:, :2], np.s_[:, 2, :, 1:]]),
    ],
)
def test_infinity_reaches_only_what_depends_on_it(
    start_daemon, tmp_path, direction, channels, infinities, result, reached
):
    values = np.random.default_rng(0).uniform(-1, 1, (2, channels, 6, 8))
    for index in infinities:
        values[index] = np.inf
    np.save(tmp_path / "x.npy", values)
    problem = f"convfp16 --layout NHWC -n 2 -c {channels} -k 11 -H 6 -W 8 -y 3 -x 3 -p 1 -q 1"
    options = ["--first", "1", "--pass", direction, "--load", tmp_path, "--dump", tmp_path / "out"]
    status, results = verify(start_daemon(simulate="sm_90"), problem, "packed_sm90:", *options)
    assert status == 0, results
    got = np.load(tmp_path / "out" / f"{result}.npy")
    expected = np.zeros(got.shape, bool)
    for region in reached:
        expected[region] = True
    assert (~np.isfinite(got) == expected).all()
