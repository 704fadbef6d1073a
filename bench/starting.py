#!/usr/bin/env python3
"""Starts a training job on a GPU, with ckd.torch.enable() and without. Times its first step, and a tuning
that never has the GPU idle against one that does."""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "client/python"))
from link import DEFAULT_BUILD, private_daemon

Way = Literal["pytorch", "wait", "background"]
STEPS = 15


class Times(NamedTuple):
    first_step_s: float
    tuned_s: float
    step_us: float


def seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train(options: argparse.Namespace, way: Way) -> Times:
    import ckd.torch
    import torch
    import torchvision

    model = torchvision.models.get_model(options.model).to("cuda", memory_format=torch.channels_last)
    images = torch.randn(options.batch, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)

    def step() -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(images).float().square().mean()
        loss.backward()
        torch.cuda.synchronize()

    def first_step() -> None:
        if way != "pytorch":
            ckd.torch.enable(wait=way == "wait")
        step()

    def until_tuned() -> None:
        # wait() would make the tunings urgent.
        while "not ready yet" in ckd.torch.report():
            step()

    first_s = seconds(first_step)
    tuned_s = first_s + seconds(until_tuned)
    return Times(first_s, tuned_s, 1e6 * statistics.median(seconds(step) for _ in range(STEPS)))


def in_new_process(options: argparse.Namespace, way: Way, db: Path) -> Times:
    with (
        private_daemon(options.build, "gpu", db) as os.environ["CKD_SOCKET"],
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(train, options, way).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18", help="torchvision's")
    parser.add_argument("--batch", type=int, default=512, help="large enough to keep the GPU busy")
    parser.add_argument("--build", type=Path, default=DEFAULT_BUILD)
    options = parser.parse_args()
    os.environ["CKD_LIBRARY"] = str(options.build.resolve() / "lib/libckd.so.0")
    with tempfile.TemporaryDirectory() as folder:
        # The first tuning leaves its kernels in the cache, for the others.
        jobs: list[tuple[str, Way, str]] = [
            ("tuning on an idle GPU", "wait", "quiet.db"),
            ("tuned already", "wait", "quiet.db"),
            ("tuning on a busy GPU", "background", "busy.db"),
            ("PyTorch alone", "pytorch", "quiet.db"),
        ]
        for name, way, db in jobs:
            first_s, tuned_s, step_us = in_new_process(options, way, Path(folder) / db)
            print(
                f"{name}: first step {first_s:.1f} s, tuned by {tuned_s:.1f} s, then {step_us:.0f} us",
                flush=True,
            )


if __name__ == "__main__":
    main()
