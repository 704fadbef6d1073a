"""The memory in use on the first NVIDIA GPU, by all processes, from the driver's management library."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator

MIB = 1 << 20
POLL_SECONDS = 0.001


class Meter:
    """Counts from what was in use when it was made, so nothing else may use the GPU meanwhile."""

    def __init__(self) -> None:
        self._library, self._device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self._device))
        self._before = 0.0
        self._before = self.used_mib()

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise OSError(f"{name} failed with NVML error {code}")

    def used_mib(self) -> float:
        total_free_used = (ctypes.c_uint64 * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._device, total_free_used)
        return total_free_used[2] / MIB - self._before

    @contextlib.contextmanager
    def readings(self) -> Iterator[list[float]]:
        """The list grows for as long as the block runs."""
        found, done = [self.used_mib()], threading.Event()

        def poll() -> None:
            while not done.wait(POLL_SECONDS):
                found.append(self.used_mib())

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield found
        finally:
            done.set()
            thread.join()
