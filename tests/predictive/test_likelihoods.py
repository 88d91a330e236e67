"""Every univariate likelihood of PyMC, and what is built from them, against its own draws."""

import inspect

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_maxent import (
    ConstraintUpdate,
    E,
    InfeasibleError,
    MaxEnt,
    MaxEntError,
    P,
    Var,
    predictive,
)
from pymc_maxent.graph.batching import BatchFunction
from pymc_maxent.predictive import integrate_out

CUTS, GRID = [-1, 0.5, 2], np.linspace(0, 3, 7)
# Each from one positive parameter, with a datum.
PLAIN = {
    "AsymmetricLaplace": (lambda a: {"kappa": 0.6, "mu": a, "b": a}, 1),
    "Bernoulli": (lambda a: {"logit_p": a}, 1),
    "Beta": (lambda a: {"alpha": a, "beta": 0.7}, 0.5),
    "BetaBinomial": (lambda a: {"n": 9, "alpha": a, "beta": 2}, 1),
    "Binomial": (lambda a: {"n": 9, "logit_p": a}, 1),
    "Categorical": (lambda a: {"logit_p": a * np.array([0, 1, -1, 0.5])}, 1),
    "Cauchy": (lambda a: {"alpha": a, "beta": a}, 1),
    "ChiSquared": (lambda a: {"nu": a}, 1),
    "DiracDelta": (lambda a: {"c": a}, 1.0),
    "DiscreteUniform": (lambda a: {"lower": -2, "upper": pt.ceil(3 * a)}, 1),
    "DiscreteWeibull": (lambda a: {"q": 0.8, "beta": a}, 1),
    "ExGaussian": (lambda a: {"mu": a, "sigma": 0.3, "nu": a}, 1),
    "Exponential": (lambda a: {"lam": a}, 1),
    "Gamma": (lambda a: {"alpha": a, "beta": 2}, 1),
    "Geometric": (lambda a: {"p": 1 / (1 + 9 * a)}, 1),
    "Gumbel": (lambda a: {"mu": a, "beta": a}, 1),
    "HalfCauchy": (lambda a: {"beta": a}, 1),
    "HalfNormal": (lambda a: {"sigma": a}, 1),
    "HalfStudentT": (lambda a: {"nu": 8 + a, "sigma": a}, 1),
    "HurdleGamma": (lambda a: {"psi": 0.6, "alpha": 3, "beta": a}, 1),
    "HurdleLogNormal": (lambda a: {"psi": a / (1 + a), "mu": a, "sigma": 0.4}, 1),
    "HurdleNegativeBinomial": (lambda a: {"psi": 0.6, "mu": 20 * a, "alpha": 2}, 1),
    "HurdlePoisson": (lambda a: {"psi": 0.6, "mu": a}, 1),
    "HyperGeometric": (lambda a: {"N": 30, "k": pt.ceil(5 * a).astype(int), "n": 12}, 1),
    "Interpolated": (lambda a: {"x_points": GRID, "pdf_points": 1 + np.sin(2 * GRID)}, 1),
    "InverseGamma": (lambda a: {"alpha": 8 + a, "beta": 9 * a}, 1),
    "Kumaraswamy": (lambda a: {"a": a, "b": 0.8}, 0.5),
    "Laplace": (lambda a: {"mu": a, "b": a}, 1),
    "LogNormal": (lambda a: {"mu": a, "sigma": 0.4}, 1),
    "Logistic": (lambda a: {"mu": a, "s": a}, 1),
    "LogitNormal": (lambda a: {"mu": a, "sigma": a}, 0.5),
    "Moyal": (lambda a: {"mu": a, "sigma": a}, 1),
    "NegativeBinomial": (lambda a: {"mu": 9 * a, "alpha": a}, 1),
    "Normal": (lambda a: {"mu": a, "sigma": a}, 1),
    "NormalMixture": (lambda a: {"w": [0.3, 0.7], "mu": pt.stack([a, -a]), "sigma": [1, 0.3]}, 1),
    "OrderedLogistic": (lambda a: {"eta": a, "cutpoints": CUTS, "compute_p": False}, 1),
    "OrderedProbit": (lambda a: {"eta": a, "cutpoints": CUTS, "compute_p": False}, 1),
    "Pareto": (lambda a: {"alpha": 8 + a, "m": a}, 9),
    "Poisson": (lambda a: {"mu": a}, 1),
    "Rice": (lambda a: {"nu": 2 * a, "sigma": a}, 1),
    "SkewNormal": (lambda a: {"mu": a, "sigma": a, "alpha": 4}, 1),
    "SkewStudentT": (lambda a: {"a": 5 + a, "b": 9, "mu": a, "sigma": a}, 1),
    "StudentT": (lambda a: {"nu": 8 + a, "mu": a, "sigma": a}, 1),
    "Triangular": (lambda a: {"lower": -1, "c": a, "upper": 3 * a}, 0.1),
    "TruncatedNormal": (lambda a: {"mu": -3 * a, "sigma": 0.5, "lower": 0}, 1),
    "Uniform": (lambda a: {"lower": -a, "upper": 2 * a}, 0.1),
    "VonMises": (lambda a: {"mu": 2 * a, "kappa": 9 * a}, 1),
    "Wald": (lambda a: {"mu": a, "lam": 3, "alpha": 0.5}, 1),
    "Weibull": (lambda a: {"alpha": 1 + a, "beta": a}, 1),
    "ZeroInflatedBinomial": (lambda a: {"psi": 0.6, "n": 9, "p": a / (1 + a)}, 1),
    "ZeroInflatedNegativeBinomial": (lambda a: {"psi": 0.6, "mu": a, "alpha": 2}, 1),
    "ZeroInflatedPoisson": (lambda a: {"psi": a / (1 + a), "mu": 3 * a}, 1),
}
BUILT = {
    "Censored": lambda a: {"dist": pm.Normal.dist(a, 1.5), "lower": 0, "upper": 2.5},
    "Censored counts": lambda a: {"dist": pm.Poisson.dist(3 * a), "lower": None, "upper": 4},
    "Censored Weibull": lambda a: {"dist": pm.Weibull.dist(1.5, a), "lower": None, "upper": 1.6},
    "Censored Cauchy": lambda a: {"dist": pm.Cauchy.dist(a, 1), "lower": -2, "upper": 4},
    "Truncated": lambda a: {"dist": pm.Gamma.dist(3, a), "upper": 3},
    "Truncated Laplace": lambda a: {"dist": pm.Laplace.dist(a, 1), "lower": 0.2, "upper": 3},
    "Truncated Cauchy": lambda a: {"dist": pm.Cauchy.dist(a, 1), "lower": -2, "upper": 4},
    "Truncated counts": lambda a: {"dist": pm.Poisson.dist(4 * a), "lower": 1, "upper": 7},
    "Mixture": lambda a: {
        "w": [0.4, 0.6],
        "comp_dists": [pm.Gamma.dist(2, a), pm.HalfNormal.dist(a)],
    },
    "Mixture of counts": lambda a: {
        "w": [0.4, 0.6],
        "comp_dists": pm.Poisson.dist(a * np.r_[1, 9]),
    },
}
CUSTOM = {
    "function": lambda a, size: pt.exp(pm.Normal.dist(a, 0.5, size=size)),
    "shifted counts": lambda a, size: pm.Poisson.dist(a, size=size) + 1,
    "clipped": lambda a, size: pt.clip(pm.Logistic.dist(a, size=size), 0, 3),
    "nested": lambda a, size: a * pm.Truncated.dist(pm.Logistic.dist(), lower=0, size=size),
}
MAKERS = {
    **{name: (getattr(pm, name), *row) for name, row in PLAIN.items()},
    **{name: (getattr(pm, name.split()[0]), row, 1) for name, row in BUILT.items()},
    **{name: (pm.CustomDist, lambda a, f=f: {"dist": f}, 1) for name, f in CUSTOM.items()},
}
# PolyaGamma needs another package for its logp and its draws. The rest are not likelihoods.
LEFT_OUT = {"PolyaGamma", "Flat", "HalfFlat", "Simulator", "CustomDist", "DensityDist"}
A, DRAWS = np.array([0.7, 1.6]), 40_000


