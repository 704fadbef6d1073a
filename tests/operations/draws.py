"""Seeded random problems, in the protocol's form.

A draw has two generators. `form` decides what kernels are compiled for (operation, types, layouts,
expressions), and `shape` the lengths, so that several shapes can share one set of builds.
"""

import math
import random

CONVOLUTIONS = ("fwd", "bwd_data", "bwd_weight")
OPERANDS = {"fwd": ("x", "w"), "bwd_data": ("dy", "w"), "bwd_weight": ("x", "dy")}
RESULTS = {"fwd": "y", "bwd_data": "dx", "bwd_weight": "dw", "bn_train": "y", "bn_infer": "y", "bn_bwd": "dx"}
SIZES = {
    "f16": 2,
    "bf16": 2,
    "f32": 4,
    "f64": 8,
    "i8": 1,
    "i32": 4,
    "e4m3": 1,
    "e5m2": 1,
    "e4m3_fnuz": 1,
    "e5m2_fnuz": 1,
}
FP8 = ("e4m3", "e5m2", "e4m3_fnuz", "e5m2_fnuz")
LAYOUTS = ("nhwc", "nchw", "gnhwc")

# All but "any" and "batchnorm" are aligned and channels-last, which is what the fast families take.
KINDS = ("any", "dense", "pointwise", "grouped", "depthwise", "stem", "batchnorm")

USUAL_EPILOGUES = (
    "relu(acc + d0)",
    "s0*acc + s1*d0",
    "relu(s0*acc + s1*d0 + d1)",
    "s0*acc",
    "silu(acc*d0 + d1)",
)
TEMPLATES = (
    *("({} + {})", "({} - {})", "({} * {})", "({} / (2 + abs({})))", "min({}, {})", "max({}, {})", "(-{})"),
    *(
        "({} + ({} < {}))",
        "select({} >= {}, {}, 0.25)",
        "({} + (d0 == {}))",
        "(({} - 1) + (d0 != {}))",
        "({} * ({} <= 0.5))",
    ),
    *("({} * (1 + ({} > 0)))", "clamp({}, -s2, 6)", "sqrt(abs({}))", "exp(min({}, 4))", "log(1 + abs({}))"),
    *("pow(abs({}), s3)", "trunc(8 * {})", "relu({})", "leaky_relu({}, 0.1)", "elu({}, s4)", "sigmoid({})"),
    *("tanh({})", "silu({})", "gelu({})", "gelu_tanh({})", "rsqrt(1 + abs({}))", "round(8 * {})"),
    *("erf({})", "softplus({})", "mish({})", "hardswish({})", "fma({}, {}, {})"),
)


def expression(rng, value, leaves, depth):
    """Always depends on `value`."""
    if depth == 0:
        return value
    template = rng.choice(TEMPLATES).replace("d0", leaves[0])
    others = [expression(rng, rng.choice(leaves), leaves, rng.randrange(depth)) for _ in range(2)]
    return template.format(expression(rng, value, leaves, depth - 1), *others)


def output_lengths(problem):
    rank = len(problem["input"])
    columns = [
        problem.get(key, [default] * rank)
        for key, default in (
            ("stride", 1),
            ("dilation", 1),
            ("pad_left", 0),
            ("pad_right", 0),
            ("output_pad", 0),
        )
    ]
    return [
        (i - 1) * s - left - right + (f - 1) * d + extra + 1
        if problem.get("transposed")
        else (i + left + right - (f - 1) * d - 1) // s + 1
        for i, f, s, d, left, right, extra in zip(problem["input"], problem["filter"], *columns, strict=True)
    ]


def lengths(problem, name):
    """In the logical order: G, N, C, spatial; or G, K, C, filter."""
    if name[0] == "d" and name[1:].isdigit():
        name = RESULTS[problem["op"]]
    role = name.rstrip("123").removeprefix("d")
    groups = problem.get("groups", 1)
    inputs = problem["in_channels"] // groups
    if role == "x" or "filter" not in problem:
        return [groups, problem["batch"], inputs, *problem["input"]]
    outputs = problem["out_channels"] // groups
    if role == "y":
        return [groups, problem["batch"], outputs, *output_lengths(problem)]
    return [
        groups,
        *((inputs, outputs) if problem.get("transposed") else (outputs, inputs)),
        *problem["filter"],
    ]


def work(problem):
    elements = math.prod(lengths(problem, "x"))
    if "filter" not in problem:
        return 30 * elements
    pixels = problem["input"] if problem.get("transposed") else output_lengths(problem)
    sums = problem["batch"] * math.prod(pixels) * math.prod(lengths(problem, "w"))
    return sums + 10 * (elements + math.prod(lengths(problem, "y")))


def odd_strides(rng, shape, may_broadcast):
    """Any order of axes, with gaps."""
    strides, span = [0] * len(shape), rng.choice((1, 1, 2))
    for axis in rng.sample(range(len(shape)), len(shape)):
        gap, broadcast = rng.choice((0, 0, 1, 3)), rng.random() < 0.1
        if not (may_broadcast and broadcast):
            strides[axis] = span
            span = span * max(shape[axis], 1) + gap
    return strides


