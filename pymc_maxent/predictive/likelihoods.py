"""What is known in closed form about each of PyMC's likelihoods, as a table keyed by its Op.

Means and variances are those of pytensor-distributions. Its tails serve where they are elementary.
The others lose small probabilities to 1 − cdf, or have no gradient in their shapes under JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_maxent.predictive.special import betainc, gammainc

type Formula = Callable[..., Any]


def _same(*parameters: Any) -> tuple:
    return parameters


def _between(low: float | None, high: float | None) -> Formula:
    return lambda *_: (low, high)


REAL, POSITIVE, UNIT = _between(None, None), _between(0.0, None), _between(0.0, 1.0)


@dataclass(frozen=True)
class Likelihood:
    """A row of the table below. Each formula takes the parameters of PyMC's Op, in order."""

    module: str | None
    """Of pytensor-distributions, if its moments are closed forms, and arithmetic ones."""
    support: Formula = REAL
    """Its two ends, with None for no end."""
    above: Formula | None = None
    """P(y > c), for c inside the support. It takes c first."""
    parameters: Formula = _same
    """As that module takes them."""
    frame: Formula | None = None
    """The centre and width of y in its unconstrained space, where the moments cannot give them."""
    log_density: Formula | None = None
    """In that space, where y itself would round to the end of its support. It takes u first."""
    kinks: Formula | None = None
    """Where the density bends or peaks sharply."""
    tail_index: Formula | None = None
    """Moments exist only below this order."""
    is_elementary: bool = False
    """Whether the module's own tail is used."""

    def __call__(self, name: str, *parameters: TensorVariable, first: tuple = ()) -> Any:
        """One of the module's functions."""
        function = getattr(import_module(f"pytensor_distributions.{self.module}"), name)
        return function(*first, *self.parameters(*parameters))


def _normal_above(z: TensorVariable) -> TensorVariable:
    return pt.erfc(z / np.sqrt(2)) / 2


def _skew_t_above(c: Any, a: Any, b: Any, mu: Any, sigma: Any) -> TensorVariable:
    # For Student's own, this form is smooth at z = 0, and the usual one is not.
    z = (c - mu) / sigma
    return betainc(b, a, (1 - z / pt.sqrt(z * z + a + b)) / 2)


def _two_sided(offset: Any, left_rate: Any, right_rate: Any) -> TensorVariable:
    """The upper tail of two exponentials, back to back."""
    right = left_rate / (left_rate + right_rate)
    below = (1 - right) * -pt.expm1(left_rate * pt.where(offset < 0, offset, 0.0))
    return below + right * pt.exp(-right_rate * pt.where(offset < 0, 0.0, offset))


def _gamma_frame(a: Any, scale: Any) -> tuple[Any, Any]:
    return pt.log((a + 0.5) * scale), 1 / pt.sqrt(a + 0.5)


def _gamma_log_density(u: Any, a: Any, scale: Any) -> TensorVariable:
    return a * (u - pt.log(scale)) - pt.exp(u) / scale - pt.gammaln(a)


def _angle_log_density(u: Any, mu: Any, kappa: Any) -> TensorVariable:
    # Wrapping mu first keeps its peak under the nodes, however many turns out it is.
    offset = 2 * np.pi * pt.sigmoid(u) - np.pi - mu % (2 * np.pi)
    return (
        kappa * (pt.cos(offset) - 1) - pt.log(pt.ive(0, kappa)) - pt.softplus(u) - pt.softplus(-u)
    )


def _around(mu: Any, kappa: Any) -> list[TensorVariable]:
    """An angle's peak and its flanks, on the one turn that draws are given in."""
    reach = pt.minimum(5 / pt.sqrt(kappa), 2.0)
    return [(mu % (2 * np.pi) + side * reach + np.pi) % (2 * np.pi) - np.pi for side in (-1, 0, 1)]


