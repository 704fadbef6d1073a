"""Running ckd-compile from a test."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.rocm import rocm_library

BIN = Path(os.environ.get("CKD_BUILD", Path(__file__).parents[2] / "build")) / "bin"
FULL = os.environ.get("CKD_FULL_TESTS") == "1"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def amd_compiler(name):
    """For --compiler. "rocm" is ROCm's own, whose code differs from that of a distribution's clang."""
    need("llvm-objdump-22", *([] if name == "rocm" else [name]))
    return rocm_library("libhiprtc.so") if name == "rocm" else name


def ckd_compile(*arguments, **options):
    """The finished process, with the kernels that it reported as `kernels`."""
    command = [BIN / "ckd-compile", "--json", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    result.kernels = [json.loads(line) for line in result.stdout.splitlines()]
    return result
