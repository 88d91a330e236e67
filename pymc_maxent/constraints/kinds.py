"""Each statistic as the expectation of its influence function, so that one tilt serves them all.

A statistic S is E[f(θ)], where the nuisance θ holds S itself and the likes of the mean. Where the
KL divergence is least, the tilt is exp(−λ·f(θ)) and θ is that of the tilted distribution. So λ is
always the rate at which the divergence falls as the target rises.

Arguments are arrays with the nodes along their last axis. `feature` also takes tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_maxent.constraints.noisy import Noisy
from pymc_maxent.solvers.dual import Array

type Nuisance = list[tuple[Array, Array | float]]  # each entry of θ, and its natural unit


@dataclass(frozen=True, eq=False)
class Kind:
    """A row of the table below."""

    entries: tuple[str, ...]
    """What θ holds. The first is the statistic; "mean 1" is that of the second argument."""
    feature: Callable[..., Any]
    """f(θ, *arguments)."""
    plug_in: Callable[..., Nuisance]
    """θ under some weights: plug_in(weights, the previous θ or None, *arguments)."""
    arity: int = 1
    limits: tuple[float, float] = (-np.inf, np.inf)
    is_conditional: bool = False
    made_by: tuple[Callable, tuple] | None = None
    power: int = 0
    """Which power of the standard deviation it is, if it is a spread."""

    def __reduce__(self) -> str | tuple:
        """Kinds are told apart by identity, so a row of the table is pickled by its name."""
        names = (name for name, value in globals().items() if value is self)
        return next(names, None) or self.made_by or (Kind, tuple(vars(self).values()))


def mean(w: Array, g: Any) -> Array:
    return np.einsum("...n,...n->...", w, g.expected if isinstance(g, Noisy) else g)[..., None]


def _standardise(w: Array, g: Any) -> tuple[Array, Array, Any]:
    mu = mean(w, g)
    sd = np.sqrt(mean(w, (g - mu) * (g - mu)))
    z = (g - mu) / sd

    def weighted(values: Array) -> Array:
        return np.where(w > 0, values, 0.0)

    return mu, sd, z.each(weighted) if isinstance(z, Noisy) else weighted(z)


def _plug_in_mean(w: Array, _: Any, g: Array) -> Nuisance:
    mu, sd, _ = _standardise(w, g)
    return [(mu, sd)]


def _plug_in_spread(power: int) -> Callable[..., Nuisance]:
    def plug_in(w: Array, _: Any, g: Array) -> Nuisance:
        mu, sd, _ = _standardise(w, g)
        return [(sd**power, sd**power), (mu, sd)]

    return plug_in


def _plug_in_pair(is_scaled: bool) -> Callable[..., Nuisance]:
    def plug_in(w: Array, _: Any, g: Array, h: Array) -> Nuisance:
        (mu_g, sd_g, z_g), (mu_h, sd_h, z_h) = _standardise(w, g), _standardise(w, h)
        unit = 1.0 if is_scaled else sd_g * sd_h
        implied = [(unit * mean(w, z_g * z_h), unit), (mu_g, sd_g), (mu_h, sd_h)]
        return [*implied, (sd_g, sd_g), (sd_h, sd_h)] if is_scaled else implied

    return plug_in


def _plug_in_shape(power: int) -> Callable[..., Nuisance]:
    def plug_in(w: Array, _: Any, g: Array) -> Nuisance:
        mu, sd, z = _standardise(w, g)
        cube = z * z * z
        implied: Nuisance = [(mean(w, cube), 1.0), (mu, sd), (sd, sd)]
        return implied if power == 3 else [(mean(w, cube * z), 1.0), *implied[1:], implied[0]]

    return plug_in


def _correlation(theta: Sequence, g: Any, h: Any) -> Any:
    rho, mu_g, mu_h, sd_g, sd_h = theta
    z_g, z_h = (g - mu_g) / sd_g, (h - mu_h) / sd_h
    return z_g * z_h - rho * (z_g**2 + z_h**2 - 2) / 2


def _skew(theta: Sequence, g: Any) -> Any:
    skew, mu, sd = theta
    z = (g - mu) / sd
    return z * (z**2 - 3) - 1.5 * skew * (z**2 - 1)


def _kurtosis(theta: Sequence, g: Any) -> Any:
    kurtosis, mu, sd, skew = theta
    z = (g - mu) / sd
    return (z**2) ** 2 - 4 * skew * z - 2 * kurtosis * (z**2 - 1)


POSITIVE = (0.0, np.inf)
MEAN = Kind(("value",), lambda _, g: g, _plug_in_mean)
VAR = Kind(
    ("scale", "mean 0"), lambda t, g: (g - t[1]) ** 2, _plug_in_spread(2), limits=POSITIVE, power=2
)
SD = Kind(
    ("scale", "mean 0"),
    lambda t, g: ((g - t[1]) ** 2 / t[0] + t[0]) / 2,
    _plug_in_spread(1),
    limits=POSITIVE,
    power=1,
)
COV = Kind(
    ("value", "mean 0", "mean 1"), lambda t, g, h: (g - t[1]) * (h - t[2]), _plug_in_pair(False), 2
)
CORR = Kind(
    ("value", "mean 0", "mean 1", "sd 0", "sd 1"), _correlation, _plug_in_pair(True), 2, (-1.0, 1.0)
)
SKEW = Kind(("value", "mean 0", "sd 0"), _skew, _plug_in_shape(3))
KURTOSIS = Kind(
    ("value", "mean 0", "sd 0", "skew"), _kurtosis, _plug_in_shape(4), limits=(1, np.inf)
)


def tail_mean(q: float) -> Kind:
    """The mean above the q-quantile v, as E[v + (g − v)⁺ / (1 − q)]."""

    def feature(theta: Sequence, g: Any) -> Any:
        return theta[1] + (g - theta[1]) * (g > theta[1]) / (1 - q)

    def plug_in(w: Array, previous: Sequence | None, g: Array) -> Nuisance:
        sd = _standardise(w, g)[1]
        exact, near = np.empty_like(sd), np.empty_like(sd)
        for at in np.ndindex(sd.shape[:-1]):
            weights, values = (
                np.broadcast_to(a, (*sd.shape[:-1], g.shape[-1]))[at] for a in (w, g)
            )
            order = np.argsort(values)
            steps = np.repeat(values[order], 2)
            cdf = np.repeat(np.append(0, np.cumsum(weights[order])), 2)[1:-1]
            exact[at] = near[at] = np.interp(q, cdf, steps)
            if previous is not None:
                # A pull towards the last value makes the quantile continuous in the weights.
                pull = (1 - q) / (2 * sd[at]) * (steps - previous[1][at])
                near[at] = np.interp(q, cdf + pull, steps)
        return [(mean(w, feature((None, exact), g)), sd), (near, sd)]

    return Kind(("value", "quantile"), feature, plug_in, made_by=(tail_mean, (q,)))


def conditional(kind: Kind) -> Kind:
    """The statistic given an event, whose indicator is the last argument."""

    def feature(theta: Sequence, *arguments: Any) -> Any:
        inner = kind.feature(theta[:-1], *arguments[:-1])
        return theta[0] + arguments[-1] * (inner - theta[0]) / theta[-1]

    def plug_in(w: Array, previous: Sequence | None, *arguments: Array) -> Nuisance:
        chance = mean(w, arguments[-1])
        return [
            *kind.plug_in(w * arguments[-1] / chance, previous, *arguments[:-1]),
            (chance, chance),
        ]

    entries, recipe = (*kind.entries, "chance"), (conditional, (kind,))
    return Kind(entries, feature, plug_in, kind.arity + 1, kind.limits, True, recipe, kind.power)


def difference(left: Kind, right: Kind) -> Kind:
    """One statistic minus another, with the arguments of both."""
    own, others = slice(1, 1 + len(left.entries)), slice(1 + len(left.entries), None)

    def feature(theta: Sequence, *arguments: Any) -> Any:
        first = left.feature(theta[own], *arguments[: left.arity])
        return first - right.feature(theta[others], *arguments[left.arity :])

    def plug_in(w: Array, previous: Sequence | None, *arguments: Array) -> Nuisance:
        a = left.plug_in(w, previous and previous[own], *arguments[: left.arity])
        b = right.plug_in(w, previous and previous[others], *arguments[left.arity :])
        return [(a[0][0] - b[0][0], a[0][1] + b[0][1]), *a, *b]

    shifted = (
        f"{entry[:-1]}{int(entry[-1]) + left.arity}" if entry[-1].isdigit() else entry
        for entry in right.entries
    )
    entries, recipe = ("value", *left.entries, *shifted), (difference, (left, right))
    return Kind(entries, feature, plug_in, left.arity + right.arity, made_by=recipe)
