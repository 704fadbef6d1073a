"""ROCm's runtime and compiler, as `scripts/install-deps rocm` installs them."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("CKD_ROCM_TOOLS", Path.home() / ".cache/ckd/rocm"))


def rocm_library(name):
    if not (FOLDER / "lib" / name).exists():
        pytest.skip(f"ROCm's {name} is not installed: scripts/install-deps rocm needs micromamba")
    return FOLDER / "lib" / name
