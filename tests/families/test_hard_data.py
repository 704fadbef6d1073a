"""Batchnorm and depthwise kernels on data that random inputs never hold."""

import numpy as np
import pytest

CHANNELS = 8
SIMULATED = "gfx942"


def instances_of(client, problem, family):
    names = [instance["name"] for instance in client.call("instances", problem=problem)["instances"]]
    names = [name for name in names if name.startswith((family, "host_"))]
    assert names
    return names


def test_training_in_place_is_precise_far_from_zero_and_beside_an_outlier(client):
    rows = 6000
    x = np.random.default_rng(0).normal(1000, 1, (rows, CHANNELS)).astype(np.float32)
    x[0] += 300
    exact = x.astype(np.float64)
    inv_std = 1 / np.sqrt(exact.var(0) + 1e-5)
    problem = {"op": "bn_train", "type": "f32", "batch": rows, "in_channels": CHANNELS}
    problem["tensors"] = {"mean": {}, "inv_std": {}}
    args = {name: client.alloc(4 * CHANNELS) for name in ("bias", "mean", "inv_std")}
    args["scale"] = client.upload(np.ones(CHANNELS, np.float32))
    args["x"] = args["y"] = client.alloc(x.nbytes)
    for name in instances_of(client, problem, "batchnorm"):
        client.write(args["x"], x)
        client.call("run", problem=problem, args=args, instance=name)
        np.testing.assert_allclose(
            client.read(args["mean"], CHANNELS, np.float32), exact.mean(0), 2e-7, err_msg=name
        )
        np.testing.assert_allclose(
            client.read(args["inv_std"], CHANNELS, np.float32), inv_std, 5e-6, err_msg=name
        )
        y = client.read(args["y"], x.shape, np.float32)
        np.testing.assert_allclose(y, (exact - exact.mean(0)) * inv_std, 5e-6, 5e-5, err_msg=name)


@pytest.mark.parametrize("batch, height, width", [(45, 7, 7), (1, 9, 10)])
def test_planes_that_share_a_run_keep_their_own_statistics(client, batch, height, width):
    channels = 12
    shape = (batch, channels, height * width)
    means = np.resize([1000, -1000, 0], channels)[:, None]
    x = np.random.default_rng(0).normal(means, 1, shape).astype(np.float32)
    x[-1, 4, -1], x[0, 8, 0] = np.nan, np.inf
    exact = x.astype(np.float64)
    with np.errstate(invalid="ignore"):
        centred = exact - exact.mean((0, 2), keepdims=True)
        expected = centred / np.sqrt(exact.var((0, 2), keepdims=True) + 1e-5)
    problem = {"op": "bn_train", "type": "f32", "layout": "nchw", "batch": batch, "in_channels": channels}
    problem["input"] = [height, width]
    args = {"scale": client.upload(np.ones(channels, np.float32))}
    args["bias"] = client.upload(np.zeros(channels, np.float32))
    args["x"] = args["y"] = client.alloc(x.nbytes)
    names = [name for name in instances_of(client, problem, "batchnorm") if ",lanes=" not in name]
    assert names
    for name in names:
        client.write(args["x"], x)
        client.call("run", problem=problem, args=args, instance=name)
        np.testing.assert_allclose(
            client.read(args["y"], shape, np.float32), expected, 5e-6, 5e-5, True, name
        )


def test_an_infinity_reaches_only_the_taps_of_dw_that_meet_it(client):
    size = 5
    x = np.ones((size, size, CHANNELS), np.float32)
    x[-1, -1, 0] = np.inf
    problem = {"op": "bwd_weight", "type": "f32", "batch": 1, "input": [size, size], "filter": [3, 3]}
    problem |= {"in_channels": CHANNELS, "out_channels": CHANNELS, "groups": CHANNELS}
    problem |= {"pad_left": [1, 1], "pad_right": [1, 1]}
    expected = np.tile(np.outer([4, 5, 4], [4, 5, 4]).astype(np.float32), (CHANNELS, 1, 1))
    expected[0, 1:, 1:] = np.inf
    args = {"x": client.upload(x), "dy": client.upload(np.ones_like(x)), "dw": client.alloc(expected.nbytes)}
    for name in instances_of(client, problem, "depthwise")[:3]:
        client.write(args["dw"], np.zeros_like(expected))
        client.call("run", problem=problem, args=args, instance=name)
        np.testing.assert_array_equal(client.read(args["dw"], expected.shape, np.float32), expected, name)
