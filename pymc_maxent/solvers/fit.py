"""One-off solves on weighted nodes, and the search for which constraints conflict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import Array, Nodes, Targets, centre, node_moments, tilt_nodes
from pymc_maxent.solvers.newton import CONVERGED, REDUNDANT_MISMATCH, Minimum, minimise_on_nodes

NEARLY_COLLINEAR = 1e-8  # an eigenvalue of the features' correlation matrix


class Fit(NamedTuple):
    """A `newton.Minimum`, with the tilted weights of the nodes."""

    status: int
    lam: Array
    log_z: float
    whitener: Array
    weights: Array

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED


def fit_nodes(
    nodes: Nodes,
    targets: Targets,
    start: Array | None = None,
    minimiser: Callable[[Nodes, Targets, Array], Minimum] = minimise_on_nodes,
) -> Fit:
    """Solve for λ on nodes with finite log weights, however collinear the features are."""
    start = np.zeros(len(nodes.f)) if start is None else start
    nodes, targets, origin = centre(nodes, targets)
    with np.errstate(all="ignore"):  # trial steps may overflow; the line search rejects them
        basis, rounding = _orthogonalise(nodes, targets, start)
        targets = targets._replace(rounding=rounding)
        end = minimiser(nodes, targets, np.linalg.solve(basis.T, start))
        weights = tilt_nodes(nodes, end.lam)[1]
    lam = end.lam @ basis
    return Fit(end.status, lam, float(end.log_z - lam @ origin), end.whitener @ basis, weights)


def _orthogonalise(nodes: Nodes, targets: Targets, lam: Array) -> tuple[Array, Array]:
    """Remove from each exact constraint, in place, what the earlier ones already say.

    Forming a covariance squares the condition number, which loses x² beside x when x is far from
    zero. Centred exact targets are all 0, so recombining them changes no constraint. Returns the
    matrix that was applied to the features, and their new rounding.
    """
    basis, rounding = np.eye(len(lam)), targets.rounding.copy()
    weights = tilt_nodes(nodes, lam)[1]
    mean, cov = node_moments(nodes, weights)
    sd = np.sqrt(np.diag(cov))
    exact = (targets.lower == targets.upper) & (targets.sigma == 0)
    rows = np.flatnonzero(exact & (sd > rounding) & np.isfinite(sd))
    correlation = cov[np.ix_(rows, rows)] / np.outer(sd[rows], sd[rows])
    if len(rows) < 2 or np.linalg.eigvalsh(correlation)[0] > NEARLY_COLLINEAR:
        return basis, rounding

    own_rounding = np.maximum(targets.rounding, 1e-15 * sd)
    for place, j in enumerate(rows):
        deviation = nodes.f[j] - nodes.f[j] @ weights
        variance = weights @ deviation**2
        rounding[j] = np.linalg.norm(basis[j] * own_rounding)
        if variance <= rounding[j] ** 2:
            rounding[j] = max(rounding[j], REDUNDANT_MISMATCH * sd[j])
            continue
        direction = weights * deviation / variance
        for k in rows[place + 1 :]:
            loading = (nodes.f[k] - mean[k]) @ direction
            nodes.f[k] -= loading * nodes.f[j]
            mean[k] = nodes.f[k] @ weights
            basis[k] -= loading * basis[j]
    return basis, rounding


def only(targets: Targets, kept: Array | list[int]) -> Targets:
    """The same targets, with all but the `kept` ones left free."""
    free = np.ones(len(targets.lower), dtype=bool)
    free[np.asarray(kept, dtype=int)] = False
    return targets._replace(
        lower=np.where(free, -np.inf, targets.lower), upper=np.where(free, np.inf, targets.upper)
    )


def smallest_conflict(targets: Targets, fails: Callable[[Targets], bool]) -> list[int]:
    """Indices of constraints that fail together, none of which can be left out."""
    suspects = list(range(len(targets.lower)))
    block = len(suspects)
    while block > 1:
        block = (block + 1) // 2
        for dropped in [set(suspects[i : i + block]) for i in range(0, len(suspects), block)]:
            rest = [j for j in suspects if j not in dropped]
            if rest and fails(only(targets, rest)):
                suspects = rest
    return suspects
