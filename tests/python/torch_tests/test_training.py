"""Training through torch.compile. Inductor's C++ takes long to compile, so all but one test stop after its
graph passes, and run the graphs as they are."""

import copy
import functools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import ckd
import ckd.torch
import pytest
import torch
import torch._inductor.compile_fx as inductor
import training
from ckd.torch import _loader, _run
from ckd.torch.training import convolutions
from ckd.torch.training.task import task_at
from support.daemon import DEVICE, ROOT
from torch import nn
from torch.utils.checkpoint import checkpoint
from training import NETWORKS, WIDTH, assert_as_accurate, assert_as_eager, assert_ran, build, step, unit

pytestmark = [pytest.mark.skipif(DEVICE != "host", reason="needs host"), pytest.mark.usefixtures("connected")]


def compiled(model, **settings):
    return torch.compile(model, backend="ckd", options={"policy": "never"}, **settings)


def targets(module):
    return [str(node.target) for node in module.graph.nodes if node.op == "call_function"]


@pytest.fixture(autouse=True)
def graphs(fresh_compiler, monkeypatch):
    """Each graph, as Inductor would have generated code for it."""
    seen = []

    def interpret(module, examples, **_):
        inductor.view_to_reshape(module)
        with inductor.V.set_fake_mode(inductor.fake_tensor_prop(module, examples)):
            inductor._recursive_post_grad_passes(module)
        module.graph.eliminate_dead_code()
        module.recompile()
        seen.append(module)
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    monkeypatch.setattr(
        inductor, "compile_fx", functools.partial(inductor.compile_fx, inner_compile=interpret)
    )
    # With AVX2, oneDNN's own gradients of narrow networks hang or crash.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield seen


def assert_trains_as_eager(model, x, lines=(), **settings):
    expected = step(copy.deepcopy(model), x)
    assert_as_eager(step(model, x, compiled(model, **settings)), expected)
    assert_ran(ckd.torch.report(), lines)


@pytest.mark.parametrize("network", NETWORKS)
def test_networks_have_eagers_gradients(network):
    assert_trains_as_eager(*build(network, channels_last=network is not training.unet2d), NETWORKS[network])


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """There Inductor sums a bias's gradient apart, and autocast runs layer and group norm in f32."""

    def widened(function, x, *arguments):
        with torch.autocast("cpu", enabled=False):
            return function(x.float(), *arguments)

    monkeypatch.setattr(torch._inductor.decomposition, "is_gpu", lambda _: True)
    with torch.library._scoped_library("aten", "IMPL") as aten:
        for name in ("layer_norm", "group_norm"):
            aten.impl(name, functools.partial(widened, getattr(torch, name)), "AutocastCPU")
        yield


def steps_of(graphs):
    return [task.step for graph in graphs for task in map(task_at, graph.graph.nodes) if task]


@pytest.mark.parametrize("network", NETWORKS)
def test_autocast(network, as_on_a_gpu, graphs):
    model, x = build(network)
    ours = copy.deepcopy(model)
    assert_as_accurate(step(ours, x, compiled(ours), torch.bfloat16), model, x, torch.bfloat16)
    assert_ran(ckd.torch.report(), NETWORKS[network])
    assert [p.grad.stride() for p in ours.parameters()] == [p.stride() for p in ours.parameters()]
    first_results = {next(iter(step.written.items())) for step in steps_of(graphs)}
    assert first_results == {("y", "bfloat16"), ("dx", "bfloat16"), ("dw", "float32")}


@pytest.mark.parametrize("network", [training.resnet, training.unet3d])
def test_no_layer_has_a_pass_of_pytorchs(network, monkeypatch, graphs):
    monkeypatch.setattr(convolutions, "LEAST_SUMMED_BYTES", 0)
    model, x = build(network)
    ours = copy.deepcopy(model)
    assert_as_accurate(step(ours, x, compiled(ours), torch.bfloat16), model, x, torch.bfloat16)
    norms = [step for step in steps_of(graphs) if step.op in ("bn_train", "norm")]
    assert norms and all("sum_sq" in norm.read for norm in norms)
    assert_ran(ckd.torch.report())
    names = [target.split(".")[1] for graph in graphs for target in targets(graph) if "." in target]
    at_the_ends = ("convert_element_type", "clone", "permute")  # x, y and their gradients
    left = sorted(name for name in names if name not in ("run", "slice", *at_the_ends))
    if network is training.resnet:
        assert left == ["_foreach_add_", "_foreach_copy", "were_updated"]
    else:  # the sums are of the last layer's gradient, and of the relu's
        assert left == ["_foreach_copy", "cat", "full", "le", "mul", "sum", "sum", "where"]


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, functools.partial(nn.InstanceNorm1d, affine=True)])
def test_rounding_a_large_norms_gradient_keeps_its_sum(norm):
    x = torch.tensor([1.0, -1.0]).repeat(1, WIDTH, 1 << 13).bfloat16().requires_grad_()
    significands = torch.linspace(1, 2, 1 << 12).repeat(1, WIDTH, 1).bfloat16()
    dy = torch.cat([significands, -significands], -1).repeat_interleave(2, -1)
    dy[..., :16] += 1
    model = nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 1, bias=False, dtype=torch.bfloat16), norm(WIDTH))
    nn.init.dirac_(model[0].weight)
    eager, ours = (torch.autograd.grad(run(x), x, dy)[0].double().sum(-1) for run in (model, compiled(model)))
    assert_ran(ckd.torch.report())
    assert eager.min() > 12 and ours.abs().max() < 5


