"""What AMD's machine code must look like in igemm's main loop, and around a write-back of the cache."""

import re
import statistics
from pathlib import Path

import ceiling
import pytest
from compiling import BIN, FULL, amd_compiler, ckd_compile
from exec_mask import assert_wmma_has_all_lanes
from layers import shape_from_key
from listing import (
    MACHINES,
    MATRIX,
    MULTIPLIES,
    busy_share,
    count,
    disassemble,
    is_direct_load,
    main_loop,
    vector_count,
)

LAYER = "convfp16 -n 128 -c 256 -H 14 -W 14 -k 256 -y 3 -x 3 -p 1 -q 1 --layout NHWC"
BUILDS = [(target, "clang-22") for target in MACHINES]
BUILDS += [(target, "rocm") for target in MACHINES if target != "gfx950"]  # which ROCm 6.3 does not know
# Vector instructions to a matrix instruction, by the wave's size. The backward passes interleave their loads.
MOST_VECTOR = {"fwd": {64: 1.5, 32: 1.75}, "bwd_data": {64: 1.5, 32: 2}, "bwd_weight": {64: 2.75, 32: 3.75}}


def listing_of(target, compiler, problem, folder, *options):
    common = ["--target", target, "--compiler", amd_compiler(compiler), "--dump", folder, "--first", 1]
    result = ckd_compile(*common, *options, "-", input=problem)
    assert result.returncode == 0, result.stderr
    kernel = result.kernels[0]
    assert not kernel["spilled"] and not kernel["scratch_bytes"], kernel
    return disassemble(Path(kernel["files"] + ".co"))


def is_load(line):
    return line.startswith("buffer_load_")


def products_before_each_load_is_waited_for(loop):
    """Loads complete in order, and a wait says how many may still be outstanding."""
    outstanding, products, covers = [], 0, []
    for line in 4 * loop:
        products += line.startswith(MATRIX)
        if is_load(line):
            outstanding.append(products)
        elif wait := re.search(r"vmcnt\((\d+)\)|s_wait_loadcnt (\w+)|s_wait_loadcnt_dscnt (\w+)", line):
            left = int(wait[3], 0) >> 8 if wait[3] else int(wait[1] or wait[2], 0)
            while len(outstanding) > left:
                covers.append(products - outstanding.pop(0))
    return covers


def loops():
    """Backward data has one operand of each of the other passes' kinds, so CDNA and clang-22 sample it."""
    for target, compiler in BUILDS:
        for op in MOST_VECTOR:
            if FULL or op != "bwd_data" or ("gfx9" in target and compiler == "clang-22"):
                yield target, compiler, op


@pytest.mark.parametrize(("target", "compiler", "op"), list(loops()))
def test_main_loop(target, compiler, op, tmp_path):
    listing = listing_of(target, compiler, LAYER, tmp_path, "--instance", "igemm:", "--pass", op)
    assert_wmma_has_all_lanes(listing, op)
    loop = main_loop(listing)
    products, loads = count(loop, *MATRIX), [line for line in loop if is_load(line)]
    assert vector_count(loop) <= MOST_VECTOR[op][MACHINES[target].lanes] * products
    assert not count(loop, *MULTIPLIES), "a division, or an address that is worked out anew"
    assert not count(loop, "v_readfirstlane", "v_readlane", "s_load_")
    assert not count(loop, "buffer_gl0_inv", "buffer_inv", "global_inv")
    assert count(loop, "s_cbranch", "s_branch") == 1

    # No phase of loads: there are products among them, and each has most of a step to arrive in.
    places = [at for at, line in enumerate(loop) if is_load(line)]
    assert count(loop[places[0] : places[-1]], *MATRIX) >= products / 8
    steps_of_cover = min(products_before_each_load_is_waited_for(loop)) / products
    assert steps_of_cover >= (1.5 if target == "gfx950" else 0.75)
    if target == "gfx950":
        assert all(map(is_direct_load, loads)) and not count(loop, "ds_write", "v_perm")
        assert (count(loop, "ds_read_b64_tr_b16") > 0) == (op != "fwd")


@pytest.mark.parametrize("compiler", ["clang-22", "rocm"])
def test_the_plain_loop_of_small_tiles_wastes_nothing_either(compiler, tmp_path):
    small = "convfp16 -n 8 -c 32 -H 14 -W 14 -k 32 -y 3 -x 3 -p 1 -q 1 -F 4 --layout NHWC"
    loop = main_loop(listing_of("gfx1201", compiler, small, tmp_path, "--instance", "igemm:32x*x2,"))
    assert not count(loop, *MULTIPLIES, "v_readfirstlane", "global_inv")