def channel_slice(shape, more):
    """Channels-last, as part of a tensor with `more` channels."""
    strides, span = [0] * len(shape), shape[0] * shape[2] + more
    strides[0], strides[2] = shape[2], 1
    for axis in [*range(len(shape) - 1, 2, -1), 1]:
        strides[axis], span = span, span * max(shape[axis], 1)
    return strides


def disarrange(form, problem, name):
    tensor = problem["tensors"].setdefault(name, {})
    roll = form.random()
    if roll < 0.25:
        tensor["layout"] = form.choice(LAYOUTS)
    elif roll < 0.5:
        tensor["strides"] = odd_strides(form, lengths(problem, name), name != RESULTS[problem["op"]])
    if form.random() < 0.3:
        tensor["alignment"] = max(SIZES[tensor.get("type", problem["type"])], form.choice((1, 2, 4, 8)))


def add_extras(form, problem, names, text, wild):
    for name in (name for name in names if name in text):
        usual = problem["tensors"].get(RESULTS[problem["op"]], {}).get("type", problem["type"])
        problem["tensors"][name] = {"type": form.choice(list(SIZES) if wild else [usual, "f32"])}
        if form.random() < 0.5:
            problem["tensors"][name]["layout"] = "channel"
        elif wild:
            disarrange(form, problem, name)


def add_epilogue(form, problem, wild):
    roll = form.random()
    if roll < 0.3:
        problem["epilogue"] = form.choice(USUAL_EPILOGUES)
    elif roll < 0.6:
        leaves = [*form.sample([f"d{i}" for i in range(8)], 3), "s0", "s7", "1.5"]
        problem["epilogue"] = expression(form, "acc", leaves, form.randint(1, 3))
    if "filter" in problem and form.random() < 0.25:
        problem["tensors"].update(
            {name: {} for name in form.sample(("amax", "sum", "sum_sq"), form.randint(1, 3))}
        )
        problem["reduce"] = form.choice((None, "acc", "relu(s1*acc) + d0"))
    text = f"{problem.get('epilogue')} {problem.get('reduce')}"
    add_extras(form, problem, [f"d{i}" for i in range(8)], text, wild)


def add_operand_expression(form, problem, operand, wild):
    leaves = [f"{operand}1", f"{operand}3", "s5"]
    usual = form.choice((f"s5*{operand}0 + {operand}1", f"select({operand}1 > 0, {operand}0, 0)"))
    problem[f"{operand}_expr"] = form.choice((usual, expression(form, f"{operand}0", leaves, 2)))
    add_extras(form, problem, leaves[:2], problem[f"{operand}_expr"], wild)


def draw_channels(kind, form, shape):
    """Groups, then one group's input and output channels."""
    if kind in ("dense", "pointwise"):
        step = form.choice((8, 16, 32, 64, 64))
        return shape.choice((1, 1, 1, 2)), step * shape.randint(1, 5), step * shape.randint(1, 5)
    if kind == "grouped":
        inputs = form.choice((4, 4, 8, 8, 16, 24, 32))
        return shape.choice((2, 4, 6, 8, 16, 32)), inputs, form.choice((inputs, inputs, inputs, 2 * inputs))
    if kind == "depthwise":
        return 8 * shape.randint(1, 20), 1, form.choice((1, 1, 1, 1, 2))
    if kind == "stem":
        return 1, form.choice((1, 2, 3, 3, 3, 4)), form.choice((16, 24, 32, 64, 96))
    return shape.choice((1, 1, 2, 3)), shape.randint(1, 40), shape.randint(1, 40)


