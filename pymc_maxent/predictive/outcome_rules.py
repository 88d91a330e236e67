"""Sums and quadrature rules for ∫ g(y)·p(y | θ) dy, as graphs whose nodes follow θ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy
from pymc.distributions.distribution import support_point
from pytensor.tensor import TensorVariable

from pymc_maxent.graph.basic import evaluate
from pymc_maxent.predictive.laws import End, Simple, model_variables

type Integrand = Callable[[TensorVariable], TensorVariable]

NEGLIGIBLE = -460.0  # a log weight at which g may overflow, and is not evaluated
BEYOND = 1e4  # in u, which no rule reaches
STEP = 1e-3  # in widths, for a slope
RAMP = 2.0  # the width over which a sum over counts hands over to an integral


class Level(NamedTuple):
    nodes: int
    """Between one cut and the next."""
    reach: float
    """Of t, where u = centre + width·sinh(t)."""
    counts: int
    """How many integers are summed one by one."""


LEVELS = [
    Level(40, 3.5, 48), Level(64, 5, 96), Level(112, 7, 192), Level(200, 9, 512),
    Level(360, 12, 2048), Level(600, 15, 4096),
]  # fmt: skip


class OutcomeIntegral(NamedTuple):
    value: TensorVariable
    mass: TensorVariable
    """The rule's sum of weights, which should be 1."""
    size: TensorVariable
    """The integral of |g|, which must settle too. A Cauchy's two tails cancel in its mean."""


def integrate(
    law: Simple, g: Integrand, cuts: list[TensorVariable], ndim: int, level: Level
) -> OutcomeIntegral:
    """`g` takes nodes on an axis before the `ndim` others. It is smooth between sorted `cuts`."""
    rule = _counts if law.is_discrete else _continuous
    value = mass = size = pt.constant(0.0, dtype="float64")
    for x, w in rule(law, cuts, ndim, level):
        terms = w * g(x)
        value, mass, size = (
            value + terms.sum(axis=0),
            mass + w.sum(axis=0),
            size + abs(terms).sum(axis=0),
        )
    if law.is_truncated:
        return OutcomeIntegral(value / mass, pt.ones_like(mass), size / mass)
    return OutcomeIntegral(value, mass, size)


type Nodes = list[tuple[TensorVariable, TensorVariable]]  # values of y, and their weights


class _Freed(NamedTuple):
    """The map from the real line, u, onto a support."""

    low: End
    high: End

    def to_y(self, u: TensorVariable) -> TensorVariable:
        low, high = self
        if low is None or high is None:
            return u if low is high else low + pt.exp(u) if high is None else high - pt.exp(-u)
        return low + (high - low) * pt.sigmoid(u)

    def log_slope(self, u: TensorVariable) -> TensorVariable | float:
        low, high = self
        if low is None or high is None:
            return 0.0 if low is high else u if high is None else -u
        return pt.log(high - low) - pt.softplus(u) - pt.softplus(-u)

    def to_u(self, y: TensorVariable) -> TensorVariable:
        """Far out, and with a finite gradient, for a value outside the support."""
        u, ends = (y if self.low is self.high else 0.0), zip(self, (1, -1), strict=True)
        for distance, sign in ((sign * (y - end), sign) for end, sign in ends if end is not None):
            is_inside = (distance > 0) & (distance < np.inf)
            beyond = pt.where(distance > 0, BEYOND, -BEYOND)
            u += sign * pt.where(is_inside, pt.log(pt.where(is_inside, distance, 1.0)), beyond)
        return pt.clip(u, -1e300, 1e300)

    def frame(self, mean: TensorVariable, variance: TensorVariable) -> tuple[TensorVariable, ...]:
        """A centre and a width in u, as for a lognormal or a logit-normal with these moments."""
        centre = self.to_u(mean)
        width = pt.sqrt(variance) / pt.exp(self.log_slope(centre))
        return centre, width if self.low is self.high else pt.sqrt(pt.log1p(width**2))


def _continuous(law: Simple, cuts: list[TensorVariable], ndim: int, level: Level) -> Nodes:
    freed, peak = _Freed(*law.support), 0.0

    def log_density(u: TensorVariable) -> TensorVariable:
        known = law.formula("log_density", u)
        return (law.logp(freed.to_y(u)) + freed.log_slope(u) if known is None else known) - peak

    centre, width = map(pt.as_tensor, _frame(law, freed, log_density, ndim))
    ends = [None if bound is None else freed.to_u(bound) for bound in law.bounds]
    places = list(map(freed.to_u, cuts))
    if law.is_truncated:
        low, high = (
            side * np.inf if end is None else end for side, end in zip((-1, 1), ends, strict=True)
        )
        centre, places = pt.clip(centre, low, high), [pt.clip(x, low, high) for x in places]
        # Far in a tail, what is kept is as narrow as the density there is steep.
        y = log_density(centre + width * _column(np.array([-STEP, 0, STEP]), ndim))
        width = pt.minimum(width / pt.sqrt(1 + ((y[2] - y[0]) / (2 * STEP)) ** 2), high - low)
        peak = y[1]

    # Power-law tails need a longer reach.
    reach = level.reach * (2.5 if law.formula("tail_index") is not None else 1)
    u, du = _pieces(centre, width, places, ndim, level.nodes, reach, *ends)
    u, w = _weighted(u, log_density, centre)
    if freed.low is not freed.high:  # so that y stays off the ends of its support
        u = pt.clip(u, -700, 700 if None in freed else 36)
    return [(freed.to_y(u), w * du)]


