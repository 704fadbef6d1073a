#!/usr/bin/env python3
"""Times torchvision's models for inference, by the client's wall clock: eager PyTorch, torch.compile with
freezing replayed as a graph, and the ckd backend. Prints a table, and fails if ckd's results are wrong."""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import ckd
import ckd.torch
import torch
import torchvision
from torch._inductor.async_compile import shutdown_compile_workers

DEFAULT_MODELS = ["resnet50:128", "resnet50:1", "mobilenet_v2:128", "resnext50_32x4d:128"]
WARM_UP = 3


def median_us(run: Callable[[], Any], repeats: int, finish: Callable[[], None]) -> float:
    times = []
    for _ in range(WARM_UP + repeats):
        start = time.perf_counter()
        run()
        finish()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[WARM_UP:])


def frozen_graph(model: Any, x: torch.Tensor) -> tuple[Callable[[], None], torch.Tensor]:
    """What replays the graph, and the tensor that it writes."""
    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(model)
        for _ in range(WARM_UP):
            compiled(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = compiled(x)
    shutdown_compile_workers()  # so that they do not share the processor with the timings
    graph.replay()
    return graph.replay, result


def calibrated(name: str, x: torch.Tensor) -> Any:
    """Random weights, with the statistics of this input, so that activations neither vanish nor overflow."""
    model = torchvision.models.get_model(name).to(x.device, memory_format=torch.channels_last)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.bias.fill_(1.5)  # centred on the relu, a random network would amplify every rounding
    model(x)
    return model.eval()


@torch.no_grad()
def measure(name: str, batch: int, options: argparse.Namespace) -> bool:
    on_gpu = ckd.info().driver != "host"
    finish = torch.cuda.synchronize if on_gpu else lambda: None
    torch.compiler.reset()
    torch.manual_seed(0)
    x = torch.randn(batch, 3, options.size, options.size, device="cuda" if on_gpu else "cpu")
    x = x.contiguous(memory_format=torch.channels_last).half()
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        model = calibrated(name, x.float()).half()
        exact = copy.deepcopy(model).float()(x.float())
    ours = torch.compile(model, backend="ckd")
    start = time.perf_counter()
    result = ours(x)
    first_seconds = time.perf_counter() - start
    print(ckd.torch.report(), file=sys.stderr)
    runs, results = [lambda: ours(x), lambda: model(x)], [result, model(x)]
    if on_gpu and not options.no_inductor:
        replay, replayed = frozen_graph(model, x)
        runs.append(replay)
        results.append(replayed)
    errors = [float((y - exact).norm() / exact.norm()) for y in results]
    times = [f"{median_us(run, options.repeats, finish):.0f}" for run in runs]
    columns = [*times, ""][:3] + [f"{first_seconds:.1f}", *(f"{error:.1e}" for error in errors)]
    print(name, batch, *columns, sep="\t", flush=True)
    return errors[0] <= 2 * errors[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=DEFAULT_MODELS, metavar="MODEL:BATCH")
    parser.add_argument("--size", type=int, default=224, help="the images' side")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--no-inductor", action="store_true", help="leave out torch.compile's own backend")
    parser.add_argument("--db", help="start a private daemon with this database")
    options = parser.parse_args()
    cases = [case.partition(":") for case in options.models]
    for name, _, batch in cases:
        if name not in torchvision.models.list_models() or not batch.isdecimal() or int(batch) < 1:
            parser.error(f"{name}:{batch} is not a torchvision model and a batch")
    torch.backends.cudnn.benchmark = True
    ckd.connect(db=options.db)
    print(f"# {ckd.info().device}, torch {torch.__version__}, f16, channels-last; errors are against f32")
    print("model\tbatch\tckd_us\teager_us\tcompiled_us\tfirst_ckd_s\tckd_error\teager_error\tcompiled_error")
    if wrong := [name for name, _, batch in cases if not measure(name, int(batch), options)]:
        sys.exit(f"more than twice eager PyTorch's error: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
