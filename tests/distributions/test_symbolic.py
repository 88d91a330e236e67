"""Symbolic arguments: λ and Z solved inside the graph."""

import pickle
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.testing import Domain, check_icdf, check_logcdf, check_logp
from scipy import stats

from pymc_maxent import E, MaxEnt, P, Sd, Tilted

Y = np.array([0.4, 1.3, 2.9])


def shifted_gamma(theta):
    return MaxEnt.dist(pm.Gamma.dist(theta[0], 1), lambda x: [E(x) == theta[1]])


def moving_threshold(theta):
    return MaxEnt.dist(pm.Normal.dist(theta[0]), lambda x: [P(x > theta[1]) == theta[2]])


def threshold_logp(mu, t, p):
    above, below = np.log(p) - stats.norm.logsf(t - mu), np.log1p(-p) - stats.norm.logcdf(t - mu)
    return stats.norm.logpdf(Y, mu) + np.where(t < Y, above, below)


# The distribution, its exact logp at Y, and arguments both near and far.
CASES = {
    "gamma": (
        shifted_gamma,
        lambda a, m: stats.gamma.logpdf(Y, a, scale=m / a),
        [(2, 3), (0.05, 1e-4), (300, 1e5), (7, 0.2)],
    ),
    "threshold": (moving_threshold, threshold_logp, [(0, 1, 0.5), (-3, 2, 0.9), (40, 0.5, 0.01)]),
    "flat": (
        lambda t: MaxEnt.dist(pm.Flat.dist(), lambda x: [E(x) == t[0], Sd(x) == t[1]]),
        lambda m, s: stats.norm.logpdf(Y, m, s),
        [(1, 2), (-500, 30), (1.2, 0.01)],
    ),
    "noisy": (
        lambda t: MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x).near(t[0], t[1])]),
        lambda m, s: stats.norm.logpdf(Y, m / (1 + s**2)),
        [(2, 0.5), (-80, 3)],
    ),
    "moving bound": (
        lambda t: Tilted.dist(pm.Uniform.dist(0, t[0]), lambda x: [x], [t[1]]),
        lambda b, lam: stats.truncexpon.logpdf(Y, b * lam, scale=1 / lam),
        [(3, 0.5), (50, 4)],
    ),
    "poisson": (
        lambda t: MaxEnt.dist(pm.Poisson.dist(t[0]), lambda x: [E(x) == t[1]]),
        lambda _, m: stats.poisson.logpmf(Y.round(), m),
        [(3, 7), (1, 900), (50, 0.01)],
    ),
}


def compiled(name, mode):
    theta = pt.vector(shape=(len(CASES[name][2][0]),))
    dist = CASES[name][0](theta)
    logp = pm.logp(dist, Y if "float" in dist.dtype else Y.round().astype(int)).sum()
    return pytensor.function([theta], [logp, pt.grad(logp, theta)], mode=mode)


@pytest.mark.parametrize(
    ("name", "mode"),
    [*((name, mode) for name in CASES for mode in ("FAST_COMPILE", "NUMBA")), ("threshold", "JAX")],
)
def test_logp_and_gradient_match_the_closed_form(name, mode):
    function, (_, exact, points) = compiled(name, mode), CASES[name]
    for theta in np.array(points, dtype=float):
        logp, gradient = function(theta)
        assert logp == pytest.approx(exact(*theta).sum(), rel=1e-7)
        steps = np.diag(1e-6 * np.where(theta == 0, 1, theta))
        expected = [(exact(*theta + h) - exact(*theta - h)).sum() / (2 * h.sum()) for h in steps]
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


def test_a_proposal_with_no_solution_has_no_density():
    assert compiled("gamma", "NUMBA")([2, -1])[0] == -np.inf
    mean = pt.scalar()
    logp = pm.logp(MaxEnt.dist(pm.LogNormal.dist(0, 0.1), lambda x: [E(x) == mean]), 1.0)
    function = pytensor.function([mean], logp)
    assert np.isfinite(function(0.9))
    assert function(1.05) == -np.inf


