"""The reference against PyTorch, both in float64. Needs the Python of scripts/install-deps tools."""

import numpy as np
import pytest
from cases import Case, batchnorm, convolution, rounded
from draws import OPERANDS, RESULTS, TEMPLATES, draw, lengths

torch = pytest.importorskip("torch")
functional = torch.nn.functional

FUNCTIONS = {
    **{
        name: getattr(torch, name)
        for name in ("abs", "sqrt", "exp", "log", "pow", "trunc", "relu", "sigmoid", "tanh")
    },
    **{name: getattr(torch, name) for name in ("rsqrt", "round", "erf")},
    **{name: getattr(functional, name) for name in ("silu", "gelu", "mish", "hardswish")},
    "gelu_tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "softplus": lambda v: functional.softplus(v, threshold=100),
    "min": lambda a, b: torch.minimum(a, torch.as_tensor(b)),
    "max": lambda a, b: torch.maximum(a, torch.as_tensor(b)),
    "clamp": lambda v, low, high: torch.clamp(v, float(low), float(high)),
    "fma": lambda a, b, c: a * b + c,
    "select": torch.where,
    "leaky_relu": lambda v, slope: functional.leaky_relu(v, float(slope)),
    "elu": lambda v, alpha: functional.elu(v, float(alpha)),
}


def activations(array):
    """(G, N, C, ...) to PyTorch's (N, G * C, ...)."""
    return torch.tensor(array).transpose(0, 1).flatten(1, 2)


def filters(array):
    return torch.tensor(array).flatten(0, 1)


def torch_forward(problem, x, w):
    rank = len(problem["input"])
    options = {key: problem[key] for key in ("stride", "dilation", "groups")}
    pads = list(zip(problem["pad_left"], problem["pad_right"], strict=True))[::-1]
    if not problem.get("transposed"):
        return getattr(functional, f"conv{rank}d")(
            functional.pad(x, [pad for pair in pads for pad in pair]), w, **options
        )
    whole = getattr(functional, f"conv_transpose{rank}d")(
        x, w, output_padding=problem["output_pad"], **options
    )
    return functional.pad(whole, [-pad for pair in pads for pad in pair])


def torch_convolution(case):
    problem = case.problem
    operands = {name: case.inputs.get(name, np.zeros(lengths(problem, name))) for name in ("x", "w")}
    x, w = activations(operands["x"]).requires_grad_(), filters(operands["w"]).requires_grad_()
    y = torch_forward(problem, x, w)
    if problem["op"] == "fwd":
        return y.detach()
    y.backward(activations(case.inputs["dy"]))
    return x.grad if problem["op"] == "bwd_data" else w.grad


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("seed", range(60))
def test_convolutions(seed):
    problem = draw("any", seed, most_work=100_000)
    kept = (*OPERANDS[problem["op"]], RESULTS[problem["op"]])
    problem = {
        key: value
        for key, value in problem.items()
        if key not in ("epilogue", "reduce") and "_expr" not in key
    }
    problem["tensors"] = {name: tensor for name, tensor in problem["tensors"].items() if name in kept}
    case = Case(problem, seed)
    value = case.expected()[kept[2]].value
    if problem["batch"] == 0:
        assert not value.any()
    else:
        assert_close((filters if kept[2] == "dw" else activations)(value), torch_convolution(case))


@pytest.mark.parametrize("template", TEMPLATES)
def test_expressions(template):
    text = template.format("acc", "d1", "d2")
    problem = convolution("fwd", "f32", 2, (3, 5), (6,), (2,), stride=1, dilation=1, groups=1, epilogue=text)
    scalars = {"s2": 0.75, "s3": 1.5, "s4": 0.5}
    case = Case(problem, **scalars)
    names = {name: activations(values) for name, values in case.inputs.items() if name[0] == "d"}
    theirs = eval(text, {**FUNCTIONS, **scalars, **names, "acc": torch_convolution(case)})
    assert_close(activations(case.expected()["y"].value), theirs)


