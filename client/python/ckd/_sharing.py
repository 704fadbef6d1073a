"""Puts arrays where the daemon can reach them."""

import contextlib
import ctypes
import os
import warnings
from collections.abc import Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from ckd._arrays import address_of, finish_writes, is_on_gpu, layout_of
from ckd._library import CRef, Error, call

ALIGNMENT = 256
RUNTIME_CALLS = {
    "cuda": {
        "allocate": "cuMemAlloc_v2",
        "free": "cuMemFree_v2",
        "copy": "cuMemcpyDtoDAsync_v2",
        "wait": "cuStreamSynchronize",
    },
    "hip": {
        "allocate": "hipMalloc",
        "free": "hipFree",
        "copy": "hipMemcpyDtoDAsync",
        "wait": "hipStreamSynchronize",
    },
}


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def moved(place: CRef, offset: int) -> CRef:
    return CRef(place.buffer, place.offset + offset)


class DaemonBlock:
    """Memory that the daemon holds. Copies go through the socket."""

    def __init__(self, handle: c_void_p, size: int) -> None:
        self.handle, self.place = handle, CRef()
        call("alloc", handle, max(size, 1), self.place)

    def write(self, offset: int, address: int, size: int) -> None:
        call("write", self.handle, moved(self.place, offset), address, size)

    def read(self, offset: int, address: int, size: int) -> None:
        call("read", self.handle, address, moved(self.place, offset), size)

    def free(self) -> None:
        call("release", self.handle, self.place)


def loaded_runtime(driver: str) -> ctypes.CDLL:
    """The one that the caller's arrays come from."""
    hip = [os.environ.get("CKD_HIP_LIBRARY"), *(f"libamdhip64.so{end}" for end in (".7", ".6", ".5", ""))]
    for name in filter(None, hip if driver == "hip" else ["libcuda.so.1"]):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    raise Error(f"this process has no {driver} runtime, which a staging copy needs", "device")


class GpuBlock:
    """Memory of this process that can be shared, as a stand-in for memory that cannot."""

    def __init__(self, handle: c_void_p, driver: str, size: int) -> None:
        self.handle, self.size, self.place = handle, size, CRef()
        self._runtime, self._names, base = loaded_runtime(driver), RUNTIME_CALLS[driver], c_void_p()
        self._call("allocate", byref(base), c_size_t(size))
        self._base = base.value or 0
        try:
            call("import", handle, base, self.place)
        except Error:
            self._call("free", base)
            raise

    def _call(self, what: str, *arguments: Any) -> None:
        if code := getattr(self._runtime, self._names[what])(*arguments):
            raise Error(f"{self._names[what]} failed with error {code}, for a staging copy", "device")

    def _copy(self, to: int, source: int, size: int) -> None:
        self._call("copy", c_void_p(to), c_void_p(source), c_size_t(size), None)
        self._call("wait", None)

    def write(self, offset: int, address: int, size: int) -> None:
        self._copy(self._base + offset, address, size)

    def read(self, offset: int, address: int, size: int) -> None:
        self._copy(address, self._base + offset, size)

    def free(self) -> None:
        call("release", self.handle, self.place)
        self._call("free", c_void_p(self._base))


class Sharing:
    """Every use of a GPU array asks the driver for its allocation's handle, and libckd sends only those that
    it does not hold. CUDA gives a reused address a new handle, so holding imports between calls is safe. ROCm
    makes no such promise, and there none is held."""

    def __init__(self, handle: c_void_p, driver: str) -> None:
        self._handle, self._driver = handle, driver
        self._held: dict[int, int] = {}  # by buffer, the allocation's base
        self._staging: GpuBlock | None = None
        self._warned = False

    def release(self) -> None:
        while self._held:
            call("release", self._handle, CRef(self._held.popitem()[0], 0))
        staging, self._staging = self._staging, None
        if staging:
            staging.free()

    def _release_freed(self) -> None:
        """An import keeps memory allocated that its owner has freed."""
        for buffer, base in list(self._held.items()):
            now = CRef()
            with contextlib.suppress(Error):
                call("import", self._handle, base, now)
                call("release", self._handle, now)
            if now.buffer != buffer:
                del self._held[buffer]
                call("release", self._handle, CRef(buffer, 0))

    def _import(self, address: int, cleanup: contextlib.ExitStack) -> CRef | None:
        """None if the memory cannot be shared."""
        if self._driver == "host":
            raise Error("an array is on a GPU, but the daemon runs on the host device", "invalid")
        place = CRef()
        try:
            call("import", self._handle, address, place)
        except Error as error:
            if error.status != "unsupported":
                raise
            if not self._warned:
                self._warned = True
                warnings.warn(f"ckd copies GPU arrays that it cannot share ({error})", RuntimeWarning, 2)
            return None
        if self._driver == "cuda" and place.buffer not in self._held:
            self._release_freed()
            self._held[place.buffer] = address - place.offset
        else:
            cleanup.callback(call, "release", self._handle, place)
        return place

    def _block(self, size: int, on_gpu: bool, cleanup: contextlib.ExitStack) -> DaemonBlock | GpuBlock:
        if not (on_gpu and size):
            block = DaemonBlock(self._handle, size)
            cleanup.callback(block.free)
            return block
        if self._staging and self._staging.size < size:
            outgrown, self._staging = self._staging, None
            outgrown.free()
        self._staging = self._staging or GpuBlock(self._handle, self._driver, size)
        return self._staging

    @contextlib.contextmanager
    def share(self, read: Sequence[Any], written: Sequence[Any]) -> Iterator[dict[int, CRef]]:
        """Gives each array's place, by its id(). All are on one device, and written ones have no gaps."""
        arrays = {id(array): array for array in (*read, *written)}
        on_gpu = is_on_gpu(written[0])
        finish_writes(written[0])
        with contextlib.ExitStack() as cleanup:
            places: dict[int, CRef] = {}
            staged: dict[int, tuple[int, int, int]] = {}
            size = 0
            for key, array in arrays.items():
                address, extent = address_of(array), layout_of(array).extent
                if on_gpu and extent and (place := self._import(address, cleanup)):
                    places[key] = place
                else:
                    staged[key] = size, address, extent
                    size += aligned(extent)
            if not staged:
                yield places
                return

            block = self._block(size, on_gpu, cleanup)
            places.update({key: moved(block.place, offset) for key, (offset, _, _) in staged.items()})
            for key in staged.keys() & map(id, read):
                block.write(*staged[key])
            yield places
            for key in staged.keys() & map(id, written):
                block.read(*staged[key])
