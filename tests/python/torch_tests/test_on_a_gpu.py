"""Real GPU tensors. These need CKD_TEST_DEVICE=cuda, and a PyTorch for that GPU."""

import os
import subprocess
import sys

import ckd
import ckd.torch
import pytest
import torch
import torch.nn.functional as F
from support.daemon import DEVICE

pytestmark = [
    pytest.mark.skipif(DEVICE == "host", reason="needs a GPU"),
    pytest.mark.usefixtures("connected"),
]


def integers(*shape):
    """Small enough that every sum is exact."""
    return torch.randint(-2, 3, shape, device="cuda").half()


def check(x, w):
    assert torch.equal(
        ckd.conv(x, w, padding=1).cpu().float(), F.conv2d(x.cpu().float(), w.cpu().float(), padding=1)
    )


@pytest.mark.filterwarnings("error")
def test_memory_that_the_allocator_has_freed_and_reused():
    w = integers(16, 16, 3, 3)
    for _ in range(4):
        check(integers(8, 16, 96, 96), w)
        torch.cuda.empty_cache()


def test_the_callers_stream_is_waited_for():
    x, w = integers(2, 16, 8, 8), integers(16, 16, 3, 3)
    expected = ckd.conv(x, w)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(x)
        assert torch.equal(ckd.conv(late, w), expected)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    x, w = integers(2, 16, 8, 8), integers(16, 16, 3, 3)
    found = ckd.conv(*(cupy.asarray(tensor.cpu().numpy()) for tensor in (x, w)))
    assert isinstance(found, cupy.ndarray) and (found.get() == ckd.conv(x, w).cpu().numpy()).all()


def test_expandable_segments_are_copied_with_one_warning(connected):
    program = """
import ckd, torch
for value in (1, 2):
    x = torch.full((2, 16, 8, 8), value, device="cuda").half()
    w = torch.ones(16, 16, 3, 3, device="cuda").half()
    assert (ckd.conv(x, w) == 144 * value).all()
"""
    env = {
        **os.environ,
        "CKD_SOCKET": connected.socket,
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    done = subprocess.run(
        [sys.executable, "-Walways", "-c", program], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stderr.count("ckd copies GPU arrays") == 1, done.stderr


def test_gradients():
    x, w = integers(2, 16, 8, 8).requires_grad_(), integers(16, 16, 3, 3).requires_grad_()
    dy = integers(2, 16, 6, 6)
    found = torch.autograd.grad(ckd.torch.conv(x, w), [x, w], dy)
    on_host = [tensor.detach().cpu().float().requires_grad_() for tensor in (x, w)]
    expected = torch.autograd.grad(F.conv2d(*on_host), on_host, dy.cpu().float())
    assert all(torch.equal(ours.cpu().float(), theirs) for ours, theirs in zip(found, expected, strict=True))
