"""The numerics under the rounds, on draws made with NumPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.signal import lfilter

from pymc_maxent import E
from pymc_maxent.constraints.nuisance import normalised
from pymc_maxent.results.monte_carlo import variance_of_sum
from pymc_maxent.sampling.chains import Round, worst_r_hat
from pymc_maxent.sampling.control_variates import Controls, folds_of, identity_gap
from pymc_maxent.sampling.discontinuities import Discontinuities
from pymc_maxent.sampling.pool import Pool
from tests.routes.draws.entries import tilt_of


@pytest.mark.parametrize("rho", [-0.3, 0.0, 0.9])
def test_variance_allows_for_autocorrelation(rho):
    noise = np.random.default_rng(0).normal(size=(20, 4, 20_000))
    variance = variance_of_sum(lfilter([1], [1, -rho], noise))
    np.testing.assert_allclose(variance.mean(), noise[0].size / (1 - rho) ** 2, rtol=0.05)


def test_r_hat_sees_one_stray_chain_and_ignores_constants():
    rows = np.vstack([np.random.default_rng(0).normal(size=2000), np.ones(2000)])
    assert worst_r_hat(rows, 4) < 1.01
    rows[0, :500] += 1
    assert worst_r_hat(rows, 4) > 1.05


def corrected_mean(values, position, scores):
    n = len(values)
    controls = Controls(position, scores, np.ones(n), folds_of(n))
    correction, residual = controls.explain((values - values.mean())[None] / n)
    return values.mean() - correction.item(), np.linalg.norm(residual)


def test_controls_are_exact_for_a_gaussian():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    mean, error = corrected_mean(x[:, 0] * x[:, 1] + x[:, 2] ** 2 + x[:, 0], x, -x)
    assert abs(mean - 1) < 1e-6
    assert error < 1e-6


@pytest.mark.parametrize("dimension", [2, 30, 200])
def test_many_controls_add_no_bias_and_hide_no_error(dimension):
    z = []
    for seed in range(150):
        x = np.random.default_rng(seed).normal(size=(600, dimension))
        mean, error = corrected_mean(np.abs(x).mean(axis=1), x, -x)
        z.append((mean - np.sqrt(2 / np.pi)) / error)
    assert abs(np.mean(z)) < 0.3
    assert 0.75 < np.std(z) < 1.25


def test_the_identity_fails_at_a_wall():
    x = np.random.default_rng(0).normal(size=(2000, 2))
    assert identity_gap(x, -x) < 4
    assert identity_gap(np.abs(x), -np.abs(x)) > 20


def test_pooled_rounds_give_log_z_with_an_honest_error():
    with pm.Model() as model:
        x = pm.Normal("x")
    tilt, z = tilt_of(model, [E(x) == 5]), []
    for seed in range(60):
        pool, rng = Pool(tilt), np.random.default_rng(seed)
        for mean in range(6):
            position = rng.normal(mean, size=(400, 1))
            setting = tilt.origin._replace(lam=np.array([-1.0 * mean]))
            pool.add(Round(setting, position, position.T, 1))
        (f,), base = pool.values
        log_z = np.logaddexp.reduce(base + 5 * f) - np.logaddexp.reduce(base)
        influence = (normalised(base + 5 * f) - normalised(base))[None]
        z.append((log_z - 12.5) / pool.variance_of(pool.with_normalisers(influence)).item() ** 0.5)
    assert abs(np.mean(z)) < 0.4
    assert 0.7 < np.std(z) < 1.3


@pytest.mark.parametrize(
    ("potential", "is_rough", "has_wall"),
    [
        (lambda x: -abs(x), False, False),
        (lambda x: pm.logcdf(pm.Normal.dist(), x), False, False),
        (lambda x: pt.floor(x), True, False),
        (lambda x: x % 1, True, False),
        (lambda x: pt.switch(x > -1, 0.0, -np.inf), True, True),
        (lambda x: pt.sqrt(x + 1), True, True),
        (lambda x: pm.logp(pm.Uniform.dist(-1, 9), x), True, True),
    ],
)
def test_jumps_are_found_along_their_own_variable(potential, is_rough, has_wall):
    with pm.Model() as model:
        x, y = pm.Normal("x"), pm.HalfNormal("y")
        pm.Potential("extra", potential(x))
    tilt, rng = tilt_of(model, [E(x + y) == 1]), np.random.default_rng(0)
    position = rng.normal(size=(500, 2))
    found = Discontinuities(tilt).near(tilt.origin, position[position[:, 0] > -1], rng)
    assert found.is_rough.tolist() == [is_rough, False]
    assert found.has_wall == has_wall
