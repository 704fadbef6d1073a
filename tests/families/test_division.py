"""NVIDIA's kernels divide by a scalar through its reciprocal. The bits must be those of a true division."""

import numpy as np
import pytest

ORDINARY = [3, 0.1, 0.7, 1, 255, 2 - 2**-23, 1 + 2**-23, 1.5 * 2**-48, 1.7 * 2**47]
EXTREME = [-7, 0.0, -0.0, 1e-30, 3e38, 1e-42, np.inf, np.nan]
SIMULATED = "sm_80"


def dividends():
    """A row for each exponent: one extreme value would send all its neighbours the slow way."""
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2**32, (256, 64), np.uint32) & 0x807FFFFF
    bits |= np.arange(256, dtype=np.uint32)[:, None] << 23
    values = bits.view(np.float32)
    values[:, 8:10] = 0.0, -0.0
    values[120, 16], values[121, 17] = np.inf, -np.inf
    return values


@pytest.mark.parametrize("divisor", ORDINARY + EXTREME)
def test_division_by_a_scalar_is_rounded_once(client, divisor):
    x = dividends()
    problem = {"op": "elementwise", "type": "f32", "batch": 256, "in_channels": 64, "epilogue": "acc/s0"}
    args = {"x": client.upload(x), "y": client.alloc(x.nbytes), "s0": float(divisor)}
    client.call("run", problem=problem, args=args)
    found = client.read(args["y"], x.shape, np.float32)
    with np.errstate(all="ignore"):
        expected = x / np.float32(divisor)
    numbers = ~np.isnan(expected)
    assert np.isnan(found[~numbers]).all()
    np.testing.assert_array_equal(found.view(np.uint32)[numbers], expected.view(np.uint32)[numbers])


@pytest.mark.parametrize("divisors", [(0.9, 0.7), (3, -0.1), (2, 0.5), (1e-20, 1e19), (7, 0.0)])
def test_quotients_beside_a_tie_round_to_the_right_byte(client, divisors):
    """Each row surrounds one tie, a step of f32 apart. The last two rows are far from any, and extreme."""
    first, second = np.float32(divisors)
    ties = ((np.arange(-130, 130) + 0.5) * first * (second or 1)).astype(np.float32)
    x = (ties.view(np.int32)[:, None] + np.arange(-32, 32, dtype=np.int32)).view(np.float32)
    extremes = np.resize([0, np.inf, -np.inf, np.nan, 3e38, -1e-44], 64)
    x = np.vstack([x, (np.arange(64) + 0.25) * first * second, extremes]).astype(np.float32)
    problem = {"op": "elementwise", "type": "f32", "batch": len(x), "in_channels": 64}
    problem |= {"epilogue": "acc/s0/s1", "tensors": {"y": {"type": "i8"}}}
    args = {"x": client.upload(x), "y": client.alloc(x.size), "s0": float(first), "s1": float(second)}
    client.call("run", problem=problem, args=args)
    with np.errstate(all="ignore"):
        expected = np.rint(np.clip(np.nan_to_num(x / first / second), -128, 127))
    np.testing.assert_array_equal(client.read(args["y"], x.shape, np.int8), expected)


@pytest.mark.parametrize("result", ["i8", "e4m3"])
def test_a_lone_quotient_beside_a_tie_is_rounded_as_if_divided_step_by_step(client, result):
    """Its neighbours are zeros, so that no doubt about them sends it the slow way."""
    rng = np.random.default_rng(0)
    ties = (
        np.arange(16, 48) + 0.5 if result == "i8" else np.outer([0.5, 1, 4, 8], np.arange(17, 32, 2)).ravel()
    )
    steps = np.arange(-6, 7, dtype=np.int32)
    x = np.zeros((ties.size * steps.size, 16), np.float32)
    problem = {"op": "elementwise", "type": "f32", "batch": len(x), "in_channels": 16}
    problem["tensors"] = {"y": {"type": result}}
    args = {"x": client.alloc(x.nbytes), "y": client.alloc(x.size)}

    def run(values, epilogue, **scalars):
        client.write(args["x"], values)
        client.call("run", problem=problem | {"epilogue": epilogue}, args=args | scalars, policy="never")
        return client.read(args["y"], x.shape, np.uint8)

    for divisors in (rng.uniform(0.5, 2, (20, 3)) * rng.choice([1, 1, -1], (20, 3))).astype(np.float32):
        nearest = (ties * divisors.prod(dtype=np.float64)).astype(np.float32)
        x[:, 5] = (nearest.view(np.int32)[:, None] + steps).view(np.float32).ravel()
        scalars = {f"s{i}": float(divisor) for i, divisor in enumerate(divisors)}
        expected = run(x / divisors[0] / divisors[1] / divisors[2], "acc")
        np.testing.assert_array_equal(run(x, "acc/s0/s1/s2", **scalars), expected, str(divisors))
