"""`ck-tune db`: results move between machines."""

import json
import sqlite3

import pytest
from support.daemon import Daemon, needs_simulator
from support.tool import ck_tune, private, small_layers, through

LAYERS = (
    small_layers(3)
    + "bnormfp16 -n 2 -c 3 -H 2 -W 2 -m 1\nconv -n 1 -H 4 -W 4 -F 2 -m trans --epilogue acc*0.1\n"
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("origin")) as origin:
        ck_tune(through(origin), "-", stdin=LAYERS)
        return ck_tune("db export", through(origin)).stdout


def changed(line, us=None, instance=None, **members):
    record = {**json.loads(line), **members}
    winner = record["ranks"][0]
    winner.update(us=us or winner["us"], instance=instance or winner["instance"])
    return json.dumps(record) + "\n"


def counts(daemon, *words, stdin=None):
    (row,) = ck_tune("db", *words, "--json", through(daemon), stdin=stdin).rows
    return {name: count for name, count in row.items() if count and name != "records"}


def listed(daemon):
    return ck_tune("db list --json", through(daemon)).rows


def test_an_imported_database_gives_only_hits(exported, daemon, tmp_path):
    assert exported.splitlines() == sorted(exported.splitlines())
    (tmp_path / "from windows").write_bytes(exported.replace("\n", "\r\n").encode("utf-16"))
    assert counts(daemon, "import", tmp_path / "from windows") == {"added": 5}
    assert {row["source"] for row in ck_tune(through(daemon), "--json -", stdin=LAYERS).rows} == {"db"}
    assert daemon.status()["tunings_total"] == 0
    assert counts(daemon, "import -", stdin=exported) == {"kept": 5}
    ck_tune("db export", tmp_path / "again", through(daemon))
    assert (tmp_path / "again").read_text() == exported
    assert "the database itself" in ck_tune("db export", daemon.db, through(daemon), status=1).stderr


def test_the_rule_of_merging(exported, daemon):
    line = exported.splitlines()[0]
    steps = [
        (changed(line, us=9, kernels="1", tuned_at=100), {"added": 1, "outdated": 1}, 9),
        (changed(line, us=8, kernels="2", tuned_at=50), {"kept": 1}, 9),
        (changed(line, us=30, kernels="2", tuned_at=200), {"replaced": 1, "outdated": 1}, 30),
        (changed(line, us=40, tuned_at=1), {"replaced": 1}, 40),
        (changed(line, us=50), {"kept": 1}, 40),
        (changed(line, us=20), {"replaced": 1}, 20),
        (changed(line, us=1, instance="gone:1") + changed(line, us=1, problem="another"), {"stale": 2}, 20),
    ]
    for text, expected, us in steps:
        assert counts(daemon, "import -", stdin=text) == expected
        assert [row["us"] for row in listed(daemon)] == [us]


def test_one_bad_line_imports_nothing(exported, daemon):
    line = exported.splitlines()[0]
    for bad, reason in [
        (line[:90], "not JSON"),
        ("{}", "not an exported record"),
        (changed(line, format=2), "newer"),
    ]:
        message = ck_tune("db import -", through(daemon), stdin=exported + bad, status=1).stderr
        assert "stdin:6: " in message and reason in message
    client = daemon.connect()
    client.call("db_import", lines=[line], more=True)
    assert "line 2" in str(client.refusal("db_import", lines=["[" * 1000]))
    assert "lines[0]" in str(client.refusal("db_import", lines=[3]))
    assert client.call("db_import", lines=[])["records"] == 0 and listed(daemon) == []


def test_a_database_larger_than_a_message_travels_in_order(exported, daemon):
    lines = [
        changed(exported.splitlines()[0], device=f"GPU {number:04} " + "x" * 9000) for number in range(250)
    ]
    assert counts(daemon, "import -", stdin="".join(reversed(lines))) == {"added": 250}
    assert ck_tune("db export", through(daemon)).stdout == "".join(lines)


def test_prune_removes_what_it_is_asked_to(exported, daemon):
    counts(daemon, "import -", stdin=exported + changed(exported.splitlines()[0], device="Another GPU"))
    with sqlite3.connect(daemon.db) as file:
        file.execute("UPDATE records SET ranks = '1 0 gone:1' || char(10) WHERE key LIKE 'fwd %i3x4 %'")
        file.execute("UPDATE records SET used_at = 0 WHERE key LIKE 'fwd %i3x5 %'")
    assert counts(daemon, "check") == {"stale": 1}
    assert counts(daemon, "prune --dry-run --unused 30 --other-devices") == {
        "stale": 1,
        "removed": 3,
        "kept": 3,
    }
    assert counts(daemon, "prune") == {"stale": 1, "removed": 1, "kept": 5}
    assert counts(daemon, "prune --unused 30 --other-devices") == {"removed": 2, "kept": 3}
    rows = ck_tune(through(daemon), "--json -", stdin=small_layers(3)).rows
    assert [row["source"] for row in rows] == ["tuned", "tuned", "db"]


def test_looking_at_a_missing_database_does_not_make_it(tmp_path):
    assert "No such file" in ck_tune("db list", private(tmp_path / "typo.db"), status=1).stderr
    assert not list(tmp_path.iterdir())


def test_starting_records_are_taken_only_where_device_and_kernels_match(exported, start_daemon, tmp_path):
    ours, other_device, other_kernels = exported.splitlines()[:3]
    starting = tmp_path / "starting.jsonl"
    rest = changed(other_device, device="Another GPU") + changed(other_kernels, kernels="1")
    for us in 7, 3:
        starting.write_text(changed(ours, us=us) + rest)
        daemon = start_daemon("--starting-db", starting)
        assert [(row["problem"], row["us"]) for row in listed(daemon)] == [(json.loads(ours)["problem"], 7)]
        daemon.stop()


@needs_simulator
def test_compile_fills_the_cache_with_the_winners(start_daemon, tmp_path):
    problem = "bnorm -n 2 -c 4 -H 2 -W 2 -m 1 -F 2"
    ck_tune(through(start_daemon(simulate="gfx942")), problem)
    daemon = start_daemon("--cache", tmp_path / "empty", simulate="gfx942")
    assert ck_tune("db compile --json", through(daemon)).rows == [{"ready": 1, "failed": 0}]
    compiled = daemon.status()["kernels_compiled_total"]
    assert ck_tune(through(daemon), "--json --verify", problem).rows[0]["source"] == "db"
    assert daemon.status()["kernels_compiled_total"] == compiled > 0
