import subprocess

from support.daemon import BUILD


def test_a_short_soak_finds_nothing_wrong_or_left_over(start_daemon):
    # AddressSanitizer holds on to freed memory, which would look like growth.
    daemon = start_daemon(env={"ASAN_OPTIONS": "quarantine_size_mb=1:thread_local_quarantine_size_kb=16"})
    result = subprocess.run(
        [BUILD / "bin/ckd-soak", "8", "2000"], env=daemon.env, capture_output=True, text=True
    )
    assert result.returncode == 0 and " 0 wrong" in result.stdout, result
    assert daemon.status()["dropped_connections_total"] > 0
