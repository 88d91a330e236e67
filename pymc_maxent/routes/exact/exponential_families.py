"""Exponential families, p(x) = h(x) · exp(η·T(x) − A(η)), as a table keyed by the prior.

Location families measure x from the prior's centre, so that a far-off location costs no precision.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pymc as pm
import scipy
from pytensor.tensor import TensorVariable

from pymc_maxent.routes.exact.monomials import LINEAR, Span, span
from pymc_maxent.solvers.dual import Array

MAX_QUADRATIC_DIMENSION = 30


@dataclass(frozen=True)
class ExponentialFamily:
    """A family that contains a given prior, or is reached by tilting a flat one."""

    name: str
    points: np.ndarray
    """Values across the whole support, from which a feature's coefficients are read."""
    statistics: Callable[[np.ndarray], Array]
    """T, with one row per statistic."""
    eta: Array
    """The prior's natural parameters."""
    log_partition: Callable[[Array], float]
    moments: Callable[[Array], tuple[Array, Array]]
    """The mean and covariance of T."""
    dist: Callable[[Array], TensorVariable]
    above: Array | float = -np.inf
    below: Array | float = np.inf
    """A(η) is finite only where above < η < below."""
    is_flat: bool = field(default=False)
    is_enumerated: bool = False
    """Whether `points` is the whole support."""
    span: Span = LINEAR
    """The terms whose linear combinations are those of T and a constant."""


SPREAD = np.geomspace(1e-7, 1e7, 57) * np.sqrt(1.1)
SIGNED = np.concatenate([-SPREAD, SPREAD])
COUNTS = np.unique(np.concatenate([np.arange(40), SPREAD[SPREAD < 3e4].astype(int)]))


def one(mean: float, variance: float) -> tuple[Array, Array]:
    return np.array([mean]), np.array([[variance]])


def gaussian(
    mu: Array, root: Array, dist: Callable[[Array, Array], TensorVariable]
) -> ExponentialFamily:
    """T is z and the upper triangle of z zᵀ, where x = mu + root z."""
    d = len(mu)
    i, j = np.triu_indices(d)

    def mean_and_cov(eta: Array) -> tuple[Array, Array]:
        half = np.zeros((d, d))
        half[i, j] = -eta[d:]
        inverse_root = np.linalg.inv(np.linalg.cholesky(half + half.T))
        cov = inverse_root.T @ inverse_root
        return cov @ eta[:d], cov

    def log_partition(eta: Array) -> float:
        try:
            m, c = mean_and_cov(eta)
        except np.linalg.LinAlgError:
            return np.inf
        return (eta[:d] @ m + np.linalg.slogdet(2 * np.pi * c)[1]) / 2

    def moments(eta: Array) -> tuple[Array, Array]:
        m, c = mean_and_cov(eta)
        cross = c[:, i] * m[j] + c[:, j] * m[i]
        centred = c[np.ix_(i, i)] * c[np.ix_(j, j)] + c[np.ix_(i, j)] * c[np.ix_(j, i)]
        square = centred + m[i, None] * cross[j] + m[j, None] * cross[i]
        return np.append(m, c[i, j] + m[i] * m[j]), np.block([[c, cross], [cross.T, square]])

    def statistics(x: np.ndarray) -> Array:
        z = np.linalg.solve(root, (x.reshape(len(x), d) - mu).T)
        return np.vstack([z, z[i] * z[j]])

    def updated(eta: Array) -> TensorVariable:
        m, c = mean_and_cov(eta)
        return dist(mu + root @ m, root @ c @ root.T)

    eta = np.append(np.zeros(d), np.where(i == j, -0.5, 0))
    below = np.append(np.full(d, np.inf), np.where(i == j, 0, np.inf))
    points = mu + _scattered(len(eta), d) @ root.T
    quadratic = span("x", ("x", 2))
    return ExponentialFamily(
        "Normal",
        points,
        statistics,
        eta,
        log_partition,
        moments,
        updated,
        below=below,
        span=quadratic,
    )


