"""What a search of the support says about targets that some draws cannot meet."""

import numpy as np

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.measures.feasibility import Cone, unattainable
from pymc_maxent.measures.support import Points, Support
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.fit import only, smallest_conflict
from pymc_maxent.solvers.newton import INFEASIBLE, ON_EDGE

CUTS = 10
DRAWS_KEPT = 4096
NO_GAP = 1e-12  # between a point and the targets, in the features' spreads


def require_attainable(support: Support, statement: Statement, targets: Targets, f: Array) -> None:
    """Raise if no distribution on the whole support, or none but a limit, meets the targets.

    Only expectations are judged, and only once the search has stopped getting closer to them.
    """
    if not statement.is_expectation.any():
        return
    targets = only(targets, np.flatnonzero(statement.is_expectation))
    extremes = np.concatenate([f.argmin(axis=1), f.argmax(axis=1)])
    few = f[:, :: max(1, f.shape[1] // DRAWS_KEPT)]
    unit = np.subtract(*np.quantile(few, [0.9, 0.1], axis=1))
    unit = np.where(unit > 0, unit, np.where(np.ptp(f, axis=1) > 0, np.ptp(f, axis=1), 1.0))
    known = np.hstack([few, f[:, extremes], support.scatter().f])
    cone, found, stalls = Cone(targets, unit), None, 0
    for _ in range(CUTS):
        fit = cone.fit(known)
        if fit.status not in (INFEASIBLE, ON_EDGE):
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
    conflict = smallest_conflict(targets, lambda t: Cone(t, unit).fit(known).status == fit.status)
    raise unattainable(statement, targets, conflict, fit.status, known)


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
