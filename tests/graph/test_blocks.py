"""What well-known blocks come to. Plans are Hopper's, which explaining needs no compiler for."""

import blocks
import numpy as np
import pytest
from running import check, keys, operations, run
from stating import Graph
from support.daemon import Daemon, needs_simulator

SIDE = 16
PLANE = 2 * SIDE * SIDE * 2  # the bytes of one f16 channel, in a batch of two


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("hopper"), simulate="sm_90") as daemon:
        client = daemon.connect()
        yield lambda graph: client.call("graph_explain", graph=graph.encode())


@pytest.mark.parametrize("block", blocks.BLOCKS)
@pytest.mark.parametrize("constant", [False, True])
def test_a_block_is_right(client, block, constant):
    check(client, block(16 if constant else 6, type="f16", constant=constant), fuse_always=not constant)


@pytest.mark.parametrize("zero_point", [-128, 0])
def test_a_quantized_block_runs_in_int8(client, zero_point):
    reply = check(client, blocks.quantized_resnet(8, zero_point, constant=True), copy_constants=True)
    assert [key.split()[1] for key in keys(reply) if key.startswith("fwd")] == ["i8"] * 3
    assert any(key.endswith("epilogue=fma(acc,d0,d1)") for key in keys(reply))
    assert any(key.startswith("fwd") and key.endswith(",s0,fma(d2,s1,s2))") for key in keys(reply))
    assert not any(" y=f32" in key for key in keys(reply)), "every activation stays in int8"


@pytest.mark.parametrize(("fills", "borders"), [([1, 1, 1, 1], 2), ([1, 1, 2, 1], 3), ([1, 2, 3, 4], 4)])
def test_like_layers_fill_a_border_once(client, fills, borders):
    """A layer writes one padded tensor while it reads another, so two take turns."""
    g = Graph(constant=True)
    x = g.image(2, 8, 5, 6)
    for fill in fills:
        x = g.conv(g.pad(x, [0, 0, 1, 1], [0, 0, 1, 1], fill=fill), g.weight([8, 8, 3, 3]))
    assert sum(key.endswith("epilogue=s0") for key in keys(check(client, g.output(x)))) == 4 * borders


# The steps with constant weights; those that changing weights add; and the channels that the arena must hold.
@needs_simulator
@pytest.mark.parametrize(
    ("block", "steps", "weight_steps", "channels"),
    [
        (blocks.resnet, ["fwd"] * 7 + ["avg_pool", "fwd"], 2, 64 + 16 + 16),
        (blocks.densenet, ["max_pool"] + ["fwd"] * 7 + ["avg_pool"], 2, 80 + 40),
        (blocks.unet, ["fwd"] * 3 + ["bwd_data", "fwd", "fwd"], 2, 32 + 16),
        (blocks.yolo, ["fwd"] * 7 + ["upsample", "fwd"], 2, 64 + 64),
        (blocks.convnext, ["fwd", "norm", "fwd", "fwd"] * 2, 0, 16 + 16 + 64),
        (blocks.squeeze_and_excite, ["fwd", "fwd", "elementwise", "fwd", "fwd", "fwd"], 2, 64 + 64 + 0.5),
        (
            blocks.vocoder,
            ["elementwise", "fwd", "bwd_data"] + ["fwd"] * 4 + ["elementwise", "fwd"],
            0,
            3 * 32,
        ),
        (blocks.decoder, ["bwd_data", "norm", "fwd", "norm", "fwd"], 3, 3 * 8 + 0.5),
    ],
)
def test_steps_and_arena(explain, block, steps, weight_steps, channels):
    reply = explain(block(SIDE, type="f16", constant=True))
    assert operations(reply) == steps, reply["listing"]
    assert reply["run"]["workspace"] == channels * PLANE
    reply = explain(block(SIDE, type="f16"))
    assert "prepare" not in reply and reply["run"]["steps"] == len(steps) + weight_steps, reply["listing"]


@needs_simulator
def test_only_doubtful_fusions_are_tuned_both_ways(explain):
    def alternatives(block):
        reply = explain(block(SIDE, type="f16"))
        return [key for key in reply["keys"] if key not in keys(reply)]

    assert not alternatives(blocks.densenet) and not alternatives(blocks.vocoder)
    assert [key.split()[0] for key in alternatives(blocks.squeeze_and_excite)] == ["fwd", "avg_pool"]