def _scattered(statistics: int, d: int) -> Array:
    """Enough points to tell `statistics` apart, in all directions and at all distances."""
    rng, count = np.random.default_rng(0), 3 * statistics + 120
    return rng.normal(size=(count, d)) * np.geomspace(1e-2, 1e7, count)[:, None]


def normal(mu: float, sigma: float) -> ExponentialFamily:
    family = gaussian(
        np.array([mu]), np.array([[sigma]]), lambda m, c: pm.Normal.dist(m[0], np.sqrt(c[0, 0]))
    )
    return replace(family, points=family.points[:, 0])


def lognormal(mu: float, sigma: float) -> ExponentialFamily:
    family = gaussian(
        np.array([mu]), np.array([[sigma]]), lambda m, c: pm.LogNormal.dist(m[0], np.sqrt(c[0, 0]))
    )
    return replace(
        family,
        name="LogNormal",
        points=np.exp(mu + np.append(np.linspace(-60, 60, 50), sigma * np.linspace(-3, 3, 50))),
        statistics=lambda x: family.statistics(np.log(x)),
        span=span("log", ("log", 2)),
    )


def shifted_mvnormal(mu: Array, cov: Array) -> ExponentialFamily:
    return ExponentialFamily(
        "MvNormal",
        mu + _scattered(len(mu), len(mu)) * np.sqrt(np.diag(cov)),
        lambda x: (x - mu).T,
        np.zeros(len(mu)),
        lambda eta: float(eta @ cov @ eta / 2),
        lambda eta: (cov @ eta, cov),
        lambda eta: pm.MvNormal.dist(mu + cov @ eta, cov),
    )


def mvnormal(mu: Array, cov: Array) -> ExponentialFamily | None:
    if len(mu) > MAX_QUADRATIC_DIMENSION:
        return None
    return replace(gaussian(mu, np.linalg.cholesky(cov), pm.MvNormal.dist), name="MvNormal")


def gamma(alpha: float, scale: float) -> ExponentialFamily:
    """T is x and log x, in units of `scale`; η is −β and α."""

    def moments(eta: Array) -> tuple[Array, Array]:
        rate, shape = -eta[0], eta[1]
        cov = [[shape / rate**2, 1 / rate], [1 / rate, scipy.special.polygamma(1, shape)]]
        return np.array([shape / rate, scipy.special.digamma(shape) - np.log(rate)]), np.array(cov)

    return ExponentialFamily(
        "Gamma",
        scale * alpha * SPREAD,
        lambda x: np.array([x / scale, np.log(x / scale)]),
        np.array([-1.0, alpha]),
        lambda eta: scipy.special.gammaln(eta[1]) - eta[1] * np.log(-eta[0]),
        moments,
        lambda eta: pm.Gamma.dist(eta[1], -eta[0] / scale),
        above=np.array([-np.inf, 0]),
        below=np.array([0, np.inf]),
        span=span("x", "log"),
    )


def inverse_gamma(alpha: float, beta: float) -> ExponentialFamily:
    family = gamma(alpha, 1 / beta)
    return replace(
        family,
        name="InverseGamma",
        points=1 / family.points,
        statistics=lambda x: family.statistics(1 / x),
        span=span(("x", -1), "log"),
        dist=lambda eta: pm.InverseGamma.dist(eta[1], -eta[0] * beta),
    )


def power_exponential(
    name: str, power: int, scale: float, dist: Callable[[float], TensorVariable]
) -> ExponentialFamily:
    """The density exp(η · (x / scale)^power) on x > 0; `dist` takes the mean of x^power."""
    return ExponentialFamily(
        name,
        scale * SPREAD,
        lambda x: np.abs(x[None] / scale) ** power,
        np.array([-1.0]),
        lambda eta: scipy.special.gammaln(1 + 1 / power) - np.log(-eta[0]) / power,
        lambda eta: one(-1 / (power * eta[0]), 1 / (power * eta[0] ** 2)),
        lambda eta: dist(-(scale**power) / (power * eta[0])),
        below=0.0,
        span=span(("x", power)),
    )


