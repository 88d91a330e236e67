"""Whether a tilt that fits some draws exists: the search for mass that escapes them.

A multiplier whose sign makes Z infinite is held at 0. That is the best tilt there is, so if its
target is then missed by more than noise, no tilt meets it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_maxent.constraints.nuisance import Fitted
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import ConvergenceError, MaxEntError, NotNormalizableError
from pymc_maxent.results.monte_carlo import Estimates
from pymc_maxent.routes.draws.support import Points, Support
from pymc_maxent.routes.draws.tails import NO_MEAN, tail_index
from pymc_maxent.solvers.dual import Array, Targets

BOUNDLESS = 1e12  # nats gained by the tilt, beyond which Z counts as infinite
OUTGROWN = 1e3  # one thing outgrows another if it is this many times larger so far out


class Escape(NamedTuple):
    """A place that no draw reached, where the tilt outweighs the fall in density."""

    find_variable: Callable[[], str]
    constraint: int
    lam: float
    is_infinite: bool
    is_outgrown: bool
    """Whether a multiplier of this sign escapes however small it is."""
    offset: Array
    """How far each feature is from its mean there, in standard deviations."""

    @property
    def variable(self) -> str:
        """Whose tail it lies in. Only a message needs that."""
        return self.find_variable()

    def guard(self, targets: Targets) -> tuple[int, float] | None:
        """A constraint on something that grows faster still, with the sign that holds it down."""
        sign = np.sign(self.offset)
        allowed = np.isfinite(np.where(sign > 0, targets.upper, targets.lower))
        growth = np.abs(self.offset) * allowed
        faster = growth.max() > OUTGROWN * abs(self.offset[self.constraint])
        return (int(growth.argmax()), sign[growth.argmax()]) if faster else None

    def error(self, statement: Statement, targets: Targets) -> MaxEntError:
        quoted = statement.quote([self.constraint])
        if self.is_infinite and not self.guard(targets):
            return NotNormalizableError(
                f"No tilt gives {quoted}. It needs a multiplier near {self.lam:.2g}, and "
                f"exp(−λ·f) then outgrows the prior's tail in {self.variable}, so Z is infinite. "
                f"Give {self.variable} a lighter tail, or also bound the expectation of something "
                "that grows faster, such as the square."
            )
        return ConvergenceError(
            f"Draws cannot vouch for {quoted}. The multiplier that fits them, {self.lam:.2g}, "
            f"puts mass far out in {self.variable}, where no draw fell. "
            f"Give {self.variable} a lighter tail, or move its prior towards the target."
        )


class Restrained(NamedTuple):
    """A fit in which the multipliers of `held` were kept from escaping."""

    fitted: Fitted
    held: list[Escape]
    escape: Escape | None
    """What still escapes, though a smaller or a guarded step might not."""


def find_escape(support: Support, f: Array, weights: Array, lam: Array) -> Escape | None:
    """Search for mass that the tilt puts where the draws `f`, of these weights, cannot see it."""
    if not lam.any():
        return None
    mean = f @ weights
    seen = lam @ mean - (lam @ f).min()

    def gain(points: Points) -> Array:
        return -lam @ (points.f - mean[:, None])

    def rank(points: Points) -> tuple[Array, Array]:
        reach = gain(points)
        return reach, np.where(reach > 0, -(1 + points.drops.sum(axis=0)) / reach, -np.inf)

    points = support.climb(rank)
    with np.errstate(all="ignore"):
        gains, drops = gain(points), points.drops.sum(axis=0)
        # In d dimensions the peak density is about d/2 nats above that of a typical draw.
        escapes = (gains > seen + 3) & (gains > drops + support.dimension / 2)
        if not escapes.any():
            return None
        infinite = escapes & (gains > BOUNDLESS)
        outgrown = infinite & (gains > OUTGROWN * drops)
        at = np.flatnonzero(next(found for found in (outgrown, infinite, escapes) if found.any()))[
            0
        ]
        offset = points.f[:, at] - mean
        constraint = int(np.argmax(-lam * offset))
        sd = np.sqrt(
            [np.square(row - centre) @ weights for row, centre in zip(f, mean, strict=True)]
        )
        offset = np.where(sd > 0, offset / sd, 0.0)
    variable = partial(support.variable_behind, points, at)
    return Escape(variable, constraint, lam[constraint], any(infinite), any(outgrown), offset)


def restrain(support: Support, refit: Callable[[Targets], Fitted], fitted: Fitted) -> Restrained:
    """Refit, with one more bound lifted each time, until no multiplier has a sign that escapes."""
    asked, targets, held = fitted.targets, fitted.targets, list[Escape]()
    while fitted.fit.converged:
        escape = find_escape(support.at(fitted.theta), fitted.f, fitted.fit.weights, fitted.fit.lam)
        if escape is None or not escape.is_outgrown or escape.guard(asked):
            return Restrained(fitted, held, escape)
        held.append(escape)
        lower, upper = targets.lower.copy(), targets.upper.copy()
        (upper if escape.lam > 0 else lower)[escape.constraint] = np.sign(escape.lam) * np.inf
        targets = targets._replace(lower=lower, upper=upper)
        fitted = refit(targets)
    return Restrained(fitted, held, held[-1] if held else None)


def require_met(
    statement: Statement, targets: Targets, held: list[Escape], errors: Estimates, z: float
) -> Estimates:
    """Raise if a held constraint misses its target by `z` errors. If not, its λ is 0 ± noise."""
    lam_se = errors.lam_se.copy()
    for escape in held:
        j = escape.constraint
        miss = (
            errors.after[j] - targets.upper[j]
            if escape.lam > 0
            else targets.lower[j] - errors.after[j]
        )
        if miss > z * errors.after_se[j]:
            raise escape.error(statement, targets)
        lam_se[j] = errors.after_se[j] / errors.sd[j] ** 2
    return errors._replace(lam_se=lam_se)


def require_means(support: Support, statement: Statement, targets: Targets, fitted: Fitted) -> None:
    """Raise if a feature that the tilt leaves alone has a tail too heavy to have a mean.

    Its average over draws is then arbitrary, and may well seem to meet the target.
    """
    f, fit = fitted.f, fitted.fit
    for j in np.flatnonzero(fit.lam == 0).tolist():
        for sign, bound in ((1, targets.upper[j]), (-1, targets.lower[j])):
            if np.isfinite(bound) and tail_index(sign * f[j], fit.weights) > NO_MEAN:
                lam = fit.lam.copy()
                lam[j] = -sign / np.std(f[j])
                escape = find_escape(support.at(fitted.theta), f, fit.weights, lam)
                if escape and escape.is_outgrown:
                    raise NotNormalizableError(
                        f"No tilt gives {statement.quote([j])}: the tail of {escape.variable} is "
                        "so heavy that this expectation is infinite, or too nearly so to estimate. "
                        f"Give {escape.variable} a lighter tail, also bound the expectation of the "
                        "square, or constrain a quantile instead."
                    )
