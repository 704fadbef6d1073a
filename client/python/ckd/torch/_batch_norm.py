"""Plans for PyTorch's own batchnorm, cuDNN's and MIOpen's, among which aten::batch_norm chooses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from ckd._arrays import dense_strides
from ckd.torch._plan import Plan, Value, dithers
from ckd.torch._report import Stays

Vector = Value | None


class Layer:
    def __init__(self, plan: Plan, x: Value, vectors: Sequence[Vector], training: bool) -> None:
        """`vectors` are the parameters, and then the two running statistics."""
        if len(x.shape) < 2 or 0 in x.shape:
            raise Stays("it has an empty tensor")
        self.plan, self.x, self.channels = plan, x, x.shape[1:2]
        self.wide = torch.promote_types(x.dtype, torch.float32)
        types = {vector.dtype for vector in vectors if vector} or {x.dtype}
        if types not in ({x.dtype}, {self.wide}):
            raise Stays("its parameters and statistics differ in type")
        (self.vector_type,) = types
        if any(vector and vector.shape != self.channels for vector in vectors):
            raise Stays("a parameter or statistic has the wrong shape")
        if sum(map(bool, vectors[-2:])) not in ((0, 2) if training else (2,)):
            raise Stays("it lacks a running statistic")
        if training and math.prod(x.shape) == x.shape[1]:
            raise Stays("it has one value for each channel")

    def vector(self, given: Vector, default: float = 0, dtype: torch.dtype | None = None) -> Value:
        """Packed, and of that type."""
        dtype = dtype or self.vector_type
        if given and given.dtype == dtype and given.is_dense():
            return given
        new = self.plan.new(self.channels, dtype)
        return self.plan.copy(new, given) if given else self.plan.fill(new, default)

    def result(self, strides: Sequence[int]) -> Value:
        return self.plan.result(0, self.x.shape, self.x.dtype, strides)

    def operand(self, value: Value, result: Value) -> Value:
        """In the result's layout."""
        for channels_last in (True, False):
            if result.is_dense(channels_last):
                return self.plan.laid_out(value, channels_last)
        return value

    def strides(self, channels_last: bool) -> tuple[int, ...]:
        return dense_strides(self.x.shape, channels_last)

    def suggests_channels_last(self, value: Value) -> bool:
        return bool(suggest_memory_format(self.plan.tensors[value.number]) != torch.contiguous_format)

    def is_dense_channels_last(self, value: Value) -> bool:
        return len(value.shape) > 3 and value.is_dense(True)

    def forward(
        self, y: Value, vectors: Sequence[Vector], training: bool, eps: float, saved_type: torch.dtype
    ) -> list[Vector]:
        """Gives y, the mean and the inverse deviation. In evaluation the last two are empty."""
        plan, (weight, bias, *running) = self.plan, vectors
        read = {"x": self.operand(self.x, y), "scale": self.vector(weight, 1), "bias": self.vector(bias)}
        given = dict(zip(("running_mean", "running_var"), running, strict=True)) if all(running) else {}
        statistics = {name: self.vector(vector) for name, vector in given.items()}
        if not training:
            plan.launch("bn_infer", read | statistics, {"y": y}, eps)
            return [y, plan.new([0], saved_type), plan.new([0], saved_type)]
        saved = {name: plan.new(self.channels, self.wide) for name in ("mean", "inv_std")}
        plan.launch("bn_train", read, {"y": y} | saved | statistics, eps)
        for name, vector in given.items():
            if vector and vector != statistics[name]:
                plan.copy(vector, statistics[name])
        return [y, *(self.vector(vector, dtype=saved_type) for vector in saved.values())]

    def inverse_deviation(self, variance: Vector, eps: float) -> Value:
        """As the normalised value of 1."""
        one, zero = self.vector(None, 1, self.wide), self.vector(None, 0, self.wide)
        inv_std, row = self.plan.new(self.channels, self.wide), ((1, *self.channels), (*self.channels, 1))
        read = {"x": one.reshaped(*row), "scale": one, "bias": zero, "running_mean": zero}
        read["running_var"] = self.vector(variance, dtype=self.wide)
        self.plan.launch("bn_infer", read, {"y": inv_std.reshaped(*row)}, eps)
        return inv_std

    def backward(self, dx: Value, dy: Value, weight: Vector, mean: Vector, inv_std: Vector) -> list[Vector]:
        if dy.shape != self.x.shape or dy.dtype != self.x.dtype:
            raise Stays("its gradient has another shape or type")
        if not (mean and inv_std and mean.shape == inv_std.shape == self.channels):
            raise Stays("it lacks its saved statistics")
        read = {"x": self.operand(self.x, dx), "dy": self.operand(dy, dx), "scale": self.vector(weight, 1)}
        read |= {"mean": self.vector(mean, dtype=self.wide), "inv_std": self.vector(inv_std, dtype=self.wide)}
        written = {"dx": dx} | {
            name: self.plan.new(self.channels, self.vector_type) for name in ("dscale", "dbias")
        }
        self.plan.launch("bn_bwd", read, written, dither=dithers(math.prod(dx.shape) // dx.shape[1]))
        return list(written.values())

    def scale(self, dx: Value, dy: Value, weight: Vector, inv_std: Value) -> None:
        """The input's gradient where the statistics are fixed."""
        one, zero = self.vector(None, 1, self.wide), self.vector(None, 0, self.wide)
        read = {"x": dy, "scale": inv_std, "bias": zero, "running_mean": zero, "running_var": one}
        read |= {"d0": weight.over_channels(dx)} if weight else {}
        self.plan.launch("bn_infer", read, {"y": dx}, epilogue="acc*d0" if weight else None)


def native_batch_norm(plan: Plan, x: Value, *arguments: Any) -> list[Vector]:
    *vectors, training, _, eps = arguments
    layer = Layer(plan, x, vectors, training)
    if plan.device.type == "cpu":
        channels_last = not x.is_dense() and (
            layer.is_dense_channels_last(x) or layer.suggests_channels_last(x)
        )
        return layer.forward(
            layer.result(layer.strides(channels_last)), vectors, training, eps, layer.vector_type
        )
    y = layer.result(torch.empty_like(plan.tensors[x.number], device="meta").stride())
    results = layer.forward(y, vectors, training, eps, layer.wide)
    # On a GPU PyTorch saves the running statistics too. That takes launches, and only a backward pass gains.
    if not training and torch.is_grad_enabled():
        mean, variance = vectors[2:]
        return [
            y,
            plan.copy(plan.new(layer.channels, layer.wide), mean),
            layer.inverse_deviation(variance, eps),
        ]
    return results


def native_batch_norm_backward(plan: Plan, dy: Value, x: Value, *arguments: Any) -> list[Vector]:
    weight, running_mean, running_var, mean, inv_std, training, eps, wanted = arguments
    layer = Layer(plan, x, (weight, running_mean, running_var), training)
    if not weight and any(wanted[1:]):
        raise Stays("it has no weight")
    channels_last = layer.suggests_channels_last(x)
    if plan.device.type != "cpu":
        channels_last &= training and x.is_dense(True)
    elif channels_last == layer.suggests_channels_last(dy) and all(
        value.is_dense() or layer.is_dense_channels_last(value) for value in (x, dy)
    ):
        channels_last = not x.is_dense()
    strides = layer.strides(channels_last)
    dx = layer.result(strides) if wanted[0] else plan.new(x.shape, x.dtype, strides)

    if training:
        results = layer.backward(dx, dy, weight, mean, inv_std)
    else:
        if not dx.is_dense(x.layout.is_channels_last):
            raise Stays("its statistics are fixed, and its gradient changes layout")
        if dy.shape != x.shape or dy.dtype != x.dtype:
            raise Stays("its gradient has another shape or type")
        if not (mean and inv_std and mean.shape == layer.channels):
            mean, inv_std = running_mean, layer.inverse_deviation(running_var, eps)
        dy, inv_std = layer.operand(dy, dx), layer.vector(inv_std, dtype=layer.wide)
        # The parameters' gradients are as in training, but dx is not.
        results = layer.backward(dx, dy, weight, mean, inv_std) if any(wanted[1:]) else [dx, None, None]
        if wanted[0]:
            layer.scale(dx, dy, weight, inv_std)
    return [result if want else None for result, want in zip(results, wanted, strict=True)]


def library_layer(plan: Plan, x: Value, vectors: Sequence[Vector], training: bool) -> tuple[Layer, Value]:
    """cuDNN and MIOpen lay their result out alike."""
    layer = Layer(plan, x, vectors, training)
    return layer, layer.result(layer.strides(layer.suggests_channels_last(x)))


def miopen_batch_norm(plan: Plan, x: Value, *arguments: Any) -> list[Vector]:
    *vectors, training, _, eps = arguments
    layer, y = library_layer(plan, x, vectors, training)
    return layer.forward(y, vectors, training, eps, layer.vector_type)


def cudnn_batch_norm(plan: Plan, x: Value, *arguments: Any) -> list[Vector]:
    training = arguments[-3]
    # cuDNN may have to run the backward pass, and we could not fill a reserve for it.
    if training and torch._C._get_cudnn_batch_norm_reserve_space_size(plan.tensors[x.number], True):
        raise Stays("cuDNN keeps state of its own for the backward pass")
    return [*miopen_batch_norm(plan, x, *arguments), plan.new([0], torch.uint8)]


def library_batch_norm_backward(plan: Plan, x: Value, dy: Value, *arguments: Any) -> list[Vector]:
    weight, _, _, mean, inv_std = arguments[:5]
    layer, dx = library_layer(plan, x, (weight, None, None), True)
    return layer.backward(dx, dy, weight, mean, inv_std)
