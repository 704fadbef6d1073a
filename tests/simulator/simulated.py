"""Runs the unchanged ck-tune against the unchanged `ckd --device hip`, on the simulator."""

import json
import os
import subprocess
from pathlib import Path

from support.daemon import BUILD

FULL = os.environ.get("CKD_FULL_TESTS") == "1"
COMPILER = BUILD / "tests/simulator/clang"
CASES = Path(__file__).parent / "cases"


def cases_of(family):
    lines = (CASES / f"{family}.txt").read_text().splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def verify(daemon, problem, prefix, *options):
    """Checks the instances whose names start so, in each pass. Returns ck-tune's exit status and objects."""
    command = [
        BUILD / "bin/ck-tune",
        "--json",
        "--all",
        "--verify",
        "--instance",
        prefix,
        *options,
        "-",
    ]
    done = subprocess.run(command, input=problem, env=daemon.env, stdout=subprocess.PIPE, text=True)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]
