"""Updates by statements about a new observation, against closed forms and grids."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

from pymc_maxent import ConstraintUpdate, E, P, Quantile, Sd, predictive
from tests.cases.models import predictive_normal

QUIET = {"random_seed": 1, "progressbar": False}


def assert_multipliers(solution, lam):
    assert np.all(abs(solution.lam - lam) * solution.sd < 0.01)


def regression():
    with pm.Model(coords={"row": ["low", "high"]}) as model:
        x = pm.Data("x", [-1.0, 2.0], dims="row")
        y = pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, 1, observed=[0, 1], dims="row")
    return model, y


def test_the_reference_case():
    case = predictive_normal()
    solution = ConstraintUpdate(case.model, case.constraints, on="prior", **QUIET).solution
    assert_multipliers(solution, case.lam)
    assert (solution.log_z, solution.kl) == pytest.approx((case.log_z, case.kl), abs=0.005)


def test_rows_are_matched_by_label():
    model, y = regression()
    targets = pd.Series({"high": 1.0, "low": -0.5})
    update = ConstraintUpdate(model, E(predictive(y)) == targets, on="prior", **QUIET)
    rows = np.array([[1.0, -1], [1, 2]])
    assert_multipliers(update.solution, -np.linalg.solve(rows @ rows.T, [-0.5, 1]))


def test_an_average_over_new_rows_leaves_the_data_alone():
    model, y = regression()
    later = predictive(y, data={"x": [2.0, 3.0, 4.0]}).mean()
    update = ConstraintUpdate(model, E(later) == 2, on="prior", **QUIET)
    assert_multipliers(update.solution, -2 / (1 + 3**2))
    np.testing.assert_array_equal(update.model["x"].get_value(), [-1, 2])


@pytest.mark.parametrize(("on", "shape", "rate"), [("prior", 6, 0.2), ("posterior", 66, 2.2)])
def test_a_tail_of_counts_tilts_the_rate(on, shape, rate):
    with pm.Model() as model:
        y = pm.Poisson("y", pm.Gamma("mu", 6, 0.2), observed=[25, 35])
    update = ConstraintUpdate(model, P((predictive(y) < 40).mean()) == 0.97, on=on, **QUIET)
    mu = np.linspace(0.01, 200, 20_000)
    log_p, f = stats.gamma.logpdf(mu, shape, scale=1 / rate), stats.poisson.cdf(39, mu)
    lam = optimize.brentq(lambda lam: special.softmax(log_p - lam * f) @ f - 0.97, -99, 99)
    assert_multipliers(update.solution, lam)


def test_a_spread_counts_the_noise_and_a_quantile_is_met():
    with pm.Model() as model:
        y = pm.Normal("y", pm.Normal("m", 0, 2), 1, observed=0.5)
    spread = ConstraintUpdate(model, Sd(predictive(y)) == np.sqrt(2), on="prior", **QUIET)
    assert spread.solution.kl == pytest.approx(np.log(2) - 3 / 8, abs=1e-3)
    upper = ConstraintUpdate(model, Quantile(predictive(y), 0.9) == 1.5, on="prior", **QUIET)
    m = upper.sample_prior_predictive(20_000, random_seed=1).prior["m"]
    assert stats.norm.cdf(1.5 - m).mean() == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        (lambda m: E(predictive(m["y"]).max()) == 1, NotImplementedError, "several rows"),
        (lambda m: E(predictive(m["a"])) == 1, ValueError, "constrain it directly"),
        (lambda m: E(predictive(m["y"] * 2)) == 1, TypeError, "observed variable itself"),
        (lambda m: E(predictive(m["y"], data={"z": [1]})) == 1, ValueError, "no pm.Data named"),
        (lambda m: P(pt.exp(predictive(m["y"]))) == 0.5, ValueError, "needs an event"),
    ],
)
def test_what_cannot_be_integrated_out_is_named(statement, error, words):
    model, _ = regression()
    with pytest.raises(error, match=words):
        ConstraintUpdate(model, statement(model), on="prior", **QUIET)
