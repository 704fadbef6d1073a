"""Every GPU family gives the reference's results on every simulated target.

A target takes every fourth case and the most promising instance; with CKD_FULL_TESTS=1, all of both.
"""

import pytest
from simulated import CASES, FULL, cases_of, verify
from support.daemon import BUILD, ROOT, Daemon

TARGETS = ["gfx942", "gfx1100", "gfx90a", "gfx1201", "sm_80", "gfx950", "gfx908", "gfx1030"]
SAMPLED_TARGETS, STRIDE = 5, 4
FAMILIES = sorted(path.stem for path in CASES.glob("*.txt"))
HOPPER_FAMILIES = [family for family in FAMILIES if family.endswith("_sm90")]
NOT_OFFERED = {"gfx1030": {"banded"}}  # it has no matrix cores


def sample():
    for turn, target in enumerate(TARGETS if FULL else TARGETS[:SAMPLED_TARGETS]):
        for family in sorted(set(FAMILIES) - set(HOPPER_FAMILIES) - NOT_OFFERED.get(target, set())):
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
    status, results = verify(simulated, problem, f"{family}:", *([] if FULL else ["--first", "1"]))
    assert status == 0 and results, (results, simulated.log)
    for result in results:
        assert result["verified"] and result["instance"].startswith(f"{family}:")


FILTER_GRADIENT = "convfp16 --layout NHWC -n 6 -c 64 -H 20 -W 19 -k 136 -y 1 -x 3 -q 1 -F 4"
POINTWISE = "convfp16 --layout NHWC -n 2 -c 160 -H 9 -W 13 -k 200 -y 1 -x 1 -F 2"
DEEP_POINTWISE = "convfp16 --layout NHWC -n 3 -c 136 -H 9 -W 11 -k 184 -y 1 -x 1 -F 1"
POINTWISE_GRADIENT = "convfp16 --layout NHWC -n 3 -c 184 -H 9 -W 21 -k 120 -y 1 -x 1 -F 4"
COLUMN = "convfp16 --layout NHWC -n 3 -c 72 -H 17 -W 13 -k 136 -y 7 -x 1 -p 3 -v 2"

NORM = "bnormbfp16 -n 7 -c 128 -H 19 -W 21 -m 1 -s 1 --layout NHWC"
RAGGED_NORM = NORM.replace("-c 128", "-c 144")
NORM_GRADIENT = f"{NORM} -F 0 -b 1 --dy_expr 'select(mask,dy0+dy1,0)' --dresidual 1"


@pytest.mark.parametrize("simulated", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    "problem, instance",
    [
        pytest.param(FILTER_GRADIENT, "igemm_sm90:192x64x64,3x1,split=1+1", id="a spare split"),
        pytest.param(FILTER_GRADIENT, "igemm_sm90:64x192x64,1x3,split=2", id="two tiles a block"),
        pytest.param(POINTWISE, "pointwise_sm90:128x80x64", id="a filter in narrow panels"),
        pytest.param(DEEP_POINTWISE, "pointwise_sm90:192x80x64,flipped", id="channels as rows"),
        pytest.param(POINTWISE_GRADIENT, "igemm_sm90:64x96x64,1x1,narrow", id="x in narrow panels"),
        pytest.param(f"{COLUMN} -F 1", "igemm_sm90:64x128x32,1x1,halo,turned", id="a halo along H"),
        pytest.param(f"{COLUMN} -F 4", "igemm_sm90:64x224x64,1x1,halo,turned", id="its gradient"),
        pytest.param(NORM_GRADIENT, "batchnorm:multi_block,lanes=8,threads=512,fill=100,ahead", id="ahead"),
        pytest.param(RAGGED_NORM, "batchnorm:separate,lanes=18,threads=256,launches=3", id="whole rows"),
        pytest.param(NORM_GRADIENT, "batchnorm:separate,lanes=8,threads=256,launches=2", id="2 launches"),
        pytest.param(f"{NORM} -r 1", "batchnorm:separate,lanes=16,threads=256,launches=3", id="3 launches"),
    ],
)
def test_schedules_that_are_seldom_the_most_promising(simulated, problem, instance):
    status, (result,) = verify(simulated, problem, instance, "--first", "1")
    assert status == 0 and result["verified"] and result["instance"] == instance, (result, simulated.log)


WOVEN = "convbfp16 --layout NHWC -n 3 -c 120 -H 13 -W 11 -k 128 -y 2 -x 2 -p 1 -j 2 --epilogue 'acc+d0'"


@pytest.mark.parametrize("simulated", ["gfx950", "gfx942", *FULL * ["gfx1100", "gfx1201"]], indirect=True)
def test_the_woven_loop(simulated):
    status, results = verify(simulated, WOVEN, "igemm:", "--first", "1")
    assert status == 0 and len(results) == 3, (results, simulated.log)
    assert all(result["verified"] and ",woven" in result["instance"] for result in results)


@pytest.mark.parametrize("simulated", ["gfx950"], indirect=True)
def test_transposing_reads_of_half_a_fragment(simulated):
    problem = "convfp16 --layout NHWC -n 2 -g 4 -c 32 -H 6 -W 7 -k 32 -y 3 -x 3 -p 1 -q 1 -F 4"
    status, (result,) = verify(simulated, problem, "grouped:", "--first", "1")
    assert status == 0 and result["verified"], (result, simulated.log)


def test_tables_join_until_they_are_full_on_gfx942(tmp_path):
    problem = "elementwise f32 nchw n40 c3 i400 y=bf16:nhwc d0 d1=f16:channel epilogue=s2*acc+d0*d1"
    with Daemon(tmp_path, simulate="gfx942", program=BUILD / "tests/simulator/ckd-joined") as daemon:
        status, (result,) = verify(daemon, problem, "joined:")
        assert status == 0 and result["verified"], (result, daemon.log)


def test_every_family_has_cases():
    lines = (ROOT / "kernels/families/families.def").read_text().splitlines()
    families = {line[len("FAMILY(") : -1] for line in lines if line.startswith("FAMILY(")}
    assert {name for name in families if not name.startswith("host")} <= set(FAMILIES)
