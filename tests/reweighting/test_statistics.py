import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

from pymc_maxent import (
    Corr,
    Cov,
    CVaR,
    E,
    InfeasibleError,
    Kurtosis,
    P,
    Quantile,
    Sd,
    Skew,
    Var,
    reweight,
)
from tests.reweighting.oracles import kl, primal

X, Y = np.random.default_rng(3).normal(size=(2, 24))
Y += 0.5 * X
UP = Y > 0


def moment(w, power, x=X):
    return w @ (x - w @ x) ** power


def cov(w):
    return w @ (X * Y) - (w @ X) * (w @ Y)


def given(w):
    return w * UP / (w @ UP)


CASES = {
    "var": (Var(X) == 0.7, lambda w: moment(w, 2) - 0.7),
    "sd": (Sd(X) == 1.5, lambda w: moment(w, 2) ** 0.5 - 1.5),
    "cov": (Cov(X, Y) == 0.2, lambda w: cov(w) - 0.2),
    "corr": (Corr(X, Y) == 0.3, lambda w: cov(w) / (moment(w, 2) * moment(w, 2, Y)) ** 0.5 - 0.3),
    "skew": (Skew(X) == 0.5, lambda w: moment(w, 3) / moment(w, 2) ** 1.5 - 0.5),
    "kurtosis": (Kurtosis(X) == 3.5, lambda w: moment(w, 4) / moment(w, 2) ** 2 - 3.5),
    "given": (E(X, given=UP) == 0.2, lambda w: given(w) @ X - 0.2),
    "chance given": (P(X > 0, given=UP) == 0.3, lambda w: given(w) @ (X > 0) - 0.3),
    "var given": (Var(X, given=UP) == 0.8, lambda w: moment(given(w), 2) - 0.8),
    "quantile": (Quantile(X, 0.8) == 0.1, lambda w: w @ (X <= 0.1) - 0.8),
    "equal means": (E(X) == E(Y), lambda w: w @ (X - Y)),
    "equal spreads": (Sd(X) == Sd(Y), lambda w: moment(w, 2) - moment(w, 2, Y)),
}


@pytest.mark.parametrize("case", CASES)
def test_statistic_has_the_least_divergence(case):
    constraint, miss = CASES[case]
    expected = primal(len(X), [miss])
    for solver in ("newton", "cg", "iis"):
        result = reweight(constraint, solver=solver)
        assert miss(result.weights) == pytest.approx(0, abs=1e-7)
        np.testing.assert_allclose(result.weights, expected, atol=2e-6)
        assert result.solution.kl == pytest.approx(kl(expected), abs=1e-7)


def test_tail_mean():
    def miss(w):  # the tail mean is the least of v + E[(x − v)⁺] / (1 − q), at one of the draws
        return X + np.maximum(X - X[:, None], 0) @ w / 0.25 - 2.0

    result = reweight(CVaR(X, 0.75) == 2.0)
    assert miss(result.weights).min() == pytest.approx(0, abs=1e-7)
    np.testing.assert_allclose(result.weights, primal(len(X), at_least=[miss]), atol=2e-6)


def test_a_free_mean_costs_less_than_a_pinned_one():
    x = np.random.default_rng(0).gamma(2, size=2000)
    free, implied = reweight(Var(x) == 1), reweight([Var(x) == 1, E(x) == x.mean()])
    assert free.solution.kl < 0.9 * implied.solution.kl
    assert free.solution.before == pytest.approx([x.var()])
    assert free.solution.after == pytest.approx([1])


@pytest.mark.parametrize("solver", ["newton", "cg", "iis"])
def test_bounds_and_noisy_targets(solver):
    constraints = [E(X) >= 0.4, E(Y).between(-0.3, -0.2), E(X * Y) <= 9, E(X**2).near(2.5, 0.4)]
    result = reweight(constraints, solver=solver)
    bounds = [lambda w: w @ X - 0.4, lambda w: w @ Y + 0.3, lambda w: -0.2 - w @ Y]
    expected = primal(len(X), [], bounds, lambda w: ((w @ X**2 - 2.5) / 0.4) ** 2 / 2)
    np.testing.assert_allclose(result.weights, expected, atol=1e-6)
    assert np.sign(result.solution.lam[:3]).tolist() == [-1, 1, 0]


def test_noisy_target_beyond_every_row():
    lam = optimize.brentq(lambda t: 1 / (1 + np.exp(t)) - 3 - t * 0.25, -50, 0)
    assert reweight(E([0, 1]).near(3, 0.5)).solution.lam == pytest.approx([lam])


def test_ranking_of_unsigned_columns():
    frame = pd.DataFrame({"a": [0, 3], "b": [2, 2]}, dtype="uint8")
    np.testing.assert_allclose(reweight(E(frame["a"]) >= E(frame["b"])).weights, [1 / 3, 2 / 3])
    np.testing.assert_allclose(reweight(E(frame["a"]) <= E(frame["b"])).weights, [0.5, 0.5])


def test_quantiles_by_label_and_with_ties():
    frame = pd.DataFrame({"x": X, "y": Y.astype("float32")})
    weights = reweight(Quantile(frame, 0.5) == {"y": 0.4, "x": 0.3}).weights
    assert weights @ (frame <= [0.3, 0.4]).to_numpy() == pytest.approx([0.5, 0.5])
    die = reweight(Quantile(np.arange(1, 7), 0.5) == 5).weights
    np.testing.assert_allclose(die, [1 / 8] * 4 + [1 / 4] * 2)


def test_values_outside_the_given_event_may_be_missing():
    base = np.arange(24.0)
    hidden = reweight(E(np.where(UP, X, np.nan), given=UP) == 0.2, weights=base)
    assert given(hidden.weights) @ X == pytest.approx(0.2)
    assert hidden.weights[0] == 0
    with pytest.raises(ValueError, match=f"NaN or missing at row {UP.argmax()}"):
        reweight(E(np.where(UP, np.nan, X), given=UP) == 0.2)


def test_refusals():
    with pytest.raises(InfeasibleError, match="no row has the event"):
        reweight(E(X, given=X > 99) == 0)
    with pytest.raises(InfeasibleError, match=r"Var\[f\] = 50"):
        reweight([E(Y) <= 1, Var(X) == 50])
    with pytest.raises(ValueError, match="needs an event"):
        reweight(E(X, given=Y) == 0)
    with pytest.raises(TypeError, match="sparse"):
        reweight(Var(sparse.csr_array(X[:, None])) == 1)
    with pytest.raises(TypeError, match="sparse"):
        reweight([Var(X) == 1, E(sparse.csr_array(Y[:, None])) == 0])
