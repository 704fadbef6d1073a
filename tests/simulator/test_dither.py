"""A norm's dx sums to zero in exact arithmetic, and should nearly do so in bf16."""

import numpy as np
import pytest
from simulated import verify

CHANNELS, PIXELS = 8, 16384
MEAN = 2.0**-11  # a sixteenth of a step at 1


def gradient_sums(daemon, folder, problem, family):
    """Each gradient meets both values of x, so that dx is the gradient less its mean."""
    gradients = np.random.default_rng(0).choice([1, 1.25, 1.5, 1.75], (1, CHANNELS, PIXELS // 4))
    gradients = np.concatenate([gradients, -gradients], -1)
    gradients[..., : int(PIXELS / 2 * MEAN)] += 1
    np.save(folder / "dy.npy", np.repeat(gradients, 2, -1))
    np.save(folder / "x.npy", np.resize([1.0, -1.0], (1, CHANNELS, PIXELS)))
    for name, value in {"scale": 1.0, "mean": 0.0, "inv_std": 1.0}.items():
        np.save(folder / f"{name}.npy", np.full(CHANNELS, value))
    status, results = verify(
        daemon, problem, family, "--first", "1", "--load", folder, "--dump", folder / "out"
    )
    assert status == 0, results
    return np.load(folder / "out/dx.npy").astype(float).sum(-1)


@pytest.mark.parametrize("simulate", [None, "gfx942"])
@pytest.mark.parametrize(
    "family, op, groups", [("batchnorm", "bn_bwd", ""), ("norm", "norm_bwd", f"g{CHANNELS} ")]
)
def test_dither_keeps_the_mean_that_rounding_loses(start_daemon, tmp_path, simulate, family, op, groups):
    daemon, family = start_daemon(simulate=simulate), family if simulate else f"host_{family}"
    problem = f"{op} bf16 nhwc n1 {groups}c{CHANNELS} i{PIXELS} scale mean inv_std"
    lost = PIXELS * MEAN
    np.testing.assert_allclose(gradient_sums(daemon, tmp_path, problem, family), lost, rtol=0.05)
    assert abs(gradient_sums(daemon, tmp_path, f"{problem} dither", family)).max() < lost / 3
