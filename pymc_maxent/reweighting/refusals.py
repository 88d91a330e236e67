"""Say why no weights were found: which constraints are at fault, and what they could be."""

from collections.abc import Callable

import numpy as np

from pymc_maxent.constraints.statement import Statement
from pymc_maxent.errors import (
    ConvergenceError,
    InfeasibleError,
    MaxEntError,
    NotNormalizableError,
)
from pymc_maxent.measures.feasibility import unattainable
from pymc_maxent.reweighting.expectations import find_tilt, out_of_range
from pymc_maxent.reweighting.tabulate import Problem
from pymc_maxent.solvers import passes
from pymc_maxent.solvers.dual import Array, Targets
from pymc_maxent.solvers.fit import only, smallest_conflict
from pymc_maxent.solvers.newton import CONVERGED, INFEASIBLE, ON_EDGE
from pymc_maxent.solvers.table import Table

AMONG = "weighting of these rows"
RANGED_CELLS = 2**22  # beyond this, finding the attainable range costs too much for a message


def refuse_expectations(
    statement: Statement, problem: Problem, solver: str, log_total: float
) -> MaxEntError:
    """The error for plain expectations that `solver` could not meet."""
    rows, stated = problem.rows, statement.targets()
    ends = passes.extremes(rows)
    if (alone := out_of_range(problem.targets, *ends)).any():
        j = int(alone.argmax())
        low, high = ends[:, j] + problem.origin[j]
        if low == high and high in (0, 1):
            return InfeasibleError(
                f"No {AMONG} has {statement.quote([j])}: {'every' if high else 'no'} row has the "
                f"event, so it is always {high:g}. Merge that category with another, or drop it."
            )
        return unattainable(statement, stated, [j], INFEASIBLE, (ends + problem.origin).T, AMONG)

    def status(targets: Targets) -> int:
        return find_tilt(problem._replace(targets=targets), "newton", log_total).status

    def features() -> Array | None:
        if not isinstance(rows, Table) or rows.is_sparse or np.prod(rows.shape) > RANGED_CELLS:
            return None
        f = rows.copied().parts[0] + problem.origin
        return f.T if rows.log_weights is None else f[rows.log_weights > -np.inf].T

    return refuse(statement, problem.targets, solver, status, features)


def refuse(
    statement: Statement,
    targets: Targets,
    solver: str,
    status: Callable[[Targets], int],
    features: Callable[[], Array | None],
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
        return unattainable(statement, statement.targets(), conflict, ending, features(), AMONG)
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
