"""What a search of the support says about targets that some draws cannot meet."""

import numpy as np

from pymc_maxent.constraints.conflicts import Cone, unattainable
from pymc_maxent.constraints.nuisance import Fitted
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.results.monte_carlo import Estimates
from pymc_maxent.routes.draws.support import Points, Support
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.fit import Fit, only, smallest_conflict
from pymc_maxent.solvers.newton import INFEASIBLE, ON_EDGE

CUTS = 10
DRAWS_KEPT = 4096
NO_GAP, ROUNDING = 1e-12, 1e-15  # between a point and the targets, in the features' spreads


def require_attainable(support: Support, statement: Statement, targets: Targets, f: Array) -> None:
    """Raise if no distribution on the whole support, or none but a limit, meets the targets.

    Only expectations are judged, and only once the search has stopped getting closer to them.
    """
    if not statement.is_expectation.any():
        return
    targets = only(targets, np.flatnonzero(statement.is_expectation).tolist())
    extremes = np.concatenate([f.argmin(axis=1), f.argmax(axis=1)])
    few = f[:, :: max(1, f.shape[1] // DRAWS_KEPT)]
    unit = np.subtract(*np.quantile(few, [0.9, 0.1], axis=1))
    unit = np.where(unit > 0, unit, np.where(np.ptp(f, axis=1) > 0, np.ptp(f, axis=1), 1.0))
    known = np.hstack([few, f[:, extremes], support.scatter().f])
    cone, found, stalls = Cone(targets, unit), None, 0
    for _ in range(CUTS):
        fit = cone.fit(known)
        if (status := _status(cone, fit, known)) not in (INFEASIBLE, ON_EDGE):
            return
        if stalls == 2:
            break
        # The multipliers separate every known point from the targets. Look for one they do not.
        normal = fit.lam / np.abs(fit.lam).sum()

        def rank(points: Points, normal: Array = normal) -> tuple[Array, Array]:
            return support.distance(points), -normal @ cone.rays(points.f)

        found = support.climb(rank, found)
        before, after = ((normal @ cone.rays(x)).min(initial=np.inf) for x in (known, found.f))
        stalls = stalls + 1 if after > 0.9 * max(before, 0) - NO_GAP else 0
        known = np.hstack([known, found.f])
    else:
        return

    def fails(some: Targets) -> bool:
        cone = Cone(some, unit)
        return _status(cone, cone.fit(known), known) == status

    conflict = smallest_conflict(targets, fails)
    known = np.hstack([known, _furthest(support, conflict[-1], unit)])
    raise unattainable(statement, targets, conflict, status, known)


def require_interior(statement: Statement, fitted: Fitted, errors: Estimates) -> None:
    """Raise if a fit has squeezed a feature down to its rounding, as only an edge does."""
    squeezed = (fitted.fit.lam != 0) & (errors.sd < 10 * fitted.targets.rounding)
    if squeezed.any():
        raise unattainable(statement, fitted.targets, list(np.flatnonzero(squeezed)), ON_EDGE)


def _status(cone: Cone, fit: Fit, f: Array) -> int:
    """How the fit ended. Points within rounding of an edge make it seem to converge there."""
    if fit.converged and fit.lam.any():
        sides = fit.lam @ cone.rays(f) / np.abs(fit.lam).sum()
        if sides.min() > -ROUNDING and sides.max() > 1e-3:
            return ON_EDGE
    return fit.status


def _furthest(support: Support, j: int, unit: Array) -> Array:
    """Features where one of them is least and greatest, so that an error can give its range."""
    ends = []
    for sign in (1, -1):

        def rank(points: Points, sign: int = sign) -> tuple[Array, Array]:
            return support.distance(points), sign * points.f[j]

        f = support.climb(rank).f
        ends.append(f[:, [np.argmax(sign * f[j])]])
    f = np.hstack(ends)
    # A point this distant stands for no limit at all, which the range shows as infinite.
    size = np.abs(f / unit[:, None]).max(axis=0, initial=1.0)
    return f * np.where(np.abs(f[j]) > 1e15 * unit[j], 1e150 / size, 1.0)


def unseen_events(
    support: Support, statement: Statement, targets: Targets, fitted: Fitted
) -> np.ndarray:
    """Features that the draws show as constant, though they vary, and that may break a bound."""
    f = fitted.f
    value, noise = f[:, 0], targets.rounding + 1e-9 * np.abs(f[:, 0])
    room = np.minimum(targets.upper - value, value - targets.lower)
    # An event that n draws all miss may still have a probability of several in n.
    at_risk = (np.ptp(f, axis=1) <= noise) & (room <= statement.is_probability * 10 / f.shape[1])
    if at_risk.any():
        points = support.at(fitted.theta).scatter()
        nearby = points.f[:, support.distance(points) < 1e3]
        at_risk &= np.abs(nearby - value[:, None]).max(axis=1, initial=0) > 1e4 * noise
    return np.flatnonzero(at_risk & (targets.sigma == 0))
