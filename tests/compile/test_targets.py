"""The real compilers build every family for every target: with matrix instructions, no spills or warnings."""

import re
import struct
from pathlib import Path

import pytest
from compiling import FULL, amd_compiler, ckd_compile
from exec_mask import assert_wmma_has_all_lanes, under_narrowed_exec
from listing import count, disassemble

# Each target's compiler, and how its matrix instructions are spelled.
TARGETS = {
    "gfx908": ("hipcc", "v_mfma_"),
    "gfx90a": ("hipcc", "v_mfma_"),
    "gfx942": ("clang-22", "v_mfma_"),
    "gfx950": ("clang-22", "v_mfma_"),
    "gfx1100": ("clang-22", "v_wmma_"),
    "gfx1201": ("clang-22", "v_wmma_"),
    "sm_90": (None, "MMA"),
}
ROCM_TARGETS = ["gfx942", "gfx1100", "gfx1201"]  # ROCm 6.3 does not know gfx950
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
                yield pytest.param(target, TARGETS[target][0], family, cores, words, id=f"{target}-{index}")
            seen.add(family)
    seen = set()
    for index, (family, cores, words) in enumerate(PROBLEMS):
        for turn, target in enumerate(ROCM_TARGETS):
            sampled = cores == "matrix" and family not in seen and index % len(ROCM_TARGETS) == turn
            if runs_on(family, target) and (FULL or sampled):
                yield pytest.param(target, "rocm", family, cores, words, id=f"{target}-rocm-{index}")
        seen.add(family)


def sass_matrix_instructions(cubin):
    """By their opcodes: NVRTC has no disassembler, and PTX would cost each kernel a second compilation."""
    # HMMA, IMMA, HGMMA, IGMMA, QGMMA, and HGMMA with an operand in registers.
    opcodes = {0x23C, 0x237, 0x9F0, 0x9F1, 0x9F3, 0xDF0}
    table, entry_size, count = struct.unpack_from("<Q10xHH", cubin, 40)
    sections = [struct.unpack_from("<8xQ8xQQ", cubin, table + i * entry_size) for i in range(count)]
    executable = 4
    code = b"".join(cubin[start : start + size] for flags, start, size in sections if flags & executable)
    return ["MMA" for (word,) in struct.iter_unpack("<H14x", code) if word & 0xFFF in opcodes]


def instructions(kernel):
    if kernel["target"] == "sm_90":
        return sass_matrix_instructions(Path(kernel["files"] + ".cubin").read_bytes())
    return disassemble(Path(kernel["files"] + ".co"))


@pytest.mark.parametrize("target", TARGETS)
def test_every_family_has_a_problem(target):
    listed = re.findall(
        r"^FAMILY\((\w+)\)", (Path(__file__).parents[2] / "kernels/families/families.def").read_text(), re.M
    )
    assert {family for family in listed if runs_on(family, target)} <= {row[0] for row in PROBLEMS}


@pytest.mark.parametrize(("target", "compiler", "family", "cores", "words"), list(cases()))
def test_kernels_compile_well(target, compiler, family, cores, words, tmp_path):
    matrix_instruction = TARGETS[target][1]
    options = ["--target", target, "--instance", f"{family}:", "--dump", tmp_path]
    if compiler:
        options += ["--compiler", amd_compiler(compiler)]
    result = ckd_compile(*options, *([] if FULL else ["--first", 1]), "-", input=words)
    if "libnvrtc.so" in result.stderr:
        pytest.skip("NVRTC is not installed")
    assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
    assert all(kernel["registers"] > 0 for kernel in result.kernels)
    spilling = {kernel["instance"] for kernel in result.kernels if kernel["spilled"]}
    assert not {name for name in spilling if not name.startswith(MAY_SPILL.get(target, ()))}
    if cores == "matrix":
        listings = [(kernel["instance"], instructions(kernel)) for kernel in result.kernels]
        with_products = {name for name, listing in listings if count(listing, matrix_instruction)}
        assert with_products == set(dict(listings))
        for name, listing in listings:
            assert_wmma_has_all_lanes(listing, name)
    elif target == "sm_90":
        assert not any(count(instructions(kernel), matrix_instruction) for kernel in result.kernels)


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize("compiler", ["clang-22", "rocm"])
def test_wmma_is_not_sunk_into_the_branch_that_guards_its_stores(target, compiler, tmp_path):
    options = [
        "--target",
        target,
        "--compiler",
        amd_compiler(compiler),
        "--processors",
        4,
        "--dump",
        tmp_path,
    ]
    ragged = "convint8 --layout NHWC -n 2 -g 12 -c 48 -k 48 -H 6 -W 7 -y 3 -x 3 -p 1 -q 1 -F 1"
    result = ckd_compile(*options, "--instance", "grouped:*wave=3x2", "--first", 1, "-", input=ragged)
    assert result.returncode == 0, result.stderr
    kernel = result.kernels[-1]
    listing = instructions(kernel)
    assert count(listing, "v_wmma_") and any("_store_" in line for line in under_narrowed_exec(listing))
    assert_wmma_has_all_lanes(listing, kernel["instance"])


@pytest.mark.parametrize("target", ["gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"])
def test_ryzen_has_wmma_and_buffer_loads(target, tmp_path):
    options = ["--target", target, "--compiler", amd_compiler("clang-22"), "--dump", tmp_path]
    result = ckd_compile(*options, "--instance", "igemm:", "--first", 1, "-", input=PROBLEMS[0][2])
    assert result.returncode == 0, result.stderr
    (kernel,) = result.kernels
    listing = instructions(kernel)
    assert count(listing, "v_wmma_") and count(listing, "buffer_load_") and not kernel["spilled"]
    assert_wmma_has_all_lanes(listing, kernel["instance"])
