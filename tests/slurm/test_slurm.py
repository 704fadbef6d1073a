"""The job-array script on a real one-node Slurm, which this test starts and stops. CI does not run it.

sudo apt-get install slurmctld slurmd slurm-client munge
CKD_BUILD=build python3 -m pytest tests/slurm
"""

import contextlib
import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.daemon import BUILD, ROOT, wait_until
from support.tool import ck_tune, private, small_layers

PATH = f"{BUILD / 'bin'}:{os.environ['PATH']}:/usr/sbin"
pytestmark = pytest.mark.skipif(not shutil.which("slurmctld", path=PATH), reason="Slurm is not installed")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.sock,cred_expire=5
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def slurm():
    """Runs a command against the cluster, and returns its output."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        settings = {"folder": folder, "user": getpass.getuser(), "ports": [free_port(), free_port()]}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(**settings))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        environment = {**os.environ, "PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

        def start(*words):
            process = stack.enter_context(subprocess.Popen(words, env=environment))
            stack.callback(process.terminate)

        def run(*words):
            return subprocess.check_output([str(word) for word in words], env=environment, text=True)

        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{name}={folder}/munge.{end}" for name, end in files.items()))
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: run("sinfo", "-h", "-o", "%T").strip() == "idle")
        stack.callback(run, "scancel", "--partition", "all")
        yield run


def test_shards_are_tuned_and_merged_though_a_task_is_killed(slurm, tmp_path):
    problems, results = tmp_path / "job log.txt", tmp_path / "results"
    problems.write_text(small_layers(900))
    submitted = slurm(ROOT / "scripts/ck-tune-slurm", 3, results, "--verify", problems)
    task = re.search(r"Job (\d+)", submitted)[1] + "_1"

    log = results / "shard-1.log"
    wait_until(lambda: log.exists() and log.read_text().count("tuned among") >= 5)
    slurm("scontrol", "requeue", task)
    wait_until(lambda: not slurm("squeue", "-h", "-t", "running,completing", "-j", task))
    assert not (results / "shard-1.done").exists()
    wait_until(lambda: not slurm("squeue", "-h"), seconds=400)

    assert log.read_text().count("from the database;") >= 5
    assert "did not finish" not in (results / "merge.log").read_text()
    ck_tune("db import", private(tmp_path / "tuning.db"), results / "tuned.jsonl")
    rows = ck_tune("--json", private(tmp_path / "tuning.db"), problems).rows
    assert [row["source"] for row in rows] == ["db"] * 900