@needs_simulator
def test_autocast_costs_one_launch(explain):
    g = Graph()
    x = g.image(2, 16, 8, 8, type="f16")
    for width in (16, 32, 24, 16):
        w, bias = (g.cast(g.weight(shape), "f16") for shape in ([width, x.shape[1], 3, 3], [width]))
        x = g.cast(g.map("relu(x0)", g.cast(g.conv(x, w, bias, pad=1), "f32")), "f16")
    assert operations(explain(g.output(x))) == ["elementwise"] + ["fwd"] * 4


def steps_of(client, graph, x):
    return operations(check(client, graph.output(x)))


def test_views_and_dead_nodes_cost_nothing(client):
    g = Graph()
    x = g.layer(g.image(2, 8, 4, 6), 8)
    g.pool("max_pool", x, 2, 2)
    rows = g.slice(g.permute(g.reshape(x, 2, 8, 24), 0, 2, 1), 1, 1, 23, 2)
    assert steps_of(client, g, g.permute(g.dense(rows, 8), 0, 2, 1)) == ["fwd", "fwd"]


def test_a_pad_and_a_shuffle_vanish_into_convolutions(client):
    g = Graph(constant=True)
    x = g.layer(g.pad(g.image(2, 8, 5, 5), [0, 0, 0, 1], [0, 0, 2, 1]), 12, 3, pad=0)
    assert steps_of(client, g, g.layer(g.shuffle(x, 3), 8)) == ["fwd", "fwd"]


def test_nested_concatenations_are_free_unless_they_break_alignment(client):
    for first, copies in ((4, 0), (3, 2)):
        g = Graph()
        x = g.image(1, 4, 3, 3)
        a, b, c = (g.layer(x, width) for width in (first, 4, 4))
        whole = g.concat([a, g.concat([b, c])]) if first == 4 else g.concat([a, b, c])
        assert steps_of(client, g, g.layer(whole, 4)).count("elementwise") == copies


def test_a_doubling_of_some_axes_folds(client):
    g = Graph(constant=True)
    x = g.upsample(g.image(1, 4, 3, 2, 3), [3, 4, 6])
    assert steps_of(client, g, g.layer(x, 4, 3, pad=[2, 1, 1], right=[0, 1, 1])) == ["bwd_data"]


def test_six_axes_that_do_not_merge(client):
    g = Graph()
    g.output(g.permute(g.input([3, 2, 3, 4, 3, 3]), 5, 3, 1, 4, 2, 0), order=list(range(6)))
    assert operations(check(client, g)) == ["elementwise"] * 2


def test_a_chain_too_long_for_one_expression(client):
    g = Graph()
    x = g.layer(g.image(1, 4, 3, 3), 4)
    for _ in range(40):
        x = g.map("tanh(x0) + x1*s0", x, g.weight([4, 1, 1]), s=[g.random.random()])
    assert 2 < len(steps_of(client, g, x)) < 60


def test_a_tiny_batchnorm_scale_does_not_underflow(client):
    g = Graph(type="f16")
    x = g.conv(g.image(1, 8, 3, 3, data=6e4), g.input([8, 8, 1, 1], data=2.0**-13))
    scale, mean, variance = (g.input([8], "f32", data=value) for value in (2.0**-14, 0, 1))
    y = g.node("batchnorm", [x, scale, None, mean, variance], x.data * 2.0**-14)
    assert steps_of(client, g, g.map("x0*256", y))[-1] == "fwd" and np.abs(y.data * 256).min() > 0.5


def test_integers_that_were_cast_do_not_wrap(client):
    g = Graph()
    a, b = (g.cast(g.input([4], "i32", data=2**31 - 1), "f32") for _ in range(2))
    assert steps_of(client, g, g.map("x0 + x1", a, b)) == ["elementwise"]


def test_an_input_is_quantized_exactly(client):
    g = Graph()
    y = g.quantize(g.input([9], data=[-999, -3, -1, 0, 1, 3, 5, 7, 999]), 2.0, 3)
    assert list(run(client, g.output(y))[1][0]) == [-128, 1, 3, 3, 3, 5, 5, 7, 127]
