"""Runs ck-tune."""

import json
import os
import subprocess

from support.daemon import BUILD, DEVICE, SANITIZER_REPORT

CK_TUNE = BUILD / "bin/ck-tune"


def command(*words):
    """Strings are split at spaces; paths, and the items of a list, are not."""
    parts = [w.split() if isinstance(w, str) else w if isinstance(w, list) else [w] for w in words]
    return [str(CK_TUNE), *(str(word) for part in parts for word in part)]


def ck_tune(*words, status=0, stdin=None, env=None, cwd=None):
    """The finished process, which must have this exit status. With --json, `rows` has its objects."""
    stdin = stdin.encode() if isinstance(stdin, str) else stdin or b""
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(
        command(*words), input=stdin, capture_output=True, env=environment, cwd=cwd, timeout=300
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    if "--json" in done.args:
        done.rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done


def through(daemon):
    return ["--socket", daemon.socket]


def private(db):
    return ["--device", DEVICE, "--db", db]


def small_layers(count, first=4):
    """Distinct problems that tune at once, one a line."""
    return "".join(f"conv -n 1 -c 2 -k 2 -H 3 -W {width} -F 1\n" for width in range(first, first + count))
