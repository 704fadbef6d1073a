"""No state of the database fails a request, and nothing in it is lost."""

import contextlib
import os
import random
import resource
import signal
import sqlite3
import subprocess
import time

import pytest
from support.daemon import CKD, ROOT, wait_until
from support.layer import Layer, pointwise
from support.tool import ck_tune, command, private, small_layers, through


def tune(client, pixels):
    """Tunes, runs and checks. Returns the source, and whether the choice is stored."""
    layer = Layer(client, pixels=pixels)
    result = layer.run(policy="wait")
    layer.check()
    return result["source"], result["stored"]


def sql(db, statement):
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def warnings_of(daemon):
    return [line for line in daemon.log.splitlines() if "tuning database" in line and "warning" in line]


@pytest.fixture
def db(start_daemon):
    """With one record, and no daemon."""
    daemon = start_daemon()
    assert tune(daemon.connect(), 1) == ("tuned", True)
    daemon.stop()
    return daemon.db


def assert_serves_from_memory(daemon, cause):
    client = daemon.connect()
    assert [tune(client, pixels) for pixels in (2, 3, 2)] == [
        ("tuned", False),
        ("tuned", False),
        ("db", False),
    ]
    (warning,) = warnings_of(daemon)
    assert cause in warning and cause in daemon.status()["db_trouble"]


def assert_catches_up(daemon, records):
    wait_until(lambda: daemon.status()["db_unwritten"] == 0)
    assert sql(daemon.db, "SELECT count(*) FROM records") == [(records,)]
    client = daemon.connect()
    wait_until(lambda: client.plan(pointwise(pixels=2))["stored"])
    assert daemon.status()["db_trouble"] == ""


@pytest.mark.parametrize("mode", ["NORMAL", "EXCLUSIVE"])
def test_a_lock_is_waited_out_in_the_background(db, start_daemon, mode):
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute(f"PRAGMA locking_mode = {mode}")
        holder.execute("BEGIN EXCLUSIVE")
        daemon = start_daemon()
        assert_serves_from_memory(daemon, "locked")
        if mode == "NORMAL":
            assert tune(daemon.connect(), 1) == ("db", True)
    assert_catches_up(daemon, 3)


def test_many_tools_and_daemons_lose_no_record_to_a_lock(db, start_daemon):
    daemons = [start_daemon(), start_daemon()]
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        words = [command(through(daemons[i % 2]), "--verify", small_layers(1, 4 + i)) for i in range(8)]
        tools = [
            subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            for line in words
        ]
        for tool in tools:
            assert "NOT STORED; verified" in tool.communicate()[0] and tool.returncode == 1
    wait_until(lambda: sql(db, "SELECT count(*) FROM records") == [(9,)])


def test_results_that_wait_for_a_lock_are_exported_and_outlive_the_daemon(db, start_daemon):
    daemon = start_daemon()
    assert tune(daemon.connect(), 25) == ("tuned", True)
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert_serves_from_memory(daemon, "locked")
        assert not daemon.connect().plan(pointwise(pixels=1), retune=True)["stored"]
        exported = ck_tune("db export", through(daemon)).stdout
        assert len(exported.splitlines()) == 4 and exported.splitlines() == sorted(exported.splitlines())
        daemon.stop()
    assert "3 unwritten" in daemon.log
    client = start_daemon().connect()
    assert [tune(client, pixels) for pixels in (2, 3)] == [("db", True)] * 2
    assert not list(db.parent.glob("*unwritten*"))


def test_no_checkpoint_runs_beside_a_writer(db, start_daemon):
    """That is what the WAL-reset bug of SQLite before 3.51.3 needs."""

    def main_file():  # in another process, since closing the file would drop this one's locks
        return subprocess.check_output(["cat", db])

    daemon = start_daemon()
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as writer:
        tune(daemon.connect(), 2)
        writer.execute("BEGIN IMMEDIATE")
        before = main_file()
        if b" i2 " in before:
            pytest.skip("the checkpoint came before the lock")
        time.sleep(1.6)
        assert main_file() == before
    wait_until(lambda: b" i2 " in main_file())


