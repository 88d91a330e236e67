"""What a solution says of the prior, and what a refusal gives as the cause."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_maxent import E, NotNormalizableError, P, Quantile, Sd, Var, reweight, solve
from tests.cases.updating import update_of


def test_kl_and_log_z_with_many_constraints_are_within_their_errors():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu"), 1, shape=300)
    solution = update_of(model, E(x) == 0.2).solution
    assert solution.kl == pytest.approx(0.02 * 300 / 301, abs=4 * solution.kl_se)
    lam = solution.lam
    assert solution.log_z == pytest.approx(
        (lam @ lam + lam.sum() ** 2) / 2, abs=4 * solution.log_z_se
    )


@pytest.mark.parametrize(
    ("make", "mean"),
    [
        (lambda: pm.HalfCauchy("a", 1) + pm.HalfNormal("b"), np.nan),
        (lambda: pt.exp(pm.StudentT("a", 30) / 3) + pm.HalfNormal("b"), np.nan),  # no draw shows it
        (lambda: abs(pm.Normal("x", 0, pm.HalfCauchy("s", 1))), np.nan),
        (lambda: pm.Gamma("a", 2, 2) / pm.Exponential("b", 1), np.nan),
        (lambda: pm.LogNormal("a") + pm.HalfNormal("b"), np.exp(0.5) + np.sqrt(2 / np.pi)),
        (lambda: pm.Pareto("a", 2.5, 1) + pm.Poisson("b", 1), 2.5 / 1.5 + 1),
        (lambda: 50 * pm.Bernoulli("a", 0.01) + pm.Gamma("b", 2, 1), 2.5),
    ],
)
def test_before_is_the_priors_mean_within_its_error_or_nan(make, mean):
    with pm.Model() as model:
        g = make()
    solution = update_of(model, E(g) == (1.2 if np.isnan(mean) else 0.8 * mean)).solution
    if np.isnan(mean):
        assert np.isnan([solution.before, solution.before_se]).all()
    else:
        assert abs(solution.before[0] - mean) < 4 * solution.before_se[0] < 0.2


@pytest.mark.parametrize("seed", range(4))
def test_the_best_free_mean_among_many(seed):
    rng = np.random.default_rng(seed)
    count = (12, 12, 30, 60)[seed]
    weights = 1.0 + (np.arange(count) == (3 if seed == 0 else rng.integers(count)))
    weights /= weights.sum()
    prior = pm.NormalMixture.dist(weights, mu=10.0 * np.arange(count), sigma=1.0)
    solution = solve(prior, lambda x: [Var(x) == 1])
    assert -np.log(weights.max()) - 0.01 < solution.kl < -np.log(weights.max())

    draws = 10.0 * rng.choice(count, 20_000, p=weights) + rng.normal(size=20_000)
    assert reweight(Sd(draws) == 1).weights @ draws == pytest.approx(10 * weights.argmax(), abs=0.5)


def ratio(cost):
    with pm.Model() as model:
        return model, pm.Normal("gain", 2, 2) / cost()


def test_a_mean_that_a_pole_destroys_names_the_denominator():
    model, g = ratio(lambda: pm.Normal("cost", 1, 1))
    with pytest.raises(NotNormalizableError, match="its denominator, cost, can be zero"):
        update_of(model, E(g) == 4)
    assert update_of(model, Quantile(g, 0.5) == 2).solution.after == pytest.approx([0.5])
    model, g = ratio(lambda: pm.TruncatedNormal("cost", 1, 1, lower=0.3))
    assert update_of(model, E(g) == 2.5).solution.after == pytest.approx([2.5])
    with pytest.raises(NotNormalizableError, match="infinite at x = 1"):
        solve(pm.Normal.dist(), lambda x: [E(1 / (x - 1) ** 2) >= 0.1, E(1 / (x - 1)) == 4])


@pytest.mark.parametrize(
    "make",
    [
        lambda scale: pm.Normal("z", 0, scale),
        lambda scale: pm.Normal("z") * scale,
        lambda scale: pm.Normal("mu") + pm.Normal("z") * scale,
    ],
)
@pytest.mark.parametrize("prior", [pm.Exponential, pm.HalfCauchy])
def test_the_heavy_tail_that_is_named_is_the_scales(make, prior):
    with pm.Model() as model:
        g = make(prior("s", 1))
    with pytest.raises(NotNormalizableError, match="Give s a lighter tail"):
        update_of(model, E(g) == 0.5)
    assert update_of(model, P(g > 0) == 0.6).solution.after == pytest.approx([0.6])
