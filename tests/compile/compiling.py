"""Running ckd-compile from a test."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

BIN = Path(os.environ.get("CKD_BUILD", Path(__file__).parents[2] / "build")) / "bin"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def ckd_compile(*arguments, **options):
    """The finished process, with the kernels that it reported as `kernels`."""
    command = [BIN / "ckd-compile", "--json", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    result.kernels = [json.loads(line) for line in result.stdout.splitlines()]
    return result
