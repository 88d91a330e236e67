import numpy as np
import pytest
from scipy import optimize, sparse

from pymc_maxent.solvers.descent import locate
from pymc_maxent.solvers.dual import Targets
from pymc_maxent.solvers.iis import scaling_gains
from pymc_maxent.solvers.passes import diagonal_moments
from pymc_maxent.solvers.rows import Table


def first_step(f, target):
    table, zero = Table([f]), np.zeros(len(target))
    point = locate(zero, diagonal_moments(table, zero), Targets(target, target, zero, zero))
    return scaling_gains(table, point) * point.gradient


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_step_solves_the_scaling_equation(container):
    t = np.random.default_rng(0).random((50, 3))
    t = (t - t.min(axis=0)) / np.ptp(t, axis=0)
    alpha = np.array([0.8, 0.3, 0.55])

    def excess(delta, i):
        return np.mean(t[:, i] * np.exp(delta * t.sum(axis=1))) - alpha[i]

    expected = [optimize.brentq(excess, -9, 9, args=(i,)) for i in range(3)]
    assert first_step(container(t), alpha) == pytest.approx(expected, rel=1e-3)


def test_negative_features_are_shifted():
    f, target = np.random.default_rng(1).random((50, 2)), np.array([0.7, 0.4])
    assert first_step(f - 5, target - 5) == pytest.approx(first_step(f, target))
