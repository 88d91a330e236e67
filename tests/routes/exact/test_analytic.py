"""Each closed form, the numerical route and the draws, all against SciPy's densities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_maxent import ConstraintUpdate, E, NotNormalizableError, Var, analytic, solve
from pymc_maxent.graph.basic import evaluate

psi, COV = special.digamma, np.array([[1, 0.4], [0.4, 0.8]])
BESSEL = special.i1(2) / special.i0(2)

# The family and its parameters, the features and their targets, and the update.
TABLE = [
    ("Normal", (0, 1), lambda x: [x, x**2], [0.5, 0.89], stats.norm(0.5, 0.8)),
    (
        "MvNormal",
        ([0, 0], COV),
        lambda x: [x[0]],
        [0.5],
        stats.multivariate_normal([0.5, 0.2], COV),
    ),
    ("LogNormal", (0, 1), lambda x: [pt.log(x)], [0.7], stats.lognorm(1, scale=np.exp(0.7))),
    (
        "Gamma",
        (2, 1),
        lambda x: [x, pt.log(x)],
        [2, psi(3) - np.log(1.5)],
        stats.gamma(3, scale=1 / 1.5),
    ),
    ("Exponential", (1,), lambda x: [x], [0.5], stats.expon(scale=0.5)),
    ("InverseGamma", (3, 2), lambda x: [1 / x], [1.0], stats.invgamma(3, scale=3)),
    ("Beta", (2, 2), lambda x: [pt.log(x)], [psi(3) - psi(5)], stats.beta(3, 2)),
    (
        "Dirichlet",
        ([2, 2, 2.0],),
        lambda x: [pt.log(x[0])],
        [psi(3) - psi(7)],
        stats.dirichlet([3, 2, 2]),
    ),
    ("VonMises", (0, 1), lambda x: [pt.cos(x), pt.sin(x)], [BESSEL, 0], stats.vonmises(2)),
    ("Bernoulli", (0.2,), lambda x: [x], [0.5], stats.bernoulli(0.5)),
    ("Binomial", (10, 0.3), lambda x: [x], [4], stats.binom(10, 0.4)),
    ("Poisson", (3,), lambda x: [x], [4], stats.poisson(4)),
    ("Geometric", (0.3,), lambda x: [x], [2], stats.geom(0.5)),
    ("NegativeBinomial", (5, 2), lambda x: [x], [3], stats.nbinom(2, 0.4)),
    ("Categorical", ([0.25, 0.5, 0.25],), lambda x: [x], [1.4], stats.binom(2, 0.7)),
    ("Flat", (), lambda x: [x, x**2], [1, 5], stats.norm(1, 2)),
    ("HalfFlat", (), lambda x: [x], [2], stats.expon(scale=2)),
]


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0])
def test_closed_form(row):
    name, parameters, features, targets, known = row

    def stated(x):
        return [E(f) == target for f, target in zip(features(x), targets, strict=True)]

    prior = getattr(pm, name).dist(*parameters)
    closed = analytic(prior, stated)
    exact = closed.solution
    for point in known.rvs(3, random_state=0):
        expected = known.logpmf(point) if hasattr(known, "pmf") else known.logpdf(point)
        x = pt.constant(point, dtype=prior.dtype)
        tilted = pm.logp(prior, x) - pt.stack(features(x)) @ exact.lam - exact.log_z
        np.testing.assert_allclose(evaluate([pm.logp(closed.dist, x), tilted]), expected, atol=1e-8)

    with pm.Model() as model:
        x = getattr(pm, name)("x", *parameters)
        other = pm.Normal("other")
    if prior.ndim:  # tied to a second variable, it takes the route of draws
        constraints = [E(c.statistic.arguments[0] + 0 * other) == c.lower for c in stated(x)]
        update = ConstraintUpdate(model, constraints, random_seed=1)
        numerical = update.solution
    else:
        update, numerical = ConstraintUpdate(model, stated(x)), solve(prior, stated)
    assert np.all(np.abs(numerical.lam - exact.lam) <= 4 * numerical.lam_se + 1e-8)
    assert abs(numerical.log_z - exact.log_z) <= 4 * numerical.log_z_se + 1e-8

    draws = update.sample_prior_predictive(3000, random_seed=1).prior["x"].values.reshape(3000, -1)
    reference = known.rvs(3000, random_state=1).reshape(3000, -1)
    assert np.all(stats.ks_2samp(draws, reference).pvalue > 1e-3)


def test_a_variance_beside_its_mean():
    closed = analytic(pm.Flat.dist(), lambda x: [E(x) == 1, Var(x) == 4])
    assert closed.solution.kl == pytest.approx(-stats.norm(1, 2).entropy())


def test_refusals():
    with pytest.raises(NotImplementedError, match="No closed form"):
        analytic(pm.Normal.dist(), lambda x: [E(abs(x)) == 1])
    with pytest.raises(NotNormalizableError):
        analytic(pm.Flat.dist(), lambda x: [E(x) == 1])