def observed(name, a):
    family, parameters, datum = MAKERS[name]
    return family("y", *[a] * (family is pm.CustomDist), **parameters(a), observed=[datum] * 2)


def test_no_univariate_distribution_is_left_out():
    modules = [pm.distributions.continuous, pm.distributions.discrete, pm.distributions.mixture]
    names = {name for module in modules for name in module.__all__}
    names = {name for name in names if inspect.isclass(getattr(pm, name)) and name != "Lognormal"}
    assert names - LEFT_OUT <= set(MAKERS)


@pytest.mark.parametrize("name", MAKERS)
def test_integrals_agree_with_draws_and_have_gradients(name):
    with pm.Model() as model:
        a = pm.Uniform("a", 0.6, 1.7)
        y = observed(name, a)
    sample = BatchFunction([y[0]], {a: A})
    draws = sample(2 * DRAWS, np.repeat(A, DRAWS), rng=np.random.default_rng(0))[0].reshape(2, -1)
    cut = float(np.quantile(draws, 0.6)) + 0.01
    functions = [lambda y, m: y > cut, lambda y, m: m.tanh(y / (1 + abs(cut)))]
    if name not in ("Cauchy", "HalfCauchy"):
        functions += [lambda y, m: y, lambda y, m: (y - cut) ** 2]
    new = predictive(y)
    stated = [E(g(new[1] if i % 2 else new, pt)) == 0 for i, g in enumerate(functions)]
    features = [c.statistic.tensors[0].mean() + 0 * a for c in integrate_out(model, stated)]
    for g, value in zip(functions, BatchFunction(features, {a: A})(2, A), strict=True):
        seen = g(draws, np)
        assert np.all(abs(value - seen.mean(axis=1)) <= 4.5 * seen.std(axis=1) / DRAWS**0.5 + 1e-4)

    total = sum(features)
    slope = pt.grad(total, a, disconnected_inputs="ignore")
    points = np.add.outer(A + 0.013, [0, -1e-5, 1e-5]).ravel()
    values, slopes = (x.reshape(2, 3) for x in BatchFunction([total, slope], {a: A})(6, points))
    np.testing.assert_allclose(
        slopes[:, 0], (values[:, 2] - values[:, 1]) / 2e-5, rtol=1e-3, atol=1e-4
    )


