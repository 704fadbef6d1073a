"""Networks for test_networks.py."""

import itertools
import os

import torch
from torch import nn


def normalized():
    """The first bias has no gradient in exact arithmetic."""
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 4, 1))


class Fatal(nn.Conv2d):
    def forward(self, x):
        if torch.compiler.is_compiling():
            os._exit(1)
        return super().forward(x)


attempts = itertools.count()


def fatal_to_compile():
    """It is also short of memory when it is first built."""
    if next(attempts) == 0:
        raise torch.OutOfMemoryError
    return Fatal(3, 4, 1)