def test_operand_expressions_and_reductions():
    problem = convolution("fwd", "f16", 3, (4, 6), (5, 4), (3, 3), stride=1, dilation=1, groups=2, pad=1)
    problem.update(x_expr="x0 + x1 + 1", reduce="relu(acc)", tensors={"amax": {}, "sum": {}, "sum_sq": {}})
    case = Case(problem)
    expected = case.expected()
    # The operand is rounded to its type, and padding stays zero.
    case.inputs["x"] = rounded(
        (case.inputs["x"].astype("f") + case.inputs["x1"].astype("f")) + np.float32(1), "f16"
    )
    acc = torch_convolution(case)
    assert_close(activations(expected["y"].value), acc)
    assert_close(torch.tensor(expected["amax"].value.item(), dtype=torch.float64), acc.relu().max())
    assert_close(activations(expected["sum"].value).flatten(), acc.relu().sum((0, 2, 3)))
    assert_close(activations(expected["sum_sq"].value).flatten(), acc.relu().square().sum((0, 2, 3)))


@pytest.mark.parametrize("per_activation", [False, True])
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("image", [(), (7,), (3, 5), (2, 3, 4)])
def test_batchnorm(image, layout, per_activation):
    def problem(op, *optional, **more):
        return batchnorm(
            op, "f64", 5, 3, image, *optional, layout=layout, per_activation=per_activation, **more
        )

    def data(array):
        return activations(array).flatten(1) if per_activation else activations(array)

    def vector(array):
        return torch.tensor(array).flatten()

    train = Case(
        problem("bn_train", "mean", "inv_std", "running_mean", "running_var"), eps=1e-3, momentum=0.3
    )
    given, trained = train.inputs, train.expected()
    x, scale, bias = (
        tensor.requires_grad_()
        for tensor in (data(given["x"]), vector(given["scale"]), vector(given["bias"]))
    )
    running = vector(given["running_mean"]), vector(given["running_var"])

    inferred = Case(problem("bn_infer"), eps=1e-3, **given).expected()
    assert_close(data(inferred["y"].value), functional.batch_norm(x, *running, scale, bias, eps=1e-3))

    y, mean, inv_std = torch.native_batch_norm(x, scale, bias, *running, True, 0.3, 1e-3)
    assert_close(data(trained["y"].value), y)
    for name, theirs in zip(
        ("mean", "inv_std", "running_mean", "running_var"), (mean, inv_std, *running), strict=True
    ):
        assert_close(vector(trained[name].value), theirs)

    for saved in ({}, {name: trained[name].value for name in ("mean", "inv_std")}):
        masked = problem("bn_bwd", *saved, dy_expr="select(dy1 > 0, dy0, 0)")
        back = Case(masked, eps=1e-3, x=given["x"], scale=given["scale"], dy1=trained["y"].value, **saved)
        gradients = back.expected()
        dx, dscale, dbias = torch.autograd.grad(
            y.relu(), (x, scale, bias), data(back.inputs["dy"]), retain_graph=True
        )
        assert_close(data(gradients["dx"].value), dx)
        assert_close(vector(gradients["dscale"].value), dscale)
        assert_close(vector(gradients["dbias"].value), dbias)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("f16", "float16"),
        ("bf16", "bfloat16"),
        ("e4m3", "float8_e4m3fn"),
        ("e5m2", "float8_e5m2"),
        ("e4m3_fnuz", "float8_e4m3fnuz"),
        ("e5m2_fnuz", "float8_e5m2fnuz"),
    ],
)
def test_stores_round_to_nearest_even_and_fp8_saturates(dtype, name):
    # Twelve bits put many values exactly on ties; the exponents run from below the subnormals to overflow.
    values = (np.arange(1, 4096, 5) * 2.0 ** np.arange(-36, 9, 4)[:, None]).ravel()
    values = np.concatenate([values, -values, np.arange(1, 4096) / 64])
    problem = convolution("fwd", "f32", 1, (1, 1), (len(values),), (1,), epilogue="d0")
    problem["tensors"] = {"y": {"type": dtype}, "d0": {"type": "f32"}}
    stored = Case(problem, d0=values).expected()["y"]
    limit = torch.finfo(getattr(torch, name)).max if dtype[0] == "e" else np.inf
    theirs = torch.tensor(values).float().clamp(-limit, limit).to(getattr(torch, name)).double().numpy()
    assert np.array_equal(stored.low.ravel(), theirs) and np.array_equal(stored.high.ravel(), theirs)
