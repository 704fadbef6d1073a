"""The real compilers build every family for every target: with matrix instructions, no spills or warnings."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from compiling import ckd_compile, need

FULL = os.environ.get("CKD_FULL_TESTS") == "1"
# Each target's compiler, and how its matrix instructions are spelled.
TARGETS = {
    "gfx908": ("hipcc", "v_mfma_"),
    "gfx90a": ("hipcc", "v_mfma_"),
    "gfx942": ("clang-22", "v_mfma_"),
    "gfx950": ("clang-22", "v_mfma_"),
    "gfx1100": ("clang-22", "v_wmma_"),
    "gfx1201": ("clang-22", "v_wmma_"),
    "sm_90": (None, "mma"),
}
# It has 98 sums a thread. With seven registers spilled, it is still the fastest for 7x7 filters on an H100.
MAY_SPILL = {"sm_90": "depthwise:run=2,strip=7,ahead=1,"}
LINES = Path(__file__).with_name("problems.txt").read_text().splitlines()
PROBLEMS = [line.split(maxsplit=2) for line in LINES if not line.startswith("#")]


def runs_on(family, target):
    return not family.startswith("host") and (target == "sm_90" or not family.endswith("_sm90"))


def cases():
    for turn, target in enumerate(TARGETS):
        seen = set()
        for index, (family, cores, words) in enumerate(PROBLEMS):
            if runs_on(family, target) and (FULL or family not in seen or (index + turn) % 4 == 0):
                yield pytest.param(target, family, cores, words, id=f"{target}-{index}")
            seen.add(family)


def instructions(kernel):
    if kernel["target"] == "sm_90":
        return Path(kernel["files"] + ".ptx").read_text()
    return subprocess.check_output(["llvm-objdump-22", "-d", kernel["files"] + ".co"], text=True)


@pytest.mark.parametrize("target", TARGETS)
def test_every_family_has_a_problem(target):
    listed = re.findall(
        r"^FAMILY\((\w+)\)", (Path(__file__).parents[2] / "kernels/families.def").read_text(), re.M
    )
    # No command line states a pooling problem, so tests/pooling compiles those.
    assert {family for family in listed if runs_on(family, target)} - {row[0] for row in PROBLEMS} <= {"pool"}


@pytest.mark.parametrize(("target", "family", "cores", "words"), list(cases()))
def test_kernels_compile_well(target, family, cores, words, tmp_path):
    compiler, matrix_instruction = TARGETS[target]
    options = ["--target", target, "--instance", f"{family}:", "--dump", tmp_path]
    if compiler:
        need(compiler, "llvm-objdump-22")
        options += ["--compiler", compiler]
    elif cores == "matrix":
        options.append("--listing")
    result = ckd_compile(*options, *([] if FULL else ["--first", 1]), "-", input=words)
    if "libnvrtc.so" in result.stderr:
        pytest.skip("NVRTC is not installed")
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    assert all(kernel["registers"] > 0 for kernel in result.kernels)
    spilling = {kernel["instance"] for kernel in result.kernels if kernel["spilled"]}
    assert not {name for name in spilling if not name.startswith(MAY_SPILL.get(target, ()))}
    if cores == "matrix":
        with_cores = {
            kernel["instance"] for kernel in result.kernels if matrix_instruction in instructions(kernel)
        }
        assert with_cores == {kernel["instance"] for kernel in result.kernels}
