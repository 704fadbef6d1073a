"""ckd for PyTorch models."""

from ckd.torch._autograd import Layers, batch_norm, conv

__all__ = ["Layers", "batch_norm", "conv"]
