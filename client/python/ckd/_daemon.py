"""A private daemon, for when none is running."""

import os
import shutil
import socket
import subprocess
import tempfile

from ckd._library import Error, find_daemon

LONGEST_SOCKET_FOLDER = 80


def default_socket() -> str:
    return os.environ.get("CKD_SOCKET") or "/run/ckd/ckd.sock"


def is_absent(path: str) -> bool:
    """A daemon that refuses us is not absent: a private one would quietly fill another database."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionRefusedError)
    return False


class PrivateDaemon:
    """It also ends by itself when this process does."""

    def __init__(self, device: str | None, db: str | os.PathLike[str] | None) -> None:
        program = find_daemon()
        if not program:
            raise Error("no daemon is running, and there is no ckd on the PATH to start", "connection")
        parent = tempfile.gettempdir()
        short = len(os.fsencode(parent)) <= LONGEST_SOCKET_FOLDER
        self._folder = tempfile.mkdtemp(prefix="ckd-", dir=parent if short else "/tmp")
        self.socket = os.path.join(self._folder, "ckd.sock")
        ready, announce = os.pipe()
        command = [program, "--private", "--quiet", "--socket", self.socket, "--ready-fd", str(announce)]
        command += ["--device", device] if device else []
        command += ["--db", os.fspath(db)] if db else []
        with open(ready, "rb") as pipe:
            try:
                # In its own session, so that Ctrl-C at a prompt does not end it.
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[announce], start_new_session=True
                )
            finally:
                os.close(announce)
            if not pipe.readline():
                self.stop()
                raise Error(
                    "the private daemon did not start; 'ck-tune doctor' checks this machine", "connection"
                )

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
