"""Turns, cancellation and progress."""

import os

import numpy as np
import pytest
from support.client import Refused, sealed_memfd
from support.daemon import wait_until
from support.layer import Layer, pointwise


def test_a_newcomer_does_not_wait_for_anothers_backlog(hold):
    greedy, modest = hold.daemon.connect(), hold.daemon.connect()
    # Each of the greedy client's runs adds one to a tensor that the modest one's single run copies.
    counter = Layer(greedy, channels=64, pixels=64, epilogue="0*acc + d0 + 1")
    copier = Layer(modest, channels=64, pixels=64, epilogue="0*acc + d0")
    counter.args["y"], copier.args["d0"] = share_between(greedy, modest, counter.y.nbytes)
    counter.args["d0"] = counter.args["y"]
    counting, copying = (
        counter.plan(instance=counter.real_instance()),
        copier.plan(instance=copier.real_instance()),
    )

    greedy.send("run", plan=counter.plan(instance="test:held"))
    hold.wait_until_held()
    backlog = [greedy.send("run", plan=counting, time=False) for _ in range(1500)]
    greedy.call("hello")
    request = modest.send("run", plan=copying)
    modest.call("hello")
    hold.let_go()
    modest.wait(request)
    greedy.wait(backlog[-1])
    np.testing.assert_array_equal(counter.result(), 1500)
    assert copier.result().max() <= 128


def share_between(first, second, size):
    fd = sealed_memfd(size)
    for client in (first, second):
        client.call("import", descriptor=fd, buffer=1000, fd=True)
    os.close(fd)
    return [1000, 0], [1000, 0]


def test_waiting_requests_can_be_cancelled_and_running_ones_finish(hold):
    client = hold.daemon.connect()
    layer = Layer(client, epilogue="acc + d0")
    layer.args["d0"] = layer.args["y"]
    plan = layer.plan(instance=layer.real_instance())
    running = client.send("run", plan=layer.plan(instance="test:held"))
    hold.wait_until_held()
    runs = [client.send("run", plan=plan) for _ in range(300)]
    # On the device; in the engine's queue; not yet started.
    for request in (running, runs[200], runs[299]):
        client.call("cancel", request=request)
    for request in (runs.pop(299), runs.pop(200)):
        with pytest.raises(Refused, match="cancelled"):
            client.wait(request)
    hold.let_go()
    for request in (running, *runs):
        client.wait(request)
    layer.check(298 * layer.y)


def test_two_clients_share_a_tuning_which_outlives_either(hold):
    first, second, third = (hold.daemon.connect() for _ in range(3))
    cancelled = first.send("plan", plan=1, problem=pointwise())
    hold.wait_until_held()
    second.send("plan", plan=1, problem=pointwise())
    request = third.send("plan", plan=1, problem=pointwise(), progress=True)
    wait_until(lambda: hold.daemon.status()["shared_tunings_total"] == 2)
    assert hold.daemon.status()["tunings_waiting"] == 1
    first.call("cancel", request=cancelled)
    with pytest.raises(Refused, match="cancelled"):
        first.wait(cancelled)
    second.close()
    hold.let_go()

    assert third.wait(request)["source"] == "tuned"
    assert hold.daemon.status()["tunings_total"] == 1
    progress = [report for method, report in third.notifications if method == "progress"]
    assert progress and all(
        report["request"] == request and report["done"] <= report["total"] for report in progress
    )
    assert first.refusal("run", plan=1).status == "not_found"


def test_runs_stay_right_while_another_client_tunes(daemon):
    layer, tuner = Layer(daemon.connect()), daemon.connect()
    plan = layer.plan()
    tunings = [tuner.send("plan", plan=size, problem=pointwise(16, size)) for size in (30, 31, 32)]
    while daemon.status()["tunings_total"] < len(tunings):
        layer.client.call("run", plan=plan)
        layer.check()
    assert [tuner.wait(request)["source"] for request in tunings] == ["tuned"] * 3