def test_a_new_file_is_its_owners_alone(daemon):
    tune(daemon.connect(), 1)
    assert [file.stat().st_mode & 0o777 for file in daemon.db.parent.glob("tuning.db*")] == [0o600] * 3


def test_daemons_that_start_together_make_one_file(tmp_path):
    db = tmp_path / "new/tuning.db"
    tools = [subprocess.Popen(command(private(db), small_layers(1, 4 + i))) for i in range(4)]
    assert [tool.wait() for tool in tools] == [0] * 4
    assert sql(db, "SELECT count(*) FROM records") == [(4,)]


def test_a_file_that_cannot_be_made_is_made_later(start_daemon, tmp_path):
    (tmp_path / "obstacle").touch()
    daemon = start_daemon(db=tmp_path / "obstacle/tuning.db")
    assert_serves_from_memory(daemon, "cannot be created")
    (tmp_path / "obstacle").unlink()
    assert_catches_up(daemon, 2)


def test_a_disk_that_takes_no_more(db, start_daemon):
    daemon = start_daemon()
    # Room for the daemon's log, but not for one page of the database's.
    limits = resource.prlimit(daemon.worker, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
    assert_serves_from_memory(daemon, "cannot grow")
    resource.prlimit(daemon.worker, resource.RLIMIT_FSIZE, limits)
    assert_catches_up(daemon, 3)


@pytest.mark.parametrize("killed", [False, True])
def test_a_daemon_that_starts_on_a_full_disk_has_its_records(start_daemon, tmp_path, killed):
    earlier = start_daemon()
    tune(earlier.connect(), 1)
    earlier.kill() if killed else earlier.stop()
    cramped = tmp_path / "cramped"
    cramped.write_text(f'#!/bin/sh\nexec prlimit --fsize=4000:unlimited {CKD} "$@"\n')
    cramped.chmod(0o755)
    daemon = start_daemon(program=cramped)
    assert tune(daemon.connect(), 1) == ("db", True)
    assert_serves_from_memory(daemon, "cannot grow")
    assert len(ck_tune("db export", through(daemon)).stdout.splitlines()) == 3
    resource.prlimit(daemon.worker, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert_catches_up(daemon, 3)


@pytest.mark.parametrize("cause", ["newer release", "other program's", "other kind of file"])
def test_a_file_that_is_not_ours_to_write_is_left_as_it_is(db, start_daemon, cause):
    if cause == "other kind of file":
        db.write_text("A day's notes, named by mistake.\n" * 20)
    else:
        sql(db, "PRAGMA user_version = 2" if cause == "newer release" else "PRAGMA application_id = 0")
    before = db.read_bytes()
    daemon = start_daemon()
    assert_serves_from_memory(daemon, cause)
    rescue = ck_tune("db export", through(daemon), status=1)
    assert len(rescue.stdout.splitlines()) == 2 and cause in rescue.stderr
    daemon.stop()
    assert "2 unwritten result(s) are lost" in daemon.log
    assert db.read_bytes() == before and not list(db.parent.glob("*corrupt*"))


DAMAGES = {
    "halved": lambda whole: whole[: len(whole) // 2],
    "stub": lambda whole: whole[:40],
    "header": lambda whole: bytes(100) + whole[100:],
    "pages": lambda whole: whole[:4096] + random.Random(0).randbytes(len(whole) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_corrupt_file_is_set_aside_whole(db, start_daemon, damage):
    damaged = DAMAGES[damage](db.read_bytes())
    db.write_bytes(damaged)
    assert "corrupt" in ck_tune("db check --db", db, status=1).stderr
    assert db.read_bytes() == damaged

    daemon = start_daemon()
    assert tune(daemon.connect(), 2) == ("tuned", True)
    (aside,) = db.parent.glob("*.corrupt-*Z")
    (warning,) = warnings_of(daemon)
    assert aside.read_bytes() == damaged and str(aside) in warning


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A database's bytes, its lines, and each page that holds some with how many, in order of id."""
    folder = tmp_path_factory.mktemp("large")
    db, lines = folder / "tuning.db", folder / "lines.jsonl"
    lines.write_text("".join((ROOT / "tuning-db/starting.jsonl").read_text().splitlines(True)[:400]))
    ck_tune("db import", private(db), lines)
    leaves = sql(
        db, "SELECT pageno, ncell FROM dbstat WHERE name = 'records' AND pagetype = 'leaf' ORDER BY path"
    )
    return db.read_bytes(), set(lines.read_text().splitlines()), leaves


@pytest.mark.parametrize(
    "finder, status", [("db check", 1), ("doctor", 1), ("db export", 1), ("db prune", 0)]
)
def test_bad_pages_lose_only_their_own_records(large, start_daemon, tmp_path, finder, status):
    whole, lines, leaves = large
    bad = [leaves[i] for i in (0, 10, 12, 30, 31, -1)]
    damaged = bytearray(whole)
    for page, _ in bad:
        damaged[(page - 1) * 4096 : page * 4096] = bytes(4096)
    (tmp_path / "tuning.db").write_bytes(damaged)
    daemon = start_daemon()
    found = ck_tune(finder, through(daemon), status=status)
    assert "corrupt" in found.stdout + found.stderr
    saved = ck_tune("db export", through(daemon)).stdout.splitlines()
    assert set(saved) < lines and len(saved) == len(lines) - sum(records for _, records in bad)
    assert ck_tune("db check --json", through(daemon)).rows[0]["records"] == len(saved)
    assert [aside.read_bytes() for aside in tmp_path.glob("*.corrupt-*Z")] == [damaged]


def test_a_file_that_was_cut_short_keeps_what_is_left(large, tmp_path):
    whole, lines, leaves = large
    pages = len(whole) // 4096 // 2
    (tmp_path / "cut.db").write_bytes(whole[: pages * 4096])
    saved = ck_tune("db export --db", tmp_path / "cut.db", status=1).stdout.splitlines()
    assert set(saved) < lines and len(saved) == sum(records for page, records in leaves if page <= pages)


def test_another_daemon_follows_a_file_that_was_set_aside(db, start_daemon):
    first = start_daemon()
    assert tune(first.connect(), 1) == ("db", True)
    os.truncate(db, 5000)
    second = start_daemon()
    assert tune(second.connect(), 2) == ("tuned", True)
    assert [tune(first.connect(), pixels) for pixels in (2, 3)] == [("db", True), ("tuned", True)]
    first.stop()
    assert tune(second.connect(), 3) == ("db", True)
    assert len(list(db.parent.glob("*.corrupt-*Z"))) == 1 and sql(db, "PRAGMA integrity_check") == [("ok",)]


def test_a_damaged_record_is_a_miss(db):
    sql(db, "UPDATE records SET ranks = 'nonsense'")
    assert "damaged" in ck_tune("db check", private(db), status=1).stderr
    assert ck_tune("db prune --json", private(db)).rows[0]["removed"] == 1
    ck_tune("db check", private(db))


def test_what_was_called_stored_survives_kill_9(start_daemon):
    daemon = start_daemon()
    client, worker = daemon.connect(), daemon.worker
    requests = [client.send("plan", plan=pixels, problem=pointwise(pixels=pixels)) for pixels in range(1, 40)]
    stored = [client.wait(request) for request in requests[:6]]
    daemon.process.send_signal(signal.SIGSTOP)
    os.kill(worker, signal.SIGKILL)
    daemon.kill()
    assert all(result["stored"] for result in stored)
    client = start_daemon().connect()
    assert [client.plan(pointwise(pixels=pixels))["source"] for pixels in range(1, 7)] == ["db"] * 6


def test_the_main_file_alone_soon_holds_everything(daemon, tmp_path):
    def copy_has_it():
        (tmp_path / "copy.db").write_bytes(daemon.db.read_bytes())
        with contextlib.suppress(sqlite3.DatabaseError):
            return sql(tmp_path / "copy.db", "SELECT count(*) FROM records") == [(1,)]

    tune(daemon.connect(), 1)
    wait_until(copy_has_it)
