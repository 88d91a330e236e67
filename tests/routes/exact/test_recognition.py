"""A closed form is used only for features that are proved to have one."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from scipy import optimize, special, stats

from pymc_maxent import ConvergenceError, E, analytic
from pymc_maxent.update.exact_routes import QuadratureRoute
from tests.cases.updating import prior_of, update_of

NORMAL, GAMMA, BETA = pm.Normal.dist(), pm.Gamma.dist(3, 2), pm.Beta.dist(2, 3)
DIRICHLET, VECTOR = pm.Dirichlet.dist([1.0, 2, 3]), pm.MvNormal.dist(np.zeros(2), np.eye(2))
z = pt.dscalar()


@pytest.mark.parametrize(
    ("prior", "member", "near_miss"),
    [
        (NORMAL, lambda x: (2 * x - 1) ** 2 / 3, lambda x: x**2 + 1e-40 * x**4),
        (NORMAL, lambda x: x * (1 - x), lambda x: x + pt.exp(-1e6 * (x - 1.75) ** 2)),
        (NORMAL, OpFromGraph([z], [z * z]), OpFromGraph([z], [z + (abs(z - 2) < 1e-3)])),
        (NORMAL, lambda x: pt.stack([x, x**2]).sum(), lambda x: pt.sqrt(x**2)),
        (GAMMA, lambda x: pt.log(3 * pt.sqrt(x)) - x, lambda x: pt.log(x + 1e-30)),
        (GAMMA, lambda x: x**2 / x, lambda x: x ** (1 + 1e-12)),
        (pm.InverseGamma.dist(3, 2), lambda x: 2 / x + pt.log10(x), lambda x: 1 / (x + 1e-30)),
        (pm.LogNormal.dist(), lambda x: (pt.log(x / 2) - 1) ** 2, lambda x: pt.log(x) ** 3),
        (BETA, lambda x: pm.math.logit(x), lambda x: pt.log(1 + 1e-12 - x)),
        (BETA, lambda x: pt.log(2 - 2 * x), lambda x: pt.log1p(x)),
        (pm.VonMises.dist(0, 1), lambda x: pt.cos(0.3 - x), lambda x: pt.cos(x * (1 + 1e-10))),
        (pm.Poisson.dist(3), lambda x: x / 2, lambda x: x + pt.eq(x, 41)),
        (DIRICHLET, lambda x: pt.log(x[0] / x[1]), lambda x: pt.log(x[0] + 1e-30 * x[1])),
        (VECTOR, lambda x: x @ x + x[0], lambda x: x[pt.argmax(x + np.r_[1e9, 0])]),
    ],
)
def test_members_are_recognised_and_near_misses_are_not(prior, member, near_miss):
    assert analytic(prior, lambda x: [E(member(x)) <= 1e3]).solution.lam == [0]
    with pytest.raises(NotImplementedError, match="No closed form"):
        analytic(prior, lambda x: [E(near_miss(x)) <= 1e3])


def bump(x, m=np, width=0.05):
    return x + 5 * m.exp(-(((x - 1.75) / width) ** 2))


def stepwise(x):
    return pytensor.scan(lambda _: bump(x, pt), outputs_info=[x], n_steps=1, return_updates=False)[
        -1
    ]


@pytest.mark.parametrize(
    ("feature", "oracle"),
    [
        (lambda x: bump(x, pt), bump),
        (
            lambda x: x + 5 / pt.cosh((x - 1.75) / 1e-3),
            lambda x: x + 5 / np.cosh(((x - 1.75) / 1e-3).clip(-99, 99)),
        ),
        (lambda x: x + 5 * pt.exp(-1e6 * (x - 1.75) * (x - 1.75)), lambda x: bump(x, width=1e-3)),
        (OpFromGraph([z], [bump(z, pt, 1e-3)]), lambda x: bump(x, width=1e-3)),
        (stepwise, bump),
        (
            pytensor.wrap_py([pt.dscalar], [pt.dscalar])(
                lambda x: np.asarray(bump(x, width=0.004))
            ),
            lambda x: bump(x, width=0.004),
        ),
    ],
    ids=["bump", "cosh", "product", "inner graph", "scan", "python"],
)
def test_a_feature_that_only_resembles_a_sufficient_statistic(feature, oracle):
    with pm.Model() as model:
        x = pm.Normal("x")
    grid = np.linspace(-9, 10, 400_001)
    f = oracle(grid)
    lam = optimize.brentq(lambda lam: special.softmax(-(grid**2) / 2 - lam * f) @ f - 1, -2, 0)
    assert update_of(model, E(feature(x)) == 1).solution.lam == pytest.approx([lam], abs=1e-6)


@pytest.mark.parametrize("edges", [(1.5, 2.0), (1.5, 1.5001)])
def test_the_model_carries_the_tilt_that_was_solved(edges):
    with pm.Model() as model:
        x = pm.Normal("x")
    in_bin = pt.constant([0.0, 1, 0])[pt.searchsorted(pt.constant(np.array(edges)), x)]
    update = update_of(model, E(in_bin) == 0.3)
    assert update.solution.before == pytest.approx(np.diff(stats.norm.cdf(edges)))
    draws = prior_of(update)["x"].values
    assert np.mean((draws > edges[0]) & (draws <= edges[1])) == pytest.approx(0.3, abs=0.02)


def test_a_model_that_misses_its_tilt_is_not_returned(monkeypatch):
    with pm.Model() as model:
        x = pm.Logistic("x")
    replacement = QuadratureRoute.replacement
    monkeypatch.setattr(
        QuadratureRoute,
        "replacement",
        lambda route, lam, theta: replacement(route, 1.01 * lam, theta),
    )
    with pytest.raises(ConvergenceError, match="misses the tilt"):
        update_of(model, E(x) == 1)
