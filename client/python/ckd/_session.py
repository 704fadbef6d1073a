"""The process's one connection."""

import atexit
import contextlib
import ctypes
import dataclasses
import os
import threading
import warnings
from collections.abc import Iterator

from ckd._daemon import PrivateDaemon, default_socket, is_absent
from ckd._library import CInfo, Error, call
from ckd._sharing import Sharing

PathName = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Info:
    """The daemon in use. `driver` is "hip", "cuda" or "host", and `device` the model."""

    driver: str
    device: str
    arch: str
    release: str
    db: str
    socket: str
    private: bool


class Session:
    def __init__(self, socket: PathName | None, device: str | None, db: PathName | None) -> None:
        if socket and (device or db):
            raise ValueError("device and db are for a private daemon, and cannot be given with a socket")
        path = os.fspath(socket or default_socket())
        unanswered = not (socket or device or db) and is_absent(path)
        if unanswered and os.environ.get("CKD_SOCKET"):
            warnings.warn(f"no daemon is at $CKD_SOCKET, {path}; starting a private one", RuntimeWarning, 2)
        self.daemon = PrivateDaemon(device, db) if unanswered or device or db else None
        path = self.daemon.socket if self.daemon else path
        self.handle, found = ctypes.c_void_p(), CInfo(size=ctypes.sizeof(CInfo))
        try:
            call("connect", os.fsencode(path), self.handle)
            call("info", self.handle, found)
        except Error:
            self.close()
            raise
        texts = map(os.fsdecode, (found.driver, found.device, found.arch, found.release, found.db))
        driver, model, arch, release, database = texts
        self.info = Info(driver, model, arch, release, database, path, self.daemon is not None)
        self.sharing = Sharing(self.handle, driver)

    def close(self) -> None:
        call("disconnect", self.handle)
        self.handle.value = None
        if self.daemon:
            self.daemon.stop()


_lock = threading.RLock()
_session: Session | None = None


def lock() -> contextlib.AbstractContextManager[bool]:
    """Held for every call on a connection."""
    return _lock


@contextlib.contextmanager
def session() -> Iterator[Session]:
    """The connection, made at its first use, for this thread alone."""
    global _session
    with _lock:
        _session = _session or Session(None, None, None)
        yield _session


def connect(socket: PathName | None = None, *, device: str | None = None, db: PathName | None = None) -> Info:
    """Chooses the daemon: the one at `socket`, or a private one with this `device` or `db`.

    Without this call, or with no argument, it is the one at $CKD_SOCKET or /run/ckd/ckd.sock, and a private
    one if none is running there."""
    global _session
    with _lock:
        new = Session(socket, device, db)
        disconnect()
        _session = new
        return new.info


@atexit.register
def disconnect() -> None:
    """Closes the connection, and ends a private daemon. A later call connects again."""
    global _session
    with _lock:
        old, _session = _session, None
        if old:
            with contextlib.suppress(Error):
                old.sharing.release()
            old.close()


def info() -> Info:
    with session() as current:
        return current.info


def release_memory() -> None:
    """Lets go of the GPU memory shared so far. Call it before emptying an allocator's cache."""
    with _lock:
        if _session:
            _session.sharing.release()


def _leave_to_parent() -> None:
    global _lock, _session
    if _session:
        _session.daemon = None
        _session.close()
    _lock, _session = threading.RLock(), None


# The lock keeps a call from being in progress at the fork.
os.register_at_fork(
    before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_leave_to_parent
)
