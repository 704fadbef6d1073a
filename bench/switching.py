#!/usr/bin/env python3
"""Times two tiny kernels, one after the other: in one process, and in two that take turns on the GPU.
ckd has no part in it. The difference is what a program pays to alternate with the daemon."""

import argparse
import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

ROUNDS = 2000


def tiny_kernel() -> Callable[[], None]:
    counter = torch.zeros(1, device="cuda")

    def run() -> None:
        counter.add_(1)
        torch.cuda.synchronize()

    return run


def answer(pipe: Connection) -> None:
    kernel = tiny_kernel()
    with contextlib.suppress(EOFError):
        while True:
            if pipe.recv():
                kernel()
            pipe.send(None)


def median_round_us(pipe: Connection, own_kernels: int) -> float:
    """Every round has the same exchange of messages, so that only the switches differ."""
    kernel, times = tiny_kernel(), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(own_kernels):
            kernel()
        pipe.send(own_kernels == 1)
        pipe.recv()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this PyTorch has no GPU")
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=answer, args=(theirs,), daemon=True).start()
    theirs.close()
    one, two = (median_round_us(ours, own_kernels) for own_kernels in (2, 1))
    print(f"{torch.cuda.get_device_name()}: {one:.0f} us in one process, {two:.0f} in two")


if __name__ == "__main__":
    main()
