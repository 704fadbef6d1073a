"""A small convolution whose exact result is known, for tests of everything but arithmetic."""

import numpy as np


def pointwise(channels=8, pixels=6, **more):
    problem = {"op": "fwd", "type": "f32", "batch": 1, "input": [pixels], "filter": [1]}
    return {**problem, "in_channels": channels, "out_channels": channels, **more}


class Layer:
    """Small integers, so that every order of summation gives the same bits."""

    def __init__(self, client, seed=0, channels=8, pixels=6, **more):
        random = np.random.default_rng(seed)
        self.client = client
        self.problem = pointwise(channels, pixels, **more)
        self.x = random.integers(1, 4, (pixels, channels)).astype(np.float32)
        self.w = random.integers(-3, 4, (channels, channels)).astype(np.float32)
        self.y = self.x @ self.w.T
        self.args = {"x": client.upload(self.x), "w": client.upload(self.w), "y": client.alloc(self.y.nbytes)}

    def plan(self, **options):
        return self.client.plan(self.problem, self.args, **{"policy": "never", **options})["plan"]

    def run(self, **options):
        return self.client.call("run", problem=self.problem, args=self.args, **{"policy": "never", **options})

    def real_instance(self):
        """The most promising that is not one of the test build's."""
        instances = self.client.call("instances", problem=self.problem)["instances"]
        return next(instance["name"] for instance in instances if not instance["name"].startswith("test:"))

    def result(self, reference=None):
        return self.client.read(reference or self.args["y"], self.y.shape, np.float32)

    def check(self, expected=None):
        """Clears the result afterwards, so that the next check needs a run of its own."""
        np.testing.assert_array_equal(self.result(), self.y if expected is None else expected)
        self.client.write(self.args["y"], np.zeros_like(self.y))