def test_statistics_from_a_convolution_bear_a_large_mean(monkeypatch):
    monkeypatch.setattr(convolutions, "LEAST_SUMMED_BYTES", 0)
    model, x = build(lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.BatchNorm2d(WIDTH, momentum=1.0)))
    nn.init.constant_(model[0].bias, 1000)
    with torch.autocast("cpu", torch.float16):
        compiled(model)(x)
    variance = (
        (nn.functional.conv2d(x.half().float(), model[0].weight.half().float()) + 1000)
        .half()
        .double()
        .var((0, 2, 3))
    )
    assert "bn_train with sum" in ckd.torch.report()
    torch.testing.assert_close(model[1].running_var.double(), variance.detach(), rtol=1e-2, atol=0)


@pytest.mark.parametrize("network", [training.resnet, training.unet3d, training.ConvNeXt])
def test_pytorch_serves_what_ckd_cannot_run(network, monkeypatch):
    def refuse(*_):
        raise ckd.Error("no instance", "unsupported")

    monkeypatch.setattr(_loader, "_programs", {})
    monkeypatch.setattr(_loader.Program, "load", refuse)
    monkeypatch.setattr(convolutions, "LEAST_SUMMED_BYTES", 0)
    monkeypatch.setattr(convolutions, "has_fast_sums", lambda call: "sum" not in call.step.written)
    model, x = build(network, batch=3)
    expected = step(copy.deepcopy(model), x)
    assert_as_eager(step(model, x, compiled(model)), expected)
    report = ckd.torch.report()
    assert "PyTorch: bwd_weight" in report and "no instance" in report and "ckd: " not in report


def test_a_graphs_problems_are_asked_for_together_at_each_size(monkeypatch, tmp_path):
    model, _ = build(training.resnet)
    eager, forward = copy.deepcopy(model), compiled(model, dynamic=True)
    link, known = _run.Site.link, set()
    monkeypatch.setattr(_run.Site, "link", lambda *call: (link(*call), known.add(len(_loader._programs))))
    for shape in (3, WIDTH, 10, 14), (5, WIDTH, 6, 18):
        monkeypatch.setattr(_loader, "_programs", {})
        known.clear()
        x = torch.randn(shape)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_as_eager(step(model, x, forward), step(eager, x))  # the gradients accumulate
        assert len(known) == 1  # after the first step, no other adds a problem
    assert_ran(ckd.torch.report(), ["mask; dresidual"])
    ckd.torch.save_problems(tmp_path / "problems")
    assert "bn_bwd f32" in (tmp_path / "problems").read_text()


class Checkpointed(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=False)
        return x


def test_checkpointing_updates_running_statistics_once():
    model, x = build(training.resnet)
    expected, model = step(copy.deepcopy(model), x), Checkpointed(*model)
    assert_as_eager(step(model, x, compiled(model, fullgraph=True)), expected)
    assert_ran(ckd.torch.report(), ["bn_train with relu(acc): 4 ", "dresidual"])


def test_frozen_layers():
    model, x = build(training.mobilenet)
    model[0].requires_grad_(False)
    model[1].main[0][1].eval()
    model[1].main[1][1].bias.requires_grad_(False)
    assert_trains_as_eager(model, x, ["bwd_weight: 2 "])


def test_cumulative_running_statistics():
    """Dynamo breaks the graph where momentum=None makes a float of the count."""
    model, x = build(lambda: unit(WIDTH, WIDTH, activation=nn.ReLU))
    model[1].momentum = None
    eager, forward = copy.deepcopy(model), compiled(lambda x: model[2](model[1](model[0](x))))
    for scale in range(1, 4):
        assert_as_eager(step(model, x * scale, forward), step(eager, x * scale))
    assert_ran(ckd.torch.report())


