"""Statistics beyond E, against a direct minimisation of KL over a finite table."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

from pymc_maxent import (
    ConstraintUpdate,
    Corr,
    Cov,
    CVaR,
    E,
    InfeasibleError,
    Kurtosis,
    NotNormalizableError,
    P,
    Quantile,
    Sd,
    Skew,
    Var,
    reweight,
    solve,
)

K = np.arange(9.0)
BASE = stats.binom.pmf(K, 8, 0.35)


def moment(p, power, g=K):
    return p @ (g - p @ g) ** power


def covariance(p):
    return p @ ((K - p @ K) * (K - 3) ** 2)


def tail_mean(p):
    return min(v + p @ np.maximum(K - v, 0) / 0.2 for v in K)


# Each statement, and functions of the probabilities that it makes 0 or keeps positive.
STATEMENTS = {
    "var": (lambda x: Var(x) == 0.6, lambda p: moment(p, 2) - 0.6, None),
    "sd": (lambda x: Sd(x) >= 2, None, lambda p: moment(p, 2) - 4),
    "skew": (lambda x: Skew(x) == -0.5, lambda p: moment(p, 3) / moment(p, 2) ** 1.5 + 0.5, None),
    "kurtosis": (
        lambda x: Kurtosis(x) == 2.2,
        lambda p: moment(p, 4) / moment(p, 2) ** 2 - 2.2,
        None,
    ),
    "cov": (lambda x: Cov(x, (x - 3) ** 2) == 1.5, lambda p: covariance(p) - 1.5, None),
    "corr": (
        lambda x: Corr(x, (x - 3) ** 2) == 0.4,
        lambda p: covariance(p) / np.sqrt(moment(p, 2) * moment(p, 2, (K - 3) ** 2)) - 0.4,
        None,
    ),
    "cvar down": (lambda x: CVaR(x, 0.8) <= 3.9, None, lambda p: 3.9 - tail_mean(p)),
    "cvar up": (
        lambda x: CVaR(x, 0.8) >= 6,
        None,
        lambda p: K + np.maximum(K - K[:, None], 0) @ p / 0.2 - 6,
    ),
    "quantile": (
        lambda x: Quantile(x, 0.5) == 5,
        None,
        lambda p: [p[5:].sum() - 0.5, 0.5 - p[6:].sum()],
    ),
    "given": (lambda x: E(x, given=x > 2) == 5, lambda p: p[3:] @ (K[3:] - 5), None),
    "chance given": (
        lambda x: P(x > 4, given=x > 2) >= 0.5,
        None,
        lambda p: p[5:].sum() - p[3:5].sum(),
    ),
    "ranking": (lambda x: Var(x) >= E(x), None, lambda p: moment(p, 2) - p @ K),
}


def least_kl(equal, positive):
    kinds = {"eq": equal, "ineq": positive}
    constraints = [{"type": kind, "fun": fun} for kind, fun in kinds.items() if fun]
    constraints.append({"type": "eq", "fun": lambda p: p.sum() - 1})
    starts = [BASE, *np.random.default_rng(0).dirichlet(30 * BASE + 0.5, 6)]
    options = {"bounds": [(1e-14, 1)] * 9, "constraints": constraints, "tol": 1e-12}
    fits = [
        optimize.minimize(lambda p: special.rel_entr(p, BASE).sum(), p, **options) for p in starts
    ]
    return min(fit.fun for fit in fits if fit.success)


@pytest.mark.parametrize("name", STATEMENTS)
def test_every_entry_point_finds_the_least_kl(name):
    statement, equal, positive = STATEMENTS[name]
    expected = least_kl(equal, positive)
    assert solve(pm.Binomial.dist(8, 0.35), statement).kl == pytest.approx(expected, abs=1e-6)
    assert reweight([statement(K)], weights=BASE).solution.kl == pytest.approx(expected, abs=1e-6)
    with pm.Model() as model:
        x = pm.Binomial("a", 3, 0.35) + pm.Binomial("b", 5, 0.35)
    solution = ConstraintUpdate(model, statement(x), random_seed=1).solution
    assert solution.kl == pytest.approx(expected, abs=4 * solution.kl_se + 1e-3)


def test_a_free_mean_costs_less_than_a_pinned_one_and_finds_the_better_mode():
    prior = pm.NormalMixture.dist([0.55, 0.45], [-3, 3], [1, 0.5])
    free = solve(prior, lambda x: [Sd(x) == 0.3])
    assert free.expect(lambda x: x) == pytest.approx(3)
    assert free.kl == pytest.approx(-np.log(0.45) + np.log(0.5 / 0.3) + (0.36 - 1) / 2)
    assert solve(prior, lambda x: [Sd(x) == 0.3, E(x) == -0.3]).kl > free.kl + 3


def test_lam_is_the_price_of_the_target():
    def solution(target):
        return solve(pm.Gamma.dist(2, 1), lambda x: [CVaR(x, 0.9) == target])

    slope = (solution(4.01).kl - solution(3.99).kl) / 0.02
    assert solution(4).lam[0] == pytest.approx(-slope, rel=1e-3)


def test_four_moments_on_a_flat_prior():
    def stated(x):
        return [E(x) == 1, Sd(x) == 2, Skew(x) == 0.5, Kurtosis(x) == 3]

    moments = solve(pm.Flat.dist(), stated).expect(lambda x: ((x - 1) / 2) ** np.arange(1, 5))
    np.testing.assert_allclose(moments, [0, 1, 0.5, 3], atol=1e-8)


def test_refusals():
    with pytest.raises(NotNormalizableError):
        solve(pm.Gamma.dist(2, 1), lambda x: Var(x) == 3)
    with pytest.raises(InfeasibleError):
        solve(pm.Beta.dist(2, 5), lambda x: Var(x) == 0.3)
    with pytest.raises(InfeasibleError):
        solve(pm.Normal.dist(), lambda x: E(x, given=x > 0) == -1)
