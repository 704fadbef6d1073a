"""Kinds of mistake that other libraries' users have met. Every instance is run, over the socket."""

import numpy as np
import pytest
from cases import Case, admitted, assert_matches, batchnorm

STATISTICS = ("mean", "inv_std", "running_mean", "running_var")
each_layout = pytest.mark.parametrize("layout", ["nhwc", "nchw"])


@each_layout
@pytest.mark.parametrize(("image", "per_activation"), [((1, 1), False), ((), False), ((3, 2), True)])
def test_one_value_a_channel_stays_finite(client, layout, image, per_activation):
    shape, more = ("f32", 1, 8, image), {"layout": layout, "per_activation": per_activation}
    case = Case(batchnorm("bn_train", *shape, *STATISTICS, **more))
    for outputs in case.run_all(client):
        np.testing.assert_allclose(outputs["y"], case.inputs["bias"], atol=1e-3)
        np.testing.assert_allclose(outputs["running_var"], 0.9 * case.inputs["running_var"], rtol=1e-6)
    for op in ("bn_infer", "bn_bwd"):
        for outputs in Case(batchnorm(op, *shape, **more)).run_all(client):
            assert all(np.isfinite(values).all() for values in outputs.values())
    Case(batchnorm("bn_train", "f32", 1, 8, (2, 1), *STATISTICS, layout=layout)).run_all(client)


@each_layout
def test_an_empty_batch_leaves_the_running_statistics_alone(client, layout):
    case = Case(batchnorm("bn_train", "f16", 0, 5, (9, 1), *STATISTICS, layout=layout))
    for outputs in [*case.run_all(client), case.run(client)]:
        assert all(
            np.array_equal(outputs[name], case.inputs[name]) for name in ("running_mean", "running_var")
        )
    gradients = Case(batchnorm("bn_bwd", "f16", 0, 5, (9, 1), layout=layout)).run(client)
    assert not gradients["dscale"].any() and not gradients["dbias"].any()
    assert Case(batchnorm("bn_infer", "f16", 0, 5, (9, 1), layout=layout)).run(client)["y"].size == 0


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("shape", [(4, 8, (2, 2)), (16, 24, (13, 11))])
def test_running_statistics_are_updated_once_and_alike_in_both_layouts(daemon, shape, biased):
    client = daemon.connect()
    for layout in ("nhwc", "nchw"):
        case = Case(batchnorm("bn_train", "f32", *shape, *STATISTICS, layout=layout, biased_variance=biased))
        x, axes = case.inputs["x"], {"axis": (1, 3, 4), "keepdims": True}
        fresh = {"running_mean": x.mean(**axes), "running_var": x.var(**axes, ddof=0 if biased else 1)}
        results = [case.run(client)]
        assert case.reply["source"] == "tuned"
        for outputs in results + case.run_all(client):
            for name, value in fresh.items():
                np.testing.assert_allclose(outputs[name], 0.9 * case.inputs[name] + 0.1 * value, atol=1e-6)


@each_layout
@pytest.mark.parametrize(("dtype", "mean"), [("f32", 1e4), ("f16", 500), ("f64", 1e9)])
def test_statistics_hold_when_the_mean_dwarfs_the_spread(client, layout, dtype, mean):
    x = np.random.default_rng(0).normal(mean, 1, (1, 16, 8, 24, 24))
    case = Case(batchnorm("bn_train", dtype, 16, 8, (24, 24), "mean", "inv_std", layout=layout), x=x)
    inv_std = (case.inputs["x"].var(axis=(1, 3, 4), keepdims=True) + 1e-5) ** -0.5
    for outputs in case.run_all(client):
        np.testing.assert_allclose(outputs["inv_std"], inv_std, rtol=1e-3)
    Case(batchnorm("bn_bwd", dtype, 16, 8, (24, 24), layout=layout), x=x).run_all(client)


@each_layout
def test_an_outlier_in_first_place_does_not_spoil_the_statistics(client, layout):
    case = Case(batchnorm("bn_train", "f32", 16, 8, (24, 24), "mean", "inv_std", layout=layout))
    case.inputs["x"][0, 0, :, 0, 0] = 1000
    case.run_all(client)


@each_layout
@pytest.mark.parametrize(
    ("op", "source", "result"), [("bn_train", "x", "y"), ("bn_infer", "x", "y"), ("bn_bwd", "dy", "dx")]
)
def test_in_place(client, layout, op, source, result):
    case = Case(batchnorm(op, "f16", 8, 24, (9, 7), layout=layout))
    expected, tensor = case.expected(), case.tensors[result]
    assert_matches(case.run(client), expected)
    for instance in case.instances(client):
        args = case.upload(client)
        client.call("run", problem=case.problem, args={**args, result: args[source]}, instance=instance)
        found = tensor.view(client.read(args[source], tensor.extent, np.float16))
        assert admitted(found, expected[result]).all(), instance
