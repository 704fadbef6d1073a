"""libckd, and the declarations of ckd.h that the package uses."""

import ctypes
import functools
import os
import shutil
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

SONAME = "libckd.so.0"

# In the order of ckd.h's enums.
OPS = (
    "fwd",
    "bwd_data",
    "bwd_weight",
    "bn_train",
    "bn_infer",
    "bn_bwd",
    "max_pool",
    "avg_pool",
    "elementwise",
    "upsample",
    "pad",
    "max_pool_bwd",
    "avg_pool_bwd",
    "norm",
    "norm_bwd",
)
TYPES = (None, "f16", "bf16", "f32", "f64", "i8", "i32", "e4m3", "e5m2", "e4m3_fnuz", "e5m2_fnuz")
SLOTS = (
    *(operand + extra for operand in ("x", "w", "dy") for extra in ("", "1", "2", "3")),
    *("y", "dx", "dw"),
    *(f"d{index}" for index in range(8)),
    *("amax", "sum", "sum_sq", "scale", "bias", "dscale", "dbias"),
    *("mean", "inv_std", "running_mean", "running_var", "mask", "dresidual", "argmax"),
)
FIRST_SLOTS, SLOT_ROOM = 34, 48  # CKD_TENSORS and CKD_SLOTS
POLICIES = ("wait", "background", "never")
STRIDED = 5
OVERLAP = 1
WITH_SAVED_STATS, WITH_RUNNING_STATS = 8, 16


class Error(RuntimeError):
    """A call that libckd or the daemon refused. `status` is the protocol's name for why, like "invalid"."""

    def __init__(self, message: str, status: str = "system") -> None:
        super().__init__(message)
        self.status = status


class CInfo(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("release", c_char * 32),
        ("driver", c_char * 16),
        ("device", c_char * 128),
        ("arch", c_char * 32),
        ("uuid", c_char * 40),
        ("runtime", c_char * 64),
        ("db", c_char * 4096),
        ("index", c_int64),
        ("memory_bytes", c_int64),
        ("private_pid", c_int64),
        ("socket", c_char * 108),
    ]


class CDaemon(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_char_p) for name in ("device", "db", "socket", "program")),
        *((name, c_bool) for name in ("if_absent", "log")),
    ]


class CRef(ctypes.Structure):
    _fields_ = [("buffer", c_uint32), ("offset", c_int64)]


class CCopy(ctypes.Structure):
    _fields_ = [("device", CRef), ("host", c_void_p), ("size", c_size_t)]


class CCopies(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, POINTER(CCopy)) for name in ("uploads", "downloads")),
        *((name, c_int) for name in ("upload_count", "download_count")),
    ]


class CTensor(ctypes.Structure):
    _fields_ = [("type", c_int), ("layout", c_int), ("alignment", c_int64), ("strides", c_int64 * 6)]


class CProblem(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_int) for name in ("op", "type", "layout", "rank")),
        ("batch", c_int64),
        ("in_channels", c_int64),
        ("input", c_int64 * 3),
        ("out_channels", c_int64),
        ("groups", c_int64),
        *((name, c_int64 * 3) for name in ("filter", "stride", "dilation", "pad_left", "pad_right")),
        ("output_pad", c_int64 * 3),
        ("split_k", c_int),
        *((name, c_bool) for name in ("transposed", "tf32", "per_activation", "biased_variance")),
        ("with_", ctypes.c_uint64),
        *((name, c_char_p) for name in ("epilogue", "reduce", "x_expr", "w_expr", "dy_expr")),
        ("tensors", CTensor * FIRST_SLOTS),
        ("exclude_padding", c_bool),
        ("later_tensors", CTensor * (SLOT_ROOM - FIRST_SLOTS)),
        *((name, c_bool) for name in ("centred", "per_image")),
        *((name, c_int64 * 3) for name in ("output", "spacing")),
        ("sampling", c_int),
        ("reflect", c_bool),
        *((name, c_bool) for name in ("per_pixel", "rms", "dither")),
    ]


class CArgs(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("eps", c_double),
        ("momentum", c_double),
        ("s", c_double * 8),
        ("tensors", CRef * SLOT_ROOM),
    ]


class COptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("instance", c_char_p),
        ("policy", c_int),
        ("budget_ms", c_int),
        ("retune", c_bool),
        ("limit_workspace", c_bool),
        ("max_workspace", c_int64),
        ("survey", c_int),
        ("seed", c_uint32),
        ("first", c_int),
        ("progress", c_void_p),
        ("context", c_void_p),
        ("no_cooperative", c_bool),
        ("only_tuned", c_bool),
    ]


class CResult(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_double) for name in ("microseconds", "tuned_microseconds", "flops", "bytes")),
        ("workspace_bytes", c_int64),
        ("source", c_int),
        ("tried", c_int),
        ("stored", c_bool),
        ("stale", c_bool),
        ("instance", c_char * 128),
        ("note", c_char * 512),
        ("instances", c_void_p),
        ("instance_count", c_int64),
    ]


class CLaunch(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("stream", c_void_p),
        ("tensors", POINTER(c_void_p)),
        ("tensor_count", c_int),
        ("workspace", c_void_p),
        ("workspace_bytes", c_int64),
        ("flags", ctypes.c_uint),
        ("eps", c_double),
        ("momentum", c_double),
        ("s", c_double * 8),
    ]


PARAMETERS: dict[str, list[Any]] = {
    "connect": [c_char_p, POINTER(c_void_p)],
    "start": [POINTER(CDaemon), POINTER(c_void_p)],
    "disconnect": [c_void_p],
    "interrupt": [c_void_p],
    "info": [c_void_p, POINTER(CInfo)],
    "alloc": [c_void_p, c_int64, POINTER(CRef)],
    "write": [c_void_p, CRef, c_void_p, c_size_t],
    "read": [c_void_p, c_void_p, CRef, c_size_t],
    "copy": [c_void_p, POINTER(CCopies)],
    "release": [c_void_p, CRef],
    "prefetch": [c_void_p, POINTER(CProblem), POINTER(COptions)],
    "plan": [c_void_p, POINTER(CProblem), c_void_p, c_void_p, POINTER(c_uint32), c_void_p],
    "release_plan": [c_void_p, c_uint32],
    "run": [c_void_p, c_uint32, c_void_p, c_void_p],
    "run_once": [c_void_p, POINTER(CProblem), POINTER(CArgs), POINTER(COptions), c_void_p],
    "load": [c_void_p, POINTER(CProblem), POINTER(COptions), c_int, POINTER(c_void_p), POINTER(CResult)],
    "key": [POINTER(CProblem), POINTER(c_void_p)],
    "unload": [c_void_p],
    "launch": [c_void_p, POINTER(CLaunch)],
}


def find_library() -> str:
    if named := os.environ.get("CKD_LIBRARY"):
        return named
    if daemon := shutil.which("ckd"):
        prefix = Path(daemon).resolve().parents[1]
        for folder in ("lib", "lib64"):
            if (prefix / folder / SONAME).exists():
                return str(prefix / folder / SONAME)
    return SONAME


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(find_library())
    except OSError as error:
        raise Error(
            f"cannot load libckd ({error}): install ckd, put its bin folder on the PATH, "
            "or name the library in $CKD_LIBRARY"
        ) from None
    for name, parameters in PARAMETERS.items():
        getattr(loaded, f"ckd_{name}").argtypes = parameters
    loaded.ckd_error.restype = loaded.ckd_status_name.restype = c_char_p
    loaded.ckd_disconnect.restype = loaded.ckd_interrupt.restype = loaded.ckd_unload.restype = None
    return loaded


def check(status: int | None) -> None:
    if status:
        ckd = library()
        raise Error(ckd.ckd_error().decode(errors="replace"), ckd.ckd_status_name(status).decode())


def call(name: str, *arguments: Any) -> None:
    check(getattr(library(), f"ckd_{name}")(*arguments))


def taken(memory: c_void_p, size: int = -1) -> bytes:
    """Copies and frees what libckd allocated: so many bytes, or a string."""
    try:
        return ctypes.string_at(memory, size)
    finally:
        ctypes.CDLL(None).free(memory)


def key_of(problem: CProblem) -> str:
    """The line that ck-tune reads and prints for it."""
    text = c_void_p()
    call("key", problem, text)
    return taken(text).decode()
