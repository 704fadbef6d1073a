"""ckd-compile as its users meet it, and the daemon on a machine with ROCm but no AMD GPU."""

import ctypes.util
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from compiling import BIN, ckd_compile, need

SMALL = ["convfp16", "-n", "1", "-c", "16", "-H", "8", "-W", "8", "-k", "16", "-y", "1", "-x", "1", "-F", "1"]
ONE_INSTANCE = ["--instance", "igemm:", "--first", "1"]


def test_it_fills_the_cache_which_then_needs_no_compiler(tmp_path):
    need("clang-22", "llvm-readelf-22")
    common = ["--target", "gfx942", "--cache", tmp_path / "cache", *ONE_INSTANCE]
    first = ckd_compile(*common, "--compiler", "clang-22", "--dump", tmp_path, "--listing", *SMALL)
    assert first.returncode == 0, first.stderr
    kernel = first.kernels[0]
    assert not kernel["cached"]
    assert kernel["kernel"] in Path(kernel["files"] + ".hip").read_text()
    assert "s_endpgm" in Path(kernel["files"] + ".s").read_text()
    notes = subprocess.check_output(["llvm-readelf-22", "--notes", kernel["files"] + ".co"], text=True)
    assert re.search(rf"\.vgpr_count:\s+{kernel['registers']}\n", notes)

    second = ckd_compile(*common, "--compiler", "no-such-compiler", *SMALL)
    assert second.returncode == 0, second.stderr
    assert all(kernel["cached"] for kernel in second.kernels)


def test_a_dry_run_needs_no_compiler(tmp_path):
    options = ["--target", "gfx942", "--cache", tmp_path, "--compiler", "no-such-compiler", "--dry-run"]
    result = ckd_compile(*options, *ONE_INSTANCE, *SMALL)
    assert result.returncode == 0, result.stderr
    (kernel,) = result.kernels
    assert kernel["blocks"] > 0 and "registers" not in kernel and "error" not in kernel


def test_an_nvidia_listing_is_ptx(tmp_path):
    result = ckd_compile("--target", "sm_90", "--dump", tmp_path, "--listing", *ONE_INSTANCE, *SMALL)
    if "libnvrtc.so" in result.stderr:
        pytest.skip("NVRTC is not installed")
    assert "mma.sync" in Path(result.kernels[0]["files"] + ".ptx").read_text()


def test_spills_are_reported(tmp_path):
    need("clang-22")
    miser = tmp_path / "few-registers"
    miser.write_text(
        '#!/bin/sh\nsed -i "s/amdgpu_flat_work_group_size/amdgpu_num_vgpr(40), &/" "$TMPDIR/kernel.hip"\n'
        'exec clang-22 "$@"\n'
    )
    miser.chmod(0o755)
    result = ckd_compile(
        "--target", "gfx1100", "--cache", tmp_path, "--compiler", miser, *ONE_INSTANCE, *SMALL
    )
    assert any(kernel["spilled"] > 0 and kernel["scratch_bytes"] > 0 for kernel in result.kernels), (
        result.stderr
    )


def test_a_clang_stands_in_for_a_hipcc_older_than_the_target(tmp_path):
    need("hipcc", "clang-22")
    result = ckd_compile("--target", "gfx1100,gfx1201", "--cache", tmp_path, *ONE_INSTANCE, *SMALL)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (SMALL, 2, "give --target"),
        (["--target", "mi300", *SMALL], 2, '"mi300" is not a GPU target'),
        (["--target", "gfx942", "--jobs", "0", *SMALL], 2, "--jobs takes a number"),
        (["--target", "gfx942", "--instance", "nothing", *SMALL], 1, "no instance matches"),
        (["--target", "gfx942", "no-such-file"], 1, "No such file"),
        (
            ["--target", "gfx942", "--compiler", "no-such-cc", *ONE_INSTANCE, *SMALL],
            1,
            "no-such-cc was not found",
        ),
        (
            ["--target", "gfx777", "--compiler", "clang-22", *ONE_INSTANCE, *SMALL],
            1,
            "not know the target gfx777",
        ),
    ],
)
def test_mistakes_are_named(arguments, status, message, tmp_path):
    if "clang-22" in arguments:
        need("clang-22")
    result = ckd_compile("--cache", tmp_path, *arguments)
    assert result.returncode == status
    assert message in result.stderr


@pytest.fixture
def tune_with_real_rocm(tmp_path):
    if (
        not ctypes.util.find_library("amdhip64")
        or Path("/dev/kfd").exists()
        or Path("/dev/nvidiactl").exists()
    ):
        pytest.skip("needs libamdhip64 and no GPU")
    # The runtime keeps some memory when it finds no device.
    environment = {**os.environ, "CKD_HIP_LIBRARY": "", "ASAN_OPTIONS": "detect_leaks=0"}

    def tune(device):
        command = [BIN / "ck-tune", "--device", device, "--db", tmp_path / "db", "--json", "--verify", *SMALL]
        return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)

    return tune


def test_without_a_gpu_the_real_runtime_gives_way_to_the_host(tune_with_real_rocm):
    result = tune_with_real_rocm("auto")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["instance"].startswith("host")


def test_without_a_gpu_asking_for_hip_gives_the_runtimes_reason(tune_with_real_rocm):
    result = tune_with_real_rocm("hip")
    assert result.returncode != 0
    assert re.search(r"no usable GPU: .* \(hip error 10[01]\)", result.stderr), result.stderr
