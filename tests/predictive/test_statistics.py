"""Each statistic of a new observation, measured by SciPy on draws from the updated model."""

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

from pymc_maxent import ConstraintUpdate, Corr, Cov, E, Kurtosis, P, Skew, predictive

# Of two counts y that share a rate: the statistic, its estimate, and the target.
CASES = {
    "Cov": (lambda y, rate: Cov(y[0], y[1]), lambda y, rate: np.cov(y.T)[0, 1], 1.0),
    "Corr": (lambda y, rate: Corr(y[0], y[1]), lambda y, rate: np.corrcoef(y.T)[0, 1], 0.2),
    "Cov with a parameter": (
        lambda y, rate: Cov(y[0], rate),
        lambda y, rate: np.cov(y[:, 0], rate)[0, 1],
        1.0,
    ),
    "Skew": (lambda y, rate: Skew(y[0]), lambda y, rate: stats.skew(y[:, 0]), 1.0),
    "Kurtosis": (lambda y, rate: Kurtosis(y[0]), lambda y, rate: stats.kurtosis(y[:, 0]) + 3, 4.2),
    "given a parameter": (
        lambda y, rate: E(y[0], given=rate > 3),
        lambda y, rate: y[rate > 3, 0].mean(),
        3.7,
    ),
    "given an outcome": (
        lambda y, rate: P(y[0] > 3, given=y[1] < 1),
        lambda y, rate: np.mean(y[y[:, 1] < 1, 0] > 3),
        0.25,
    ),
}
BATCHES = 20


@pytest.mark.parametrize("name", CASES)
def test_the_statistic_before_and_after(name):
    statistic, measure, target = CASES[name]
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0.5, 5)
        y = pm.Poisson("y", rate, observed=[1, 2])
    constraint = statistic(predictive(y), rate) == target
    update = ConstraintUpdate(model, constraint, on="prior", random_seed=1, progressbar=False)

    rng = np.random.default_rng(0)
    edges = np.linspace(0.5, 5, 181)  # one is at 3
    nodes = (edges[:-1] + edges[1:]) / 2
    plain = remove_value_transforms(update.model)
    density = plain.compile_logp([plain["rate"], *plain.potentials], mode="FAST_COMPILE")
    weights = np.exp([density({"rate": x}) for x in nodes])
    for p, expected in [(None, update.solution.before[0]), (weights / weights.sum(), target)]:
        rates = rng.choice(nodes, (BATCHES, 20_000), p=p)
        found = [measure(rng.poisson(r[:, None], (len(r), 2)), r) for r in rates]
        assert abs(np.mean(found) - expected) < 4 * stats.sem(found) + 0.005 * abs(expected)
    assert abs(update.solution.before[0] - target) > 10 * stats.sem(found)


def test_a_product_is_split_only_where_no_element_shares_a_row():
    with pm.Model() as model:
        new = predictive(pm.Poisson("y", pm.Uniform("rate", 1, 3), observed=[1, 2, 0]))

    def before(g):
        return ConstraintUpdate(model, E(g) <= 100, on="prior").solution.before

    square, mean = 13 / 3, 2  # of the rate
    assert before(new[:2] * new[1:]) == pytest.approx([square] * 2)
    assert before(new[0] * new[0]) == pytest.approx(square + mean)
    with pytest.raises(NotImplementedError, match="several rows"):
        before(new * new[::-1])


def test_the_elements_of_a_multivariate_draw_are_not_taken_as_independent():
    with pm.Model() as model:
        mean = pm.Normal("mean", shape=2)
        new = predictive(pm.MvNormal("y", mean, [[1, 0.9], [0.9, 1]], observed=[0, 1]))
    with pytest.raises(NotImplementedError):
        ConstraintUpdate(model, Cov(new[0], new[1]) == 0.5, on="prior")
