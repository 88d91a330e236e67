"""Each integral over a new observation, against SciPy at given parameters."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

from pymc_maxent import E, predictive
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.predictive import integrate_out

# PyMC's likelihood and SciPy's, from two positive parameters, then a datum and a threshold.
LIKELIHOODS = {
    "Normal": (lambda a, b: (a, b), stats.norm, 1, 2.5),
    "StudentT": (lambda a, b: (4 + b, a, b), lambda a, b: stats.t(4 + b, a, b), 1, 2.5),
    "LogNormal": (lambda a, b: (a, b / 4), lambda a, b: stats.lognorm(b / 4, 0, np.exp(a)), 1, 4),
    "Gamma": (lambda a, b: (a, b), lambda a, b: stats.gamma(a, 0, 1 / b), 1, 0.7),
    "Exponential": (lambda a, b: (a * b,), lambda a, b: stats.expon(0, 1 / (a * b)), 1, 0.7),
    "Beta": (lambda a, b: (a, b), stats.beta, 0.5, 0.3),
    "Weibull": (lambda a, b: (1 + a, b), lambda a, b: stats.weibull_min(1 + a, 0, b), 1, 1.2),
    "Logistic": (lambda a, b: (a, b), stats.logistic, 1, 2.5),
    "Bernoulli": (lambda a, b: (a / (a + b),), lambda a, b: stats.bernoulli(a / (a + b)), 1, 0),
    "Binomial": (lambda a, b: (12, a / (a + b)), lambda a, b: stats.binom(12, a / (a + b)), 1, 5),
    "Poisson": (lambda a, b: (40 * a * b,), lambda a, b: stats.poisson(40 * a * b), 1, 20),
    "NegativeBinomial": (
        lambda a, b: (30 * a, b), lambda a, b: stats.nbinom(b, b / (b + 30 * a)), 1, 20
    ),
    "BetaBinomial": (lambda a, b: (a, b, 9), lambda a, b: stats.betabinom(9, a, b), 1, 4),
}  # fmt: skip
A, B = np.array([0.6, 1.3, 2.4]), np.array([0.9, 2.0, 1.4])


def model_of(name):
    parameters, _, datum, _ = LIKELIHOODS[name]
    with pm.Model() as model:
        a, b = pm.Gamma("a", 8, 6), pm.Gamma("b", 8, 6)
        own = parameters(a, b)
        named = dict(zip(("nu", "mu", "sigma"), own, strict=False)) if name == "StudentT" else {}
        if name == "BetaBinomial":
            named = dict(zip(("alpha", "beta", "n"), own, strict=True))
        y = getattr(pm, name)("y", *(() if named else own), **named, observed=datum)
    return model, y


def values_at(model, statistics, **points):
    """Each statistic's first argument once y is integrated out, at some parameters."""
    constraints = integrate_out(model, [statistic == 0.5 for statistic in statistics])
    inputs = {model[name]: np.asarray(x, dtype=float) for name, x in points.items()}
    function = BatchFunction([c.statistic.tensors[0] for c in constraints], inputs)
    return function(len(next(iter(points.values()))), *inputs.values())


def oracle(dist, g, cut):
    if hasattr(dist.dist, "pmf"):
        k = np.arange(20_000)
        return dist.pmf(k) @ g(k)
    low, high = dist.support()
    ends = sorted({low, max(low, 0), cut, high})
    pieces = itertools.pairwise(ends)
    return sum(integrate.quad(lambda y: g(y) * dist.pdf(y), *piece)[0] for piece in pieces)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihood(name):
    _, scipy_dist, _, cut = LIKELIHOODS[name]
    model, y = model_of(name)
    functions = [
        (lambda y, m: y, 1e-7),
        (lambda y, m: (y - 1) ** 2 / 2, 1e-5),
        (lambda y, m: y > cut, 1e-7),
        (lambda y, m: (y >= cut) & (y < 2 * cut + 1), 1e-5),
        (lambda y, m: m.log1p(y * y), 1e-4),
        (lambda y, m: m.maximum(y, cut), 1e-4),
    ]
    found = values_at(model, [E(g(predictive(y), pt)) for g, _ in functions], a=A, b=B)
    for i, ((g, tolerance), values) in enumerate(zip(functions, found, strict=True)):
        expected = [
            oracle(scipy_dist(a, b), lambda y, g=g: g(y, np), cut)
            for a, b in zip(A, B, strict=True)
        ]
        if i == 3 and hasattr(scipy_dist(1, 1).dist, "pdf"):
            expected = scipy_dist(A, B).cdf(2 * cut + 1) - scipy_dist(A, B).cdf(cut)
        np.testing.assert_allclose(values, expected, rtol=tolerance, atol=1e-12, err_msg=str(i))