def _frame(law: Simple, freed: _Freed, log_density: Integrand, ndim: int) -> tuple[Any, ...]:
    if (known := law.formula("frame")) is not None:
        return known
    if (mean := law.moment("mean")) is not None:
        return freed.frame(mean, law.moment("var"))
    # For any other density, from its curvature about its support point.
    centre, width = freed.to_u(support_point(law.unsized)), pt.constant(1.0, dtype="float64")
    for _ in range(2):
        y = log_density(centre + width * _column(np.array([-1.0, 0, 1]), ndim))
        bend = 2 * y[1] - y[0] - y[2]
        width = width / pt.sqrt(pt.where((bend > 0) & (bend < np.inf), bend, 1.0))
    return centre, width


def _counts(law: Simple, cuts: list[TensorVariable], ndim: int, level: Level) -> Nodes:
    """Small counts one by one, and large ones by an integral that takes over smoothly."""
    low, high = (
        side * np.inf if end is None else end for side, end in zip((-1, 1), law.bounds, strict=True)
    )
    mean, variance = _rough_moments(law)
    inside = pt.clip(pt.floor(mean), low, high)
    peak = law.logp(inside) if law.is_truncated else 0.0

    def logp(x: TensorVariable) -> TensorVariable:
        own = law.logp(x) - peak
        return (
            pt.where((x > low - 0.5) & (x < high + 0.5), own, -np.inf) if law.is_truncated else own
        )

    first, last = _fixed_range(law)
    if last - first < LEVELS[-2].counts:
        return [_weighted(_column(np.arange(first, last + 1), ndim), logp, inside)]
    if variance is None or first < 0:
        half = level.counts // 2
        return [_weighted(inside + _column(np.arange(-half, level.counts), ndim), logp, inside)]

    k, middle = np.arange(level.counts), level.counts - 8 * RAMP
    x, w = _weighted(_column(k, ndim), logp, inside)
    nodes = [(x, w * _column(scipy.special.ndtr((middle - k) / RAMP), ndim))]

    centre, start = pt.log(inside**2 + middle**2) / 2, np.log(middle - 8 * RAMP)
    width = pt.sqrt(pt.log1p((variance + RAMP**2) / pt.exp(2 * centre)))
    # The ramp is a piece of its own, as it may be sharp on the scale of the counts.
    cuts = [pt.clip(cut, low - 0.5, high + 0.5) for cut in cuts] if law.is_truncated else cuts
    cuts = (
        [low - 0.5] * (law.bounds[0] is not None)
        + cuts
        + [high + 0.5] * (law.bounds[1] is not None)
    )
    places = [
        pt.constant(np.log(level.counts)),
        *(pt.log(pt.maximum(x, level.counts)) for x in cuts),
    ]
    u, du = _pieces(centre, width, places, ndim, level.nodes, level.reach, start)
    u, w = _weighted(u, lambda v: logp(pt.exp(v)) + v, pt.log(pt.maximum(inside, 1)))
    share = pt.erfc((middle - pt.exp(u)) / (RAMP * np.sqrt(2))) / 2
    return [*nodes, (pt.exp(u), w * du * share)]


def _rough_moments(law: Simple) -> tuple[TensorVariable, TensorVariable | None]:
    if (frame := law.formula("frame")) is not None:  # of the log of a count
        return pt.exp(frame[0]), (pt.exp(frame[0]) * frame[1]) ** 2
    if (mean := law.moment("mean")) is not None:
        return mean, law.moment("var")
    return support_point(law.unsized), None


def _fixed_range(law: Simple) -> tuple[float, float]:
    """The least and the most that a count can be, where no variable of the model moves them."""
    found = []
    for side, ends in zip((-1, 1), zip(law.support, law.bounds, strict=True), strict=True):
        fixed = [end for end in ends if end is not None and not model_variables([end])]
        found.append(side * min([np.inf, *((side * x).max() for x in evaluate(fixed))]))
    return found[0], found[1]


def _pieces(
    centre: TensorVariable,
    width: TensorVariable,
    places: list[TensorVariable],
    ndim: int,
    count: int,
    reach: float,
    start: TensorVariable | float | None = None,
    stop: TensorVariable | None = None,
) -> tuple[TensorVariable, TensorVariable]:
    """Gauss-Legendre nodes between each place and the next, as u and du.

    They are even in arcsinh(t), so that a longer reach takes few nodes from the centre.
    """
    reach = np.arcsinh(reach)

    def s_at(u: TensorVariable | float) -> TensorVariable:
        # Clipping u first keeps an infinite one from making the gradient NaN.
        offset = pt.clip(u - centre, -1e100, 1e100) / width
        return pt.clip(pt.arcsinh(pt.arcsinh(offset)), -reach, reach)

    ends = [
        np.float64(-reach) if start is None else s_at(start),
        *map(s_at, places),
        np.float64(reach) if stop is None else s_at(stop),
    ]
    ends = pt.stack([pt.atleast_Nd(end, n=ndim) for end in pt.broadcast_arrays(*ends)])
    piece = np.repeat(np.arange(len(places) + 1), count)
    t, w = (_column(np.resize(x, len(piece)), ndim) for x in scipy.special.roots_legendre(count))
    low, half = ends[piece], (ends[1:] - ends[:-1])[piece] / 2
    s = low + half * (1 + t)
    t, dt = pt.sinh(s), pt.cosh(s) * half * w
    return centre + width * pt.sinh(t), width * pt.cosh(t) * dt


def _weighted(
    x: TensorVariable, log_density: Integrand, inside: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Nodes and their density. Those without any move inside, where no gradient is NaN."""
    matters = log_density(x) > NEGLIGIBLE
    x = pt.where(matters, x, inside)
    return x, pt.where(matters, pt.exp(log_density(x)), 0.0)


def _column(values: np.ndarray, ndim: int) -> TensorVariable:
    return pt.constant(np.reshape(values, (-1,) + (1,) * ndim), dtype="float64")
