"""f32 on Hopper's matrix cores, on values that do not survive a careless split into bf16 parts."""

import numpy as np
import pytest

SIMULATED = "sm_90"
CHANNELS = 16
LARGEST = np.finfo(np.float32).max
LEFT = [np.inf, -np.inf, np.nan, LARGEST, 0, 1, -1 - 2.0**-23, 2.0**-100 * (2 - 2.0**-23)]
RIGHT = [np.inf, -np.inf, 0, 1, -0.5, 1 - 2.0**-24, 2.0**-9 + 2.0**-17, 1 / 3]


@pytest.mark.parametrize(
    "family, op, left, right, result",
    [
        ("igemm_sm90:", "fwd", "x", "w", "y"),
        ("igemm_sm90:", "bwd_weight", "dy", "x", "dw"),
        ("planes_sm90:", "bwd_weight", "dy", "x", "dw"),
    ],
)
def test_single_products_keep_their_bits_and_their_infinities(client, family, op, left, right, result):
    a, b = np.zeros((2, CHANNELS, CHANNELS), np.float32)
    a[: len(LEFT), 0], b[: len(RIGHT), 0] = LEFT, RIGHT
    with np.errstate(invalid="ignore"):
        expected = np.outer(a[:, 0].astype(np.float64), b[:, 0])
    problem = {"op": op, "type": "f32", "batch": CHANNELS, "input": [1, 1], "filter": [1, 1]}
    problem |= {"in_channels": CHANNELS, "out_channels": CHANNELS}
    if family == "planes_sm90:":
        problem |= {"layout": "nchw", "batch": 1, "input": [1, CHANNELS]}
    elif op == "bwd_weight":
        a, b = a.T.copy(), b.T.copy()
    names = [instance["name"] for instance in client.call("instances", problem=problem)["instances"]]
    name = next((name for name in names if name.startswith(family)), names[0])
    assert "sm_90" not in client.call("status")["device"] or name.startswith(family)
    args = {left: client.upload(a), right: client.upload(b), result: client.alloc(a.nbytes)}
    client.call("run", problem=problem, args=args, instance=name)
    np.testing.assert_allclose(client.read(args[result], a.shape, np.float32), expected, 2.0**-22)
