"""Sums and quadrature rules for ∫ g(y)·p(y | θ) dy, as graphs whose nodes follow θ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy
from pymc.distributions.distribution import support_point
from pytensor.tensor import TensorVariable

from pymc_maxent.graphs import evaluate, is_constant
from pymc_maxent.predictive.families import Law

type Integrand = Callable[[TensorVariable], TensorVariable]

NEGLIGIBLE = -460.0  # a log weight at which g may overflow, and is not evaluated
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


class Integral(NamedTuple):
    value: TensorVariable
    mass: TensorVariable
    """The rule's sum of weights, which should be 1."""


def integrate(
    law: Law, g: Integrand, cuts: list[TensorVariable], ndim: int, level: Level
) -> Integral:
    """`g` takes nodes on an axis before the `ndim` others. It is smooth between sorted `cuts`."""
    rule = _counts if law.is_discrete else _continuous
    value = mass = pt.constant(0.0, dtype="float64")
    for x, w in rule(law, cuts, ndim, level):
        value, mass = value + (w * g(x)).sum(axis=0), mass + w.sum(axis=0)
    return Integral(value, mass)


type Nodes = list[tuple[TensorVariable, TensorVariable]]  # values of y, and their weights


def _continuous(law: Law, cuts: list[TensorVariable], ndim: int, level: Level) -> Nodes:
    transform, inputs = law.transform, law.rv.owner.inputs

    def to_y(u: TensorVariable) -> TensorVariable:
        return u if transform is None else transform.backward(u, *inputs)

    def log_density(u: TensorVariable) -> TensorVariable:
        if (known := law.formula("log_density", u)) is not None:
            return known
        return law.logp(to_y(u)) + (0 if transform is None else transform.log_jac_det(u, *inputs))

    centre, width = law.formula("frame") or _fitted_frame(law, log_density, ndim)
    places = []
    for cut in cuts:
        if transform is None:
            places.append(cut)
            continue
        u = transform.forward(cut, *inputs)
        is_inside = ~pt.isnan(u) & ~pt.isinf(u)
        u = transform.forward(pt.where(is_inside, cut, to_y(centre)), *inputs)
        places.append(pt.where(is_inside, u, pt.where(cut < to_y(centre), -1e4, 1e4)))
    # Power-law tails need a longer reach.
    reach = level.reach * (2.5 if law.formula("tail_index") is not None else 1)
    u, du = _pieces(centre, width, places, ndim, level.nodes, reach)
    u, w = _weighted(u, log_density, centre)
    if transform is not None:  # so that y stays off the ends of its support
        u = pt.clip(u, -700, 36 if law.op_name == "beta" else 700)
    return [(to_y(u), w * du)]


def _counts(law: Law, cuts: list[TensorVariable], ndim: int, level: Level) -> Nodes:
    """Small counts one by one, and large ones by an integral that takes over smoothly."""
    largest = _largest(law)
    inside = pt.floor(law.formula("mean")) if law.family else support_point(law.rv)
    k = np.arange(
        min(largest + 1, LEVELS[-1].counts) if largest < LEVELS[-2].counts else level.counts
    )
    if law.family is None and largest == np.inf:
        k = np.arange(-level.counts // 2, level.counts)
    x, w = _weighted(_column(k, ndim), law.logp, inside)
    if k[-1] == largest or law.family is None:
        return [(x, w)]

    middle = level.counts - 8 * RAMP
    nodes = [(x, w * _column(scipy.special.ndtr((middle - k) / RAMP), ndim))]
    centre, start = pt.log(law.formula("mean") ** 2 + middle**2) / 2, np.log(middle - 8 * RAMP)
    width = pt.sqrt(pt.log1p((law.formula("variance") + RAMP**2) / pt.exp(2 * centre)))
    # The ramp is a piece of its own, as it may be sharp on the scale of the counts.
    end = np.log(level.counts)
    places = [pt.constant(end), *(pt.log(pt.maximum(cut, level.counts)) for cut in cuts)]
    u, du = _pieces(centre, width, places, ndim, level.nodes, level.reach, start)
    u, w = _weighted(u, lambda v: law.logp(pt.exp(v)) + v, pt.log(pt.maximum(inside, 1)))
    share = pt.erfc((middle - pt.exp(u)) / (RAMP * np.sqrt(2))) / 2
    return [*nodes, (pt.exp(u), w * du * share)]


def _largest(law: Law) -> float:
    if law.op_name == "categorical":
        return int(evaluate([law.rv.owner.inputs[-1].shape[-1]])[0]) - 1
    if law.op_name == "binomial" and law.parameters and is_constant(law.parameters[0]):
        return int(evaluate(law.parameters[:1])[0].max())
    return np.inf


def _pieces(
    centre: TensorVariable,
    width: TensorVariable,
    places: list[TensorVariable],
    ndim: int,
    count: int,
    reach: float,
    start: float | None = None,
) -> tuple[TensorVariable, TensorVariable]:
    """Gauss-Legendre nodes between each place and the next, as u and du.

    They are even in arcsinh(t), so that a longer reach takes few nodes from the centre.
    """
    reach = np.arcsinh(reach)

    def s_at(u: TensorVariable | float) -> TensorVariable:
        return pt.clip(pt.arcsinh(pt.arcsinh((u - centre) / width)), -reach, reach)

    ends = [
        np.float64(-reach) if start is None else s_at(start),
        *map(s_at, places),
        np.float64(reach),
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


def _fitted_frame(
    law: Law, log_density: Integrand, ndim: int
) -> tuple[TensorVariable, TensorVariable]:
    """A centre and a width for any density, from its curvature about its support point."""
    centre = support_point(law.rv)
    if law.transform is not None:
        centre = law.transform.forward(centre, *law.rv.owner.inputs)
    width = pt.constant(1.0, dtype="float64")
    for _ in range(2):
        y = log_density(centre + width * _column(np.array([-1.0, 0, 1]), ndim))
        bend = 2 * y[1] - y[0] - y[2]
        width = width / pt.sqrt(pt.where((bend > 0) & (bend < np.inf), bend, 1.0))
    return centre, width


def _column(values: np.ndarray, ndim: int) -> TensorVariable:
    return pt.constant(np.reshape(values, (-1,) + (1,) * ndim), dtype="float64")