def test_tails_and_quantiles_have_gradients():
    mean, known = pt.scalar(), stats.norm(1.5)
    dist = MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x) == mean])
    outputs = [pm.logcdf(dist, 0.0), pm.logccdf(dist, 6.0), pm.icdf(dist, 0.9)]
    outputs += [pt.grad(output, mean) for output in outputs]
    expected = [known.logcdf(0), known.logsf(6), known.ppf(0.9)]
    expected += [-known.pdf(0) / known.cdf(0), known.pdf(6) / known.sf(6), 1]
    np.testing.assert_allclose(pytensor.function([mean], outputs)(1.5), expected, rtol=1e-7)


@pytest.mark.parametrize(("check", "method"), [(check_logp, "logpdf"), (check_logcdf, "logcdf")])
def test_pymc_checks(check, method):
    class Shifted(MaxEnt):
        @classmethod
        def dist(cls, m, **kwargs):
            return MaxEnt.dist(pm.Normal.dist(), lambda x: [E(x) == m], **kwargs)

    reals = Domain([-np.inf, -2.1, -0.01, 0.0, 1.0, np.inf])
    check(Shifted, reals, {"m": reals}, lambda value, m: getattr(stats.norm, method)(value, m))
    if check is check_logp:
        check_icdf(Shifted, {"m": reals}, lambda q, m: stats.norm.ppf(q, m))


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro"])
def test_nuts_infers_a_target(sampler):
    y = np.random.default_rng(0).normal(4, 1, 30)
    with pm.Model():
        mean = pm.Normal("mean", 0, 3)
        MaxEnt("y", pm.Normal.dist(), lambda x: [E(x) == mean], observed=y)
        options = {"chains": 2, "tune": 300, "random_seed": 1, "progressbar": False}
        idata = pm.sample(600, nuts_sampler=sampler, compute_convergence_checks=False, **options)
        few = idata.sel(draw=slice(0, 19))
        predicted = pm.sample_posterior_predictive(few, random_seed=1, progressbar=False)
    precision = 30 + 1 / 9
    assert idata.posterior["mean"].mean() == pytest.approx(y.sum() / precision, abs=0.04)
    assert idata.posterior["mean"].std() == pytest.approx(precision**-0.5, rel=0.15)
    assert predicted.posterior_predictive["y"].mean() == pytest.approx(y.mean(), abs=0.2)


def test_a_tilted_child_does_not_drag_its_parent():
    parent, x = pt.scalar(), np.linspace(-6, 12, 2001)
    child = Tilted.dist(pm.Logistic.dist(parent), lambda x: [(x - 3) ** 2], [0.5])
    density = pytensor.function([parent], pt.exp(pm.logp(child, x)), mode="FAST_COMPILE")
    np.testing.assert_allclose([np.trapezoid(density(at), x) for at in (-4, 0, 9)], 1, rtol=1e-8)


def test_a_spawned_process_runs_the_compiled_solver():
    script = (
        "import pickle, sys, warnings; warnings.simplefilter('error', UserWarning);"
        "print(pickle.load(sys.stdin.buffer)([2, 3])[0])"
    )
    function = pickle.dumps(compiled("gamma", "NUMBA"))
    printed = subprocess.check_output([sys.executable, "-c", script], input=function)
    assert float(printed) == pytest.approx(stats.gamma.logpdf(Y, 2, scale=1.5).sum())


def test_each_row_may_have_its_own_target():
    slope, x = pt.scalar(), np.array([0.5, 1, 2])
    dist = MaxEnt.dist(pm.Gamma.dist(2, 1), lambda y: [E(y) == slope * x])
    gradient = pt.grad(pm.logp(dist, Y).sum(), slope).eval({slope: 2})
    assert gradient == pytest.approx((Y / (2 * x) - 1).sum())
