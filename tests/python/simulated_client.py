"""Runs under the simulator, with a stand-in for CuPy whose arrays are in the simulated GPU's memory."""

import contextlib
import ctypes
import os
import sys
import warnings
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import ckd
import numpy as np
from ckd._session import session

CUDA = ckd.info().driver == "cuda"
runtime = ctypes.CDLL("libcuda.so.1" if CUDA else os.environ["CKD_HIP_LIBRARY"])
TO_DEVICE, TO_HOST = 1, 2


class Device(contextlib.nullcontext):
    id = 0


class Array:
    device = Device()

    def __init__(self, shape, dtype, allocate=runtime.hipMalloc):
        self.host, self.pointer = np.empty(shape, dtype), c_void_p()
        assert allocate(byref(self.pointer), c_size_t(self.host.nbytes), 1) == 0
        self.data = SimpleNamespace(ptr=self.pointer.value)

    def __getattr__(self, name):
        return getattr(self.host, name)

    def set(self, values):
        """The copy is only queued, so a call that does not wait for the stream reads something else."""
        self.host[...] = values
        source, size = c_void_p(self.host.ctypes.data), c_size_t(self.host.nbytes)
        queued.append(lambda: runtime.hipMemcpy(self.pointer, source, size, TO_DEVICE))
        return self

    def get(self):
        runtime.hipMemcpy(c_void_p(self.host.ctypes.data), self.pointer, c_size_t(self.host.nbytes), TO_HOST)
        return self.host


def synchronize():
    while queued:
        assert queued.pop(0)() == 0


queued = []
cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(synchronize=synchronize))
sys.modules["cupy"] = SimpleNamespace(ndarray=Array, empty=Array, cuda=cuda)
results = []


def check(seed, allocate=runtime.hipMalloc):
    """Returns x, after checking a batchnorm of it."""
    values = np.random.default_rng(seed).integers(-3, 4, (8, 4)).astype(np.float32)
    x = Array(values.shape, values.dtype, allocate).set(values)
    results.append(ckd.batch_norm(x, ones, ones, ones, ones, eps=0))
    np.testing.assert_array_equal(results[-1].get(), values)
    return x


sys.modules["cupy"].float32 = np.float32
ones = Array(4, np.float32).set(1)
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    for seed in range(3):
        assert runtime.hipFree(check(seed).pointer) == 0
    assert not warned
    with session() as current:  # the statistics, the results, and only the last x
        assert len(current.sharing._held) == (1 + len(results) + 1 if CUDA else 0)
    for seed in range(2):
        check(seed, runtime.hipMallocManaged)
    assert len(warned) == 1 and "cannot share" in str(warned[0].message)

# NumPy arrays reach a GPU too.
values, one = np.arange(32, dtype=np.float32).reshape(8, 4), np.ones(4, np.float32)
np.testing.assert_array_equal(ckd.batch_norm(values, one, one, one, one, eps=0), values)
