import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.client import Refused, sealed_memfd
from support.daemon import DEVICE, ROOT, wait_until
from support.layer import Layer

on_host = pytest.mark.skipif(DEVICE != "host", reason="only the host device shares memfds")


def test_what_is_written_is_read_back(client):
    data = np.random.default_rng(0).integers(0, 256, (5 << 20) + 3, dtype=np.uint8)
    buffer, _ = client.upload(data)
    np.testing.assert_array_equal(client.read([buffer, 7], len(data) - 7, np.uint8), data[7:])


def test_fresh_memory_is_zeroed(client):
    for _ in range(4):
        reference = client.alloc(40000)
        assert not client.read(reference, 40000, np.uint8).any()
        client.write(reference, np.full(40000, 255, np.uint8))
        client.call("release", buffer=reference[0])


@pytest.mark.parametrize("offset, size", [(0, 101), (100, 1), (101, 0), (2**63 - 1, 2)])
def test_copies_stay_inside_the_buffer(client, offset, size):
    buffer, _ = client.alloc(100)
    for refused in (
        client.refusal("read", buffer=buffer, offset=offset, size=size),
        client.refusal("write", buffer=buffer, offset=offset, data=bytes(size)),
    ):
        assert refused.status == "invalid" and refused.message.startswith("offset")


def test_an_id_is_free_again_once_released(client):
    client.call("alloc", buffer=7, size=16)
    assert "in use" in client.refusal("alloc", buffer=7, size=16).message
    client.call("release", buffer=7)
    assert client.refusal("release", buffer=7).status == "not_found"
    assert client.call("alloc", buffer=7, size=32) == {"size": 32}


def test_a_connection_cannot_name_what_is_anothers(shared_daemon, client):
    layer = Layer(client)
    plan, other = layer.plan(), shared_daemon.connect()
    for refused in (
        other.refusal("read", buffer=layer.args["x"][0], size=4),
        other.refusal("release", buffer=layer.args["x"][0]),
        other.refusal("run", plan=plan),
        other.refusal("run", problem=layer.problem, args=layer.args),
        other.refusal("sequence", plan=99, steps=[{"plan": plan}]),
    ):
        assert refused.status == "not_found"


def test_bad_handles_are_refused(client):
    assert client.refusal("import", buffer=1, handle=bytes(63)).message.startswith("handle")
    assert client.refusal("import", buffer=1, handle=bytes(64)).status in ("invalid", "unsupported", "device")
    assert client.refusal("import", buffer=1, fd=True).message.startswith("fd")
    Layer(client).run()


@on_host
def test_shared_memory_is_used_in_place(client):
    layer = Layer(client)
    reference, memory = client.share(4096)
    layer.args["y"] = [reference[0], 256]
    layer.run()
    np.testing.assert_array_equal(np.frombuffer(memory, np.float32, layer.y.size, 256), layer.y.ravel())


@on_host
def test_memory_that_could_shrink_is_refused(client, tmp_path):
    unsealed = os.memfd_create("unsealed")
    os.ftruncate(unsealed, 4096)
    (tmp_path / "file").write_bytes(bytes(4096))
    for fd in (unsealed, os.open(tmp_path / "file", os.O_RDWR), *os.pipe()):
        assert client.refusal("import", descriptor=fd, buffer=1, fd=True).status == "invalid"
        os.close(fd)


@on_host
def test_each_descriptor_goes_to_its_own_request(client):
    stray = sealed_memfd(4096)
    client.call("hello", descriptor=stray)
    assert client.refusal("import", buffer=100, fd=True).status == "invalid"
    assert client.refusal("import", descriptor=stray, buffer=100, fd=True, colour=1).status == "invalid"
    request, message = client.pack("import", buffer=100, fd=True)
    socket.send_fds(client.socket, [message], [stray, stray])
    with pytest.raises(Refused):
        client.wait(request)
    os.close(stray)

    requests = {}
    for pages in range(1, 41):
        fd = sealed_memfd(4096 * pages)
        client.send("hello")
        request, message = client.pack("import", buffer=pages, fd=True)
        socket.send_fds(client.socket, [message[:pages]], [fd])
        client.socket.sendall(message[pages:])
        requests[pages] = request
        os.close(fd)
    for pages, request in requests.items():
        assert client.wait(request) == {"size": 4096 * pages}


def test_a_buffer_released_while_in_use_is_freed_afterwards(client):
    layer = Layer(client, channels=64, pixels=256)
    plan = layer.plan()
    requests = [client.send("run", plan=plan) for _ in range(20)]
    requests.append(client.send("release", buffer=layer.args["x"][0]))
    for request in requests:
        client.wait(request)
    layer.check()

    client.call("alloc", buffer=layer.args["x"][0], size=layer.x.nbytes)
    refused = client.refusal("run", plan=plan)
    assert refused.status == "not_found" and refused.message.startswith("args.x")
    client.call("bind", plan=plan, args={"x": client.upload(2 * layer.x)})
    client.call("run", plan=plan)
    layer.check(2 * layer.y)


VICTIM = """
import os, signal, sys
from support.client import Client
from support.layer import Layer
for turn in range(100):
    if os.fork() == 0:
        client = Client(sys.argv[1])
        layer = Layer(client, channels=32, pixels=64)
        layer.args["y"], _ = client.share(1 << 30)
        plan = layer.plan()
        for _ in range(turn):
            client.send("run", plan=plan)
        client.send("sequence", plan=1000, steps=[{"plan": plan}] * 5)
        client.send("run", plan=1000)
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.wait()[1] == signal.SIGKILL
"""


@on_host
def test_killed_clients_leave_nothing_behind(daemon):
    process = Path(f"/proc/{daemon.worker}")
    descriptors = len(list((process / "fd").iterdir()))
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", VICTIM, daemon.socket], env=environment, check=True)

    wait_until(lambda: daemon.status()["clients"] == 1)
    status = daemon.status()
    assert status["connections_total"] > 100
    assert [status[key] for key in ("buffers", "plans", "allocated_bytes", "imported_bytes")] == [0] * 4
    wait_until(lambda: "memfd:tensor" not in (process / "maps").read_text())
    database_files = 3
    wait_until(lambda: len(list((process / "fd").iterdir())) <= descriptors + database_files)
