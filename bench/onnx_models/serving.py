"""One model, from NumPy array to NumPy array: in one process, and in many.  None loads a GPU runtime."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from gpu_memory import Meter
from networks.cases import Case

from onnx_models.crew import Crew, Settings, relative_error

IN_FLIGHT = 4
SAME = 1e-3  # as the result that was checked against f32


class Client:
    def __init__(self, case: Case, settings: Settings, **options: Any) -> None:
        data = np.load(settings.file(case, "data.npz"))
        self.x, self._checked = data["x"], data["y"].astype(np.float32)
        self._seconds = 5 * settings.seconds
        self.session = settings.session(settings.file(case, "f16.onnx"), **options)
        self.microseconds()

    def _check(self, y: np.ndarray) -> None:
        if relative_error(y, self._checked) > SAME:
            raise ValueError("a result differs from the one that was checked")

    def microseconds(self) -> float:
        start = time.perf_counter()
        (y,) = self.session.run(None, {"x": self.x})
        spent = time.perf_counter() - start
        self._check(y)
        return 1e6 * spent

    def rate(self, start: float) -> float:
        """Images a second, counting those that end within a window which all clients share."""
        count = 0
        while True:
            (y,) = self.session.run(None, {"x": self.x})
            if (now := time.time()) > start + self._seconds:
                self._check(y)
                return count * len(self.x) / self._seconds
            count += now >= start


def window_start() -> float:
    return time.time() + 0.1


def job(crew: Crew, case: Case, index: int, start: Any) -> None:
    client = Client(case, crew.settings)
    crew.wait_for_the_others()
    crew.results[index] = client.rate(start.value)


def measure_alone(case: Case, settings: Settings) -> None:
    client = Client(case, settings, timing=True)
    device = settings.device_us(client.session, client.x)
    clients = [Client(case, settings) for _ in range(IN_FLIGHT)]
    wall = settings.median(clients[0].microseconds)
    print(f"{case.name}: {wall:.0f} us from array to array, {device:.0f} of them on the device", flush=True)
    with ThreadPoolExecutor(IN_FLIGHT) as threads:
        rate = sum(threads.map(Client.rate, clients, [window_start()] * IN_FLIGHT))
    print(f"one process, {IN_FLIGHT} runs in flight: {rate:.0f} images/s", flush=True)
    print(f"one run at a time, the device could do {1e6 * case.batch / device:.0f} images/s", flush=True)


def measure(case: Case, processes: int, settings: Settings, meter: Meter | None) -> bool:
    if not settings.file(case, "data.npz").exists():
        return False
    crew, start, memory = Crew(processes, settings), multiprocessing.Value("d"), []

    def when_ready() -> None:
        memory.extend([f", in {meter.used_mib():.0f} MiB of GPU memory with the daemon's"] if meter else [])
        start.value = window_start()

    ok = crew.run([(job, (case, index, start)) for index in range(processes)], when_ready)
    print(f"{processes} processes: {sum(crew.results[:]):.0f} images/s{''.join(memory)}", flush=True)
    measure_alone(case, settings)
    return ok
