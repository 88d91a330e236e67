import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_maxent import (
    ConstraintUpdate,
    ConvergenceError,
    Corr,
    E,
    InfeasibleError,
    NotNormalizableError,
    P,
    Var,
)
from pymc_maxent.model.measure import Measure
from pymc_maxent.sampling.sobol import SobolPoints
from tests.cases import models
from tests.routes.draws.entries import on_draws


@pytest.fixture
def normals():
    with pm.Model() as model:
        return model, pm.Normal("x"), pm.Normal("y")


@pytest.mark.parametrize("make", [models.orings, models.hierarchy, models.correlated_normal])
def test_known_answers(make):
    case = make()
    solution = on_draws(case.model, case.constraints)
    assert solution.method == "forward draws"
    assert np.all(np.abs(solution.lam - case.lam) * case.sd_f < 0.01)
    assert np.all(np.abs(solution.lam - case.lam) < 4 * solution.lam_se)
    assert abs(solution.log_z - case.log_z) < 4 * solution.log_z_se
    assert abs(solution.kl - case.kl) < 4 * solution.kl_se


def test_errors_are_neither_too_small_nor_padded(normals):
    model, x, y = normals
    solutions = [on_draws(model, [E(x + y) == 1], seed) for seed in range(20)]
    z = np.array([(s.lam + 0.5) / s.lam_se for s in solutions])
    assert np.mean(np.abs(z) < 1.96) >= 0.9
    assert z.std() > 0.25


def test_the_seed_decides_the_answer():
    case = models.orings()
    first, again, other = (on_draws(case.model, case.constraints, s).lam for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_quasi_random_draws_follow_each_family():
    with pm.Model() as model:
        exact = {
            pm.Uniform("uniform", -1, 3): stats.uniform(-1, 4),
            pm.Normal("normal", 1, 2): stats.norm(1, 2),
            pm.HalfNormal("half", 3): stats.halfnorm(0, 3),
            pm.LogNormal("log", 1, 0.5): stats.lognorm(0.5, scale=np.e),
            pm.Exponential("exponential", 4): stats.expon(0, 0.25),
            pm.Logistic("logistic", 1, 2): stats.logistic(1, 2),
            pm.Gumbel("gumbel", 1, 2): stats.gumbel_r(1, 2),
            pm.Gamma("gamma", 3, 2): stats.gamma(3, scale=0.5),
        }
        pair = pm.MvNormal("pair", [1, 2], [[1, 0.8], [0.8, 2]])
        exact[pair.sum()] = stats.norm(3, np.sqrt(4.6))
    prior = Measure.of(model, list(exact), [])
    quasi = SobolPoints(prior, np.random.default_rng(0))
    points = quasi.points(2**14)
    sampler = prior.sampler(list(exact), quasi.replacements, {quasi.uniforms: points})
    for values, family in zip(sampler(len(points), points)[1:], exact.values(), strict=True):
        assert stats.kstest(values, family.cdf).statistic < 0.005


def test_a_pseudo_random_parent_is_shared_by_its_quasi_random_children():
    with pm.Model() as model:
        parent = pm.Laplace("parent", pm.Normal("root"), 5)
        gap = pm.Normal("x", parent, 1) - parent
    solution = on_draws(model, [E(gap) == 0.5])
    np.testing.assert_allclose(solution.lam, -0.5, atol=0.01)


def test_a_prior_potential_weights_the_draws(normals):
    model, x, y = normals
    potential = pm.Potential("narrower", -(x**2) / 2, model=model)
    solution = on_draws(model, [E(x + y) == 0.75], potentials=[potential])
    np.testing.assert_allclose([*solution.lam, solution.log_z], [-0.5, 0.1875], atol=0.008)


def test_statistics_with_a_nuisance(normals):
    model, x, y = normals
    solution = on_draws(model, [Var(x) == 0.5, Var(y) == 0.5, Corr(x, y) == 0.5])
    precision = np.linalg.inv([[0.5, 0.25], [0.25, 0.5]])
    np.testing.assert_allclose(solution.kl, (np.log(np.linalg.det(precision)) - 1) / 2, atol=0.005)
    np.testing.assert_allclose(solution.before, [1, 1, 0], atol=0.02)


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        (lambda s: [E(s**2) == -1], InfeasibleError, "from 0 to inf"),
        (lambda s: [E(s) == 2, E(s**2) == 1], InfeasibleError, "together"),
        (lambda s: [E(s**2) == 0], NotNormalizableError, "edge"),
        (lambda s: [E(s**3) == 1], NotNormalizableError, "Z is infinite"),
        (lambda s: [E(pt.log(s)) == 0], ValueError, "NaN"),
    ],
)
def test_refusals(normals, constraints, error, message):
    model, x, y = normals
    with pytest.raises(error, match=message):
        on_draws(model, constraints(x + y))


@pytest.mark.parametrize("seed", range(3))
def test_a_scale_mixture_has_no_tilt_of_its_mean(seed):
    case = models.scale_mixture()
    with pytest.raises(NotNormalizableError, match=r"tail in [sz]\b.*square"):
        on_draws(case.model, case.constraints, seed)


def test_bounding_the_square_is_a_way_out():
    case = models.scale_mixture()
    x = case.model["s"] * case.model["z"]
    solution = on_draws(case.model, [E(x) == 0.3, E(x**2) <= 1.5])
    assert solution.lam[0] < 0 < solution.lam[1]


def test_a_multiplier_that_is_zero_but_for_noise_does_not_escape():
    case = models.scale_mixture()
    solution = on_draws(case.model, [E(case.model["s"] * case.model["z"]) == 0])
    assert solution.lam[0] == 0 < solution.lam_se[0]


@pytest.mark.parametrize("constraint", [lambda s: E(s) == 1, lambda s: E(s) <= 50])
@pytest.mark.parametrize("seed", range(2))
def test_a_mean_that_does_not_exist_is_refused(constraint, seed):
    with pm.Model() as model:
        total = pm.Cauchy("x", 0, 1) + pm.Normal("y")
    with pytest.raises(NotNormalizableError, match=r"tail (of|in) x\b"):
        on_draws(model, [constraint(total)], seed)


def test_proper_updates_of_heavy_tails_and_funnels_pass():
    with pm.Model() as model:
        scale, ratio = pm.HalfCauchy("scale", 1), pm.Uniform("ratio", 1, 2)
        v = pm.Normal("v", 0, 3)
        x = pm.Normal("x", 0, pt.exp(v / 2), shape=3)
    assert on_draws(model, [E(scale * ratio) == 1]).lam[0] > 0
    assert on_draws(model, [P(x[0] > 1) == 0.4]).lam[0] < 0
    np.testing.assert_allclose(on_draws(model, [E(v + 0 * x[0]) == -2]).lam, 2 / 9, atol=0.003)


def test_an_improper_prior_is_named():
    with pm.Model() as model:
        total = pm.Flat("level") + pm.Normal("y")
    with pytest.raises(ConvergenceError, match="level has an improper prior"):
        on_draws(model, [E(total) == 1])


def test_max_draws_caps_forward_draws(normals):
    model, x, y = normals
    assert on_draws(model, [E(x + y) == 0.3], tol=0.05, max_draws=2000).n_draws <= 2000
    with pytest.raises(ConvergenceError, match="max_draws"):
        on_draws(model, [E(x + y) == 0.3], max_draws=500)
    with pytest.raises(ValueError, match="positive number"):
        ConstraintUpdate(model, [E(x + y) == 0.3], max_draws=0)
