"""Reads layer files. ck-tune reads each command line, so the benchmark takes whatever it does."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path

from results import read_table

CONV_PASSES = ("fwd", "bwd_data", "bwd_weight")
BATCHNORM_PASSES = ("bn_train", "bn_infer", "bn_bwd")

# What a batchnorm's line may say of its tensors, all of which the benchmark chooses for itself.
BATCHNORM_TENSORS = {"scale", "bias", "dscale", "dbias", "mean", "inv_std", "running_mean", "running_var"}


class LayerError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Layer:
    model: str
    count: int
    kind: str
    line: str


@dataclasses.dataclass(frozen=True)
class Shape:
    """One pass of a layer. A transposed convolution appears as its mirror image."""

    op: str
    type: str
    layout: str
    batch: int
    in_channels: int
    input: list[int]
    out_channels: int
    groups: int
    filter: list[int]
    stride: list[int]
    dilation: list[int]
    pad: list[int]

    @property
    def output(self) -> list[int]:
        axes = zip(self.input, self.filter, self.stride, self.dilation, self.pad, strict=True)
        return [(i + 2 * p - (f - 1) * d - 1) // s + 1 for i, f, s, d, p in axes]


def read_layers(path: Path) -> list[Layer]:
    rows = read_table(path, ("model", "count", "class", "problem"))
    return [Layer(row["model"], int(row["count"]), row["class"], row["problem"]) for row in rows]


def shape_from_key(key: str) -> Shape:
    op, type_name, layout, *words = key.split()
    if layout == "gnhwc":
        raise LayerError("PyTorch has no GNHWC layout")
    found: dict[str, list[int]] = {}
    for word in words:
        match = re.fullmatch(r"([ngckifsdp])([\dx]+)(?:/([-\dx]+))?", word)
        if match and match[1] not in found:
            if match[3] not in (None, match[2]):
                raise LayerError("PyTorch has no unequal pads")
            found[match[1]] = [int(number) for number in match[2].split("x")]
        elif word.partition("=")[0] not in BATCHNORM_TENSORS:
            raise LayerError(f"the benchmark has no counterpart in PyTorch for {word}")
    groups, out_channels = found.get("g", [1])[0], found.get("k", [0])[0]
    window = [found.get(letter, []) for letter in "fsdp"]
    return Shape(
        op, type_name, layout, found["n"][0], found["c"][0], found.get("i", []), out_channels, groups, *window
    )


def layer_shapes(ck_tune: Path, layer: Layer) -> dict[str, Shape]:
    """By the name of each pass."""
    command = [str(ck_tune), "--dry-run", "--json", "--pass", "all", "-"]
    done = subprocess.run(command, input=layer.line, capture_output=True, text=True, check=False)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    shapes = {answer["op"]: shape_from_key(answer["problem"]) for answer in answers if "error" not in answer}
    if not shapes:
        raise LayerError(answers[0]["error"] if answers else done.stderr.strip())
    return shapes