def exponential(scale: float) -> ExponentialFamily:
    return power_exponential("Exponential", 1, scale, lambda mean: pm.Exponential.dist(1 / mean))


def half_normal(sigma: float) -> ExponentialFamily:
    return power_exponential(
        "HalfNormal", 2, np.sqrt(2) * sigma, lambda square: pm.HalfNormal.dist(np.sqrt(square))
    )


def laplace(centre: float) -> ExponentialFamily:
    family = power_exponential("Laplace", 1, 1.0, lambda b: pm.Laplace.dist(centre, b))
    return replace(
        family,
        points=centre + SIGNED,
        statistics=lambda x: family.statistics(x - centre),
        span=span("abs"),
        log_partition=lambda eta: np.log(2) + family.log_partition(eta),
    )


def dirichlet(alpha: Array) -> ExponentialFamily:
    def moments(eta: Array) -> tuple[Array, Array]:
        cov = np.diag(scipy.special.polygamma(1, eta)) - scipy.special.polygamma(1, eta.sum())
        return scipy.special.digamma(eta) - scipy.special.digamma(eta.sum()), cov

    d = len(alpha)
    points = scipy.special.softmax(
        np.random.default_rng(0).uniform(-4, 4, (3 * d + 100, d)), axis=1
    )
    return ExponentialFamily(
        "Dirichlet",
        points,
        lambda x: np.log(x).T,
        alpha,
        lambda eta: scipy.special.gammaln(eta).sum() - scipy.special.gammaln(eta.sum()),
        moments,
        pm.Dirichlet.dist,
        above=0.0,
        span=span("log"),
    )


def beta(a: float, b: float) -> ExponentialFamily:
    family = dirichlet(np.array([a, b]))
    return replace(
        family,
        name="Beta",
        points=family.points[:, 0],
        statistics=lambda x: np.array([np.log(x), np.log1p(-x)]),
        dist=lambda eta: pm.Beta.dist(*eta),
        span=span("log", "log1m"),
    )


def von_mises(mu: float, kappa: float) -> ExponentialFamily:
    def moments(eta: Array) -> tuple[Array, Array]:
        kappa, angle = np.hypot(*eta), np.arctan2(eta[1], eta[0])
        first, second = scipy.special.ive([1, 2], kappa) / scipy.special.i0e(kappa)
        mean = first * np.array([np.cos(angle), np.sin(angle)])
        cos, sin = second * np.cos(2 * angle), second * np.sin(2 * angle)
        return mean, np.array([[1 + cos, sin], [sin, 1 - cos]]) / 2 - np.outer(mean, mean)

    return ExponentialFamily(
        "VonMises",
        np.linspace(-3.14, 3.14, 100),
        lambda x: np.array([np.cos(x), np.sin(x)]),
        kappa * np.array([np.cos(mu), np.sin(mu)]),
        lambda eta: np.log(scipy.special.i0e(np.hypot(*eta))) + np.hypot(*eta),
        moments,
        lambda eta: pm.VonMises.dist(np.arctan2(eta[1], eta[0]), np.hypot(*eta)),
        span=span("cos", "sin"),
    )


def binomial(n: float, p: float) -> ExponentialFamily:
    is_enumerated = n < 3e4
    return ExponentialFamily(
        "Binomial",
        np.arange(int(n) + 1) if is_enumerated else COUNTS,
        lambda x: x[None] * 1.0,
        scipy.special.logit([p]),
        lambda eta: n * np.logaddexp(0, eta[0]),
        lambda eta: one(
            n * scipy.special.expit(eta[0]), n * scipy.special.expit([eta[0], -eta[0]]).prod()
        ),
        lambda eta: pm.Binomial.dist(int(n), scipy.special.expit(eta[0])),
        is_enumerated=is_enumerated,
    )


def bernoulli(p: float) -> ExponentialFamily:
    return replace(
        binomial(1, p),
        name="Bernoulli",
        dist=lambda eta: pm.Bernoulli.dist(scipy.special.expit(eta[0])),
    )


