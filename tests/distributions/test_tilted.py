"""Fixed arguments: every method against SciPy's version of the same distribution."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import support_point
from scipy import integrate, stats

from pymc_maxent import E, InfeasibleError, MaxEnt, NotNormalizableError, P, Quantile, Sd, Tilted
from pymc_maxent.graph.basic import evaluate
from pymc_maxent.graph.batching import BatchFunction


def value(tensor):
    return evaluate([tensor])[0]


def draws(dist, n, seed=0):
    return BatchFunction([dist])(n, rng=np.random.default_rng(seed))[0]


KNOWN = {
    "normal": (pm.Normal.dist(0, 1), lambda x: [E(x) == 40, Sd(x) == 0.5], stats.norm(40, 0.5)),
    "gamma": (pm.Gamma.dist(0.3, 1), lambda x: [E(x) == 3], stats.gamma(0.3, scale=10)),
    "flat": (pm.Flat.dist(), lambda x: [E(abs(x - 1)) == 2], stats.laplace(1, 2)),
    "truncated": (
        pm.Truncated.dist(pm.Exponential.dist(1), upper=3),
        lambda x: [E(x) == stats.truncexpon(1.5, scale=2).mean()],
        stats.truncexpon(1.5, scale=2),
    ),
    "heavy": (pm.Cauchy.dist(0, 1), lambda x: [P(x > 0) >= 0.2], stats.cauchy()),
    "poisson": (pm.Poisson.dist(3), lambda x: [E(x) == 7], stats.poisson(7)),
    "wide": (pm.Geometric.dist(0.3), lambda x: [E(x) == 1e5], stats.geom(1e-5)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_methods_match_the_known_result(name):
    prior, constraints, known = KNOWN[name]
    dist = MaxEnt.dist(prior, constraints)
    u = np.array([1e-12, 1e-5, 0.03, 0.3, 0.5, 0.81, 0.999, 1 - 1e-7])
    x = known.ppf(u)
    is_discrete = hasattr(known, "pmf")
    logp = known.logpmf(x) if is_discrete else known.logpdf(x)
    np.testing.assert_allclose(value(pm.logp(dist, x.astype(dist.dtype))), logp, atol=1e-8)
    np.testing.assert_allclose(value(pm.logcdf(dist, x)), known.logcdf(x), atol=1e-7)
    np.testing.assert_allclose(value(pm.logccdf(dist, x)), known.logsf(x), atol=1e-6)
    np.testing.assert_allclose(value(pm.icdf(dist, u)), x, rtol=1e-6, atol=1e-12)
    assert np.isfinite(value(pm.logp(dist, support_point(dist))))

    sample = draws(dist, 50_000)
    assert sample.dtype == prior.dtype
    gaps = (sample[:, None] <= x).mean(axis=0) - known.cdf(x)
    assert np.abs(gaps).max() < 4 * 0.5 / np.sqrt(len(sample))


def test_many_quantiles_are_as_exact_as_few():
    dist = Tilted.dist(pm.Gamma.dist(2, 1), lambda x: [x], lam=[-0.5])
    u = np.random.default_rng(0).random(100_000)
    np.testing.assert_allclose(value(pm.icdf(dist, u)), stats.gamma(2, scale=2).ppf(u), rtol=1e-8)


def test_far_tails_keep_their_relative_accuracy():
    dist = Tilted.dist(pm.Normal.dist(), lambda x: [x], lam=-1.0)
    x = np.array([-200.0, -30.0, -np.inf, np.inf])
    np.testing.assert_allclose(value(pm.logcdf(dist, x)), stats.norm(1).logcdf(x), rtol=1e-9)


def test_stated_quantiles_hold_and_the_density_integrates_to_one():
    dist = MaxEnt.dist(
        pm.LogNormal.dist(), lambda x: [Quantile(x, 0.1) == 1, Quantile(x, 0.9) == 2]
    )
    np.testing.assert_allclose(value(pm.icdf(dist, [0.1, 0.9])), [1, 2], rtol=1e-8)
    x = np.geomspace(1 + 1e-12, 2, 201)
    assert integrate.simpson(np.exp(value(pm.logp(dist, x))), x=x) == pytest.approx(0.8, abs=1e-8)
    assert value(pm.logp(dist, -1.0)) == -np.inf


def test_atoms_of_a_censored_prior_are_tilted_too():
    dist = MaxEnt.dist(pm.Censored.dist(pm.Normal.dist(), 0, None), lambda x: [P(x > 0) == 0.8])
    assert np.mean(draws(dist, 20_000) == 0) == pytest.approx(0.2, abs=0.012)


@pytest.mark.parametrize(
    ("build", "mean"),
    [
        (lambda: MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x) == [1, 2, 3]]), [1, 2, 3]),
        (lambda: MaxEnt.dist(pm.Normal.dist([0, 5]), lambda x: [E(x) >= 1]), [1, 5]),
        (lambda: MaxEnt.dist(pm.Normal.dist(size=2), lambda x: [E(x) == 1]), [1, 1]),
        (
            lambda: MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x) == [1, 2]], shape=(3, 2)),
            [[1, 2]] * 3,
        ),
        (
            lambda: Tilted.dist(
                pm.Normal.dist(), lambda x: [x, x**2], [[-1, 0], [-4, 0.5], [0, 0]]
            ),
            [1, 2, 0],
        ),
        (
            lambda: Tilted.dist(
                pm.Normal.dist(), lambda x: pt.stack([x, x**2]), np.array([-4, 0.5])
            ),
            2,
        ),
        (
            lambda: MaxEnt.dist(
                pm.Normal.dist(), lambda x: [E(x ** np.arange(1, 3)) == [2, 5]], shape=2
            ),
            [2, 2],
        ),
        (
            lambda: MaxEnt.dist(pm.Flat.dist(), lambda x: [E(x) == [1, 7], Sd(x) == [1, 0.5]]),
            [1, 7],
        ),
    ],
)
def test_batches(build, mean):
    sample = draws(build(), 4000)
    assert sample.shape[1:] == np.shape(mean)
    np.testing.assert_allclose(sample.mean(axis=0), mean, atol=0.07)


def test_batched_mixture_and_truncated_priors():
    parts = [pm.Normal.dist([-2.0, 0.0]), pm.Normal.dist(3.0)]
    for prior in pm.Mixture.dist([0.5, 0.5], parts), pm.Truncated.dist(pm.Gamma.dist([2, 5], 1), 1):
        sample = draws(MaxEnt.dist(prior, lambda x: [E(x) == 2]), 20_000)
        np.testing.assert_allclose(sample.mean(axis=0), 2, atol=0.06)


def test_inside_other_distributions():
    def shifted(mean):
        return MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x) == mean])

    truncated, known = pm.Truncated.dist(shifted(1), 0, 2), stats.truncnorm(-1, 1, loc=1)
    assert value(pm.logp(truncated, 0.5)) == pytest.approx(known.logpdf(0.5))
    assert stats.kstest(draws(truncated, 2000), known.cdf).pvalue > 1e-3
    censored = value(pm.logp(pm.Censored.dist(shifted(1), 0, 3), [0.0, 3.0]))
    np.testing.assert_allclose(censored, stats.norm.logcdf([-1, -2]))
    mixture = pm.Mixture.dist([0.3, 0.7], [shifted(-1), shifted(2)])
    expected = np.log(stats.norm([-1, 2]).pdf(0.5) @ [0.3, 0.7])
    assert value(pm.logp(mixture, 0.5)) == pytest.approx(expected)


def test_in_a_model():
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        low = pm.Uniform("low", 0, 1)
        MaxEnt("rate", pm.Weibull.dist(1.5, 2), lambda x: [E(x) == 3], dims="site")
        share = Tilted("share", pm.Uniform.dist(low, 2), lambda x: [x], lam=1.0)
    assert model.eval_rv_shapes()["rate"] == (2,)
    assert model.rvs_to_transforms[model["rate"]].name == "log"
    bounds = model.rvs_to_transforms[share].backward(
        pt.as_tensor([-50.0, 50.0]), *share.owner.inputs
    )
    np.testing.assert_allclose(bounds.eval({low: 0.25}, mode="FAST_COMPILE"), [0.25, 2])
    assert "rate ~ MaxEnt[Weibull(1.5, 2) | E[x] = 3]" in model.str_repr()

    copy = cloudpickle.loads(cloudpickle.dumps(pm.do(model, {"low": 0.5})))
    observed = pm.observe(copy, {"share": 1.0})
    expected = stats.truncexpon(1.5, loc=0.5).logpdf(1.0)
    logp = observed.compile_logp(observed.observed_RVs, mode="FAST_COMPILE")
    assert logp({"rate_log__": np.zeros(2)}) == pytest.approx(expected)


def test_fixed_arguments_with_no_solution_raise_at_once():
    with pytest.raises(InfeasibleError):
        MaxEnt.dist(pm.Gamma.dist(2, 1), lambda x: [E(x) == [1, -1]])
    with pytest.raises(NotNormalizableError):
        Tilted.dist(pm.StudentT.dist(5), lambda x: [x], lam=[0.1])
    with pm.Model() as model:
        target = pm.Data("target", 3.0)
    with model, pytest.raises(NotNormalizableError):
        MaxEnt("x", pm.LogNormal.dist(), lambda x: [E(x) == target])
    with pytest.raises(ValueError, match="last axis"):
        Tilted.dist(pm.Normal.dist(), lambda x: [x, x**2], lam=np.ones(3))


def test_multivariate_priors():
    cov, point = np.array([[1, 0.5], [0.5, 2]]), np.array([0.3, -1])
    shifted = stats.multivariate_normal([2, 1], cov).logpdf(point)
    prior, target = pm.MvNormal.dist(np.zeros(2), cov), pt.scalar()
    fixed = MaxEnt.dist(prior, lambda x: [E(x[0]) == 2], size=3)
    np.testing.assert_allclose(value(pm.logp(fixed, point)), [shifted] * 3)
    symbolic = pm.logp(MaxEnt.dist(prior, lambda x: [E(x[0]) == target]), point)
    assert symbolic.eval({target: 2}, mode="FAST_COMPILE") == pytest.approx(shifted)

    squeezed = Tilted.dist(prior, lambda x: [x[0] * x[1], x[1] ** 2], [0.2, 0.5])
    precision = np.linalg.inv(cov) + np.array([[0, 0.2], [0.2, 1]])
    expected = stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(point)
    assert value(pm.logp(squeezed, point)) == pytest.approx(expected)
    simplex = Tilted.dist(pm.Dirichlet.dist([1, 2, 3.0]), lambda x: [pt.log(x[0])], [-2.0])
    expected = stats.dirichlet([3, 2, 3]).logpdf([0.2, 0.3, 0.5])
    assert value(pm.logp(simplex, [0.2, 0.3, 0.5])) == pytest.approx(expected)
    with pytest.raises(NotImplementedError, match="ConstraintUpdate"):
        MaxEnt.dist(pm.Dirichlet.dist([1, 2, 3.0]), lambda x: [E(x[0]) == 0.5])
