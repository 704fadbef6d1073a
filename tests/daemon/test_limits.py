import os
import select

import pytest
from support.client import Refused, sealed_memfd
from support.daemon import wait_until
from support.layer import Layer, pointwise


def limits(client):
    return client.call("hello")["limits"]


def outcomes(client, requests):
    """Each request's status, having sent them a window at a time."""
    statuses = []
    for start in range(0, len(requests), 1000):
        window = requests[start : start + 1000]
        client.socket.sendall(b"".join(message for _, message in window))
        for request, _ in window:
            try:
                client.wait(request)
                statuses.append("ok")
            except Refused as refused:
                statuses.append(refused.status)
    return statuses


def test_memory_is_limited_by_user_not_by_connection(start_daemon):
    daemon = start_daemon("--user-memory", "1M")
    first, second = daemon.connect(), daemon.connect()
    buffer, _ = first.alloc(768 << 10)
    assert second.refusal("alloc", buffer=1, size=512 << 10).status == "limit"
    first.call("release", buffer=buffer)
    second.alloc(1 << 20)


def test_connections_past_the_limit_are_told_so(daemon):
    first = daemon.connect()
    clients = [daemon.connect() for _ in range(limits(first)["user_connections"] - 1)]
    clients[-1].call("hello")
    extra = daemon.connect()
    extra.receive()
    assert extra.notifications[0][1]["status"] == "limit"
    clients[0].close()
    wait_until(lambda: first.call("status")["clients"] == len(clients))
    daemon.connect().call("hello")


def test_buffers_plans_and_steps_are_limited(start_daemon):
    client = start_daemon(device="host").connect()
    limit = limits(client)
    plan = client.plan(pointwise(), policy="never")["plan"]

    count = limit["user_buffers"]
    requests = [client.pack("alloc", buffer=1 + i, size=1) for i in range(count + 1)]
    assert outcomes(client, requests) == ["ok"] * count + ["limit"]

    count, steps = limit["user_steps"] // limit["sequence_steps"], [{"plan": plan}] * limit["sequence_steps"]
    requests = [client.pack("sequence", plan=100 + i, steps=steps) for i in range(count + 1)]
    assert outcomes(client, requests) == ["ok"] * count + ["limit"]
    for i in range(count):
        client.call("release", plan=100 + i)

    count = limit["user_plans"] - 1
    requests = [client.pack("sequence", plan=100 + i, steps=steps[:1]) for i in range(count + 1)]
    assert outcomes(client, requests) == ["ok"] * count + ["limit"]
    assert client.refusal("plan", plan=99, problem=pointwise()).status == "limit"


@pytest.mark.parametrize("kind", ["requests", "bytes", "descriptors"])
def test_what_queues_behind_a_tuning_is_limited_and_cancel_is_still_heard(hold, kind):
    client = hold.daemon.connect()
    limit = limits(client)[f"queued_{kind}"]
    tuning = client.send("plan", plan=1, problem=pointwise())
    hold.wait_until_held()
    if kind == "requests":
        client.socket.sendall(client.pack("release", plan=5)[1] * (limit - 1))
        last = client.send("release", plan=5)
    elif kind == "bytes":
        last = [client.send("write", buffer=5, data=bytes(limit // 4)) for _ in range(4)][-1]
    else:
        fd = sealed_memfd(4096)
        last = [client.send("import", descriptor=fd, buffer=5, fd=True) for _ in range(limit + 1)][-1]
        os.close(fd)
    client.receive()
    assert list(client.replies) == [last]
    with pytest.raises(Refused, match=f"limit: .*{kind}"):
        client.wait(last)
    client.send("cancel", request=tuning)
    with pytest.raises(Refused, match="cancelled"):
        client.wait(tuning)


def test_a_slow_reader_loses_nothing_and_one_that_never_reads_is_dropped(daemon):
    slow, deaf, layer = daemon.connect(), daemon.connect(), Layer(daemon.connect())
    size = limits(slow)["read_bytes"]
    buffer, _ = deaf.alloc(size)
    deaf.socket.sendall(deaf.pack("read", buffer=buffer, size=size)[1] * 1000)
    buffer, _ = slow.alloc(size)
    requests = [slow.send("read", buffer=buffer, size=size) for _ in range(8)]
    layer.run()
    layer.check()
    assert [len(slow.wait(request)["data"]) for request in requests] == [size] * 8

    hang_up = select.poll()
    hang_up.register(deaf.socket, select.POLLHUP)
    assert hang_up.poll(60000)
    assert "does not read its replies" in daemon.log
    slow.call("hello")
