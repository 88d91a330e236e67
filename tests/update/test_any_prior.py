"""Priors that are built unlike the usual ones, against plain draws or a closed form."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import optimize, special, stats

from pymc_maxent import ConstraintUpdate, E, P
from pymc_maxent.model.measure import Measure

QUIET = {"random_seed": 1, "progressbar": False}
COV = np.eye(2) + 0.3
PRIORS = {
    "zero sum": lambda: pm.ZeroSumNormal("x", shape=3),
    "random walk": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=1),
    "counts": lambda: pm.Multinomial("x", 4, [0.2, 0.3, 0.5])[:2],
    "symbolic array": lambda: pm.Weibull("x", 1.5, 1, shape=2),
    "mixture array": lambda: pm.NormalMixture("x", [0.3, 0.7], [1.5, 0], 1, shape=2),
    "censored": lambda: pm.Censored("x", pm.Normal.dist(), 0, 2, shape=2),
    "factorised": lambda: pm.KroneckerNormal(
        "x", np.zeros(4), covs=[pm.Gamma("s", 9, 9) * COV, COV]
    )[:2],
}


@pytest.mark.parametrize("name", PRIORS)
def test_multipliers_and_draws_agree_with_plain_draws(name):
    with pm.Model() as model:
        g = pm.Deterministic("g", pt.tanh(PRIORS[name]()[:2] / 2) * [1, -2])
    f = pm.draw(g, 40_000, random_seed=1, mode="FAST_COMPILE")
    lam = np.array([0.3, -0.3]) / f.std(axis=0)
    target = special.softmax(-f @ lam) @ f
    update = ConstraintUpdate(model, E(g) == target, **QUIET)
    np.testing.assert_allclose((update.solution.lam - lam) * f.std(axis=0), 0, atol=0.03)
    draws = update.sample_prior_predictive(2000, random_seed=1)
    assert update.check(draws).ok
    np.testing.assert_allclose(draws.prior["g"].mean("draw")[0], target, atol=0.1 * f.std())


def test_a_transform_that_rules_values_out_is_part_of_the_prior():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, transform=transforms.ordered, initval=[-1, 1])
    update = ConstraintUpdate(model, E(x[1] - x[0]) == 1.5, **QUIET)
    lam = optimize.brentq(
        lambda lam: stats.truncnorm.mean(lam * 2**0.5, np.inf, -2 * lam, 2**0.5) - 1.5, -2, 2
    )
    assert update.solution.lam == pytest.approx([lam], abs=0.01)


@pytest.mark.parametrize(
    ("make", "is_plain"),
    [
        (lambda: pm.Uniform("x", 0, pm.Gamma("top", 2, 1)), True),
        (lambda: pm.Beta("x", 2, 2, default_transform=transforms.Interval(0, 1)), True),
        (lambda: pm.Gamma("x", 2, 1, default_transform=None), True),
        (lambda: pm.Normal("x", 9, 1, transform=transforms.log), False),
        (lambda: pm.Uniform("x", 0, 2, default_transform=transforms.Interval(0, 1)), False),
        (lambda: pm.CustomDist("x", logp=lambda x: -(x**4)), False),
        (lambda: pm.CAR("x", np.zeros(2), 1 - np.eye(2), 0.5, 1), False),
    ],
)
def test_plain_forward_draws_are_used_only_where_they_follow_the_density(make, is_plain):
    with pm.Model() as model:
        x = make()
    prior = Measure(model, [x], [])
    assert (prior.can_draw and not prior.is_weighted) == is_plain


def test_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            a, b, w = pm.Normal("a"), pm.Normal("b"), pm.Weibull("w", 1, 2)
        update = ConstraintUpdate(model, [P(a + b > 1) == 0.5, E(w) == 3], **QUIET)
    lam = [special.logit(stats.norm.sf(0.5**0.5)), 1 / 3 - 1 / 2]
    assert update.solution.lam == pytest.approx(lam, abs=0.02)


def test_angles_pass_their_check():
    with pm.Model() as model:
        a, b = pm.VonMises("a", 0, 1), pm.VonMises("b", 3, 2)
    update = ConstraintUpdate(model, [E(pt.cos(a - b)) == 0.3, P(a > 2) == 0.3], **QUIET)
    assert update.check(update.sample_prior_predictive(3000, random_seed=1)).ok


@pytest.mark.parametrize(
    "make",
    [
        lambda: pm.CustomDist("x", logp=lambda x: -(x**2), default_transform=transforms.log),
        lambda: pm.Normal("x", 0, 1e-8, shape=3, transform=transforms.ZeroSumTransform([-1])),
    ],
)
def test_a_confining_transform_is_seen_without_draws_and_at_any_scale(make):
    with pm.Model() as model:
        x = make()
    assert Measure(model, [x], []).confined == [x]


def test_a_minibatch_in_a_potential_is_refused():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("p", -((pm.Minibatch(np.arange(50.0), batch_size=5) - x) ** 2).sum())
    with pytest.raises(ValueError, match="Minibatch"):
        ConstraintUpdate(model, E(x) == 1, on="posterior", potentials={"p": "likelihood"})


def test_a_feature_whose_square_underflows_is_refused():
    with pm.Model() as model:
        gap = pm.Normal("a") + pm.Gamma("b", 2, 1) - 3
    with pytest.raises(ValueError, match="too small to square"):
        ConstraintUpdate(model, E(gap / 1e200) == 0, **QUIET)
