"""Starts and stops the real daemon.

CKD_BUILD is the build folder. CKD_TEST_DEVICE chooses the device (host by default).
"""

import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.client import Client

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CKD_BUILD", ROOT / "build")).resolve()
DEVICE = os.environ.get("CKD_TEST_DEVICE", "host")
CKD = BUILD / "bin/ckd"
CKD_WITH_FAULTS = BUILD / "tests/bin/ckd-test"
CKD_WITH_FLAWS = BUILD / "tests/bin/ckd-flawed"
SIMULATE = BUILD / "tests/simulator/simulate"

needs_simulator = pytest.mark.skipif(
    DEVICE != "host" or not SIMULATE.with_name("libsimulated_amdhip64.so").exists(),
    reason="the simulator is not built",
)

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:")


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def has_ended(pid):
    """It is gone, or a zombie with no other thread left."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


class Daemon:
    """A running ckd, as a context manager.

    `simulate` names a target of the simulator, such as "gfx942". `instances` are those of
    tests/faults to offer, such as "fault,hang". `env` adds to the environment. `program` is another
    build of the daemon.
    """

    def __init__(
        self,
        folder,
        *options,
        device=None,
        simulate=None,
        instances=None,
        db=None,
        socket=None,
        env=None,
        program=None,
    ):
        # A socket's path must be short, and pytest's folders are not.
        self._own = Path(tempfile.mkdtemp(prefix="ckd"))
        self.socket = Path(socket or self._own / "ckd.sock")
        self.db = Path(db or Path(folder) / "tuning.db")
        self.expects_restarts = bool(instances)
        self._clients = []
        self._log = self._own / "log"
        self.env = {"CKD_CACHE": str(BUILD / "tests/cache"), **os.environ, "CKD_SOCKET": str(self.socket)}
        self.env.update({"CKD_TEST_INSTANCES": instances or "", **(env or {})})

        ready, announce = os.pipe()
        command = [SIMULATE, simulate] if simulate else []
        command += [
            program or (CKD_WITH_FAULTS if instances else CKD),
            "--socket",
            self.socket,
            "--db",
            self.db,
        ]
        command += [
            "--device",
            device or {None: DEVICE, "sm_90": "cuda"}.get(simulate, "hip"),
            "--ready-fd",
            announce,
            *options,
        ]
        with open(self._log, "wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command], env=self.env, pass_fds=[announce], stdout=log, stderr=log
            )
        os.close(announce)
        with open(ready, "rb") as pipe:
            started = select.select([pipe], [], [], 120)[0] and pipe.readline()
        if not started:
            self.kill()
            log = self.log
            shutil.rmtree(self._own)
            raise RuntimeError(f"ckd did not start:\n{log}")

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def worker(self):
        return self.child("ckd-worker")

    def child(self, name):
        """The process id of the supervisor's living child of that name, or None."""
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                match = re.match(rf"(\d+) \({name}\) [^Z] (\d+)", stat.read_text())
            except OSError:
                continue
            if match and int(match[2]) == self.process.pid:
                return int(match[1])
        return None

    def connect(self, **settings):
        self._clients.append(Client(self.socket, **settings))
        return self._clients[-1]

    def status(self):
        with Client(self.socket) as client:
            return client.call("status")

    def kill(self):
        """kill -9. The worker dies with its supervisor, but holds the socket a moment longer."""
        worker = self.worker if self.process.poll() is None else None
        self.process.kill()
        self.process.wait()
        if worker:
            wait_until(lambda: has_ended(worker))

    def stop(self):
        """SIGTERM, after which it must end cleanly."""
        for client in self._clients:
            client.close()
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                assert self.process.wait(90) == 0, self.log
            finally:
                self.kill()
        assert not SANITIZER_REPORT.search(self.log), self.log
        assert self.expects_restarts or "starting a new worker" not in self.log, self.log

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self.stop()
        finally:
            # pytest shows this when the test fails.
            print(self.log, end="")
            shutil.rmtree(self._own)
