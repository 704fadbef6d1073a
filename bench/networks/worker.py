"""The process of one case. It reads requests and writes replies, each a line of JSON."""

import collections
import contextlib
import functools
import gc
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import ckd.torch
import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
from torch._dynamo.callback import CallbackTrigger
from torch.profiler import ProfilerActivity, profile

from networks import models
from networks.cases import COMPILED, RIVALS, Case
from networks.subject import Subject
from networks.turns import Turns

MIB = 1 << 20
WARM_UP_STEPS, LEAST_STEPS = 2, 5
CALLS_IN_A_ROW = 200  # fewer than fill the GPU's queue
TOP_KERNELS = 25

Reply = dict[str, Any]


def kernel_table(events: Any, on_gpu: bool) -> str:
    totals: dict[str, list[float]] = collections.defaultdict(list)
    for event in events:
        if not on_gpu:
            totals[event.name].append(event.self_cpu_time_total)
        elif event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation:
            totals[event.name].append(event.device_time_total)
    whole = sum(map(sum, totals.values()))
    lines = [f"{whole:9.0f} us in {sum(map(len, totals.values()))} launches"]
    for name, times in sorted(totals.items(), key=lambda item: -sum(item[1]))[:TOP_KERNELS]:
        spent = f"{sum(times):9.0f} us {sum(times) / whole:4.0%} {len(times):4} x, longest {max(times):6.0f}"
        lines.append(f"{spent}  {name[:150]}")
    return "\n".join(lines)


