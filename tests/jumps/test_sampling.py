"""Updates by probabilities sample well, and have the right distribution within each piece."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_maxent import ConstraintUpdate, MaxEnt, P, Quantile
from pymc_maxent.graph.basic import evaluate
from pymc_maxent.jumps.warp import Warp
from tests.cases.models import rare_event

QUIET = {"chains": 2, "random_seed": 1, "progressbar": False, "quiet": True}


def assert_mean(draws, expected):
    draws = np.asarray(draws, dtype=float)
    assert az.ess(draws, method="mean") > 150
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws)


@pytest.mark.parametrize("seed", range(5))
def test_a_warp_is_a_bijection_whose_slope_cancels_each_jump(seed):
    rng = np.random.default_rng(seed)
    thresholds, jumps = rng.normal(0, 2, 3), rng.normal(0, 3, 3)
    constants = [list(map(pt.constant, x)) for x in (thresholds, jumps)]
    warp = Warp.of(pt.constant(0.3), pt.constant(1.5), *constants).evaluated()
    u = np.concatenate([thresholds - 1e-8, thresholds + 1e-8, rng.normal(0, 6, 20)])
    (z,) = evaluate([warp.forward(pt.constant(u))])
    step = 1e-6 * np.array([[0], [-1], [1]])
    back, log_slope = evaluate(warp.backward(pt.constant(z + step)))
    np.testing.assert_allclose(back[0], u, atol=1e-8)
    np.testing.assert_allclose(log_slope[0, :3] - log_slope[0, 3:6], jumps, atol=1e-3)
    slope = (back[2] - back[1]) / 2e-6
    np.testing.assert_allclose(np.exp(log_slope[0, 6:]), slope[6:], rtol=1e-4)


@pytest.mark.parametrize(("jump", "on_sum", "least"), [(6, False, 100), (3, True, 40)])
def test_plain_nuts_crosses_the_edge_of_a_rare_event(jump, on_sum, least):
    case = rare_event(jump, on_sum)
    update = ConstraintUpdate(case.model, case.constraints, random_seed=1)
    idata = pm.sample(model=update.model, **QUIET)
    assert set(idata.posterior) == {"x", "rest", "event"}
    event = idata.posterior["event"].values.astype(float)
    assert_mean(event, 0.5)
    assert 1000 * az.ess(event, method="mean") / idata.sample_stats["n_steps"].sum() > least

    chance = 1 / (1 + np.exp(jump))
    mean = stats.norm.pdf(stats.norm.isf(chance)) * (1 / chance - 1 / (1 - chance)) / 2
    assert_mean(idata.posterior["x"], mean / np.sqrt(10) if on_sum else mean)


def test_several_quantiles_of_a_maxent_variable():
    stated = [(1, 0.05), (4, 0.5), (8, 0.8)]
    with pm.Model():
        MaxEnt("x", pm.Gamma.dist(2, 1), lambda x: [Quantile(x, q) == v for v, q in stated])
        x = pm.sample(**QUIET).posterior["x"]
    cdf = stats.gamma(2).cdf
    for value, chance in stated:
        assert_mean(x < value, chance)
    assert_mean(x < 2, 0.05 + 0.45 * (cdf(2) - cdf(1)) / (cdf(4) - cdf(1)))


def test_a_monotone_function_of_a_linear_predictor():
    with pm.Model(coords={"term": ["a", "b"]}) as model:
        beta = pm.Normal("beta", dims="term")
    update = ConstraintUpdate(model, P(pt.sigmoid(beta @ [0.6, 0.8]) > 0.9) == 0.6, random_seed=1)
    idata = pm.sample(model=update.model, **QUIET)
    assert "diverging" in idata.sample_stats
    a, b = (idata.posterior["beta"].sel(term=term) for term in "ab")
    assert_mean(0.6 * a + 0.8 * b > np.log(9), 0.6)
    assert_mean((0.8 * a - 0.6 * b) ** 2, 1)


def test_any_other_event_is_smoothed_or_kept_from_nuts():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
    update = ConstraintUpdate(model, P((x**2).sum() < 0.3) == 0.7, random_seed=1)
    for idata in (update.sample(2000, **QUIET), pm.sample(2000, model=update.model, **QUIET)):
        assert set(idata.posterior) == {"x"}
        radius = (idata.posterior["x"].values ** 2).sum(axis=-1)
        assert_mean(radius < 0.3, 0.7)
        assert_mean(radius > 2, 0.3 * np.exp(-0.85))
    with pytest.raises(Exception, match=r"update\.sample"):
        pm.NUTS(model=update.model)


def test_a_narrow_posterior_that_straddles_a_threshold():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 10), 0.03, observed=1.03)
    update = ConstraintUpdate(model, P(model["x"] > 1) == 0.02, on="prior", random_seed=1)
    idata = pm.sample(model=update.model, **QUIET)
    assert not idata.sample_stats["diverging"].any()
    odds = (
        stats.norm.cdf(1)
        / stats.norm.sf(1)
        * (0.02 / 0.98)
        * stats.norm.cdf(0.1)
        / stats.norm.sf(0.1)
    )
    assert_mean(idata.posterior["x"] > 1, odds / (1 + odds))
