"""λ from exact draws of tilts that are known in closed form."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal, special, stats

from pymc_maxent import ConvergenceError, E, P, Var, estimate_multipliers
from pymc_maxent.diagnostics import density_at_draws as density
from pymc_maxent.sampling import davis

SIZE = (4, 1000)


def posterior(**draws):
    return az.from_dict({"posterior": draws})


def raised_tail(rng):
    """A standard normal whose density above 1 is multiplied by e²."""
    above = np.exp(2) * stats.norm.sf(1)
    is_above = rng.random(SIZE) < above / (above + stats.norm.cdf(1))
    high, low = (
        stats.truncnorm.rvs(*ends, size=SIZE, random_state=rng) for ends in [(1, 99), (-99, 1)]
    )
    return np.where(is_above, high, low)


def die(rng):
    p = np.exp(0.4 * np.arange(6))
    return rng.choice(6, SIZE, p=p / p.sum())


# The prior, its features, exact draws from the tilt, and λ.
CASES = {
    "normal": (
        lambda: pm.Normal("x", 1, 2), lambda x: [x, x**2],
        lambda rng: rng.normal(3, 1, SIZE), [-2.75, 0.375],
    ),
    "far and in small units": (
        lambda: pm.Normal("x", 0, 1e-6), lambda x: [x],
        lambda rng: rng.normal(5e-5, 1e-6, SIZE), [-5e7],
    ),
    "density at the edge": (
        lambda: pm.Exponential("x", 1), lambda x: [x],
        lambda rng: rng.exponential(1 / 3, SIZE), [2],
    ),
    "edge with no transform": (
        lambda: pm.Uniform("x", 0, 1, default_transform=None), lambda x: [x],
        lambda rng: stats.truncexpon.rvs(2, scale=0.5, size=SIZE, random_state=rng), [2],
    ),
    "pole at both edges": (
        lambda: pm.Beta("x", 2, 2), lambda x: [pt.log(x), pt.log1p(-x)],
        lambda rng: rng.beta(0.5, 0.8, SIZE), [1.5, 1.2],
    ),
    "simplex": (
        lambda: pm.Dirichlet("x", np.ones(3)), lambda x: [pt.log(x)],
        lambda rng: rng.dirichlet([2, 3, 0.7], SIZE), [-1, -2, 0.3],
    ),
    "flat prior and a kink": (
        lambda: pm.Flat("x"), lambda x: [abs(x)],
        lambda rng: rng.laplace(0, 0.5, SIZE), [2],
    ),
    "heavy tail": (
        lambda: pm.Cauchy("x", 0, 1), lambda x: [pt.log1p(x**2)],
        lambda rng: rng.standard_t(2, SIZE) / np.sqrt(2), [0.5],
    ),
    "indicator": (lambda: pm.Normal("x"), lambda x: [P(x > 1)], raised_tail, [-2]),
    "counts": (
        lambda: pm.Poisson("x", 3), lambda x: [E(x) == 7],
        lambda rng: rng.poisson(7, SIZE), [np.log(3 / 7)],
    ),
    "an index": (
        lambda: pm.Categorical("x", np.ones(6) / 6), lambda x: [pt.arange(1.0, 7)[x]], die, [-0.4],
    ),
    "a product": (
        lambda: pm.Normal("x", shape=2), lambda x: [x[0] * x[1]],
        lambda rng: rng.multivariate_normal([0, 0], np.linalg.inv([[1, 0.9], [0.9, 1]]), SIZE),
        [0.9],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_recovers_the_multipliers(name):
    prior, features, draw, lam = CASES[name]
    with pm.Model() as model:
        x = prior()
    estimate = estimate_multipliers(model, features(x), posterior(x=draw(np.random.default_rng(1))))
    assert np.all(np.abs(estimate.lam - lam) < 3.5 * estimate.lam_se)
    assert np.all(estimate.lam_se < 0.15 * np.abs(lam))


def test_errors_are_calibrated_on_autocorrelated_draws_in_many_dimensions():
    rng, rho = np.random.default_rng(2), 0.7
    with pm.Model() as model:
        x = pm.Normal("x", shape=40)
    lam, z = np.linspace(-2, 2, 40), []
    for _ in range(3):
        noise = signal.lfilter(
            [np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(2, 1100, 40)), axis=1
        )
        estimate = estimate_multipliers(model, x, posterior(x=noise[:, 100:] - lam))
        z.append((estimate.lam - lam) / estimate.lam_se)
        # The sample mean is efficient here, so it sets the error to expect.
        assert np.median(estimate.lam_se) == pytest.approx(np.sqrt(1.7 / 0.3 / 2000), rel=0.2)
    assert 0.8 < np.std(z) < 1.2


def test_steps_fitted_to_the_draws_add_no_bias():
    with pm.Model() as model:
        x = pm.Normal("x", shape=50)
    draws = np.random.default_rng(3).normal(0, np.sqrt(0.5), (1, 600, 50))
    estimate = estimate_multipliers(model, (x**2).sum(), posterior(x=draws))
    assert abs(estimate.lam[0] - 0.5) < 3 * estimate.lam_se[0] < 0.04


def test_the_likelihood_counts_for_posterior_draws_only():
    rng = np.random.default_rng(4)
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=[4.0])
    draws = {
        "posterior": {"x": rng.normal(2.5, 0.5**0.5, SIZE)},
        "prior": {"x": rng.normal(1, 1, SIZE)},
    }
    for group in (None, "posterior", "prior"):
        estimate = estimate_multipliers(model, [x], az.from_dict(draws), group=group)
        assert estimate.lam == pytest.approx([-1], abs=0.08)


def test_a_bound_that_depends_on_another_variable():
    rng = np.random.default_rng(5)
    with pm.Model() as model:
        top = pm.Gamma("top", 3, 1)
        pm.Uniform("x", 0, top)
    draws = rng.gamma(3, 1 / 2, SIZE)
    estimate = estimate_multipliers(model, [top], posterior(top=draws, x=draws * rng.random(SIZE)))
    assert abs(estimate.lam[0] - 1) < 3 * estimate.lam_se[0] < 0.1


def test_prior_draws_need_the_role_of_each_potential():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("pull", 2 * x)
    idata = az.from_dict({"prior": {"x": np.random.default_rng(6).normal(2, 1, SIZE)}})
    with pytest.raises(ValueError, match="pull"):
        estimate_multipliers(model, [x], idata)
    for role, lam in [("prior", 0), ("likelihood", -2)]:
        estimate = estimate_multipliers(model, [x], idata, potentials={"pull": role})
        assert estimate.lam == pytest.approx([lam], abs=0.06)


def test_summary_is_labelled_and_repeatable():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
    idata = posterior(x=np.random.default_rng(7).normal(size=(1, 200, 2)))
    first, second = (estimate_multipliers(model, [x, x[0] ** 2], idata) for _ in range(2))
    assert list(first.summary().index) == ["x[0]", "x[1]", "x[0]**2"]
    assert first.summary().equals(second.summary())
    assert "lam_se" in repr(first)
    assert "<table" in first._repr_html_()


def test_refusals():
    with pm.Model():
        foreign = pm.Normal("x")
    with pm.Model() as model:
        x, other = pm.Normal("x"), pm.HalfNormal("other")
    draws = np.random.default_rng(8).normal(size=(1, 400))
    for features, idata, error, match in [
        ([x, 2 * x + 1], posterior(x=draws), ConvergenceError, "told apart"),
        ([x > 50], posterior(x=draws), ConvergenceError, "does not change"),
        ([x, x > 0], posterior(x=np.abs(draws)), ConvergenceError, "no bound"),
        ([x], posterior(x=draws[:, :10]), ConvergenceError, "10 draws"),
        ([other], posterior(x=draws), ValueError, "lacks"),
        ([other], posterior(other=draws), ValueError, "outside the model's support"),
        ([foreign], posterior(x=draws), ValueError, "this model's free variables"),
        ([Var(x)], posterior(x=draws), TypeError, "expression"),
        ([], posterior(x=draws), ValueError, "no features"),
        ([x], draws, ValueError, "DataTree"),
    ]:
        with pytest.raises(error, match=match):
            estimate_multipliers(model, features, idata)


def test_a_logistic_likelihood_on_many_data_is_thinned_and_stays_right(monkeypatch):
    monkeypatch.setattr(davis, "MAX_WORK", 5e6)
    rng, grid = np.random.default_rng(9), np.linspace(-1, 1, 4001)
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Bernoulli("y", logit_p=x * np.ones(400), observed=np.arange(400) % 2)
    log_p = -(grid**2) / 2 + 200 * grid - 400 * np.logaddexp(0, grid) + 30 * grid
    idata = posterior(x=rng.choice(grid, SIZE, p=special.softmax(log_p)))
    assert len(density.density_of_group(model, model.basic_RVs, [x], idata["posterior"]).u) < 4000
    estimate = estimate_multipliers(model, [x], idata)
    assert abs(estimate.lam[0] + 30) < 3 * estimate.lam_se[0] < 2