class Worker:
    def __init__(self, case: Case, on_gpu: bool, turns: Turns, seconds: float) -> None:
        self._case, self._on_gpu, self.turns, self._seconds = case, on_gpu, turns, seconds
        self._forwards: dict[str, Any] = {}
        self._kept_bytes: dict[str, int] = {}
        self._gib_after_compiling = 0
        torch.set_grad_enabled(case.trains)
        torch.backends.cudnn.benchmark = not case.has_defaults
        # The backward pass is compiled with the forward one, and not while activations fill the GPU.
        torch._functorch.config.force_non_lazy_backward_lowering = True
        torch._dynamo.on_compile_start(self._compiling_starts)
        torch._dynamo.on_compile_end(self._compiling_ends)

    def _compiling_starts(self, event: Any) -> None:
        if event.callback_trigger == CallbackTrigger.DYNAMO:
            self.turns.give_back()

    def _compiling_ends(self, event: Any) -> None:
        if event.callback_trigger == CallbackTrigger.DYNAMO:
            self.turns.take(self._gib_after_compiling)

    def finish(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def leave_gpu(self) -> None:
        if hasattr(self, "_subject"):
            self._subject.drop_gradients()
        self.finish()
        torch.cuda.empty_cache()
        self.turns.give_back()

    @contextlib.contextmanager
    def _as(self, variant: str) -> Iterator[Callable[[], torch.Tensor]]:
        """Gives the variant's step."""
        with contextlib.ExitStack() as stack:
            if variant == "ckd_eager":
                ckd.torch.enable(wait=True)
                stack.callback(ckd.torch.disable)
            if variant == "inductor":
                stack.enter_context(torch._inductor.config.patch(freezing=not self._case.trains))
            yield functools.partial(self._subject.step, self._forwards[variant])

    def _median_us(self, step: Callable[[], Any]) -> float:
        calls = CALLS_IN_A_ROW if self._case.mode == "call" else 1

        def seconds() -> float:
            start = time.perf_counter()
            for _ in range(calls):
                step()
            enqueued = time.perf_counter()
            self.finish()
            return (enqueued if calls > 1 else time.perf_counter()) - start

        def sample(count: int, duration: float) -> list[float]:
            times: list[float] = []
            end = time.perf_counter() + duration
            while len(times) < count or time.perf_counter() < end:
                times.append(seconds())
            return times

        sample(WARM_UP_STEPS, self._seconds / 4)
        return 1e6 * statistics.median(sample(LEAST_STEPS, self._seconds)) / calls

    def _build_subject(self, gib: int) -> None:
        torch.manual_seed(0)
        model = models.build(self._case.source, self._case.model)
        self.turns.take(gib)
        self._subject = Subject(self._case, model, "cuda" if self._on_gpu else "cpu")

    def build(self) -> Reply:
        if self._on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured
        # The cases' sizes are rough, and cuDNN takes what workspace it likes.
        with contextlib.suppress(torch.OutOfMemoryError):
            self._build_subject(self._case.gib)
        if not hasattr(self, "_subject"):
            self.leave_gpu()
            self._build_subject(self.turns.total_gib)
        self._own_bytes = torch.cuda.memory_allocated()
        return {"torch": torch.__version__}

    def _tune_together(self, gib: int) -> None:
        """A step that does not wait shows ckd every problem, so that their kernels compile side by side,
        and with no activations held. PyTorch's kernels serve it, and must not time their own meanwhile."""
        benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        self.turns.take(gib)
        ckd.torch.enable()
        try:
            self._subject.step(self._subject.model)
            self.leave_gpu()
            ckd.torch.wait()
        finally:
            ckd.torch.disable()
            torch.backends.cudnn.benchmark = benchmark
        ckd.torch.report()  # forgets that step

    def prepare(self, variant: str) -> Reply:
        """The first step. cuDNN and Inductor time their candidates in it, so they get the whole GPU. ckd's
        are timed by the daemon, while the workers only wait for it."""
        gib = self.turns.total_gib if variant in RIVALS else -(-self._case.gib // 2)
        model, before = self._subject.model, torch.cuda.memory_allocated()
        start, waited = time.perf_counter(), self.turns.waited_seconds
        if variant == "ckd_eager":
            self._tune_together(gib)
        if variant in COMPILED:
            frozen = variant == "ckd" and self._case.mode == "infer_frozen"
            model = torch.compile(model, backend=variant, options={"freezing": True} if frozen else None)
            self._gib_after_compiling = gib
        else:
            self.turns.take(gib)
        self._forwards[variant] = model
        with self._as(variant) as step:
            step()
            self.finish()
        seconds = time.perf_counter() - start - (self.turns.waited_seconds - waited)
        self.leave_gpu()
        gc.collect()
        self._kept_bytes[variant] = torch.cuda.memory_allocated() - before
        return {"first_s": seconds}

    def measure(self, variant: str) -> Reply:
        with self._as(variant) as step:
            reply: Reply = {"us": self._median_us(step)}
            self._subject.drop_gradients()
            before = torch.cuda.memory_allocated()
            if self._on_gpu:
                torch.cuda.reset_peak_memory_stats()
            output = step()
        if self._on_gpu:  # without what the other variants keep
            rise = torch.cuda.max_memory_allocated() - before
            reply["peak_mib"] = (self._own_bytes + self._kept_bytes[variant] + rise) / MIB
        return reply | {"errors": self._subject.errors(output)}

    def replay(self, variant: str) -> Reply:
        graph = torch.cuda.CUDAGraph()
        with self._as(variant) as step, torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            output = step()
        self._subject.poison(output)
        return {"replayed_us": self._median_us(graph.replay), "errors": self._subject.errors(output)}

    def inspect(self, variant: str, kernels: bool) -> Reply:
        """Comes after all timing, since a process's launches stay slower once it has been profiled."""
        activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (kernels and self._on_gpu)
        with self._as(variant) as step, profile(activities=activities) as profiler:
            self.turns.take(self.turns.total_gib if kernels else -(-self._case.gib // 2))
            step()
            self.leave_gpu()
        events = profiler.events()
        reply: Reply = {"profile": kernel_table(events, self._on_gpu)} if kernels else {}
        if variant not in RIVALS:
            left = sum(event.name == "aten::_convolution" for event in events)
            reply["in_ckd"] = 1 - left / max(self._subject.convolutions, 1)
        return reply


def answer(worker: Worker, method: str, arguments: list[Any]) -> Reply:
    """If the GPU's context is broken, this raises, and the process ends."""
    waited = worker.turns.waited_seconds
    try:
        reply = getattr(worker, method)(*arguments)
    except Exception as error:
        traceback.print_exc()
        reply = {"failure": f"{type(error).__name__}: {str(error)[:300]}"}
    worker.leave_gpu()
    if method == "measure" and arguments[0] not in RIVALS:
        reply["report"] = ckd.torch.report()
    return reply | {"waited_s": worker.turns.waited_seconds - waited}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    case, on_gpu, locks, total_gib, seconds = json.loads(sys.argv[1])
    with open(locks, "ab") as file:
        worker = Worker(Case(*case), on_gpu, Turns(file, total_gib), seconds)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(answer(worker, method, arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
