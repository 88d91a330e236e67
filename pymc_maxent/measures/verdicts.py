"""What a search of the support says about a fit on draws: why it failed, or that it misleads."""

from typing import NamedTuple

import numpy as np

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import (
    ConvergenceError,
    MaxEntError,
    NotNormalizableError,
)
from pymc_maxent.measures.feasibility import Cone, unattainable
from pymc_maxent.measures.support import Points, Support
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.fit import Fit, smallest_conflict
from pymc_maxent.solvers.newton import INFEASIBLE, ON_EDGE

CUTS = 4
DRAWS_KEPT = 4096


def require_attainable(support: Support, statement: Statement, targets: Targets, f: Array) -> None:
    """Raise if no distribution on the whole support, or none but a limit, meets the targets."""
    extremes = np.concatenate([f.argmin(axis=1), f.argmax(axis=1)])
    unit = np.subtract(*np.quantile(f[:, :DRAWS_KEPT], [0.9, 0.1], axis=1))
    unit = np.where(unit > 0, unit, np.where(np.ptp(f, axis=1) > 0, np.ptp(f, axis=1), 1.0))
    known = np.hstack([f[:, :DRAWS_KEPT], f[:, extremes], support.scatter().f])
    cone = Cone(targets, unit)
    for _ in range(CUTS):
        fit = cone.fit(known)
        if fit.status not in (INFEASIBLE, ON_EDGE):
            return
        # The multipliers separate every known point from the targets. Look for one they do not.
        found = support.climb(
            lambda points, lam=fit.lam: (support.distance(points), -lam @ cone.rays(points.f))  # type: ignore[misc]
        )
        known = np.hstack([known, found.f])
    status = cone.fit(known).status
    if status not in (INFEASIBLE, ON_EDGE):
        return
    conflict = smallest_conflict(targets, lambda t: Cone(t, unit).fit(known).status == status)
    raise unattainable(statement, targets, conflict, status, known)


class Escape(NamedTuple):
    """A place that no draw reached, where the tilt outweighs the prior's fall in density."""

    variable: str
    constraint: int
    lam: float
    unbounded: bool

    def error(self, statement: Statement) -> MaxEntError:
        quoted = statement.quote([self.constraint])
        if self.unbounded:
            return NotNormalizableError(
                f"No tilt gives {quoted}. It needs a multiplier near {self.lam:.2g}, and "
                f"exp(−λ·f) then outgrows the prior's tail in {self.variable}, so Z is infinite. "
                f"Give {self.variable} a lighter tail, or also bound the expectation of something "
                "that grows faster, such as the square."
            )
        return ConvergenceError(
            f"Draws from the prior cannot vouch for {quoted}. The multiplier that fits them, "
            f"{self.lam:.2g}, puts mass far out in {self.variable}, where no draw fell. "
            f"Give {self.variable} a lighter tail, or move its prior towards the target."
        )


def find_escape(support: Support, f: Array, fit: Fit) -> Escape | None:
    """Search for mass that the tilt puts where the draws `f` cannot see it."""
    lam, mean = fit.lam, f @ fit.weights
    if not lam.any():
        return None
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
        # A tail that any tilt in this direction outgrows, not only the fitted one.
        unbounded = escapes & (gains > 1e12) & (gains > 1e3 * drops)
        at = np.flatnonzero(unbounded if unbounded.any() else escapes)[0]
        constraint = int(np.argmax(-lam * (points.f[:, at] - mean)))
    variable = support.names[points.drops[:, at].argmax()]
    return Escape(variable, constraint, lam[constraint], bool(unbounded.any()))


def unseen_events(support: Support, statement: Statement, targets: Targets, f: Array) -> np.ndarray:
    """Features that the draws show as constant, though they vary, and that may break a bound."""
    value, noise = f[:, 0], targets.rounding + 1e-9 * np.abs(f[:, 0])
    room = np.minimum(targets.upper - value, value - targets.lower)
    # An event that n draws all miss may still have a probability of several in n.
    at_risk = (np.ptp(f, axis=1) <= noise) & (room <= statement.is_probability * 10 / f.shape[1])
    if at_risk.any():
        points = support.scatter()
        nearby = points.f[:, support.distance(points) < 1e3]
        at_risk &= np.abs(nearby - value[:, None]).max(axis=1, initial=0) > 1e4 * noise
    return np.flatnonzero(at_risk & (targets.sigma == 0))
