"""A stated quantile is the quantile, atoms or not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_maxent import ConvergenceError, E, InfeasibleError, MaxEnt, Quantile, reweight, solve


@pytest.mark.parametrize(("q", "value"), [(0.5, 8), (0.5, 2), (0.9, 4), (0.1, 6), (0.5, 5)])
def test_a_stated_quantile_of_counts_is_the_quantile(q, value):
    counts = MaxEnt.dist(pm.Poisson.dist(5), lambda x: [Quantile(x, q) == value])
    assert pm.icdf(counts, q).eval(mode="FAST_COMPILE") == value
    halves = MaxEnt.dist(pm.Poisson.dist(5), lambda x: [Quantile(x / 2, q) == value / 2])
    assert pm.icdf(halves, q).eval(mode="FAST_COMPILE") == value

    draws = np.random.default_rng(0).poisson(5, 2000)
    weights = reweight(Quantile(draws, q) == value).weights
    assert np.quantile(draws, q, weights=weights, method="inverted_cdf") == value


def test_a_quantile_between_two_counts_splits_the_mass_there():
    solution = solve(pm.Poisson.dist(5), lambda x: [Quantile(x, 0.5) == 7.5])
    assert solution.expect(lambda x: x > 7) == pytest.approx(0.5, abs=1e-7)


@pytest.mark.parametrize(
    "prior",
    [pm.LogNormal.dist(), pm.Normal.dist(), pm.InverseGamma.dist(2, 1), pm.Gumbel.dist(0, 1)],
)
def test_contradictory_quantiles_are_infeasible_on_any_prior(prior):
    with pytest.raises(InfeasibleError):
        solve(prior, lambda x: [Quantile(x, 0.95) == 1, Quantile(x, 0.05) == 3])


def test_a_target_beyond_an_underflow_is_not_called_infeasible():
    prior = pm.CustomDist.dist(logp=lambda x: -pt.log(pt.i0(x)))
    with pytest.raises(ConvergenceError, match="underflows"):
        solve(prior, lambda x: [E(x) == 2000])