def poisson(mu: float) -> ExponentialFamily:
    return ExponentialFamily(
        "Poisson",
        COUNTS,
        lambda x: x[None] * 1.0,
        np.log([mu]),
        lambda eta: np.exp(eta[0]),
        lambda eta: one(np.exp(eta[0]), np.exp(eta[0])),
        lambda eta: pm.Poisson.dist(np.exp(eta[0])),
    )


def negative_binomial(n: float, p: float) -> ExponentialFamily:
    def moments(eta: Array) -> tuple[Array, Array]:
        mean = n / np.expm1(-eta[0])
        return one(mean, mean + mean**2 / n)

    return ExponentialFamily(
        "NegativeBinomial",
        COUNTS,
        lambda x: x[None] * 1.0,
        np.log1p([-p]),
        lambda eta: -n * np.log(-np.expm1(eta[0])),
        moments,
        lambda eta: pm.NegativeBinomial.dist(n=n, p=-np.expm1(eta[0])),
        below=0.0,
    )


def geometric(p: float) -> ExponentialFamily:
    return replace(
        negative_binomial(1, p),
        name="Geometric",
        points=COUNTS + 1,
        statistics=lambda x: x[None] - 1.0,
        dist=lambda eta: pm.Geometric.dist(-np.expm1(eta[0])),
    )


def categorical(p: Array) -> ExponentialFamily:
    """T is the indicator of each possible category, so it spans every function of x."""
    possible = np.flatnonzero(p)

    def moments(eta: Array) -> tuple[Array, Array]:
        q = scipy.special.softmax(eta)
        return q, np.diag(q) - np.outer(q, q)

    return ExponentialFamily(
        "Categorical",
        possible,
        lambda x: (x == possible[:, None]) * 1.0,
        np.log(p[possible]),
        scipy.special.logsumexp,
        moments,
        lambda eta: pm.Categorical.dist(np.bincount(possible, scipy.special.softmax(eta), len(p))),
        is_enumerated=True,
    )


def flat(family: ExponentialFamily, eta: list[float]) -> ExponentialFamily:
    """The family, reached from the density 1, which has these natural parameters in it."""
    return replace(family, eta=np.array(eta, dtype=float), is_flat=True)


# The prior's Op name, and its families from the narrowest, given the Op's parameters.
FAMILIES: dict[str, Callable[..., list[ExponentialFamily | None]]] = {
    "normal": lambda mu, sigma: [normal(mu, sigma)],
    "multivariate_normal": lambda mu, cov: [shifted_mvnormal(mu, cov), mvnormal(mu, cov)],
    "lognormal": lambda mu, sigma: [lognormal(mu, sigma)],
    "halfnormal": lambda _, sigma: [half_normal(sigma)],
    "gamma": lambda alpha, scale: [gamma(alpha, scale)],
    "exponential": lambda scale: [exponential(scale), gamma(1, scale)],
    "invgamma": lambda alpha, scale: [inverse_gamma(alpha, scale)],
    "beta": lambda a, b: [beta(a, b)],
    "dirichlet": lambda alpha: [dirichlet(alpha)],
    "vonmises": lambda mu, kappa: [von_mises(mu, kappa)],
    "bernoulli": lambda p: [bernoulli(p)],
    "binomial": lambda n, p: [binomial(n, p)],
    "poisson": lambda mu: [poisson(mu)],
    "geometric": lambda p: [geometric(p)],
    "negative_binomial": lambda n, p: [negative_binomial(n, p)],
    "categorical": lambda p: [categorical(p)],
    "flat": lambda: [flat(normal(0, 1), [0, 0])],
    "half_flat": lambda: [
        flat(exponential(1), [0]),
        flat(half_normal(np.sqrt(0.5)), [0]),
        flat(gamma(1, 1), [0, 1]),
        flat(inverse_gamma(1, 1), [0, -1]),
        flat(lognormal(0, 1), [1, 0]),
    ],
}
