"""Random problems, on which the daemon holds every supporting instance to the reference.

CKD_TEST_SEED moves to other draws, and CKD_TEST_DRAWS multiplies their number.
"""

import os

import pytest
from draws import KINDS, draw
from support.daemon import DEVICE, needs_simulator

FIRST_SEED = int(os.environ.get("CKD_TEST_SEED", "0"))
MULTIPLE = int(os.environ.get("CKD_TEST_DRAWS", "1"))


def check_every_instance(client, problems):
    for problem in problems:
        client.call("prefetch", problem=problem, survey="check")
    for seed, problem in enumerate(problems):
        reply = client.plan(problem, survey="check", seed=FIRST_SEED + seed)
        failures = {entry["name"]: entry["error"] for entry in reply["instances"] if entry.get("error")}
        assert reply["instances"] and not failures, problem
        client.call("release", plan=reply["plan"])


@pytest.mark.parametrize("kind", KINDS)
def test_every_instance_matches_the_reference(client, kind):
    # Where each form costs a round of compiling, a form is tried on several shapes.
    forms, shapes, work = (30, 1, 500_000) if DEVICE == "host" else (3, 4, 10**9)
    seeds = range(FIRST_SEED, FIRST_SEED + forms * MULTIPLE * (3 if kind in ("any", "batchnorm") else 1))
    check_every_instance(client, [draw(kind, seed, shape, work) for seed in seeds for shape in range(shapes)])


@needs_simulator
@pytest.mark.parametrize(
    ("target", "kind", "seed"),
    [
        ("gfx942", "any", 0),
        ("gfx1100", "any", 1),
        ("gfx90a", "any", 2),
        ("gfx1201", "batchnorm", 0),
        ("gfx950", "depthwise", 1),
    ],
)
def test_every_simulated_instance_matches_the_reference(start_daemon, target, kind, seed):
    seeds = range(FIRST_SEED + seed, FIRST_SEED + seed + MULTIPLE)
    check_every_instance(
        start_daemon(simulate=target).connect(), [draw(kind, seed, 0, 300_000) for seed in seeds]
    )
