"""ckd declares the vendors' interfaces itself. These tests hold that against their headers and libraries."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.rocm import rocm_library

ROOT = Path(__file__).parents[2]
HEADERS = ["launch/gpu_api.h", "compiler/nvrtc_api.h", "compiler/hiprtc_api.h"]
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
ROCM = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))


def flags_for(vendor):
    if vendor == "cuda" and (CUDA / "include/nvrtc.h").exists():
        return ["-DCHECK_CUDA", "-isystem", CUDA / "include"]
    if vendor == "hip" and any(
        (top / "include/hip/hip_runtime_api.h").exists() for top in (ROCM, Path("/usr"))
    ):
        return ["-DCHECK_HIP", "-D__HIP_PLATFORM_AMD__", "-isystem", ROCM / "include"]
    pytest.skip(f"the {vendor} headers are not installed")


def check(vendor, headers, program):
    source = Path(__file__).with_name("declarations.cpp")
    command = ["c++", "-std=c++17", *flags_for(vendor), "-I", headers, source, "-o", program]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_declarations_match_the_header(vendor, tmp_path):
    result = check(vendor, ROOT, tmp_path / "check")
    assert result.returncode == 0, result.stderr
    subprocess.run([tmp_path / "check"], check=True)


@pytest.mark.parametrize(("vendor", "named"), [("cuda", "cuMemGetInfo_v2"), ("hip", "hipMemGetInfo")])
def test_a_wrong_declaration_is_noticed(vendor, named, tmp_path):
    for header in HEADERS:
        (tmp_path / header).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / header, tmp_path / header)
    changed = tmp_path / HEADERS[0]
    changed.write_text(changed.read_text().replace("(size_t *free,", "(unsigned *free,"))
    assert f"failed: {named}" in check(vendor, tmp_path, tmp_path / "check").stderr


@pytest.mark.parametrize(
    ("prefix", "library"),
    [("cu", CUDA / "lib64/stubs/libcuda.so"), ("hip", "libamdhip64.so")],
    ids=["cuda", "hip"],
)
def test_the_library_exports_every_symbol(prefix, library):
    try:
        loaded = ctypes.CDLL(str(library))
    except OSError:
        pytest.skip(f"{library} is not installed")
    required = (ROOT / HEADERS[0]).read_text().split("#define HIP_OPTIONAL_CALLS")[0]
    symbols = set(re.findall(rf"\b{prefix}(?!Error|StreamNon|EventDefault|StreamCapture)[A-Z]\w+", required))
    assert len(symbols) > 30
    assert [symbol for symbol in symbols if not hasattr(loaded, symbol)] == []


def test_rocm_6_has_our_symbols_and_error_codes():
    """Its package has no headers, so the libraries are asked; in a process that has loaded no other ROCm."""
    text = "".join((ROOT / header).read_text() for header in HEADERS)
    symbols = set(re.findall(r"(?:X\(|, )(hip(?:rtc)?[A-Z]\w+), *(?:\\\s*)?\(", text))
    errors = dict(re.findall(r"(hipError\w+), (\d+)\)", text))
    assert len(symbols) > 40 and {"hipGetDevicePropertiesR0600", "hiprtcGetCode"} < symbols and errors
    program = f"""
import ctypes
hip, hiprtc = map(ctypes.CDLL, {[str(rocm_library(name)) for name in ("libamdhip64.so", "libhiprtc.so")]})
hip.hipGetErrorName.restype = ctypes.c_char_p
print(*(name for name in {symbols} if not hasattr(hiprtc if name.startswith("hiprtc") else hip, name)))
print(*(hip.hipGetErrorName(int(code)).decode() for code in {list(errors.values())}))
"""
    missing, names = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert not missing and names.split() == list(errors)
