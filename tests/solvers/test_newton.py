import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_maxent import solve_multipliers
from pymc_maxent.solvers.dual import Nodes, Targets
from pymc_maxent.solvers.fit import fit_nodes, smallest_conflict
from pymc_maxent.solvers.newton import INFEASIBLE

DIE = np.arange(1.0, 7)


def exact(*values):
    values = np.array(values, dtype=float)
    return Targets(values, values, 0 * values, 0 * values)


@pytest.mark.parametrize("seed", range(30))
def test_the_answer_meets_the_conditions_for_an_optimum_in_any_units(seed):
    rng = np.random.default_rng(seed)
    m, log_weights = rng.integers(1, 9), rng.normal(size=300)
    f = rng.standard_t(5, (m, 300))
    inside = f @ rng.dirichlet(np.full(300, 0.1))
    lower, upper = inside - rng.choice([0, 0.2, np.inf], m), inside + rng.choice([0, 0, 0.2], m)
    sigma = np.where(lower == upper, rng.choice([0, 0.3], m), 0)
    unit = 10 ** rng.uniform(-8, 8, m)
    offset = unit * rng.choice([0, 1e4], m)
    targets = Targets(lower * unit + offset, upper * unit + offset, sigma * unit, np.zeros(m))
    fit = fit_nodes(Nodes(f * unit[:, None] + offset[:, None], log_weights), targets)
    assert fit.converged
    lam = fit.lam * unit
    achieved = f @ special.softmax(log_weights - lam @ f) - sigma**2 * lam
    wanted = np.where(lam > 0, upper, np.where(lam < 0, lower, achieved.clip(lower, upper)))
    np.testing.assert_allclose(achieved, wanted, atol=1e-8)


def test_redundant_constraints_pass_and_contradictory_ones_are_named():
    nodes = Nodes(np.array([DIE, DIE > 3, 2 * DIE]), np.zeros(6))
    assert fit_nodes(nodes, exact(4.5, 0.7, 9)).converged
    clash = exact(4.5, 0.7, 8)
    assert fit_nodes(nodes, clash).status == INFEASIBLE
    assert smallest_conflict(clash, lambda t: not fit_nodes(nodes, t).converged) == [0, 2]


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA", "JAX"])
def test_the_op_and_its_gradient(mode):
    theta = pt.vector(shape=(4,))
    f = pt.stack([DIE, (DIE - theta[0]) ** 2], axis=1)
    bounds = pt.stack([theta[2], -np.inf]), pt.stack([theta[2], 1.5])
    lam = solve_multipliers(f, theta[1] * pt.log(DIE), *bounds, pt.stack([theta[3], 0]))
    function = pytensor.function([theta], [lam, pt.grad(lam @ [1, 2], theta)], mode=mode)

    at = np.array([4.0, 0.5, 4.5, 0.1])
    value, gradient = map(np.asarray, function(at))
    features = np.array([DIE, (DIE - 4) ** 2])
    achieved = features @ special.softmax(0.5 * np.log(DIE) - value @ features)
    np.testing.assert_allclose(achieved, [4.5 + 0.01 * value[0], 1.5])
    steps = [
        (function(at + h)[0] - function(at - h)[0]) @ np.array([1, 2]) for h in 1e-5 * np.eye(4)
    ]
    np.testing.assert_allclose(gradient, np.array(steps) / 2e-5, rtol=1e-5)
    assert np.isnan(function([4.0, 0.5, 7.0, 0.0])[0]).all()


def test_second_derivatives_and_batches():
    target = pt.scalar()
    lam = solve_multipliers([[0.0], [1.0]], np.zeros(2), target[None])[0]
    curvature = pt.grad(pt.grad(lam, target), target).eval({target: 0.2}, mode="FAST_COMPILE")
    assert curvature == pytest.approx(1 / 0.2**2 - 1 / 0.8**2)
    batch = solve_multipliers([[0.0], [1.0]], np.zeros(2), np.array([[0.2], [0.9]]))
    np.testing.assert_allclose(batch.eval(mode="FAST_COMPILE")[:, 0], -special.logit([0.2, 0.9]))
