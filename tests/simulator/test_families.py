"""Every GPU family gives the reference's results on every simulated target.

A target takes every third case and the most promising instance; with CKD_FULL_TESTS=1, all of both.
"""

import pytest
from simulated import CASES, FULL, cases_of, verify
from support.daemon import ROOT, Daemon

TARGETS = ["gfx942", "gfx1100", "gfx90a", "gfx1201", "sm_80", "gfx950", "gfx908", "gfx1030"]
SAMPLED_TARGETS, STRIDE = 5, 3
FAMILIES = sorted(path.stem for path in CASES.glob("*.txt"))
HOPPER_FAMILIES = [family for family in FAMILIES if family.endswith("_sm90")]


def sample():
    for turn, target in enumerate(TARGETS if FULL else TARGETS[:SAMPLED_TARGETS]):
        for family in sorted(set(FAMILIES) - set(HOPPER_FAMILIES)):
            cases = cases_of(family)
            for index in range(len(cases)) if FULL else range(turn % STRIDE, len(cases), STRIDE):
                yield pytest.param(target, family, cases[index], id=f"{target}-{family}-{index + 1}")
    for family in FAMILIES if FULL else HOPPER_FAMILIES:
        for index, case in enumerate(cases_of(family)):
            yield pytest.param("sm_90", family, case, id=f"sm_90-{family}-{index + 1}")


@pytest.fixture(scope="module")
def simulated(request, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), simulate=request.param) as daemon:
        assert daemon.status()["device"] == f"Simulated {request.param}"
        yield daemon


@pytest.mark.parametrize("simulated, family, problem", list(sample()), indirect=["simulated"])
def test_instances_match_the_reference(simulated, family, problem):
    status, results = verify(simulated, problem, family, *([] if FULL else ["--first", "1"]))
    assert status == 0 and results, (results, simulated.log)
    for result in results:
        assert result["verified"] and result["instance"].startswith(f"{family}:")


def test_every_family_has_cases():
    lines = (ROOT / "kernels/families.def").read_text().splitlines()
    families = {line[len("FAMILY(") : -1] for line in lines if line.startswith("FAMILY(")}
    # No command line states a pooling problem, so tests/pooling has those.
    assert {name for name in families if not name.startswith("host")} <= {*FAMILIES, "pool"}
