"""The banded families multiply zeros beside each filter, which must not spread an infinity."""

import numpy as np
import pytest

SIMULATED = "sm_90"
CHANNELS, SIZE, TAPS = 8, 13, 5
PROBLEM = {"type": "f16", "batch": 1, "input": [SIZE] * 2, "filter": [TAPS] * 2, "groups": CHANNELS}
PROBLEM |= {"in_channels": CHANNELS, "out_channels": CHANNELS, "pad_left": [2, 2], "pad_right": [2, 2]}


def windows_of(x):
    """[channel, row, column, filter row, filter column]"""
    padded = np.pad(x, ((0, 0), (2, 2), (2, 2)))
    return np.lib.stride_tricks.sliding_window_view(padded, (TAPS, TAPS), axis=(1, 2))


def whole_numbers(seed, size):
    """Positive, and small enough that every sum is exact in f16."""
    return np.random.default_rng(seed).integers(1, 4, (CHANNELS, size, size)).astype(np.float64)


def run(client, op, layout, inputs, result, expected):
    def in_memory(name, values):
        last = layout == "nhwc" and name not in ("w", "dw")
        return np.ascontiguousarray(np.moveaxis(values, 0, -1) if last else values, np.float16)

    problem = PROBLEM | {"op": op, "layout": layout}
    names = [instance["name"] for instance in client.call("instances", problem=problem)["instances"]]
    firsts = {name.split(":")[0]: name for name in reversed(names) if name.startswith(("banded", "host_"))}
    assert firsts
    expected = in_memory(result, expected)
    args = {slot: client.upload(in_memory(slot, values)) for slot, values in inputs.items()}
    for name in firsts.values():
        args[result] = client.upload(np.zeros_like(expected))
        client.call("run", problem=problem, args=args, instance=name)
        np.testing.assert_array_equal(client.read(args[result], expected.shape, np.float16), expected, name)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_what_is_not_finite_reaches_only_its_windows(client, layout):
    x, w = whole_numbers(0, SIZE), whole_numbers(1, TAPS)
    x[0, 6, 7], x[1, 0, 0], x[1, -1, -1], x[2, 9, 12] = np.inf, -np.inf, np.inf, np.nan
    y = (windows_of(x) * w[:, None, None]).sum((3, 4))
    run(client, "fwd", layout, {"x": x, "w": w}, "y", y)


def test_an_infinity_stays_one_in_the_taps_that_meet_it(client):
    x, dy = whole_numbers(0, SIZE), whole_numbers(1, SIZE)
    x[1, 6, 7] = np.inf
    dw = (windows_of(x) * dy[..., None, None]).sum((1, 2))
    run(client, "bwd_weight", "nhwc", {"x": x, "dy": dy}, "dw", dw)
