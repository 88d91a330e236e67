"""Vectorised draws have the moments that each distribution's formulas give, row by row."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_maxent.graph.batching import BatchFunction

N = 40_000


def draws_of(*outputs, n=N, seed=0):
    return BatchFunction(outputs)(n, rng=np.random.default_rng(seed))


def assert_mean(values, expected):
    error = values.std(axis=0) / np.sqrt(len(values))
    assert np.all(np.abs(values.mean(axis=0) - expected) <= 4.5 * error + 1e-12)


def mixture():
    x = pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(-2, 1), pm.Exponential.dist(0.5)])
    return x, -0.6 + 1.4, 0.3 * 5 + 0.7 * 8


def normal_mixture():
    return pm.NormalMixture.dist([0.2, 0.8], [-1, 3], [1, 0.5], shape=2), 2.2, 0.4 + 0.8 * 9.25


def truncated_by_quantiles():
    exact = stats.truncexpon(1.5, loc=0.5)
    x = pm.Truncated.dist(pm.Exponential.dist(1), lower=0.5, upper=2)
    return x, exact.mean(), exact.moment(2)


def truncated_by_rejection():
    moments = (stats.poisson(3).expect(lambda k, p=p: k**p, lb=2, conditional=True) for p in (1, 2))
    return pm.Truncated.dist(pm.Poisson.dist(3), lower=2, shape=2), *moments


def censored():
    return pm.Censored.dist(pm.Normal.dist(), lower=0, upper=None), stats.norm.pdf(0), 0.5


def autoregression():
    x = pm.AR.dist([0.5], sigma=1, init_dist=pm.Normal.dist(4, 1), steps=3)
    mean = 4 * 0.5 ** np.arange(4)
    return x, mean, mean**2 + np.cumsum(0.25 ** np.arange(4))


def random_walk():
    x = pm.GaussianRandomWalk.dist(1, 2, init_dist=pm.Normal.dist(), steps=2)
    return x, np.arange(3), np.arange(3) ** 2 + 1 + 4 * np.arange(3)


def lkj_correlation():
    chol, *_ = pm.LKJCholeskyCov.dist(n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    cov = chol @ chol.T
    return cov[0, 2] / pt.sqrt(cov[0, 0] * cov[2, 2]), 0, 1 / (2 * 2 + 3 - 1)


def dirichlet():
    a = np.array([0.01, 1, 3])
    return pm.Dirichlet.dist(a), a / a.sum(), a * (a + 1) / a.sum() / (a.sum() + 1)


def indexed_by_a_category():
    return pt.as_tensor([1.0, 5.0])[pm.Categorical.dist([0.25, 0.75], shape=3)], 4, 19


def custom_graph():
    x = pm.CustomDist.dist(2.0, dist=lambda a, size: a * pm.Exponential.dist(1, size=size))
    return x, 2, 8


def custom_function():
    x = pm.CustomDist.dist(pm.Normal.dist(), random=lambda mu, rng, size: rng.normal(mu, 1, size))
    return x, 0, 2


def hierarchy():
    return pm.Normal.dist(pm.Normal.dist(1, 2), pt.sqrt(pm.Gamma.dist(3, 1)), shape=2), 1, 8


@pytest.mark.parametrize(
    "case",
    [
        *(mixture, normal_mixture, truncated_by_quantiles, truncated_by_rejection, censored),
        *(autoregression, random_walk, lkj_correlation, dirichlet, indexed_by_a_category),
        *(custom_graph, custom_function, hierarchy),
    ],
)
def test_moments(case):
    x, mean, square = case()
    (values,) = draws_of(x, n=N // 10 if case is custom_function else N)
    assert_mean(values, mean)
    assert_mean(values**2, square)
    centred = values - values.mean(axis=0)
    assert_mean(centred[1:] * centred[:-1], 0)


def test_named_dimensions():
    with pm.Model(coords={"group": range(2), "unit": range(3)}):
        mu = pmd.Normal("mu", pmd.as_xtensor(np.array([1.0, -1]), dims=("group",)), 2)
        x = pmd.Normal("x", mu, 1, dims=("unit", "group"))
    parents, children = draws_of(mu, x)
    assert children.shape == (N, 3, 2)
    assert_mean(children, [1, -1])
    assert_mean((children - parents[:, None]) ** 2, 1)


def test_outputs_share_their_parents():
    parent = pm.Normal.dist()
    first, second = draws_of(parent, pm.Normal.dist(parent, 1))
    assert_mean(first * second, 1)


def test_inputs_replace_variables():
    parent = pm.Normal.dist()
    given = np.linspace(-50, 50, N)
    function = BatchFunction([pm.Normal.dist(parent, 1)], {parent: given})
    assert_mean((function(N, given, rng=np.random.default_rng(0))[0] - given) ** 2, 1)


def test_the_seed_decides_the_draws_and_the_graph_is_untouched():
    x = pm.Normal.dist()
    state = x.owner.inputs[0].get_value().bit_generator.state
    first, again, other = (draws_of(x, n=5, seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert x.owner.inputs[0].get_value().bit_generator.state == state


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (pt.softplus, lambda x: np.logaddexp(0, x)),
        (lambda x: pt.log(pt.sigmoid(x)), special.log_expit),
        (lambda x: pt.log1mexp(-abs(x)), lambda x: stats.expon.logcdf(np.abs(x))),
        (lambda x: x.clip(-1, 2), lambda x: x.clip(-1, 2)),
        (lambda x: pt.tri_gamma(abs(x)), lambda x: special.zeta(2, np.abs(x))),
    ],
)
def test_whole_array_forms(function, exact):
    x, points = pt.dscalar("x"), np.array([-800, -30, -0.5, 1e-12, 3, 800])
    batch = BatchFunction([function(x)], {x: points})
    np.testing.assert_allclose(batch(len(points), points)[0], exact(points), rtol=1e-12)


def test_bad_parameters_rule_out_only_their_own_row():
    scale = pt.dscalar()
    scales = np.array([1.0, -1, 2])
    function = BatchFunction([pm.logp(pm.Normal.dist(0, scale), [0.0, 0])], {scale: scales})
    expected = np.array([0, -np.inf, -np.log(2)]) - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(function(3, scales)[0], np.c_[expected, expected])
