#!/usr/bin/env python3
"""Estimates from machine code how busy igemm could keep an AMD GPU's matrix units. It needs no GPU.

A ceiling is no speed: it leaves out latency, barriers, caches, memory, the epilogue and the sum of slices.
docs/amd.md has the method.
"""

import argparse
import dataclasses
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layers import LayerError, Shape, read_layers, shape_from_key
from listing import MACHINES, busy_share, disassemble, main_loop

ROOT = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Row:
    problem: str
    instance: str
    loop: float
    limit: str
    fill: float

    @property
    def ceiling(self) -> float:
        return self.loop * self.fill


def share_of_phases_with_taps(shape: Shape) -> float:
    """In backward data each phase of a stride has its own blocks. Those that meet no tap only write zeros."""
    share = 1.0
    for length, taps, stride, dilation, pad in zip(
        shape.input, shape.filter, shape.stride, shape.dilation, shape.pad, strict=True
    ):
        phases = range(min(stride, length))
        share *= len({(tap * dilation - pad) % stride for tap in range(taps)} & set(phases)) / len(phases)
    return share


def product_of(shape: Shape) -> tuple[int, int, int]:
    """The rows, columns and depth of one group's product, in its longest phase."""
    pixels, taps = shape.batch * math.prod(shape.output), math.prod(shape.filter)
    if shape.op == "fwd":
        return pixels, shape.out_channels, taps * shape.in_channels
    if shape.op == "bwd_weight":
        return shape.out_channels, taps * shape.in_channels, pixels
    axes = list(zip(shape.input, shape.filter, shape.stride, shape.dilation, strict=True))
    pixels = shape.batch * math.prod(math.ceil(i / s) for i, _, s, _ in axes)
    taps = math.prod(math.ceil(f * math.gcd(s, d) / s) for _, f, s, d in axes)
    return pixels, shape.in_channels, taps * shape.out_channels


def fill_of(shape: Shape, instance: str, blocks: int, processors: int) -> float:
    """The share of processors that the blocks keep busy, less what tiles and steps overhang."""
    tile = [int(length) for length in re.findall(r"\d+", instance)[:3]]
    split = re.search(r"split=(\d+)", instance)
    tile[2] *= int(split[1]) if split else 1
    inside = math.prod(n / (math.ceil(n / t) * t) for n, t in zip(product_of(shape), tile, strict=True))
    busy = round(blocks * (share_of_phases_with_taps(shape) if shape.op == "bwd_data" else 1))
    return inside * busy / (math.ceil(busy / processors) * processors) if busy else 0


@dataclasses.dataclass(frozen=True)
class Estimator:
    build: Path
    compiler: str
    target: str
    first: int = 100  # of a problem's instances, in the order of their promise

    def kernels(self, lines: str, *options: str) -> list[dict[str, Any]]:
        command = [str(self.build / "bin/ckd-compile"), "--json", "--compiler", self.compiler]
        command += ["--target", self.target, "--processors", str(MACHINES[self.target].processors)]
        done = subprocess.run([*command, *options, "-"], input=lines, capture_output=True, text=True)
        if done.returncode != 0:
            raise LayerError(done.stderr.strip())
        return [kernel for kernel in map(json.loads, done.stdout.splitlines()) if kernel["kernel"] == "igemm"]

    def loop_of(self, problem: str, instance: str) -> tuple[float, str]:
        with tempfile.TemporaryDirectory() as folder:
            kernels = self.kernels(problem, "--instance", instance, "--dump", folder)
            files = next(kernel["files"] for kernel in kernels if kernel["instance"] == instance)
            return busy_share(main_loop(disassemble(Path(files + ".co"))), MACHINES[self.target])

    def fills(self, lines: list[str]) -> dict[str, dict[str, float]]:
        """By problem and instance. Nothing is compiled."""
        options = ["--dry-run", "--pass", "all", "--instance", "igemm:", "--first", str(self.first)]
        fills: dict[str, dict[str, float]] = {}
        for offer in self.kernels("\n".join(lines), *options):
            shape = shape_from_key(offer["problem"])
            if shape.type not in ("f16", "bf16"):
                raise LayerError(f"the rates are those of f16 and bf16, not of {shape.type}")
            fill = fill_of(shape, offer["instance"], offer["blocks"], MACHINES[self.target].processors)
            fills.setdefault(offer["problem"], {})[offer["instance"]] = fill
        return fills

    def best_of(self, problem: str, fills: dict[str, float]) -> Row:
        """A ceiling is at most its fill, so instances are compiled only while theirs is above the best."""
        best = None
        for instance, fill in sorted(fills.items(), key=lambda item: -item[1]):
            if best is None or fill > best.ceiling:
                row = Row(problem, instance, *self.loop_of(problem, instance), fill)
                best = row if best is None or row.ceiling > best.ceiling else best
        assert best
        return best

    def rows(self, lines: list[str]) -> Iterator[Row]:
        return (self.best_of(problem, fills) for problem, fills in self.fills(lines).items())


def lines_of(path: Path, model: str) -> list[str]:
    layers = read_layers(path)
    lines = [layer.line for layer in layers if layer.model == model and layer.kind in ("dense", "pointwise")]
    if not lines:
        raise LayerError(f"{path} has no dense or pointwise layer of {model}")
    return lines


def report(estimator: Estimator, lines: list[str]) -> None:
    print("target\tceiling\tfill\tloop\tlimit\tinstance\tproblem")
    ceilings = []
    for row in estimator.rows(lines):
        shares = (f"{share:.1%}" for share in (row.ceiling, row.fill, row.loop))
        print(estimator.target, *shares, row.limit, row.instance, row.problem, sep="\t", flush=True)
        ceilings.append(row.ceiling)
    mean, least = statistics.mean(ceilings), min(ceilings)
    print(f"# {estimator.target}: {len(ceilings)} estimates, with mean {mean:.1%} and least {least:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", action="append", choices=MACHINES, help="may be repeated; all by default")
    parser.add_argument("--layers", type=Path, default=ROOT / "bench/layers.tsv")
    parser.add_argument("--model", default="resnet50", help="whose dense and pointwise layers to take")
    parser.add_argument("--first", type=int, default=Estimator.first, help="instances; 1: the predicted one")
    parser.add_argument("--compiler", default="clang-22", help="as for ckd-compile")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    try:
        lines = lines_of(options.layers, options.model)
        for target in options.target or MACHINES:
            report(Estimator(options.build, options.compiler, target, options.first), lines)
    except (LayerError, OSError, ValueError) as error:
        sys.exit(f"ceiling.py: {error}")


if __name__ == "__main__":
    main()
