import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_maxent import ConstraintUpdate, Corr, E, InfeasibleError, MaxEntError, P, Quantile, Var

with pm.Model() as other:
    foreign = pm.Normal("foreign")
with pm.Model(coords={"site": ["a", "b"]}) as model:
    x, k = pm.Normal("x"), pm.Poisson("k", 3)
    v, data = pm.Normal("v", dims="site"), pm.Data("data", 2.0)
    y = pm.Normal("y", x, observed=1.0)


@pytest.mark.parametrize(
    ("constraint", "error", "advice"),
    [
        (lambda: E(x + foreign) == 1, ValueError, "another model"),
        (lambda: E(y) == 1, ValueError, r"predictive\(y\)"),
        (lambda: P(k == 0) == 0.5, TypeError, "pm.math.eq"),
        (lambda: P((k == 0) & (x > 1)) == 0.5, TypeError, "=="),
        (lambda: E(data * 2) == 1, ValueError, "no random variable"),
        (lambda: E(np.ones(3)) == 1, ValueError, "no random variable"),
        (lambda: E(pt.log(x)) == 0, ValueError, "NaN on 50"),
        (lambda: E(pt.log(x + k)) == 0, ValueError, "NaN"),
        (lambda: E(v) == [1, 2, 3], ValueError, "target has shape"),
        (lambda: E(v) == pd.Series({"a": 1, "z": 2}), ValueError, r"lacks \['b'\]"),
        (lambda: E(x) == np.nan, ValueError, "NaN"),
        (lambda: E(x).between(2, 1), ValueError, "lower bound is above"),
        (lambda: P(x > 0) == 5, ValueError, "5% as 0.05"),
        (lambda: P(x) == 0.5, ValueError, "needs an event"),
        (lambda: E(x, given=k) == 0.5, ValueError, "needs an event"),
        (lambda: E(x) == k, ValueError, "is random"),
        (lambda: E(x) > 1, TypeError, "<= or >="),
        (lambda: 0 <= E(x) <= 1, TypeError, "between"),
        (lambda: 2 * E(x) == 1, TypeError, "inside"),
        (lambda: E(x), TypeError, "no target"),
        (lambda: E(x * np.ones(2000)) == 0, ValueError, "limit is 1,000"),
        (lambda: Quantile(x, 90) == 1, ValueError, "between 0 and 1"),
        (lambda: Var(x) == -1, InfeasibleError, "between 0 and inf"),
        (lambda: Corr(x, k) == 1.2, InfeasibleError, "between -1 and 1"),
    ],
)
def test_errors_say_what_to_write(constraint, error, advice):
    with pytest.raises(error, match=advice):
        ConstraintUpdate(model, [constraint()], on="prior", random_seed=1)


def test_a_model_with_data_must_say_when():
    with pytest.raises(ValueError, match='on="prior"'):
        ConstraintUpdate(model, [E(x) == 1])


def test_a_potential_must_be_classed():
    with pm.Model() as weighted:
        z = pm.Normal("z")
        pm.Potential("extra", -abs(z))
    with pytest.raises(ValueError, match=r'potentials={"extra": "prior"}'):
        ConstraintUpdate(weighted, [E(z) == 1])


@pytest.mark.parametrize("target", [1e9, -1e12])
def test_a_huge_target_is_met(target):
    with pm.Model() as model:
        x = pm.Normal("x")
    assert ConstraintUpdate(model, E(x) == target).solution.lam == pytest.approx([-target])


@pytest.mark.parametrize("target", [1e20, -1e100])
def test_a_target_whose_spread_floats_cannot_resolve_is_refused(target):
    with pm.Model() as model:
        x = pm.Normal("x")
    with pytest.raises(MaxEntError, match="floating point"):
        ConstraintUpdate(model, E(x) == target)


def test_a_feature_that_is_always_zero_cannot_be_moved():
    with pm.Model() as model:
        x = pm.Normal("x")
    with pytest.raises(InfeasibleError):
        ConstraintUpdate(model, E(x - x) == 1)