def draw_window(kind, form, shape, rank):
    if kind == "any":
        ranges = {
            "filter": (1, 4),
            "stride": (1, 3),
            "dilation": (1, 3),
            "pad_left": (0, 3),
            "pad_right": (0, 3),
        }
        return {key: [shape.randint(*bounds) for _ in range(rank)] for key, bounds in ranges.items()}
    sizes = {"pointwise": (1,), "grouped": (3, 3, 3, 1, 5), "depthwise": (3, 3, 5, 7), "stem": (3, 4, 7)}
    size = min(form.choice(sizes.get(kind, (3, 3, 3, 2, 5))), 3 if rank == 3 else 7)
    stride = size if kind == "stem" and size == 4 else form.choice((1, 1, 2))
    dilation = form.choice((1, 1, 1, 1, 1, 2))
    window = {"filter": [size] * rank, "stride": [stride] * rank, "dilation": [dilation] * rank}
    if kind == "dense" and shape.random() < 0.3:
        window["filter"] = [shape.choice((1, 2, 3, 7)) for _ in range(rank)]
    window["pad_left"] = window["pad_right"] = [dilation * (length // 2) for length in window["filter"]]
    if shape.random() < 0.3:
        window.update(
            {key: [shape.randint(0, pad + 1) for pad in window[key]] for key in ("pad_left", "pad_right")}
        )
    return window


def draw_types(form, problem, wild):
    others = ("f32", "f32", "i8", "i8", *FP8) if wild else (form.choice(("f32", "i8", "e4m3", "e5m2")),)
    problem["type"] = form.choice(("f16", "f16", "bf16", *others))
    first, second = OPERANDS[problem["op"]]
    problem["tf32"] = problem["type"] == "f32" and form.random() < 0.5
    if problem["type"] in FP8:
        problem["tensors"][second] = {"type": form.choice(FP8 if wild else FP8[:2])}
    results = [name for name in SIZES if name != "f64"] if wild else ["f32", "f16"]
    usual = form.choice(("i8", "i32")) if problem["type"] == "i8" else problem["type"]
    problem["tensors"][RESULTS[problem["op"]]] = {
        "type": form.choice(results) if form.random() < 0.25 else usual
    }


def draw_image(shape, rank, longest):
    return [
        shape.randint(1, max(2, round(longest ** (2 / max(rank, 1) * shape.uniform(0.5, 1)))))
        for _ in range(rank)
    ]


def draw_convolution(kind, op, form, shape, longest):
    wild = kind == "any"
    rank = form.choice((1, 2, 3) if wild else (2, 2, 2, 2, 2, 1, 3))
    groups, inputs, outputs = draw_channels(kind, form, shape)
    problem = {
        "op": op,
        "layout": form.choice(LAYOUTS) if wild or form.random() < 0.15 else "nhwc",
        "batch": shape.choice((0, *[1, 2, 3, 5] * 8)) if wild else shape.choice((1, 2, 3, 5, 8, 17)),
        "groups": groups,
        "in_channels": groups * inputs,
        "out_channels": groups * outputs,
        "input": draw_image(shape, rank, longest),
        "tensors": {},
        **draw_window(kind, form, shape, rank),
    }
    if form.random() < (0.2 if wild else 0.08):
        problem["transposed"] = True
        problem["output_pad"] = [shape.randrange(stride) for stride in problem["stride"]]
    if min(output_lengths(problem)) < 1:
        return None
    draw_types(form, problem, wild)
    if op == "bwd_weight" and form.random() < 0.2:
        problem["split_k"] = shape.choice((1, 2, 3, 7))
    for name in (*OPERANDS[op], RESULTS[op]):
        if wild:
            disarrange(form, problem, name)
        elif form.random() < 0.1 and name not in ("w", "dw"):
            problem["tensors"].setdefault(name, {})["strides"] = channel_slice(lengths(problem, name), 32)
        if name != RESULTS[op] and form.random() < (0.15 if wild else 0.04):
            add_operand_expression(form, problem, name, wild)
    add_epilogue(form, problem, wild)
    return problem


def draw_batchnorm(op, form, shape, longest):
    wild = form.random() < 0.4
    data_type = form.choice(("f16", "f16", "bf16", "f32", "f64", "i8" if op == "bn_infer" else "f32"))
    problem = {
        "op": op,
        "type": data_type,
        "layout": form.choice(("nhwc", "nchw")),
        "batch": shape.choice((0, *[1, 2, 3, 8, 17, 64] * 5)),
        "in_channels": shape.randint(1, 40) * (1 if wild else 8),
        "input": draw_image(shape, form.choice((2, 2, 2, 0, 1, 3)), longest),
        "per_activation": form.random() < 0.15,
        "tensors": {},
    }
    pairs = [("mean", "inv_std")] if op != "bn_infer" else []
    if op == "bn_train":
        pairs.append(("running_mean", "running_var"))
        if form.random() < 0.3 and data_type != "f64" and not problem["per_activation"]:
            pairs.append(("sum", "sum_sq"))
        problem["biased_variance"] = form.random() < 0.3
    problem["tensors"].update({name: {} for pair in pairs if form.random() < 0.7 for name in pair})
    if data_type in ("f16", "bf16") and form.random() < 0.4:
        problem["tensors"].update(
            {name: {"type": data_type} for name in ("scale", "bias")[: 1 + (op != "bn_bwd")]}
        )
        if op == "bn_bwd":
            problem["tensors"].update(dy={"type": "f32"}, dx={"type": "f32"})
    for name in ("x", "dy", "dx") if op == "bn_bwd" else ("x", "y"):
        if wild:
            disarrange(form, problem, name)
    if op != "bn_bwd":
        add_epilogue(form, problem, wild)
    elif form.random() < 0.4:
        add_operand_expression(form, problem, "dy", wild)
    return problem


def draw(kind, seed, variant=0, most_work=2_000_000):
    """The seed's remainder by three picks the pass. Variants of a seed differ only in shape."""
    shape = random.Random(f"{kind} {seed} {variant}")
    longest = 20 if most_work < 10**7 else 70
    for attempt in range(10_000):
        # A form whose smallest shapes are too much work gives way to another.
        form = random.Random(f"{kind} {seed} {attempt // 200}")
        if kind == "batchnorm":
            problem = draw_batchnorm(("bn_train", "bn_infer", "bn_bwd")[seed % 3], form, shape, longest)
        else:
            problem = draw_convolution(kind, CONVOLUTIONS[seed % 3], form, shape, longest)
        if problem and work(problem) <= most_work:
            return problem
    raise AssertionError(f"no {kind} problem is as small as {most_work}")
