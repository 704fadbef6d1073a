"""ckd for PyTorch models: training through autograd, and inference through torch.compile."""

from ckd.torch._autograd import Layers, batch_norm, conv
from ckd.torch._backend import backend, report
from ckd.torch._sequence import reload_weights

__all__ = ["Layers", "backend", "batch_norm", "conv", "reload_weights", "report"]
