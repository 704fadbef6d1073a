"""The machines that ROCm is found on, as the simulator plays them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.daemon import BUILD, ROOT, SIMULATE, needs_simulator
from support.layer import pointwise
from support.tool import ck_tune, command, through

pytestmark = needs_simulator

NORM = {"op": "bn_train", "type": "f16", "batch": 8, "in_channels": 8, "input": [8192]}
COPY = "elementwise f32 nhwc n1 c8"


def quirks(names, **more):
    return {"CKD_SIMULATOR_QUIRKS": names, **more}


def multi_block(client):
    names = [entry["name"] for entry in client.call("instances", problem=NORM)["instances"]]
    assert any("multi_block" not in name for name in names)
    return [name for name in names if "multi_block" in name]


def test_no_cooperative_instance_is_offered_where_none_can_be_launched(start_daemon):
    assert not multi_block(start_daemon(simulate="gfx942", env=quirks("no-gws")).connect())


def test_a_refused_cooperative_launch_costs_no_worker(start_daemon):
    daemon = start_daemon(simulate="gfx942", env=quirks("late-refusal"))
    client, worker = daemon.connect(), daemon.worker
    (entry,) = client.plan(NORM, instance=multi_block(client)[0], survey="check")["instances"]
    assert entry["error"]["message"].startswith("batchnorm_two_pass: hipErrorLaunchFailure")
    assert daemon.status()["faults_total"] == 0 and daemon.worker == worker


def test_a_cooperative_launch_leaves_an_mi200_its_last_compute_units(start_daemon):
    client = start_daemon(simulate="gfx90a", env={"CKD_SIMULATOR_PROCESSORS": "16"}).connect()
    (entry,) = client.plan(NORM, instance=multi_block(client)[0], survey="check")["instances"]
    assert not entry.get("error")


def test_an_mi200_keeps_subnormal_gradients(start_daemon):
    client, random = start_daemon(simulate="gfx90a").connect(), np.random.default_rng(0)
    dy = (random.integers(1, 16, (16, 16)) * 2.0**-24).astype(np.float16)
    w = random.integers(1, 4, (16, 16)).astype(np.float16)
    problem = pointwise(16, 16, op="bwd_data", type="f16")
    names = [entry["name"] for entry in client.call("instances", problem=problem)["instances"]]
    args = {"dy": client.upload(dy), "w": client.upload(w), "dx": client.alloc(dy.nbytes)}
    client.call("run", problem=problem, args=args, instance=next(n for n in names if n.startswith("igemm:")))
    np.testing.assert_array_equal(client.read(args["dx"], dy.shape, np.float16), dy.astype(float) @ w)


@pytest.mark.parametrize(
    ("target", "machine", "device", "chosen"),
    [
        ("gfx1100", "integrated two-gpus", "auto", ("hip", 1)),
        ("gfx1100", "integrated two-gpus", "hip:0", ("hip", 0)),
        ("gfx1100", "integrated", "auto", ("hip", 0)),
        ("sm_90", "integrated", "gpu", ("cuda", 0)),
    ],
)
def test_a_discrete_gpu_is_preferred(start_daemon, target, machine, device, chosen):
    status = start_daemon(simulate=target, device=device, env=quirks(machine)).status()
    assert (status["driver"], status["index"]) == chosen


def doctor(daemon, **env):
    words = [SIMULATE, "gfx942", *command("doctor", through(daemon))]
    return subprocess.run(words, env={**daemon.env, **env}, capture_output=True, text=True).stdout


@pytest.fixture
def start_without_compiler(start_daemon):
    """So that doctor spends no time on a new kernel."""
    missing = {"CKD_SIMULATOR_COMPILER": "/nonexistent"}
    return lambda env, **more: start_daemon(simulate="gfx942", env=env | missing, **more)


@pytest.mark.parametrize("serials", ["", "no-serials"])
def test_memory_of_another_gpu_is_refused(start_without_compiler, serials):
    machine = quirks(f"other-gpu {serials}")
    assert re.search("PROBLEM +IPC .*another GPU", doctor(start_without_compiler(machine, device="hip:0")))
    assert re.search("ok +IPC", doctor(start_without_compiler(machine, device="hip:1")))


def test_the_ipc_mode_that_is_advised_works(start_without_compiler):
    advice = r"PROBLEM +IPC +{}: .* set (HSA_\w+)=(\d) for both.*\n +-> set \1=\2 "
    unset = start_without_compiler(quirks("mainline"))
    setting = dict([re.search(advice.format("pointer"), doctor(unset)).groups()])
    assert re.search(advice.format("handle"), doctor(unset, **setting))
    assert re.search("ok +IPC", doctor(start_without_compiler(quirks("mainline", **setting))))


def test_the_report_shows_that_launching_in_process_needs_no_ipc(tmp_path):
    (tmp_path / "problems").write_text(COPY)
    words = [SIMULATE, "gfx942", ROOT / "scripts/check-gpu", "--problems", "problems", "--output", "report"]
    env = {**os.environ, **quirks("mainline", PYTHON="false", CKD_BUILD=str(BUILD))}
    assert subprocess.run(words, env=env, cwd=tmp_path, stdout=subprocess.DEVNULL).returncode == 1
    report = (tmp_path / "report").read_text()
    assert re.findall(r"^PROBLEM +(\w+)", report, re.M) == ["IPC"] and re.search("ok +launching", report)
    assert re.search(r"Best Perf: .*copy:.*\nFAILED .*IPC.*\npassed +every instance.*\nskipped", report, re.S)


@pytest.fixture
def wheel(tmp_path):
    """PyTorch's libraries in a Python environment, and the variables of a machine with no other ROCm."""
    if Path("/opt/rocm").exists():
        pytest.skip("the installed ROCm would be found")
    folder = tmp_path / "venv/lib/python3.12/site-packages/torch/lib"
    for made in folder, tmp_path / "venv/bin", tmp_path / "hidden":
        made.mkdir(parents=True)
    shutil.copy(SIMULATE.with_name("libsimulated_amdhip64.so"), folder / "libamdhip64.so")
    shutil.copy(SIMULATE.with_name("libsimulated_nvrtc.so"), folder / "libhiprtc.so")
    for suffix in "", ".5", ".6", ".7":
        (tmp_path / f"hidden/libamdhip64.so{suffix}").touch()
    for program in "awk", "cat", "mktemp", "rm":  # for the stand-in compiler
        (tmp_path / "hidden" / program).symlink_to(shutil.which(program))
    env = dict.fromkeys(["LD_LIBRARY_PATH", "PATH"], str(tmp_path / "hidden"))
    env |= dict.fromkeys(["CKD_HIP_LIBRARY", "CKD_HIP_COMPILER", "ROCM_PATH"], "")
    return folder, env | {"CKD_SIMULATOR_ARCH": "gfx942", "CKD_CACHE": str(tmp_path / "cache")}