LIKELIHOODS = {
    "normal": Likelihood("normal", above=lambda c, mu, sigma: _normal_above((c - mu) / sigma)),
    "t": Likelihood(
        "studentt",
        above=lambda c, nu, mu, sigma: _skew_t_above(c, nu / 2, nu / 2, mu, sigma),
        frame=lambda nu, mu, sigma: (mu, sigma),
        tail_index=lambda nu, mu, sigma: nu,
    ),
    "skewstudentt": Likelihood(
        "skew_studentt",
        above=_skew_t_above,
        frame=lambda a, b, mu, sigma: (
            mu + sigma * (a - b) * pt.sqrt((a + b) / (a * b)) / 2,
            sigma,
        ),
        tail_index=lambda a, b, mu, sigma: 2 * pt.minimum(a, b),
    ),
    "cauchy": Likelihood(
        None,
        above=lambda c, mu, b: 0.5 - pt.arctan((c - mu) / b) / np.pi,
        frame=_same,
        tail_index=lambda *_: pt.constant(1.0),
    ),
    "logistic": Likelihood("logistic", above=lambda c, mu, s: pt.sigmoid((mu - c) / s)),
    "gumbel": Likelihood(
        "gumbel", above=lambda c, mu, b: -pt.expm1(-pt.exp(pt.minimum((mu - c) / b, 40)))
    ),
    "moyal": Likelihood("moyal"),
    "exgaussian": Likelihood(
        "exgaussian", kinks=lambda mu, sigma, nu: [mu - 4 * sigma, mu + 4 * sigma]
    ),
    "skewnormal": Likelihood("skewnormal", kinks=lambda mu, sigma, alpha: [mu]),
    "laplace": Likelihood(
        "laplace", above=lambda c, mu, b: _two_sided(c - mu, 1 / b, 1 / b), kinks=lambda mu, b: [mu]
    ),
    "asymmetriclaplace": Likelihood(
        "asymmetriclaplace",
        above=lambda c, b, kappa, mu: _two_sided(c - mu, b / kappa, b * kappa),
        parameters=lambda b, kappa, mu: (mu, 1 / b, kappa),
        kinks=lambda b, kappa, mu: [mu],
    ),
    "lognormal": Likelihood(
        "lognormal",
        POSITIVE,
        lambda c, mu, sigma: _normal_above((pt.log(c) - mu) / sigma),
        frame=_same,
    ),
    "gamma": Likelihood(
        "gamma",
        POSITIVE,
        lambda c, a, scale: gammainc(a, c / scale, upper=True),
        lambda a, scale: (a, 1 / scale),
        _gamma_frame,
        _gamma_log_density,
    ),
    "invgamma": Likelihood(
        "inversegamma",
        POSITIVE,
        lambda c, a, b: gammainc(a, b / c, upper=False),
        frame=lambda a, b: (pt.log(b / (a + 0.5)), 1 / pt.sqrt(a + 0.5)),
        log_density=lambda u, a, b: _gamma_log_density(-u, a, 1 / b),
        tail_index=lambda a, b: a,
    ),
    "exponential": Likelihood(
        "exponential", POSITIVE, parameters=lambda scale: (1 / scale,), is_elementary=True
    ),
    "weibull": Likelihood(
        "weibull",
        POSITIVE,
        lambda c, a, b: pt.exp(-pt.exp(pt.minimum(a * pt.log(c / b), 40))),
        frame=lambda a, b: (pt.log(b), 1 / a),
        log_density=lambda u, a, b: pt.log(a) + _gamma_log_density(a * (u - pt.log(b)), 1.0, 1.0),
    ),
    "halfnormal": Likelihood(
        "halfnormal",
        POSITIVE,
        lambda c, _, sigma: 2 * _normal_above(c / sigma),
        lambda _, sigma: (sigma,),
    ),
    "halfstudentt": Likelihood(
        "halfstudentt",
        POSITIVE,
        lambda c, nu, sigma: 2 * _skew_t_above(c, nu / 2, nu / 2, 0.0, sigma),
        frame=lambda nu, sigma: (pt.log(sigma), 1.0),
        tail_index=lambda nu, sigma: nu,
    ),
    "halfcauchy": Likelihood(
        None,
        POSITIVE,
        lambda c, b: 2 / np.pi * pt.arctan(b / c),
        frame=lambda b: (pt.log(b), 1.0),
        tail_index=lambda _: pt.constant(1.0),
    ),
    "pareto": Likelihood(
        "pareto",
        lambda a, m: (m, None),
        frame=lambda a, m: (pt.log(m / a), 1.0),
        tail_index=lambda a, m: a,
        is_elementary=True,
    ),
    "wald": Likelihood("wald", POSITIVE, parameters=lambda mu, lam, _: (mu, lam)),
    "rice": Likelihood(
        None,
        POSITIVE,
        frame=lambda b, sigma: (pt.log(sigma * pt.sqrt(b**2 + 2)), 1 / pt.sqrt(b**2 + 2)),
    ),
    "polyagamma": Likelihood("polyagamma", POSITIVE),
    "beta": Likelihood(
        "beta",
        UNIT,
        lambda c, a, b: betainc(b, a, 1 - c),
        frame=lambda a, b: (pt.log((a + 0.5) / (b + 0.5)), pt.sqrt(1 / (a + 0.5) + 1 / (b + 0.5))),
        log_density=lambda u, a, b: (
            -a * pt.softplus(-u) - b * pt.softplus(u) - pt.special.betaln(a, b)
        ),
    ),
    "kumaraswamy": Likelihood(
        "kumaraswamy",
        UNIT,
        log_density=lambda u, a, b: (
            pt.log(a * b)
            - a * pt.softplus(-u)
            - pt.softplus(u)
            + (b - 1) * pt.log(-pt.expm1(-a * pt.softplus(-pt.minimum(u, 600))))
        ),
        is_elementary=True,
    ),
    "uniform": Likelihood("uniform", _same, is_elementary=True),
    "triangular": Likelihood(
        "triangular", lambda low, c, high: (low, high), kinks=lambda low, c, high: [c]
    ),
    "vonmises": Likelihood(
        None,
        _between(-np.pi, np.pi),
        frame=lambda *_: (0.0, 1.5),
        log_density=_angle_log_density,
        kinks=_around,
    ),
    "binomial": Likelihood(
        "binomial",
        lambda n, p: (0.0, n),
        lambda c, n, p: (c < n) * betainc(c + 1, pt.maximum(n - c, 1), p),
    ),
    "beta_binomial": Likelihood("betabinomial", lambda n, a, b: (0.0, n)),
    "poisson": Likelihood("poisson", POSITIVE, lambda c, mu: gammainc(c + 1, mu, upper=False)),
    "negative_binomial": Likelihood(
        "negativebinomial", POSITIVE, lambda c, n, p: betainc(c + 1, n, 1 - p)
    ),
    "geometric": Likelihood("geometric", _between(1.0, None), lambda c, p: (1 - p) ** c),
    "discrete_weibull": Likelihood(
        None,
        POSITIVE,
        lambda c, q, b: q ** ((c + 1) ** b),
        frame=lambda q, b: (-pt.log(-pt.log(q)) / b, 1 / b),
    ),
    "discrete_uniform": Likelihood("discreteuniform", _same, is_elementary=True),
    "hypergeometric": Likelihood(
        "hypergeometric",
        lambda good, bad, n: (pt.maximum(n - bad, 0), pt.minimum(good, n)),
        parameters=lambda good, bad, n: (good + bad, good, n),
    ),
}
