"""`solve`, `MaxEnt` and `Tilted`, beside the same jobs done by hand in SciPy and PyTensor."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.tensor.optimize import root
from scipy import integrate, optimize, stats
from scipy.stats.sampling import NumericalInversePolynomial

from benchmarks.harness import Row, best_time, in_turns
from pymc_maxent import E, MaxEnt, MaxEntError, Tilted, solve
from tests.routes.exact.test_solve import CASES, stated

WEIBULL = stats.weibull_min(1.5, scale=2)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(129)


def model_with(lam_by, observations=100):
    """A Weibull likelihood whose mean and mean log are inferred."""
    y = np.random.default_rng(0).gamma(4, 0.7, observations)
    with pm.Model() as model:
        target = pm.Normal("target", [2.8, 0.9], 0.02)
        if lam_by == "MaxEnt":

            def constraints(x):
                return [E(x) == target[0], E(pt.log(x)) == target[1]]

            MaxEnt("y", pm.Weibull.dist(1.5, 2), constraints, observed=y)
            return model
        x = 15 * (NODES + 1)
        f, log_weights = np.array([x, np.log(x)]), WEIBULL.logpdf(x) + np.log(15 * WEIGHTS)
        lam = target
        if lam_by == "root":
            lam = pt.vector(shape=(2,))
            residual = f @ pt.special.softmax(log_weights - lam @ f) - target
            lam = graph_replace(root(residual, lam)[0], {lam: pt.zeros(2)})
        log_z = pt.logsumexp(log_weights - lam @ f)
        pm.Potential("y", (WEIBULL.logpdf(y) - lam @ np.array([y, np.log(y)]) - log_z).sum())
    return model


def gradient_of(model):
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    function.trust_input = True
    points = np.random.default_rng(0).normal([2.8, 0.9], 0.02, (200, 2))
    function(points[0])
    return lambda: [function(point) for point in points]


def by_scipy(target):
    def mean(lam):
        def moment(k):
            return integrate.quad(lambda x: x**k * np.exp(WEIBULL.logpdf(x) - lam * x), 0, np.inf)[
                0
            ]

        return moment(1) / moment(0)

    return optimize.newton(lambda lam: mean(lam) - target, 0.0, x1=-0.1, tol=1e-10)


def solve_case(case):
    prior = getattr(pm, case["prior"]["family"]).dist(**case["prior"]["params"])
    try:
        return solve(prior, lambda x: list(stated(case, x)))
    except MaxEntError:
        return None


class ByHand:
    def __init__(self, lam):
        self.pdf = lambda x: x**0.5 * np.exp(-((x / 2) ** 1.5) - lam * x)


def inversion(lam):
    return NumericalInversePolynomial(ByHand(lam), domain=(0, np.inf), center=2)


def rows():
    times = [best_time(partial(solve_case, case), 1) for case in CASES]
    yield Row(
        "solve", "82 cases, median", np.median(times), None, "", f"slowest {max(times):.2f} s"
    )
    prior = pm.Weibull.dist(1.5, 2)
    one = best_time(lambda: solve(prior, lambda x: [E(x) == 3]))
    yield Row("solve", "Weibull mean", one, best_time(lambda: by_scipy(3)), "quad and secant")
    targets = np.linspace(0.5, 20, 1000)
    batch = best_time(lambda: MaxEnt.dist(prior, lambda x: [E(x) == targets]), 1)
    yield Row("MaxEnt.dist", "1,000 targets", batch, 1000 * one, "1,000 solves")

    for n in (10, 1000, 10_000):
        calls = [gradient_of(model_with(lam_by, n)) for lam_by in ("MaxEnt", "root", "given")]
        ours, theirs, given = np.array(in_turns(*(partial(best_time, c, 1) for c in calls))) / 200
        note = f"λ given: {given * 1e6:.0f} µs"
        yield Row(
            "logp and gradient, symbolic target",
            f"{n:,} observed",
            ours,
            theirs,
            "optimize.root",
            note,
        )

    dist, value = Tilted.dist(prior, lambda x: [x], [-0.5]), pt.vector()
    pinv = inversion(-0.5)
    for n in (1000, 10**5, 10**6):
        u = np.random.default_rng(0).random(n)
        draw = pm.compile([], Tilted.dist(prior, lambda x: [x], [-0.5], size=n))
        yield Row("draws", f"{n:,}", best_time(draw), best_time(partial(pinv.rvs, n)), "UNU.RAN")
        jobs = [
            (pm.logp, 9 * u, lambda x: np.log(ByHand(-0.5).pdf(x)), "NumPy"),
            (pm.logcdf, 9 * u, lambda x: np.log(pinv.cdf(x)), "UNU.RAN"),
            (pm.icdf, u, pinv.ppf, "UNU.RAN"),
        ]
        for method, points, theirs, name in jobs:
            ours = pm.compile([value], method(dist, value))
            times = (best_time(partial(function, points)) for function in (ours, theirs))
            yield Row(method.__name__, f"{n:,}", *times, name)