def test_rocm_is_found_in_a_python_environment_on_the_path(start_daemon, wheel, tmp_path):
    _, env = wheel
    daemon = start_daemon(device="auto", env=env | {"PATH": f"{env['PATH']}:{tmp_path}/venv/bin"})
    (row,) = ck_tune(through(daemon), "--json --verify --first 1", COPY).rows
    assert row["device"] == "Simulated gfx942" and row["verified"]


def test_a_private_daemon_gets_its_programs_runtime_and_compiles_with_the_hiprtc_beside_it(wheel, tmp_path):
    folder, env = wheel
    script = f"""
import ctypes, ckd, subprocess
ctypes.CDLL("{folder}/libamdhip64.so", ctypes.RTLD_GLOBAL)
socket = ckd.connect(db="{tmp_path}/tuning.db").socket
subprocess.run([*{command("--json --verify --first 1", COPY)}, "--socket", socket], check=True)
"""
    env |= {"CKD_LIBRARY": str(BUILD / "lib/libckd.so.0"), "PYTHONPATH": str(ROOT / "client/python")}
    env |= {"ASAN_OPTIONS": "verify_asan_link_order=0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    row = json.loads(done.stdout)
    assert row["device"] == "Simulated gfx942" and row["verified"]


def tune(daemon, *options):
    return ck_tune(through(daemon), "--json", *options, COPY).rows[0]


def exported(daemon):
    return [json.loads(line) for line in ck_tune("db export", through(daemon)).stdout.splitlines()]


def test_gpus_of_one_name_keep_their_own_records(start_daemon):
    for processors in "4", "2":
        daemon = start_daemon(simulate="gfx942", env={"CKD_SIMULATOR_PROCESSORS": processors})
        assert [tune(daemon)["source"] for _ in range(2)] == ["tuned", "db"]
    names = [f"Simulated gfx942 (gfx942, {processors} processors)" for processors in (2, 4)]
    assert [record["device"] for record in exported(daemon)] == names
    assert start_daemon(simulate="sm_90").status()["db_device"] == "Simulated sm_90"


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_a_record_under_the_model_alone_serves_its_architecture_and_stays(start_daemon, tmp_path, arch):
    origin = start_daemon(simulate="gfx942", db=tmp_path / "origin.db")
    tune(origin)
    old = exported(origin)[0] | {"device": "Simulated gfx942", "arch": arch}
    (tmp_path / "old.jsonl").write_text(json.dumps(old))
    daemon, ours = start_daemon(simulate="gfx942"), int(arch == "gfx942")
    ck_tune("db import", through(daemon), tmp_path / "old.jsonl")
    assert ck_tune("db check --json", through(daemon)).rows[0]["stale"] == ours
    assert tune(daemon, "--policy never")["source"] == ("db" if ours else "predicted")
    assert ck_tune("db compile --json", through(daemon)).rows[0]["ready"] == ours
    tune(daemon, "--retune")
    assert old in exported(daemon) and len(exported(daemon)) == 2
    assert ck_tune("db prune --other-devices --json", through(daemon)).rows[0]["kept"] == 1 + ours
    seeded = start_daemon("--starting-db", tmp_path / "old.jsonl", simulate="gfx942", db=tmp_path / "new.db")
    assert len(exported(seeded)) == ours
