"""Graphs of several clients at once."""

import os
import signal

import blocks
import numpy as np
import pytest
from running import Planned, assert_right
from stating import Graph

CLIENTS = 6


def small(seed):
    """Its data is its own, so that a result shows whose arena it passed through."""
    return blocks.resnet(4, seed=seed)


def long(seed):
    """On the host it has two parts, with 20 MB between them."""
    g = Graph(seed=seed)
    return g.output(g.mean(g.upsample(g.image(1, 32, 2, 2), [400, 400]), [2, 3]))


def plan_for_each(daemon, graphs):
    """Each has been recorded, and has given a right result."""
    planned = [Planned(daemon.connect(), graph) for graph in graphs]
    for own in planned:
        own.run()
        own.alone = own.run("run")
        assert_right(own.graph, own.alone)
    return planned


def run_together(daemon, planned, timed=(), **fields):
    """The worker finds all the requests waiting. Returns how many jobs it put beside others."""
    for own in planned:
        own.client.write(own.args[-2], np.zeros_like(own.alone[0]))
    before = daemon.status()["overlapped_total"]
    os.kill(daemon.worker, signal.SIGSTOP)
    requests = [
        own.client.send("run", plan=own.ids["run"], time=own in timed, **fields) for own in planned * 2
    ]
    os.kill(daemon.worker, signal.SIGCONT)
    for own, request in zip(planned * 2, requests, strict=True):
        own.client.wait(request)
    for own in planned:
        np.testing.assert_array_equal(own.outputs(), own.alone)
    return daemon.status()["overlapped_total"] - before


def test_small_graphs_overlap_and_keep_their_results(shared_daemon):
    planned = plan_for_each(shared_daemon, map(small, range(CLIENTS)))
    for _ in range(20):
        assert run_together(shared_daemon, planned) > 0


def test_timed_runs_have_the_device_alone(shared_daemon):
    planned = plan_for_each(shared_daemon, map(small, range(CLIENTS)))
    assert run_together(shared_daemon, planned, timed=planned) == 0
    assert run_together(shared_daemon, planned[:2], timed=planned[:1]) == 0
    assert run_together(shared_daemon, planned[:2], timed=planned[1:2]) == 0
    for turn in range(CLIENTS):
        run_together(shared_daemon, planned, timed=planned[turn : turn + 1])


def test_another_clients_turn_spares_what_a_long_graph_has_in_its_arena(shared_daemon):
    assert run_together(shared_daemon, plan_for_each(shared_daemon, [small(0), long(1), long(2)])) == 0


@pytest.mark.parametrize("time_steps", [False, True])
def test_graphs_that_share_an_arena_run_one_after_another(start_daemon, time_steps):
    daemon = start_daemon(instances="greedy", device="host")
    planned = plan_for_each(daemon, [small(0)])
    one_arena = daemon.status()["workspace_bytes"]
    planned += plan_for_each(daemon, [small(1), small(2)])
    assert daemon.status()["workspace_bytes"] == one_arena > 16 << 20
    assert run_together(daemon, planned, time_steps=time_steps) == 0


@pytest.mark.parametrize("released", [False, True])
def test_a_small_arena_is_one_connections_until_it_is_released(daemon, released):
    first = Planned(daemon.connect(), small(0))
    one_arena = daemon.status()["workspace_bytes"]
    second = Planned(first.client, small(1))
    assert daemon.status()["workspace_bytes"] == one_arena > 0
    if released:
        first.close()
        second.close()
    other = Planned(daemon.connect(), small(2))
    assert daemon.status()["workspace_bytes"] == one_arena * (1 if released else 2)
    assert_right(other.graph, other.run())
