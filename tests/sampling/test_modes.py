"""Modes that a chain would miss, point masses, and given draws of something else."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

from pymc_maxent import ConvergenceError, E
from tests.cases.updating import posterior_of, prior_of, update_of


def on_grid(grid, log_p, target):
    """λ for the mean, and the weights before and after."""
    lam = optimize.brentq(lambda lam: special.softmax(log_p - lam * grid) @ grid - target, -50, 50)
    return lam, special.softmax(log_p), special.softmax(log_p - lam * grid)


def two_modes(others=0):
    """The mode near a = −2 holds 5% of the posterior."""
    with pm.Model() as model:
        a = pm.Normal("a", 3, 2)
        pm.Normal("y", a**2, 1, observed=np.full(30, 3.87))
        if others:  # they are linked to a, and leave its posterior as it is
            pm.Normal("rest", a**2, 1, shape=others)
            pm.Potential("link", 0 * model["rest"].sum())
    grid = np.linspace(-3, 3, 60_001)
    return model, grid, -((grid - 3) ** 2) / 8 - 15 * (grid**2 - 3.87) ** 2


@pytest.mark.parametrize(("target", "others"), [(1.97, 0), (1.0, 0), (1.5, 8)])
def test_a_small_second_mode_is_weighed_and_sampled(target, others):
    model, grid, log_p = two_modes(others)
    roles = {"link": "likelihood"} if others else None
    update = update_of(model, E(model["a"]) == target, on="posterior", potentials=roles, tol=0.02)
    (lam, before, after), solution = on_grid(grid, log_p, target), update.solution
    assert solution.before == pytest.approx(
        [before @ grid], abs=min(0.06, 4 * solution.before_se[0])
    )
    assert abs(solution.lam[0] - lam) < 4 * solution.lam_se[0]
    if not others:
        assert float((posterior_of(update)["a"] < 0).mean()) == pytest.approx(
            after @ (grid < 0), abs=0.04
        )


def test_given_draws_that_miss_a_mode_are_replaced():
    model, grid, log_p = two_modes()
    one = np.random.default_rng(0).choice(
        grid, (4, 500), p=special.softmax(log_p - 99 * (grid < 0))
    )
    idata = az.from_dict({"posterior": {"a": one}})
    with pytest.warns(UserWarning, match="modes"):
        update = update_of(model, E(model["a"]) == 1.5, on="posterior", idata=idata, tol=0.02)
    assert update.solution.before == pytest.approx([1.770], abs=0.06)


def test_a_second_mode_of_counts():
    with pm.Model() as model:
        k = pm.Poisson("k", 22)
        pm.Normal("y", abs(k - 20), 0.7, observed=[9.0, 9.0])
    grid = np.arange(80)
    lam, before, _ = on_grid(
        grid, stats.poisson.logpmf(grid, 22) - (abs(grid - 20) - 9) ** 2 / 0.49, 24
    )
    solution = update_of(model, E(k) == 24, on="posterior", tol=0.02).solution
    assert abs(solution.before[0] - before @ grid) < 4 * solution.before_se[0] < 0.8
    assert abs(solution.lam[0] - lam) < 4 * solution.lam_se[0]


def test_switched_labels_do_not_leave_nuts():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5, shape=2)
        pm.NormalMixture("y", [0.5, 0.5], mu, 1, observed=np.repeat([-3.0, 4.0], 10))
    solution = update_of(model, E(mu.sum()) == 1.2, on="posterior").solution
    assert solution.method == "NUTS draws"
    assert solution.lam == pytest.approx([-(1.2 - 10 / 10.04) * 10.04 / 2], abs=0.02)


def censored():
    with pm.Model() as model:
        x = pm.Censored("x", pm.Normal.dist(), lower=0, upper=None)
        pm.Normal("y", x, 1, observed=[0.3])
    return model, x


def test_a_latent_variable_with_a_point_mass():
    model, x = censored()
    update = update_of(model, E(x) == 0.45, on="posterior")
    assert update.solution.lam == pytest.approx([-0.675], abs=0.03)
    draws = posterior_of(update)["x"]
    assert (float(draws.mean()), float((draws == 0).mean())) == pytest.approx(
        (0.45, 0.422), abs=0.04
    )
    assert [rv.name for rv in model.free_RVs] == ["x"]


def test_a_censored_prior_is_exact_and_keeps_its_mass():
    model, x = censored()
    update = update_of(model, E(x) == 0.6, on="prior")
    mass = 0.5 / np.exp(update.solution.log_z)
    assert update.solution.method == "quadrature"
    assert float((prior_of(update)["x"] == 0).mean()) == pytest.approx(mass, abs=0.02)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pm.HurdleGamma("x", 0.5, 2, 2),
        lambda: pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, 9)),
    ],
)
@pytest.mark.filterwarnings("ignore:No safe default")
def test_other_point_masses_are_kept_from_nuts(make):
    with pm.Model() as model:
        x = make()
        pm.Normal("y", x, 1, observed=[0.3])
    with pytest.raises(ConvergenceError, match="x has a point mass"):
        update_of(model, E(x) == 0.45, on="posterior")
    with pytest.raises(ConvergenceError, match="x has a point mass"):
        update_of(model, E(x) == 0.45, on="prior").sample()


def test_the_remedy_for_a_hurdle_works():
    with pm.Model() as model:
        x = pm.Bernoulli("on", 0.5) * pm.Gamma("size", 2, 2)
        pm.Normal("y", x, 1, observed=[0.3])
    grid = np.linspace(0, 12, 12_001)
    prior = np.where(grid > 0, stats.gamma.pdf(grid, 2, 0, 0.5) * 1e-3, 1.0)
    solution = update_of(model, E(x) == 0.45, on="posterior", tol=0.02).solution
    lam = on_grid(grid, np.log(prior) - (grid - 0.3) ** 2 / 2, 0.45)[0]
    assert abs(solution.lam[0] - lam) < 4 * solution.lam_se[0]


@pytest.mark.parametrize("rate", [5, 5.6, 7])
def test_given_draws_of_a_discrete_model_are_checked(rate):
    """The posterior is 8 + Poisson(5)."""
    with pm.Model() as model:
        k = pm.Poisson("k", 10)
        pm.Binomial("y", k, 0.5, observed=8)
    idata = az.from_dict(
        {"posterior": {"k": 8 + np.random.default_rng(0).poisson(rate, (4, 5000))}}
    )
    if rate == 5:
        update = update_of(model, E(k) == 13.5, on="posterior", idata=idata, max_draws=1)
        assert update.solution.lam == pytest.approx([-np.log(1.1)], abs=0.01)
    else:
        with pytest.raises(ValueError, match="do not follow this model"):
            update_of(model, E(k) == 14.5, on="posterior", idata=idata)
