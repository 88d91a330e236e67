"""Small models with discrete variables, far enough away to need long chains."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

from pymc_maxent import ConstraintUpdate, E

QUIET = {"random_seed": 1, "progressbar": False}


def assert_right(solution, lam):
    assert solution.method == "compound-step draws"
    assert abs(solution.lam[0] - lam) < min(4 * solution.lam_se[0], 0.03 / solution.sd[0])


def test_counts_whose_weights_have_no_variance():
    with pm.Model() as model:
        k = pm.Poisson("k", pm.Gamma("rate", 2, 1))
    solution = ConstraintUpdate(model, E(k) == 6, **QUIET).solution
    assert_right(solution, -np.log(1.5))
    assert solution.log_z == pytest.approx(np.log(4), abs=0.03)


def test_a_variable_that_is_an_index():
    means = np.array([-1.0, 0, 2])
    with pm.Model() as model:
        mean = pt.as_tensor(means)[pm.Categorical("k", [0.5, 0.3, 0.2])]
        pm.Normal("y", pm.Normal("x", mean, 1), 1, observed=0.5)
    solution = ConstraintUpdate(model, E(mean) == 1, on="posterior", **QUIET).solution
    log_p = np.log([0.5, 0.3, 0.2]) + stats.norm.logpdf(0.5, means, np.sqrt(2))
    assert_right(
        solution,
        optimize.brentq(lambda lam: special.softmax(log_p - lam * means) @ means - 1, -5, 5),
    )
