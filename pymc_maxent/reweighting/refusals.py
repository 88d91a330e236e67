"""Say why no weights were found: which constraints are at fault, and what they could be."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_maxent.constraints.conflicts import unattainable, wrong_total
from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import (
    ConvergenceError,
    InfeasibleError,
    MaxEntError,
    NotNormalizableError,
)
from pymc_maxent.reweighting.expectations import find_tilt, out_of_range
from pymc_maxent.reweighting.tabulate import Problem
from pymc_maxent.solvers import passes
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.fit import only, smallest_conflict
from pymc_maxent.solvers.newton import CONVERGED, INFEASIBLE, ON_EDGE
from pymc_maxent.solvers.rows import Block

AMONG = "weighting of these rows"
# Beyond these, finding the attainable range costs too much for a message.
RANGED_FEATURES, RANGED_CELLS = 8, 2**22


def refuse_expectations(
    statement: Statement, problem: Problem, solver: str, log_total: float
) -> MaxEntError:
    """The error for plain expectations that `solver` could not meet."""
    rows = problem.rows
    ends = passes.extremes(rows)
    if (alone := out_of_range(problem.targets, *ends)).any():
        j = int(alone.argmax())
        low, high = ends[:, j] + problem.origin[j]
        if low == high and high in (0, 1):
            return InfeasibleError(
                f"No {AMONG} has {statement.quote([j])}: {'every' if high else 'no'} row has the "
                f"event, so it is always {high:g}. Widen the event, or drop the constraint."
            )
        return _infeasible(statement, [j], np.array([[low, high]]))

    def status(targets: Targets) -> int:
        return find_tilt(problem._replace(targets=targets), "newton", log_total).status

    def range_of_sum(columns: list[int]) -> Array:
        ends: Array = rows.reduce(partial(_range_of_sum, columns), np.minimum)
        return ends * [1, -1] + problem.origin[columns].sum()

    def features(conflict: list[int]) -> Array | None:
        if error := wrong_total(statement, conflict, range_of_sum, AMONG):
            raise error
        if len(conflict) > RANGED_FEATURES or rows.shape[0] * len(conflict) > RANGED_CELLS:
            return None
        return (
            np.vstack(rows.reduce(partial(_columns, conflict), operator.add))
            + problem.origin[conflict]
        ).T

    return refuse(statement, problem.targets, solver, status, features)


def refuse(
    statement: Statement,
    targets: Targets,
    solver: str,
    status: Callable[[Targets], int],
    features: Callable[[list[int]], Array | None],
) -> MaxEntError:
    """The error for any statement, given how Newton's method ends on some of its targets."""
    ending = status(targets)
    if ending == CONVERGED:
        return ConvergenceError(
            f"solver={solver!r} did not converge on {statement.quote()}, though a solution exists. "
            "The features may be nearly collinear. Use solver='newton'."
        )
    failures = [INFEASIBLE] if ending == INFEASIBLE else [INFEASIBLE, ON_EDGE, ending]
    conflict = smallest_conflict(targets, lambda fewer: status(fewer) in failures)
    ending, quoted = status(only(targets, conflict)), statement.quote(conflict)
    if ending == INFEASIBLE:
        return _infeasible(statement, conflict, features(conflict))
    if ending == ON_EDGE:
        return NotNormalizableError(
            f"No finite multipliers give {quoted}. That is on the very edge of what these rows can "
            "attain, and needs some to have no weight at all. Drop those rows, or move a target "
            "inwards."
        )
    return ConvergenceError(
        f"Could not meet {quoted} accurately on these rows. That is at or near the edge of what "
        "they can attain, or the features are nearly collinear. Move a target inwards, or give it "
        "an error with .near(target, sigma)."
    )


def _range_of_sum(columns: list[int], block: Block) -> Array:
    """The least of some features' sum, and of its negative."""
    totals = np.asarray(block.f[:, columns].sum(axis=1)).ravel()
    totals = totals if block.log_weights is None else totals[block.log_weights > -np.inf]
    return np.array([totals.min(initial=np.inf), -totals.max(initial=-np.inf)])


def _columns(columns: list[int], block: Block) -> list[Array]:
    f = block.f[:, columns]
    f = f if isinstance(f, np.ndarray) else f.toarray()
    return [f if block.log_weights is None else f[block.log_weights > -np.inf]]


def _infeasible(statement: Statement, conflict: list[int], f: Array | None) -> MaxEntError:
    """`unattainable`, given the values of the conflicting features alone."""
    lower, upper, sigma = (x[conflict] for x in statement.targets()[:3])
    labels = [statement.labels[j] for j in conflict]
    few = replace(statement, labels=labels, lower=lower, upper=upper, sigma=sigma)
    targets = Targets(lower, upper, sigma, np.zeros(len(conflict)))
    return unattainable(few, targets, list(range(len(conflict))), INFEASIBLE, f, AMONG)
