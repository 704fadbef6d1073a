"""Composable Kernel's fused convolutions, against their formulas written out in NumPy."""

import numpy as np
import pytest
from cases import Case, admitted, convolution, rounded
from draws import OPERANDS

SCALARS = {"s0": 0.71875, "s1": 0.40625, "s2": 1.28125}
SI, SW, SO = SCALARS.values()
CHANNEL = {"layout": "channel"}


def relu(values):
    return np.maximum(values, 0)


def accumulator(case, **operands):
    """The exact sums, from the reference of the unfused problem."""
    plain = {**case.problem, "epilogue": None, "reduce": None, "x_expr": None, "w_expr": None}
    names = OPERANDS[plain["op"]]
    plain["tensors"] = {name: {"type": case.tensors[name].type} for name in names}
    [expected] = (
        Case(plain, **{name: operands.get(name, case.inputs[name]) for name in names}).expected().values()
    )
    return expected.value


def fused(op, dtype, epilogue, channels=32, **more):
    problem = convolution(
        op, dtype, 2, (channels, channels), (2, 3, 4), (3, 3, 3), pad=1, groups=2, epilogue=epilogue, **more
    )
    return Case(problem, **SCALARS)


def assert_formula(client, case, **formulas):
    expected = case.expected()
    for name, values in formulas.items():
        assert admitted(rounded(values, case.tensors[name].type), expected[name]).all()
    case.run_all(client)


@pytest.mark.parametrize(("op", "result"), [("fwd", "y"), ("bwd_data", "dx"), ("bwd_weight", "dw")])
def test_scale_and_bilinear(client, op, result):
    more = {"split_k": 2} if op == "bwd_weight" else {}
    case = fused(op, "f16", "s0*acc", **more)
    assert_formula(client, case, **{result: SI * accumulator(case)})
    case = fused(op, "f16", "s0*acc + s1*d0", **more)
    assert_formula(client, case, **{result: SI * accumulator(case) + SW * case.inputs["d0"]})


@pytest.mark.parametrize("x", ["e4m3", "e5m2"])
@pytest.mark.parametrize("w", ["e4m3", "e5m2"])
@pytest.mark.parametrize("flavour", ["", "_fnuz"])
def test_convscale(client, x, w, flavour):
    case = fused(
        "fwd",
        x + flavour,
        "acc*s0*s1*s2",
        tensors={"w": {"type": w + flavour}, "y": {"type": "e4m3" + flavour}},
    )
    assert_formula(client, case, y=accumulator(case) * SI * SW * SO)


def test_convscale_add_relu_and_convinvscale(client):
    case = fused("fwd", "e4m3", "(acc*s0*s1 + d0)*s2", tensors={"d0": {"type": "f32"}})
    acc = accumulator(case)
    assert_formula(client, case, y=(acc * SI * SW + case.inputs["d0"]) * SO)
    case = fused("fwd", "e4m3", "relu(acc*s0*s1)*s2")
    assert_formula(client, case, y=relu(accumulator(case) * SI * SW) * SO)
    case = fused("fwd", "e4m3", "acc/s0/s1/s2")
    assert_formula(client, case, y=accumulator(case) / SI / SW / SO)


@pytest.mark.parametrize(("text", "activation"), [("acc*s0*s1", np.positive), ("relu(acc*s0*s1)", relu)])
def test_convscale_reduce_takes_amax_before_the_output_scale(client, text, activation):
    case = fused("fwd", "e4m3", f"{text}*s2", reduce=text, tensors={"amax": {}})
    unscaled = activation(accumulator(case) * SI * SW)
    assert_formula(client, case, y=unscaled * SO, amax=np.abs(unscaled).max())


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "i8"])
def test_scaleadd_ab(client, dtype):
    case = fused(
        "fwd",
        dtype,
        None,
        channels=16,
        x_expr="1.5*x0 + x1",
        w_expr="1.5*w0 + w1",
        tensors={"y": {"type": "i32" if dtype == "i8" else dtype}},
    )
    operands = {
        name: np.float32(1.5) * case.inputs[name].astype("f") + case.inputs[f"{name}1"].astype("f")
        for name in "xw"
    }
    assert_formula(client, case, y=accumulator(case, **operands))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "i8"])
def test_scaleadd_scaleadd_relu(client, dtype):
    extra = {"type": "f32" if dtype == "i8" else dtype}
    case = fused("fwd", dtype, "relu(s0*acc + s1*d0 + d1)", tensors={"d0": extra, "d1": {**extra, **CHANNEL}})
    values = relu(SI * accumulator(case) + SW * case.inputs["d0"] + case.inputs["d1"])
    assert_formula(client, case, y=np.minimum(values, 127) if dtype == "i8" else values)


def requantization(epilogue, **scalars):
    """Full-range int8 operands, an int32 bias in d0, and a scale for each channel in d1."""
    tensors = {"d0": {"type": "i32", **CHANNEL}, "d1": {"type": "f32", **CHANNEL}}
    tensors = {name: tensor for name, tensor in tensors.items() if name in epilogue}
    problem = convolution(
        "fwd",
        "i8",
        2,
        (128, 64),
        (9, 9),
        (3, 3),
        stride=2,
        pad=1,
        groups=2,
        epilogue=epilogue,
        tensors=tensors,
    )
    case, rng = Case(problem, **scalars), np.random.default_rng(1)
    for name in ("x", "w"):
        case.set(name, rng.integers(-128, 128, case.tensors[name].shape))
    if "d0" in tensors:
        # One bias is so large that converting the sum to f32 rounds it.
        case.set(
            "d0",
            np.where(np.arange(64) == 5, 2**25 + 1, rng.integers(-50_000, 50_000, 64)).reshape(
                2, 1, 32, 1, 1
            ),
        )
    if "d1" in tensors:
        case.set("d1", rng.uniform(0.3, 1.5, (2, 1, 32, 1, 1)) * scalars["s0"])
    total = (accumulator(case) + case.inputs.get("d0", 0)).astype(np.int32).astype(np.float32)
    return case, total, np.float32(case.inputs.get("d1", scalars["s0"]))


@pytest.mark.parametrize("scale", ["s0", "d1"])
@pytest.mark.parametrize(("value", "activation"), [("acc", np.positive), ("relu(acc + d0)", relu)])
def test_requantization_is_bit_exact(client, scale, value, activation):
    case, total, factor = requantization(f"trunc({scale}*{value})", s0=0.0007)
    exact = np.trunc(np.clip(factor * activation(total), -128, 127))
    assert len(np.unique(exact)) > 120 and exact.max() == 127
    for outputs in case.run_all(client):
        assert np.array_equal(outputs["y"], exact)


@pytest.mark.parametrize("scale", ["s0", "d1"])
def test_requantization_with_tanh(client, scale):
    case, total, factor = requantization(f"trunc(s1*tanh({scale}*(acc + d0)))", s0=0.000005, s1=126.5)
    near = np.trunc(126.5 * np.tanh(factor * total))
    assert len(np.unique(near)) > 200
    for outputs in case.run_all(client):
        assert np.abs(outputs["y"] - near).max() <= 1 and (outputs["y"] == near).mean() > 0.99


def test_the_result_may_be_its_own_d_tensor(client):
    case = fused("fwd", "f16", "s0*acc + s1*d0")
    expected = case.expected()["y"]
    for instance in case.instances(client):
        args = case.upload(client)
        client.call("run", problem=case.problem, args={**args, "y": args["d0"]}, instance=instance)
        tensor = case.tensors["y"]
        assert admitted(tensor.view(client.read(args["d0"], tensor.extent, np.float16)), expected).all(), (
            instance
        )
