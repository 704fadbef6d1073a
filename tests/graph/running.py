"""Runs a graph in the daemon, through the protocol, and judges results."""

import contextlib

import numpy as np


class Planned:
    """A graph's plans, with its tensors uploaded and bound."""

    def __init__(self, client, graph, policy="never", **flags):
        self.client, self.graph, self.ids = (
            client,
            graph,
            {"run": client.new_id(), "prepare": client.new_id()},
        )
        self.reply = client.call("graph_plan", graph=graph.encode(**flags), policy=policy, **self.ids)
        self.tensors = graph.inputs + [tensor for _, tensor in graph.outputs]
        self.args = [[client.upload(tensor.memory)[0], tensor.offset] for tensor in self.tensors]
        self.args.append(client.alloc(max(self.reply["constant_bytes"], 1)))
        for phase in self.phases:
            client.call("bind", plan=self.ids[phase], args=self.args)

    @property
    def phases(self):
        return [phase for phase in ("prepare", "run") if phase in self.reply]

    def run(self, *phases):
        for phase in phases or self.phases:
            self.client.call("run", plan=self.ids[phase])
        return self.outputs()

    def outputs(self):
        """Their memory."""
        pairs = list(zip(self.tensors, self.args, strict=False))[len(self.graph.inputs) :]
        return [
            self.client.read([at[0], 0], tensor.memory.shape, tensor.memory.dtype) for tensor, at in pairs
        ]

    def close(self):
        for phase in self.phases:
            self.client.call("release", plan=self.ids[phase])
        for buffer, _ in self.args:
            self.client.call("release", buffer=buffer)


def run(client, graph, **settings):
    """The reply, and the outputs' memory."""
    with contextlib.closing(Planned(client, graph, **settings)) as planned:
        return planned.reply, planned.run()


def assert_right(graph, memories, note="", expected=None):
    """Holds the outputs to NumPy's, or to other memories; and the gaps in them to what was there before."""
    coarse = any(node.get("type") == "f16" for node in graph.nodes)
    for index, ((value, tensor), memory) in enumerate(zip(graph.outputs, memories, strict=True)):
        wanted = value.data if expected is None else tensor.over(expected[index]).astype(np.float64)
        tolerance = 1 if value.type == "i8" else (1e-2 if coarse else 2e-5) * max(np.abs(wanted).max(), 1)
        error = np.abs(tensor.over(memory) - wanted).max()
        assert error <= tolerance, f"output {index} is off by {error}\n{note}"
        gaps = memory.copy()
        tensor.over(gaps)[...] = 99
        assert (gaps == 99).all(), f"output {index} was written between its elements\n{note}"


def check(client, graph, **settings):
    reply, memories = run(client, graph, **settings)
    assert_right(graph, memories, reply["listing"])
    return reply


def keys(reply, phase="run"):
    return [line.split("\t")[2] for line in reply["listing"].splitlines() if line.startswith(phase)]


def operations(reply, phase="run"):
    return [key.split()[0] for key in keys(reply, phase)]
