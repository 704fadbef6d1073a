"""The reference's bounds admit honest arithmetic in any order, and little else."""

import numpy as np
import pytest
from cases import Case, admitted, batchnorm, convolution, rounded


def matrix_case(dtype, depth, **more):
    """A 1x1 convolution, with its operands as matrices and a function that judges a product of them."""
    case = Case(
        convolution("fwd", dtype, 1, (depth, 16), (16,), (1,), tensors={"y": {"type": "f32"}}, **more)
    )
    expected = case.expected()["y"]
    return (
        case.inputs["w"][0, :, :, 0],
        case.inputs["x"][0, 0],
        lambda y: admitted(y[None, None], expected).mean(),
    )


def sum_in_order(w, x, dtype, order):
    total = np.zeros((len(w), x.shape[1]), dtype)
    for c in order:
        total += np.outer(w[:, c], x[c]).astype(dtype)
    return total.astype(np.float64)


@pytest.mark.parametrize("depth", [1, 9, 500, 10_000])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_f32_sums_pass_in_either_order(dtype, depth):
    w, x, share_admitted = matrix_case(dtype, depth)
    for order in (range(depth), reversed(range(depth))):
        assert share_admitted(sum_in_order(w, x, np.float32, order)) == 1


def test_sums_kept_in_f16_fail():
    w, x, share_admitted = matrix_case("f16", 500)
    assert share_admitted(sum_in_order(w, x, np.float16, range(500))) < 0.2


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_passes_only_where_it_was_asked_for(tf32):
    w, x, share_admitted = matrix_case("f32", 64, tf32=tf32)
    w, x = ((matrix.astype("f").view("I") & 0xFFFFE000).view("f").astype(np.float64) for matrix in (w, x))
    assert share_admitted(w @ x) == 1 if tf32 else share_admitted(w @ x) < 0.2


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "i8", "e4m3", "e5m2"])
@pytest.mark.parametrize(("channels", "window"), [(1, (3, 3)), (3, (7, 7)), (256, (3, 3)), (16, (5, 5, 5))])
def test_one_dropped_tap_fails(dtype, channels, window):
    problem = convolution("fwd", dtype, 1, (channels, 8), [length + 2 for length in window], window)
    problem["tensors"] = {"y": {"type": {"i8": "i32", "e4m3": "f16", "e5m2": "f16"}.get(dtype, dtype)}}
    case = Case(problem)
    expected = case.expected()["y"]
    case.inputs["w"][(..., *[-1] * len(window))] = 0
    flawed = rounded(case.expected()["y"].value, case.tensors["y"].type)
    assert admitted(rounded(expected.value, case.tensors["y"].type), expected).all()
    assert admitted(flawed, expected).mean() < 0.3


def test_a_variance_from_raw_sums_fails_when_the_mean_dwarfs_the_spread():
    x = np.random.default_rng(0).normal(3000, 1, (1, 64, 32, 16))
    case = Case(batchnorm("bn_train", "f32", 64, 32, (16,), "mean", "inv_std"), x=x)
    expected = case.expected()["inv_std"]
    x, axes = case.inputs["x"].astype("f"), {"axis": (1, 3), "keepdims": True}
    mean = x.mean(**axes)
    centred, raw = np.square(x - mean).mean(**axes), np.abs(np.square(x).mean(**axes) - mean * mean)
    assert admitted((centred + 1e-5) ** -0.5, expected).all()
    assert admitted((raw + 1e-5) ** -0.5, expected).mean() < 0.5