@pytest.mark.parametrize(
    ("problem", "instance"),
    [
        ("bnormfp16 -n 128 -c 256 -H 14 -W 14 -m 1 --forw 1 -s 1 --layout NHWC", "batchnorm:multi_block"),
        ("avg_pool f16 nhwc n1 c64 i128x128 f128x128 s1x1 d1x1 p0x0/0x0", "image_pool:"),
    ],
    ids=["batchnorm", "image_pool"],
)
@pytest.mark.parametrize(("target", "compiler"), [("gfx950", "clang-22"), ("gfx942", "rocm")])
def test_a_write_back_is_waited_for(target, compiler, problem, instance, tmp_path):
    """Otherwise another block can be told of data that is still in this chiplet's L2."""
    listing = listing_of(target, compiler, problem, tmp_path, "--instance", instance)
    write_backs = [at for at, line in enumerate(listing) if line.startswith("buffer_wbl2")]
    assert write_backs
    for at in write_backs:
        ends = re.compile(r"s_waitcnt vmcnt\(0\)|\w+_(atomic|store)|s_barrier|s_c?branch|s_endpgm")
        assert next(filter(ends.match, listing[at:])).startswith("s_waitcnt"), listing[at : at + 8]


@pytest.mark.parametrize(
    ("target", "instructions", "share", "limit"),
    [
        ("gfx942", {"v_mfma_f32": 16, "v_add_u32": 61, "ds_read_b128": 12}, 256 / 384, "LDS"),
        ("gfx950", {"v_mfma_f32": 32, "v_add_u32": 106, "ds_read_b128": 16}, 512 / 552, "vector"),
        ("gfx950", {"v_mfma_f32": 32, "ds_read2_b32": 32, "buffer_load_dwordx4 lds": 8}, 512 / 768, "LDS"),
        ("gfx1100", {"v_wmma_f32": 16, "v_add_nc_u32": 98, "v_mul_lo_u32": 18}, 512 / 682, "vector"),
    ],
)
def test_the_share_of_a_loop(target, instructions, share, limit):
    body = [name for name, times in instructions.items() for _ in range(times)]
    listing = ["<igemm>:", "v_mov_b32", "<L0>:", *body, "s_cbranch_scc1 L0", "ds_write_b128", "s_endpgm"]
    assert busy_share(main_loop(listing), MACHINES[target]) == (pytest.approx(share), limit)


@pytest.mark.parametrize(
    ("op", "sizes", "instance", "blocks", "fill"),
    [
        ("fwd", "n128 c256 k256 i14x14 s1x1", "igemm:128x128x64x1", 392, 392 / 608),
        ("fwd", "n304 c64 k64 i8x16 s1x1", "igemm:128x128x64x1", 304, 1 / 2),
        ("bwd_weight", "n3 c64 k64 i8x8 s1x1", "igemm:64x64x64x2,split=2", 2, 1.5 / 304),
        ("bwd_data", "n76 c64 k64 i16x16 s2x2", "igemm:64x64x64x2", 304, 1 / 4),
    ],
    ids=["a last round", "an overhanging tile", "uneven slices", "phases with no tap"],
)
def test_what_lowers_fill(op, sizes, instance, blocks, fill):
    shape = shape_from_key(f"{op} f16 nhwc {sizes} f1x1 d1x1 p0x0/0x0")
    assert ceiling.fill_of(shape, instance, blocks, 304) == pytest.approx(fill)


def resnet():
    return ceiling.lines_of(ceiling.ROOT / "bench/layers.tsv", "resnet50")


@pytest.mark.parametrize("target", MACHINES)
def test_woven_tiles_fill_the_device(target):
    fills = ceiling.Estimator(BIN.parent, "clang-22", target).fills(resnet()).values()
    best = [max((fill for name, fill in offers.items() if "woven" in name), default=0) for offers in fills]
    assert len(best) == 66 and statistics.mean(best) >= 0.9


@pytest.mark.parametrize("target", MACHINES if FULL else ["gfx950"])
def test_ceilings(target):
    """Of one layer; in the full run, of all of ResNet-50's."""
    estimator = ceiling.Estimator(BIN.parent, amd_compiler("clang-22"), target)
    mean = statistics.mean(row.ceiling for row in estimator.rows(resnet() if FULL else [LAYER]))
    assert mean >= (0.9 if target == "gfx1100" else 0.85)
