"""Solve for plain expectations by passes over the rows, with limits for targets on an edge."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_maxent.reweighting.tabulate import Problem
from pymc_maxent.solvers import passes
from pymc_maxent.solvers.choice import RULES
from pymc_maxent.solvers.descent import End, descend, locate
from pymc_maxent.solvers.dual import Array, Targets, weighted_nodes
from pymc_maxent.solvers.fit import fit_nodes, only
from pymc_maxent.solvers.newton import (
    CONVERGED,
    INFEASIBLE,
    NOISY_TOLERANCE,
    ON_EDGE,
    STALLED,
    TOLERANCE,
)
from pymc_maxent.solvers.passes import Moments
from pymc_maxent.solvers.quasi_newton import exact_newton, quasi_newton
from pymc_maxent.solvers.rows import Block, Rows, Table

ORTHOGONALISED_CELLS = 2**19  # up to here, a copy lets nearly collinear features be told apart
MAX_EXACT_FEATURES = 1000


class Weighting(NamedTuple):
    """Weights, and what was measured on them. Only `status == CONVERGED` makes it an answer."""

    status: int
    lam: Array
    """Infinite for a target on an edge."""
    moments: Any = None
    weights: Any = None
    ess: float = np.nan


def prior_means(rows: Rows) -> tuple[float, Array]:
    """The log of the base weights' total, and ⟨f⟩ under them."""
    log_total, (mean,) = passes.tilted_sums(rows, None, passes.first)
    return log_total, mean


def find_tilt(problem: Problem, solver: str, log_total: float) -> Weighting:
    """Try the quick way, and take the careful one for whatever it leaves in doubt."""
    rows, targets = problem.rows, problem.targets
    if solver == "newton" and isinstance(rows, Table) and not problem.touches_edge:
        floor = -np.inf if targets.sigma.any() else problem.lightest - 1
        for end in quasi_newton(rows, targets, log_total, floor):
            if (tilt := _weigh(rows, targets, end, 10 * TOLERANCE)).status == CONVERGED:
                return tilt

    rows, targets, limit = _onto_edges(rows, targets)
    if limit is None:
        return Weighting(INFEASIBLE, np.zeros(rows.shape[1]))
    tilt = _weigh(rows, targets, _minimise(rows, targets, solver), NOISY_TOLERANCE)
    return tilt._replace(lam=tilt.lam + limit)


def _minimise(rows: Rows, targets: Targets, solver: str) -> End:
    n, m = rows.shape
    start, may_copy = np.zeros(m), solver == "newton" and n * m <= ORTHOGONALISED_CELLS
    if may_copy and isinstance(rows, Table) and not rows.is_sparse:
        table = rows.copied()
        log_weights = np.zeros(n) if table.log_weights is None else table.log_weights
        return End(*fit_nodes(weighted_nodes(table.parts[0], log_weights), targets, start)[:3])
    floor = passes.floor_of(rows, targets)
    if solver == "newton" and m <= MAX_EXACT_FEATURES:
        return exact_newton(rows, targets, start, floor)
    return descend(RULES.get(solver, RULES["cg"])(rows, targets), start, floor)


def _weigh(rows: Rows, targets: Targets, end: End, tolerance: float) -> Weighting:
    """The weights at a solver's answer, which stands only if those very weights meet the targets.

    On an edge λ has no limit, but the weights do, and they can be as close to it as any answer.
    """
    if end.status not in (CONVERGED, ON_EDGE):
        return Weighting(end.status, end.lam)
    summands = passes.first, passes.squares, _total, _total_of_squares
    weights, (*sums, total, squares) = rows.evaluate(partial(_weights, end), *summands)
    mean, second = (x / total for x in sums)
    if abs(total - 1) > 1e-14:
        weights /= total
    moments = Moments(end.log_z + np.log(total), mean, passes.variance_of(mean, second))
    with np.errstate(all="ignore"):
        point = locate(end.lam, moments, targets)
    allowed = tolerance * np.sqrt(point.curvature) + 4 * np.sqrt(len(mean)) * targets.rounding
    is_met = np.all(np.abs(point.gradient) <= allowed)
    status = CONVERGED if is_met else ON_EDGE if end.status == ON_EDGE else STALLED
    return Weighting(status, end.lam, moments, weights, total**2 / squares)


def _weights(end: End, block: Block) -> Array:
    values = passes.exponents(block, end.lam)
    values -= end.log_z
    return np.exp(values, values)


def _total(_: Block, weights: Array) -> float:
    return weights.sum()


def _total_of_squares(_: Block, weights: Array) -> float:
    return float(weights @ weights)


def out_of_range(targets: Targets, low: Array, high: Array) -> Array:
    """Which targets no weights can meet, even alone."""
    slack = targets.rounding
    return (targets.sigma == 0) & ((targets.lower > high + slack) | (targets.upper < low - slack))


def _onto_edges(rows: Rows, targets: Targets) -> tuple[Rows, Targets, Array | None]:
    """Drop the rows that a target at a feature's extreme rules out, and then that target.

    Also returns the limit of λ for each such target, which is None if the targets conflict.
    """
    limit = np.zeros(len(targets.lower))
    while True:
        low, high = passes.extremes(rows)
        if np.any(low > high) or out_of_range(targets, low, high).any():
            return rows, targets, None
        hard, varies = targets.sigma == 0, high > low
        at_low, at_high = hard & (targets.upper <= low), hard & (targets.lower >= high)
        targets = only(targets, np.flatnonzero(~(at_low | at_high)).tolist())
        edges = np.flatnonzero((at_low | at_high) & varies)
        if len(edges) == 0:
            return rows, targets, limit
        limit[edges] = np.where(at_low[edges], np.inf, -np.inf)
        values = np.where(at_low, low, high)[edges]
        rows = rows.reweighted(rows.evaluate(partial(_on_edges, edges, values))[0])


def _on_edges(edges: np.ndarray, values: Array, block: Block) -> Array:
    """The log base weights, with −∞ on rows where any of these features has another value."""
    f = block.f[:, edges]
    if isinstance(f, np.ndarray):
        is_off = (f != values).any(axis=1)
    else:
        entries = f.tocoo()
        wanted = values[entries.col]
        # A row starts with a miss for each value that is not 0, which an entry can mend or add to.
        change = (entries.data != wanted).astype(float) - (wanted != 0)
        is_off = np.count_nonzero(values) + np.bincount(entries.row, change, f.shape[0]) > 0
    return np.where(is_off, -np.inf, 0.0 if block.log_weights is None else block.log_weights)
