"""Convolution and batchnorm with gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from ckd import _operations
from ckd._problem import Sizes


def sum_by_channel(values: torch.Tensor) -> torch.Tensor:
    return values.sum([0, *range(2, values.ndim)])


class Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, settings: dict[str, Any]) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.settings = settings
        return _operations.conv(x, weight, bias, **settings)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        x, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad
        return (
            _operations.conv_input(x.shape, weight, dy, **ctx.settings) if wanted[0] else None,
            _operations.conv_weight(x, weight.shape, dy, **ctx.settings) if wanted[1] else None,
            sum_by_channel(dy) if wanted[2] else None,
            None,
        )


class BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Any, weight: Any, bias: Any, running: Any, training: bool, momentum: float, eps: float
    ) -> Any:
        written = _operations.normalize(x, running, weight, bias, training, momentum=momentum, eps=eps)
        ctx.training, ctx.eps = training, eps
        ctx.save_for_backward(x, weight, *((written["mean"], written["inv_std"]) if training else running))
        if training and running[0] is not None:
            torch.autograd.graph.increment_version(running)
        return written["y"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        x, weight, mean, spread = ctx.saved_tensors
        scale = _operations.as_vector(weight, "weight", x, 1)
        if ctx.training:
            written = {"dx": _operations.result_like(x, x.shape, None)}
            written |= _operations.new_vectors(x, ["dscale", "dbias"])
            _operations.run(
                "bn_bwd", {"x": x, "dy": dy, "scale": scale, "mean": mean, "inv_std": spread}, written
            )
            gradients = list(written.values())
        else:  # with fixed statistics it is an affine map, for which the daemon has no backward pass
            shape = (-1, *[1] * (x.ndim - 2))
            dy, inv_std = dy.to(scale.dtype), torch.rsqrt(spread.to(scale.dtype) + ctx.eps)
            dscale = sum_by_channel(dy * (x - mean.view(shape))) * inv_std
            gradients = [dy * (scale * inv_std).view(shape), dscale, sum_by_channel(dy)]
        pairs = zip(gradients, ctx.needs_input_grad, strict=False)
        return (*(gradient if wanted else None for gradient, wanted in pairs), None, None, None, None)


def conv(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    tf32: bool = False,
) -> torch.Tensor:
    """torch.nn.functional's conv1d, conv2d or conv3d, with gradients. It follows autocast."""
    if input.ndim == weight.ndim - 1:
        return conv(input[None], weight, bias, stride, padding, dilation, groups, tf32=tf32)[0]
    if torch.is_autocast_enabled(input.device.type):
        dtype = torch.get_autocast_dtype(input.device.type)
        input, weight = input.to(dtype), weight.to(dtype)
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "tf32": tf32}
    return Conv.apply(input, weight, bias, settings)


def batch_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """torch.nn.functional.batch_norm, with gradients."""
    return BatchNorm.apply(input, weight, bias, (running_mean, running_var), training, momentum, eps)


class Layers(torch.overrides.TorchFunctionMode):
    """Inside `with Layers():`, a model's convolutions and batchnorms run in ckd. Their gradients do too,
    wherever backward() is called. Transposed convolutions stay with PyTorch."""

    def __init__(self, *, tf32: bool = False) -> None:
        super().__init__()
        self.tf32 = tf32

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.conv1d, torch.conv2d, torch.conv3d):
            return conv(*args, **kwargs or {}, tf32=self.tf32)
        replaced = batch_norm if function is torch.nn.functional.batch_norm else function
        return replaced(*args, **kwargs or {})