def test_the_mean_of_an_angle_is_arithmetic():
    """PyMC's `mean` of a VonMises is the circular one. No mean above 1.231 is attainable."""
    with pm.Model() as model:
        y = pm.VonMises("y", mu=pm.Normal("mu", 2, 0.4), kappa=1.5, observed=[2.0])
    with pytest.raises(InfeasibleError, match=r"-1\.23\d* to 1\.23"):
        ConstraintUpdate(model, E(predictive(y)) == 2.4, on="prior", random_seed=1)


NO_MEAN = {
    "mixture": lambda m: pm.Mixture.dist(
        [0.5, 0.5], [pm.StudentT.dist(1, mu=m), pm.Normal.dist(m)]
    ),
    "Pareto": lambda m: pm.Pareto.dist(0.9, pt.exp(m)),
    "InverseGamma": lambda m: pm.InverseGamma.dist(0.9, pt.exp(m)),
    "censored on one side": lambda m: pm.Censored.dist(pm.Cauchy.dist(m, 1), lower=0, upper=None),
    "truncated on one side": lambda m: pm.Truncated.dist(pm.Cauchy.dist(m, 1), lower=0),
    "symmetric logp": lambda m: pm.CustomDist.dist(
        m, logp=lambda y, m: pm.logp(pm.Cauchy.dist(m, 1), y)
    ),
    "multivariate": lambda m: pm.MvStudentT.dist(nu=1, mu=m * np.ones(2), scale=np.eye(2)),
}


@pytest.mark.parametrize("name", NO_MEAN)
def test_an_outcome_with_no_mean_is_refused(name):
    with pm.Model() as model:
        dist = NO_MEAN[name](pm.Normal("m"))
        y = model.register_rv(dist, "y", observed=np.ones(dist.type.shape))
    with pytest.raises(MaxEntError, match="quantile"):
        ConstraintUpdate(model, E(predictive(y)) == 0.5, on="prior", random_seed=1)


@pytest.mark.parametrize(
    "name", ["Censored", "Truncated", "OrderedLogistic", "HurdleGamma", "Weibull"]
)
def test_the_prior_statistics_of_an_outcome(name):
    with pm.Model() as model:
        y = observed(name, pm.LogNormal("a", 0, 0.3))
    new, (draws,) = predictive(y)[0], BatchFunction([y[0]])(100_000, rng=np.random.default_rng(0))
    stated = [E(new) <= 99, P(new > 1.5) <= 0.99, Var(new) <= 99]
    solution = ConstraintUpdate(model, stated, on="prior", random_seed=1).solution
    assert solution.before == pytest.approx(
        [draws.mean(), np.mean(draws > 1.5), draws.var()], rel=0.03
    )


def test_a_likelihood_known_only_by_its_logp_or_by_its_constraints():
    with pm.Model() as model:
        a = pm.Uniform("a", 0.6, 1.7)
        y = pm.CustomDist("y", a, logp=lambda y, a: -abs(y - a) - np.log(2), observed=1.0)
        z = MaxEnt("z", pm.Gamma.dist(2, 1), lambda x: [E(x) == 1.2], observed=1.0)
    stated = [
        E(predictive(y) ** 2) == 0,
        P(predictive(y) > 1) == 0.5,
        E(a * predictive(z) ** 2) == 0,
    ]
    features = [c.statistic.tensors[0] for c in integrate_out(model, stated)]
    expected = [A**2 + 2, stats.laplace.sf(1, A), 1.5 * 1.2**2 * A]
    np.testing.assert_allclose(BatchFunction(features, {a: A})(2, A), expected, rtol=1e-5)
