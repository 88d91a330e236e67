"""Conjugate gradients and iterative scaling share a descent, so they share these cases."""

import numpy as np
import pytest

from pymc_maxent.solvers.choice import solver_named
from pymc_maxent.solvers.dual import Nodes, Targets
from pymc_maxent.solvers.newton import CONVERGED, INFEASIBLE, ON_EDGE

# A normal on nodes whose weights span a billion orders of magnitude, as quadrature's do.
STEPS = np.linspace(-12, 12, 2001)
X = np.sinh(STEPS)
NORMAL = np.log(np.cosh(STEPS)) - X**2 / 2
DIE = np.arange(1.0, 7)


@pytest.fixture(params=["cg", "iis"])
def fit(request):
    def run(f, log_weights, lower, upper=None, sigma=0.0):
        columns = lower, lower if upper is None else upper, sigma, 0.0
        targets = Targets(*(np.zeros(len(f)) + x for x in columns))
        return solver_named(request.param)(Nodes(np.array(f), log_weights), targets, None)

    return run


@pytest.mark.parametrize(("mean", "variance"), [(1, 0.25), (-3, 1), (0.5, 9)])
def test_normal_to_normal(fit, mean, variance):
    result = fit([X, X**2], NORMAL, [mean, variance + mean**2])
    assert result.status == CONVERGED
    assert result.lam == pytest.approx([-mean / variance, (1 / variance - 1) / 2], abs=1e-8)


def test_bounds(fit):
    result = fit([X, X**2], NORMAL, [0.5, -np.inf], [np.inf, 3])
    assert result.lam.tolist() == [pytest.approx(-0.5), 0]


def test_noisy_target(fit):
    assert fit([X], NORMAL, [2], sigma=0.5).lam == pytest.approx([-2 / 1.25])


@pytest.mark.parametrize(
    ("f", "target", "status"),
    [
        ([DIE], [7], INFEASIBLE),
        ([DIE, DIE**2], [3.5, 10], INFEASIBLE),
        ([DIE, 2 * DIE], [4.5, 8], INFEASIBLE),
        ([0 * DIE], [0.2], INFEASIBLE),
        ([DIE], [6], ON_EDGE),
        ([DIE, DIE**2], [3.5, 12.5], ON_EDGE),
        ([DIE, 2 * DIE], [5.9, 11.8], CONVERGED),
    ],
)
def test_ways_to_end(fit, f, target, status):
    assert fit(f, np.zeros(6), target).status == status


def test_unknown_solver():
    with pytest.raises(ValueError, match="'newton', 'cg' or 'iis', not 'bfgs'"):
        solver_named("bfgs")
