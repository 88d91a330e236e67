"""Each statistic of a new observation, in terms of its moments given the parameters.

Var[y] = E[(m − μ)² + v], for example, where m and v are the mean and variance given θ. The new
`Kind` takes such moments as its arguments, and its feature is the old one integrated over y.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from pymc_maxent.constraints import kinds
from pymc_maxent.constraints.kinds import Kind, Pinned, mean
from pymc_maxent.graph.basic import operation_name, substitute
from pymc_maxent.predictive.laws import CannotIntegrate
from pymc_maxent.solvers.dual import Array

type Expect = Callable[[TensorVariable], TensorVariable]

LEAST_CHANCE = 1e-12  # below which an event's conditional moments are rounding error


def _about(mu: Any, m: Any, *central: Any) -> list[Any]:
    """E[(y − μ)ᵏ] for k = 1, 2, …, from the mean m and the central moments of order 2 and up."""
    d, (c2, c3, c4) = m - mu, (*central, 0, 0)[:3]
    powers = [d, d**2 + c2]
    if len(central) > 1:
        powers += [d**3 + 3 * d * c2 + c3, d**4 + 6 * d**2 * c2 + 4 * d * c3 + c4]
    return powers


def _mean_and_sd(w: Array, m: Array, v: Array) -> tuple[Array, Array]:
    mu = mean(w, m)
    return mu, np.sqrt(mean(w, (m - mu) ** 2 + v))


def _spread(kind: Kind, power: int) -> Kind:
    def feature(theta: Sequence, m: Any, v: Any) -> Any:
        return kind.feature(theta, m) + (v if power == 2 else v / (2 * theta[0]))

    def pin(w: Array, _: Any, m: Array, v: Array) -> Pinned:
        mu, sd = _mean_and_sd(w, m, v)
        return [(sd**power, sd**power), (mu, sd)]

    return _like(kind, feature, pin, 2)


def _pair(kind: Kind, is_scaled: bool) -> Kind:
    def feature(theta: Sequence, g: Any, h: Any, c: Any, *variances: Any) -> Any:
        if not is_scaled:
            return kind.feature(theta, g, h) + c
        (rho, _, _, sd_g, sd_h), (v_g, v_h) = theta, variances
        return (
            kind.feature(theta, g, h)
            + c / (sd_g * sd_h)
            - rho * (v_g / sd_g**2 + v_h / sd_h**2) / 2
        )

    def pin(w: Array, _: Any, g: Array, h: Array, c: Array, *variances: Array) -> Pinned:
        (mu_g, sd_g), (mu_h, sd_h) = map(_mean_and_sd, (w, w), (g, h), variances)
        covariance, unit = mean(w, (g - mu_g) * (h - mu_h) + c), sd_g * sd_h
        means: Pinned = [(mu_g, sd_g), (mu_h, sd_h)]
        if is_scaled:
            return [(covariance / unit, 1.0), *means, (sd_g, sd_g), (sd_h, sd_h)]
        return [(covariance, unit), *means]

    return _like(kind, feature, pin, 5)


def _shape(kind: Kind, order: int) -> Kind:
    def feature(theta: Sequence, *moments: Any) -> Any:
        z1, z2, z3, z4 = (
            x / theta[2] ** k for k, x in enumerate(_about(theta[1], *moments), start=1)
        )
        if order == 3:
            return z3 - 3 * z1 - 1.5 * theta[0] * (z2 - 1)
        return z4 - 4 * theta[3] * z1 - 2 * theta[0] * (z2 - 1)

    def pin(w: Array, _: Any, *moments: Array) -> Pinned:
        mu, sd = _mean_and_sd(w, *moments[:2])
        _, _, third, fourth = _about(mu, *moments)
        pinned: Pinned = [(mean(w, third) / sd**3, 1.0), (mu, sd), (sd, sd)]
        return pinned if order == 3 else [(mean(w, fourth) / sd**4, 1.0), *pinned[1:], pinned[0]]

    return _like(kind, feature, pin, order)


def _like(kind: Kind, feature: Callable, pin: Callable, arity: int) -> Kind:
    # The first argument is now a mean, whose stated Sd is not that of the observation.
    entries = tuple("sd" if entry.startswith("sd") else entry for entry in kind.entries)
    return replace(kind, entries=entries, feature=feature, pin=pin, arity=arity)


# Each statistic, what replaces it, and the products of centred arguments that follow the means.
AVERAGED: list[tuple[Kind, Kind, list[tuple[int, ...]]]] = [
    (kinds.MEAN, kinds.MEAN, []),
    (kinds.VAR, _spread(kinds.VAR, 2), [(0, 0)]),
    (kinds.SD, _spread(kinds.SD, 1), [(0, 0)]),
    (kinds.COV, _pair(kinds.COV, False), [(0, 1), (0, 0), (1, 1)]),
    (kinds.CORR, _pair(kinds.CORR, True), [(0, 1), (0, 0), (1, 1)]),
    (kinds.SKEW, _shape(kinds.SKEW, 3), [(0,) * k for k in (2, 3)]),
    (kinds.KURTOSIS, _shape(kinds.KURTOSIS, 4), [(0,) * k for k in (2, 3, 4)]),
]


def averaged(
    kind: Kind, arguments: Sequence[TensorVariable], expect: Expect, is_new: Callable[..., bool]
) -> tuple[Kind, list[TensorVariable]]:
    """The same statistic as a function of the parameters alone, and its new arguments."""
    if not any(map(is_new, arguments)):
        return kind, list(arguments)
    for old, new, products in AVERAGED:
        if kind is old:
            return new, _moments(arguments, products, expect, is_new)
        if _same(kind, kinds.conditional(old)):
            *values, event = arguments
            values = [_unmasked(value, event) for value in values]
            chance = expect(event).astype("float64")

            def given(
                g: TensorVariable, chance: Any = chance, event: Any = event
            ) -> TensorVariable:
                if not is_new(event):
                    return pt.where(event, expect(g), 0.0)
                if not is_new(g):
                    return pt.where(chance > 0, g, 0.0)
                return expect(pt.where(event, g, 0.0)) / pt.maximum(chance, LEAST_CHANCE)

            return kinds.conditional(new), [*_moments(values, products, given, is_new), chance]
    plain = [own for old, _, _ in AVERAGED for own in (old, kinds.conditional(old))]
    for left, right in product(plain, repeat=2):
        if _same(kind, kinds.difference(left, right)):
            a, first = averaged(left, arguments[: left.arity], expect, is_new)
            b, second = averaged(right, arguments[left.arity :], expect, is_new)
            return kinds.difference(a, b), first + second
    raise CannotIntegrate(
        "its quantile would have to be found inside the integral. State the quantile, "
        "Quantile(new, q) == v, and then E(new, given=new > v)"
    )


def _moments(
    values: Sequence[TensorVariable],
    products: list[tuple[int, ...]],
    expect: Expect,
    is_new: Callable[..., bool],
) -> list[TensorVariable]:
    means = [expect(value) for value in values]
    centred = [value - own for value, own in zip(values, means, strict=True)]
    return means + [
        expect(pt.mul(*(centred[i] for i in factors)))
        if all(is_new(values[i]) for i in factors)
        else pt.zeros_like(means[factors[0]], dtype="float64")
        for factors in products
    ]


def _unmasked(value: TensorVariable, event: TensorVariable) -> TensorVariable:
    """Take off the mask that `given=` puts on a value. It goes back on around each moment."""

    def is_event(x: TensorVariable) -> bool:
        return x is event or (
            x.owner and operation_name(x.owner.op) == "dimshuffle" and x.owner.inputs[0] is event
        )

    masks = (
        x
        for x in ancestors([value], blockers=[event])
        if x.owner and operation_name(x.owner.op) == "switch"
    )
    return substitute(
        [value], {x: x.owner.inputs[1] for x in masks if is_event(x.owner.inputs[0])}
    )[0]


def _same(a: Kind, b: Kind) -> bool:
    """Conditional statistics and rankings are made afresh each time, so compare what they do."""
    if (a.entries, a.arity) != (b.entries, b.arity):
        return False
    theta, arguments = (
        np.sqrt(np.arange(2.0, 2 + len(a.entries))),
        np.log(np.arange(2.0, 2 + a.arity)),
    )
    return bool(a.feature(theta, *arguments) == b.feature(theta, *arguments))
