#!/usr/bin/env python3
"""Changes the batch and image of each problem in a tuned database, and times the instance that ckd predicts
for it against the one that it then tunes. The database itself is left as it is."""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from link import DEFAULT_BUILD, CkdError, Link, private_daemon

Problem = dict[str, Any]

# Factors of the batch and of the image's sides, taken in turns.
CHANGES = [(0.375, 1.25), (1.5, 0.75), (0.25, 0.875), (0.75, 1.5), (2.0, 1.125)]


def changed(problem: Problem, turn: int) -> Problem:
    batch_factor, side_factor = CHANGES[turn % len(CHANGES)]
    least = problem.get("filter", [1] * len(problem["input"]))
    sides = zip(problem["input"], least, strict=True)
    return {
        **problem,
        "batch": max(round(problem["batch"] * batch_factor), 2),
        "input": [side if side == 1 else max(round(side * side_factor), taps) for side, taps in sides],
    }


def measure(link: Link, problem: Problem, whole_survey: bool) -> tuple[float, float, float] | None:
    """Milliseconds to answer the miss; the predicted time over the tuned; the tuned over the best. None if
    the problem has a record already."""
    start = time.perf_counter()
    with link.plan("plan", problem=problem, policy="background") as predicted:
        answer_ms = 1e3 * (time.perf_counter() - start)
    if predicted["source"] != "predicted":
        return None
    with link.plan("plan", problem=problem) as tuned:
        pair = predicted["instance"], tuned["instance"]
    only = None if whole_survey else " ".join(pair)
    with link.plan("plan", problem=problem, survey="time", instance=only) as survey:
        times = {entry["name"]: entry["us"] for entry in survey["instances"] if not entry.get("error")}
    row = answer_ms, times[pair[0]] / times[pair[1]], times[pair[1]] / min(times.values())
    print(*(f"{value:.2f}" for value in row[:2]), tuned["problem"], *pair, sep="\t", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("records", type=Path, help="what 'ck-tune db export' wrote on this device")
    add("--every", type=int, default=1, metavar="N", help="take only every Nth problem")
    add("--all", action="store_true", help="also time every instance again, to judge the tuned one")
    add("--device", default="auto")
    add("--build", type=Path, default=DEFAULT_BUILD)
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be at least 1")
    with contextlib.ExitStack() as stack:
        try:
            db = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "tuning.db"
            command = [options.build / "bin/ck-tune", "db", "import", "--device", options.device, "--db", db]
            subprocess.run([*command, options.records], check=True, stdout=subprocess.DEVNULL)
            socket = stack.enter_context(private_daemon(options.build, options.device, db))
            link = stack.enter_context(contextlib.closing(Link(options.build, socket)))
        except (OSError, CkdError, subprocess.CalledProcessError) as error:
            parser.error(str(error))
        records = map(json.loads, filter(str.strip, options.records.read_text("utf-8-sig").splitlines()))
        known = [record["request"] for record in records if record["device"] == link.info["device"]]
        print("answer_ms\tover_tuned\tproblem\tpredicted\ttuned")
        problems = (changed(problem, turn) for turn, problem in enumerate(known[:: options.every]))
        rows = [row for problem in problems if (row := measure(link, problem, options.all))]
    if len(rows) < 2:
        parser.error(f"{options.records} has too few records for {link.info['device']}")
    answers, over_tuned, over_best = zip(*rows, strict=True)
    print(f"{len(rows)} problems on {link.info['device']}")
    print(f"predicted over tuned: {statistics.geometric_mean(over_tuned):.3f}, worst {max(over_tuned):.2f}")
    if options.all:
        print(f"tuned over best: {statistics.geometric_mean(over_best):.3f}, worst {max(over_best):.2f}")
    median, high = (statistics.quantiles(answers, n=10, method="inclusive")[index] for index in (4, 8))
    print(f"answer to a miss: median {median:.2f} ms, 90th percentile {high:.2f}, worst {max(answers):.2f}")


if __name__ == "__main__":
    main()