def test_a_momentum_that_changes(graphs):
    def forward(model, momentum, x):
        conv, norm, _ = model
        running = norm.running_mean, norm.running_var
        return nn.functional.batch_norm(conv(x), *running, norm.weight, norm.bias, True, momentum)

    model, x = build(lambda: unit(WIDTH, WIDTH))
    eager, ours = copy.deepcopy(model), compiled(forward)
    for count in range(1, 5):
        found = step(model, x * count, functools.partial(ours, model, 1 / count))
        assert_as_eager(found, step(eager, x * count, functools.partial(forward, eager, 1 / count)))
    assert_ran(ckd.torch.report(), ["bn_train: 4 calls"])


class Awkward(nn.Module):
    """What must not be fused, or must keep PyTorch's strides."""

    def __init__(self):
        super().__init__()
        self.conv, self.shared = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)
        self.plain = nn.BatchNorm2d(4, affine=False, track_running_stats=False)
        self.last, self.line = nn.BatchNorm2d(4), nn.Conv1d(4, 4, 3)

    def forward(self, x):
        x = torch.relu(self.shared(self.conv(x)) + self.shared(x))
        normalised = self.plain(x)
        x = torch.tanh(normalised) + self.last.running_var.view(-1, 1, 1) + normalised.mean(0)
        x = nn.functional.silu(self.last(self.conv(x)) + x)
        corner = self.conv(x).as_strided((2, 3), (5, 1)).sum()
        return self.line(self.plain(x).view(len(x), 4, -1)) + corner


def test_awkward_graphs():
    assert_trains_as_eager(*build(Awkward, channels_last=False, width=4))


def test_grad_scaler_skips_a_step_that_overflows():
    model, x = build(lambda: unit(WIDTH, WIDTH, activation=nn.ReLU))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 1e-3), torch.amp.GradScaler("cpu", 2.0**17)
    forward, moved = compiled(model), []
    for _ in range(3):
        before = model[0].weight.clone()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = forward(x)[:, 0, 0].float().sum() / 1.5
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update(scaler.get_scale() / 256)
        moved.append(not torch.equal(before, model[0].weight))
    assert moved == [False, True, True] and model[0].weight.isfinite().all()
    assert_ran(ckd.torch.report())


def test_a_graph_that_ddp_splits(graphs, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(torch.distributed, "_DEFAULT_FIRST_BUCKET_BYTES", 1024)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model, x = build(training.resnet)
        expected = step(copy.deepcopy(model), x)
        ours = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.005)
        assert_as_eager(step(model, x, compiled(ours)), expected)
    finally:
        torch.distributed.destroy_process_group()
    assert len(graphs) > 2
    assert_ran(ckd.torch.report(), ["ckd: fwd: 5 ", "dresidual", "max_pool_bwd"])


def test_inductors_log_does_not_describe_a_runs_ancestors(monkeypatch):
    """Their description doubles with each residual block, so a deep network would never compile."""

    class Described(Exception):
        pass

    def describe(graph):
        runs = [node for node in graph.operations if isinstance(node, torch._inductor.ir.FallbackKernel)]
        raise Described([len(repr(run)) for run in runs if run.op_overload is torch.ops.ckd.run.default])

    monkeypatch.setattr(inductor, "compile_fx", inductor.compile_fx.func)
    monkeypatch.setattr(torch._inductor.graph.GraphLowering, "compile_to_module", describe)
    model, x = build(training.resnet)
    with pytest.raises(torch._inductor.exc.InductorError) as raised:
        compiled(model)(x)
    (lengths,) = raised.value.inner_exception.args
    assert len(lengths) > 10 and max(lengths) < 100


def test_two_ranks_with_inductors_own_code_and_caches(shared_daemon, tmp_path):
    environment = os.environ | {"CKD_SOCKET": str(shared_daemon.socket), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_VEC_ISA_OK": "0"}
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    command = [sys.executable, training.__file__, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(), reason="needs dataset-fashion-mnist"
)
def test_the_compiled_example_has_pytorchs_losses(predicted_kernels, monkeypatch, capsys):
    options = ["--json", "--f32", "--epochs", "1", "--images", "64", "--batch", "16", "--width", "8"]
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", *options, "--only", "compiled"])
    runpy.run_path(str(ROOT / "examples/fashion_mnist.py"), run_name="__main__")
    results = json.loads(capsys.readouterr().out)
    ours, theirs = results["compiled"], results["pytorch"]
    assert len(ours["losses"]) == 4 and ours["losses"] == pytest.approx(theirs["losses"], rel=1e-4)
    assert ours["accuracy"] == theirs["accuracy"]
    assert_ran(results["report"], ["dresidual"])
