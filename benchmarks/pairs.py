"""Random models of two variables that are not Gaussian, judged on a grid."""

from typing import NamedTuple

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from pymc_maxent import ConstraintUpdate, E, P

# PyMC's distribution and SciPy's, from a shape k between 2 and 5, and a scale s.
PRIORS = [
    (lambda name, k, s: pm.Gamma(name, k, k / s), lambda k, s: stats.gamma(k, 0, s / k)),
    (lambda name, k, s: pm.Weibull(name, k / 2, s), lambda k, s: stats.weibull_min(k / 2, 0, s)),
    (lambda name, k, s: pm.HalfNormal(name, s), lambda k, s: stats.halfnorm(0, s)),
    (
        lambda name, k, s: pm.LogNormal(name, pt.log(s), 2 / k),
        lambda k, s: stats.lognorm(2 / k, 0, s),
    ),
    (lambda name, k, s: pm.StudentT(name, 2 * k, mu=1, sigma=s), lambda k, s: stats.t(2 * k, 1, s)),
    (lambda name, k, s: pm.Logistic(name, k / 4, s / 2), lambda k, s: stats.logistic(k / 4, s / 2)),
    (lambda name, k, s: pm.Gumbel(name, 0, s), lambda k, s: stats.gumbel_r(0, s)),
    (lambda name, k, s: pm.Beta(name, k, 2 * s), lambda k, s: stats.beta(k, 2 * s)),
    (
        lambda name, k, s: pm.Uniform(name, -s, k * s / 2),
        lambda k, s: stats.uniform(-s, s + k * s / 2),
    ),
]
# Each takes NumPy or PyTensor as m.
QUANTITIES = [
    lambda a, b, m: a + b,
    lambda a, b, m: a - 2 * b,
    lambda a, b, m: a * b,
    lambda a, b, m: a**2 + b**2,
    lambda a, b, m: m.maximum(a, b),
    lambda a, b, m: abs(a - b),
    lambda a, b, m: m.sin(2 * a) + b,
    lambda a, b, m: b / a,  # only in events, as it may have a pole
]
SMOOTH = [
    lambda z, m: m.tanh(z),
    lambda z, m: m.exp(-(z**2)),
    lambda z, m: m.cos(z),
    lambda z, m: m.clip(z, -2, 3),
]
EVENTS = [
    lambda g, low, high, a, middle: g > high,
    lambda g, low, high, a, middle: g < low,
    lambda g, low, high, a, middle: (g > low) & (g < high),
    lambda g, low, high, a, middle: (g > low) & (a < middle),
]
SCORES = np.linspace(-5.5, 5.5, 1400)
LAM_TOLERANCE, LEAST_ESS = 0.04, 100  # the first in sd: four times the default `tol`


class Problem(NamedTuple):
    model: pm.Model
    constraint: object
    on: str
    lam: float
    sd: float
    watched: list
    """Bounded functions of a and b, each with its mean and sd under the update."""


def problem(seed):
    """Odd seeds have data. Two in four have an event, and one in three a hierarchy."""
    rng = np.random.default_rng(seed)
    (make_a, dist_a), (make_b, dist_b) = (PRIORS[i] for i in rng.integers(len(PRIORS), size=2))
    (k_a, k_b), (s_a, s_b) = rng.uniform(2, 5, 2).round(2), rng.uniform(0.7, 1.5, 2).round(2)
    link = 0.5 * (seed % 3 == 0)

    def quantiles(dist, z):
        return np.where(z < 0, dist.ppf(special.ndtr(z)), dist.isf(special.ndtr(-z)))

    a = quantiles(dist_a(k_a, s_a), SCORES)[:, None]
    scale = s_b * np.exp(link * np.tanh(a)) if link else s_b
    a, b = np.broadcast_arrays(a, quantiles(dist_b(k_b, scale), SCORES[None]))
    log_p = -np.add.outer(SCORES**2, SCORES**2) / 2

    def standard(values):
        """Its 20%, 50% and 80% points under the measure so far."""
        few = np.s_[::7, ::7]
        weights = special.softmax(log_p[few]).ravel()
        return np.quantile(
            values[few].ravel(), [0.2, 0.5, 0.8], weights=weights, method="inverted_cdf"
        )

    with pm.Model() as model:
        x = make_a("a", k_a, s_a)
        y = make_b("b", k_b, s_b * pt.exp(link * pt.tanh(x)) if link else s_b)
        if seed % 2:
            mean = QUANTITIES[rng.integers(4)]
            low, _, high = standard(mean(a, b, np))
            noise = (high - low) * rng.uniform(0.4, 1)
            data = rng.uniform(low, high) + noise * rng.standard_t(5, 3)
            pm.StudentT("data", 5, mu=mean(x, y, pt), sigma=noise, observed=data)
            log_p = log_p - sum(3 * np.log1p(((d - mean(a, b, np)) / noise) ** 2 / 5) for d in data)

    is_event = seed % 4 > 1
    quantity = QUANTITIES[rng.integers(len(QUANTITIES) - (not is_event))]
    (low, middle, high), middle_a, shape = (
        standard(quantity(a, b, np)),
        standard(a)[2],
        rng.integers(4),
    )
    middle_a = a[np.searchsorted(a[:, 0], middle_a) + np.arange(2), 0].mean()  # between two rows

    def feature(a, b, m):
        if is_event:
            return EVENTS[shape](quantity(a, b, m), low, high, a, middle_a)
        return SMOOTH[shape](2 * (quantity(a, b, m) - middle) / (high - low), m)

    def moments(values, log_weights):
        weights = special.softmax(log_weights)
        mean = np.sum(weights * values)
        return mean, np.sqrt(np.sum(weights * (values - mean) ** 2))

    f = feature(a, b, np) * 1.0
    lam = rng.choice([-1, 1]) * rng.uniform(0.3, 1.5) / moments(f, log_p)[1]
    target, sd = moments(f, log_p - lam * f)
    functions = [lambda a, b: feature(a, b, np) * 1.0]
    for place, values in enumerate((a, b)):
        first, centre, last = standard(values)
        functions.append(lambda *ab, i=place, c=centre, s=last - first: np.tanh((ab[i] - c) / s))
    watched = [(g, *moments(g(a, b), log_p - lam * f)) for g in functions]
    constraint = (P if is_event else E)(feature(x, y, pt)) == target
    return Problem(model, constraint, "posterior" if seed % 2 else "prior", lam, sd, watched)


def two_variables(seed):
    """λ, and then the means of the feature and of both variables under `update.sample()`."""
    model, constraint, on, lam, sd, watched = problem(seed)
    quiet = {"random_seed": seed, "progressbar": False}
    update = ConstraintUpdate(model, constraint, on=on, **quiet)
    posterior = update.sample(
        chains=4, quiet=True, compute_convergence_checks=False, **quiet
    ).posterior
    is_right = abs(update.solution.lam[0] - lam) * sd < LAM_TOLERANCE
    for function, mean, spread in watched:
        values = function(posterior["a"].values, posterior["b"].values)
        ess = az.ess(values, method="mean")
        is_right &= ess > LEAST_ESS and abs(values.mean() - mean) < 4.5 * spread * np.hypot(
            ess**-0.5, 0.01
        )
    return is_right
