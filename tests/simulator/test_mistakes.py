"""The simulator catches what it is for: each test plants a mistake in a source on its way to the compiler."""

import pytest
from simulated import COMPILER, verify
from support.layer import pointwise

PROBLEM = "convfp16 --layout NHWC -n 2 -c 32 -k 32 -H 7 -W 5 -y 3 -x 3 -p 1 -q 1 -F 1"


@pytest.fixture
def start_with_mistake(start_daemon, tmp_path):
    def start(target, right, wrong):
        compiler = tmp_path / "clang"
        compiler.write_text(
            f"""#!/bin/bash
for word; do
    if [[ $word == *.hip ]]; then
        text=$(<"$word")
        [[ $text != *{right!r}* ]] || touch {tmp_path}/planted
        printf '%s\\n' "${{text//{right!r}/{wrong!r}}}" >"$word"
    fi
done
exec {COMPILER} "$@"
"""
        )
        compiler.chmod(0o755)
        environment = {"CKD_SIMULATOR_COMPILER": str(compiler)}
        daemon = start_daemon("--cache", tmp_path / "cache", simulate=target, env=environment)
        daemon.expects_restarts = True
        return daemon

    return start


@pytest.fixture
def with_mistake(start_with_mistake, tmp_path):
    def run(target, right, wrong, problem=PROBLEM):
        daemon = start_with_mistake(target, right, wrong)
        status, results = verify(daemon, problem, "igemm:", "--first", "1")
        assert (tmp_path / "planted").exists(), "the sources no longer have the text to replace"
        return status, results, daemon.log

    return run


def test_no_mistake_passes(with_mistake):
    status, results, log = with_mistake("gfx942", "lane % 16", "(lane & 15)")
    assert status == 0 and results[0]["verified"] and "simulator:" not in log


@pytest.mark.parametrize(
    "target, right, wrong",
    [
        ("gfx942", "acc_count * (lane / 16) + which", "acc_count * (lane / 16 ^ 1) + which"),
        ("gfx1100", "2 * which + lane / 16", "which + lane / 16 * 8"),
    ],
    ids=["gfx942", "gfx1100"],
)
def test_wrong_lane_mapping(with_mistake, target, right, wrong):
    status, results, log = with_mistake(target, right, wrong)
    assert status == 1 and "elements are wrong" in results[0]["error"], results
    assert "simulator:" not in log


@pytest.mark.parametrize(
    "right, wrong, report",
    [
        ("__builtin_amdgcn_s_barrier();", "", "missing barrier"),
        (
            "(T *)simulator_shared_memory()",
            "(T *)((char *)simulator_shared_memory() + 2)",
            "misaligned address",
        ),
        ("<= size ? *(const Value *)(data + offset)", "? *(const Value *)(data + offset)", "out of bounds"),
    ],
    ids=["missing_barrier", "misaligned_address", "out_of_bounds"],
)
def test_fault(with_mistake, right, wrong, report):
    status, results, log = with_mistake("gfx90a", right, wrong)
    assert status == 1 and not results[0].get("verified")
    assert report in log


@pytest.mark.parametrize(
    "right, wrong, report",
    [
        ("barrier<stages - 1>();", "barrier<stages>();", "missing wait"),
        ("barrier<1>();", "barrier<2>();", "missing wait"),
        ("* threads + first_thread) * 16", "* threads + thread_id()) * 16", "differ in its address"),
        (
            "lane % 4 * 4, depth_of(2 * pair) + lane % 16 / 4",
            "lane % 16 / 4 * 4, depth_of(2 * pair) + lane % 4",
            "elements are wrong",
        ),
    ],
    ids=["read_too_early", "overwritten_in_flight", "an_address_a_lane", "wrong_transposition"],
)
def test_gfx950s_direct_loads_and_transposing_reads(with_mistake, right, wrong, report):
    problem = "convfp16 --layout NHWC -n 4 -c 64 -k 64 -H 11 -W 11 -y 3 -x 3 -p 1 -q 1 -F 2"
    status, results, log = with_mistake("gfx950", right, wrong, problem)
    assert status == 1 and report in log + results[0]["error"], (results, log)


def test_a_record_is_checked_again_after_the_compiler_has_changed(start_daemon, start_with_mistake, tmp_path):
    problem = pointwise(channels=32, pixels=40, type="f16")
    daemon = start_daemon("--cache", tmp_path / "cache", simulate="gfx942")
    winner = daemon.connect().plan(problem, budget_ms=1)["instance"]
    daemon.stop()

    daemon = start_with_mistake(
        "gfx942", "acc_count * (lane / 16) + which", "acc_count * (lane / 16 ^ 1) + which"
    )
    refusal = daemon.connect().refusal("plan", plan=1, problem=problem, policy="never")
    assert refusal.status == "wrong_result" and f"{winner} is wrong" in daemon.log
